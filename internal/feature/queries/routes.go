package queries

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/sqlwatch"
	"github.com/heatsink/heatsink/internal/web"
)

// topWindow is the time that a top is the mean of.
const topWindow = 5 * time.Second

type topInput struct {
	Store string `query:"store" doc:"All SQL stores if left out."`
	By    string `query:"by" enum:"job,tenant,query" doc:"Rows are told apart by all three if left out."`
}

type loadInput struct {
	Store string `path:"store"`
	By    string `query:"by" enum:"job,tenant,query" default:"job"`
}

func (f *Feature) route(r *web.Router) {
	op := web.Op("GET /v1/sql/top", "sql-top", "Show who is loading and blocking the SQL stores")
	web.Route(r, op, func(ctx context.Context, in *topInput) (apiv1.SQLTop, error) {
		return f.SQLTop(ctx, in.Store, in.By)
	})

	op = web.Op("GET /v1/sql/load/{store}", "sql-load", "Show a store's load in the last ten minutes")
	web.Route(r, op, func(ctx context.Context, in *loadInput) (apiv1.SQLLoad, error) {
		return f.SQLLoad(ctx, in.Store, in.By)
	})

	op = web.Op("POST /v1/sql/rules/try", "try-cancel-rule", "Show what a cancel rule would do now, and do nothing")
	web.Route(r, web.OnlyReads(op), func(ctx context.Context, in *web.Body[apiv1.CancelRule]) (apiv1.SQLTrial, error) {
		return f.TryCancelRule(ctx, in.Body)
	})
}

// pick returns the report of the named store, or with no name those of all.
func (f *Feature) pick(store string) ([]report, error) {
	reports := f.current()
	var names []string
	for _, r := range reports {
		if r.Second.Store == store {
			return []report{r}, nil
		}
		names = append(names, r.Second.Store)
	}
	switch {
	case len(reports) == 0:
		return nil, huma.Error404NotFound("this node has no PostgreSQL or MySQL store; list one under stores")
	case store != "":
		return nil, huma.Error404NotFound(
			fmt.Sprintf("there is no SQL store called %q; there is %s", store, strings.Join(names, ", ")))
	}
	return reports, nil
}

// SQLTop returns who is loading and blocking a store, or all of them, grouped by job, tenant, query, or all three.
func (f *Feature) SQLTop(_ context.Context, store, by string) (apiv1.SQLTop, error) {
	reports, err := f.pick(store)
	top := apiv1.SQLTop{Rows: []apiv1.SQLRow{}}
	for _, r := range reports {
		var seconds []sqlwatch.Second
		if r.Second.Sampled() {
			seconds = append(f.since(r.Second.Store, time.Now().Add(time.Second-topWindow)), r.Second)
		}
		described, rows := sqlwatch.Report(sqlwatch.Mean(seconds, sqlwatch.ByAll), r.Second, sqlwatch.GroupingBy(by))
		// This node may know of a rule that the sampling node has not reported yet.
		own := f.rules.of(described.Name)
		for _, id := range slices.Sorted(maps.Keys(own)) {
			described.Rules = append(described.Rules, cmp.Or(r.Rules[id], own[id]))
		}
		top.Seconds = max(top.Seconds, float64(len(seconds)))
		top.Stores, top.Rows = append(top.Stores, described), append(top.Rows, rows...)
	}
	slices.SortStableFunc(top.Rows, func(a, b apiv1.SQLRow) int { return cmp.Compare(b.Load, a.Load) })
	return top, err
}

// SQLLoad returns a store's load over time, by job, tenant or query.
func (f *Feature) SQLLoad(_ context.Context, store, by string) (apiv1.SQLLoad, error) {
	const step = 5 * time.Second
	if _, err := f.pick(store); err != nil {
		return apiv1.SQLLoad{}, err
	}
	// Steps keep their places, so that the past does not change from one call to the next.
	seconds, end := f.since(store, time.Time{}), time.Now()
	if len(seconds) > 0 && end.Sub(seconds[len(seconds)-1].At) < staleAfter {
		end = seconds[len(seconds)-1].At
	}
	load := sqlwatch.Stack(seconds, sqlwatch.GroupingBy(by), end.Truncate(step).Add(step), step, int(keep/step))
	load.Store = store
	return load, nil
}

// TryCancelRule returns what a rule would do now.
func (f *Feature) TryCancelRule(_ context.Context, wire apiv1.CancelRule) (apiv1.SQLTrial, error) {
	wire.All = true // there is nothing to confirm
	rule, err := sqlwatch.ParseRule(wire.Request().Params)
	if err != nil {
		return apiv1.SQLTrial{}, huma.Error422UnprocessableEntity(err.Error())
	}
	reports, err := f.pick(rule.Store)
	if err != nil {
		return apiv1.SQLTrial{}, err
	}
	trial := apiv1.SQLTrial{Sessions: []apiv1.SQLSession{}}
	for _, h := range reports[0].Second.Hosts {
		for _, v := range rule.Verdicts(h) {
			session := v.Wire(h.Host)
			session.Spared = v.Spared
			trial.Sessions = append(trial.Sessions, session)
		}
		if problem := cmp.Or(h.Error, h.CannotCancel); problem != "" {
			trial.Warnings = append(trial.Warnings, h.Host+": "+problem)
		}
		if h.Omitted > 0 {
			trial.Warnings = append(trial.Warnings,
				fmt.Sprintf("%s: its %d youngest sessions are left out", h.Host, h.Omitted))
		}
	}
	return trial, nil
}

// checkRule refuses a rule that no host would obey. A host that is down may come back, so that is no refusal.
func (f *Feature) checkRule(req *apiv1.InterventionRequest) error {
	rule, err := sqlwatch.ParseRule(req.Params)
	if err != nil {
		return err
	}
	canonical := rule.Wire().Request()
	req.Target, req.Params = canonical.Target, canonical.Params
	reports, err := f.pick(rule.Store)
	if err != nil {
		return errors.New(err.Error()) // without its status
	}
	var refusal error
	for _, h := range reports[0].Second.Hosts {
		if h.CannotCancel == "" {
			return nil
		}
		refusal = cmp.Or(refusal, fmt.Errorf("nothing can be cancelled on %s: %s", h.Host, h.CannotCancel))
	}
	return refusal
}
