package server

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/autopilot"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/jobs"
)

// newJobMeter must come before job control, which reports to it.
func newJobMeter(_ context.Context, n *node) (feature, error) {
	n.jobMeter = autopilot.NewMeter(n.state, n.id)
	n.observeJob = n.jobMeter.Observe
	return feature{}, nil
}

// newAutopilot must come after the features that it watches.
func newAutopilot(_ context.Context, n *node) (feature, error) {
	w := &watchman{node: n}
	n.pilot = autopilot.New(autopilot.Options{
		Store: n.state, Interventions: n.interventions, Node: n.id, Logger: n.log, Sample: w.sample, Apply: n.applySuggestion,
	})
	configure := func(cfg *config.Config) {
		c := cfg.Incidents
		n.pilot.Configure(autopilot.Settings{
			Mode: cfg.Autopilot, Lasts: c.Lasts, Watch: c.Watch, MinRate: float64(c.MinRate),
			ExemptClasses: c.Exempt.Classes, ExemptTenants: c.Exempt.Tenants,
		}, c.Webhook.Reveal())
	}
	configure(n.cfg)
	routeIncidents(n)
	n.metrics.MustRegister(collectFunc(func(s *samples) { collectIncidents(s, n.pilot.Stats()) }))
	return feature{
		reload: func(next *config.Config) (func(), error) { return func() { configure(next) }, nil },
		run: func(ctx context.Context) error {
			n.pilot.Run(ctx)
			return nil
		},
	}, nil
}

func (n *node) applySuggestion(ctx context.Context, actor, reason string, s apiv1.Suggestion) (apiv1.Intervention, error) {
	if s.JobRule != nil && n.jobs.engine == nil {
		return apiv1.Intervention{}, autopilot.Refuse("this node does not control jobs")
	}
	if id := n.displacedBy(s); id != "" {
		return apiv1.Intervention{}, autopilot.Refuse("that would overrule intervention %s, which must be undone first", id)
	}
	if s.JobRule != nil {
		return n.jobs.createRule(ctx, actor, apiv1.JobRuleRequest{JobRule: *s.JobRule, Reason: reason, ForSeconds: s.ForSeconds})
	}
	return n.interventions.Create(ctx, actor, apiv1.InterventionRequest{
		Kind: apiv1.KindCap, Target: s.Cap.Tenant, Params: map[string]string{"rate": strconv.FormatFloat(s.Cap.Rate, 'f', -1, 64) + "/s"},
		Reason: reason, ForSeconds: s.ForSeconds,
	})
}

// displacedBy returns the id of an intervention that a suggestion would replace or loosen, if there is one.
func (n *node) displacedBy(s apiv1.Suggestion) string {
	if s.Cap != nil {
		for _, iv := range n.interventions.Active(apiv1.KindCap) {
			if iv.Target == s.Cap.Tenant {
				return iv.ID
			}
		}
		return ""
	}
	// A job obeys only the most specific limit, so a new one lifts a wider one from its jobs.
	next := ruleFromWire(*s.JobRule)
	for _, r := range n.jobs.rules.Load().Rules() {
		twin := r.Class == next.Class && r.Tenant == next.Tenant && r.Queue == ""
		overlaps := r.Matches(jobs.Job{Class: cmp.Or(next.Class, r.Class), Tenant: cmp.Or(next.Tenant, r.Tenant), Queue: r.Queue})
		looser := r.Concurrency == 0 && next.Rate > 0 && r.Rate > next.Rate || r.Rate == 0 && next.Concurrency > 0 && r.Concurrency > next.Concurrency
		if r.Action == jobs.Limit && (twin || overlaps && !looser) {
			return r.ID
		}
	}
	return ""
}

type incidentInput struct {
	ID string `path:"id"`
}

type applySuggestionInput struct {
	Caller
	ID string `path:"id"`
}

func routeIncidents(n *node) {
	reply := func(in apiv1.Incident, err error) (*body[apiv1.Incident], error) {
		switch {
		case errors.Is(err, autopilot.ErrNotFound):
			return nil, huma.Error404NotFound(err.Error())
		case errors.Is(err, autopilot.ErrCannotApply):
			return nil, huma.Error409Conflict(err.Error())
		}
		return &body[apiv1.Incident]{in}, problem(err)
	}
	huma.Register(n.api, huma.Operation{
		OperationID: "list-incidents", Method: http.MethodGet, Path: "/v1/incidents",
		Summary: "List the fleet's incidents, those that have not ended first",
	}, func(context.Context, *struct{}) (*body[apiv1.Incidents], error) {
		return &body[apiv1.Incidents]{n.pilot.Incidents()}, nil
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "get-incident", Method: http.MethodGet, Path: "/v1/incidents/{id}",
		Summary: "Show one incident",
	}, func(_ context.Context, in *incidentInput) (*body[apiv1.Incident], error) {
		return reply(n.pilot.Incident(in.ID))
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "apply-suggestion", Method: http.MethodPost, Path: "/v1/incidents/{id}/apply",
		Summary: "Create the intervention that an incident suggests",
	}, func(ctx context.Context, in *applySuggestionInput) (*body[apiv1.Incident], error) {
		return reply(n.pilot.Apply(ctx, in.actor(), in.ID))
	})
}

func collectIncidents(s *samples, stats autopilot.Stats) {
	counts := map[[2]string]float64{}
	for _, in := range stats.Current {
		counts[[2]string{in.Kind, in.State}]++
	}
	for _, kind := range []string{apiv1.IncidentHotKey, apiv1.IncidentSkew, apiv1.IncidentFlood, apiv1.IncidentStore} {
		for _, state := range []string{apiv1.IncidentOpen, apiv1.IncidentContained} {
			s.gauge("heatsink_incidents", "The fleet's incidents that have not ended.", counts[[2]string{kind, state}], "kind", kind, "state", state)
		}
	}
	s.gauge("heatsink_autopilot_leader", "1 on the node that opens incidents and acts for the fleet.", oneIf(stats.Leads))
	const help = "Tries to post to the webhook."
	s.counter("heatsink_webhook_posts_total", help, float64(stats.Posted), "outcome", "ok")
	s.counter("heatsink_webhook_posts_total", help, float64(stats.PostFailures), "outcome", "failed")
}
