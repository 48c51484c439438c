package queries

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/human"
	"github.com/heatsink/heatsink/internal/sqlwatch"
)

// rules enforces the cancel rules that are in force.
type rules struct {
	log     *slog.Logger
	history *intervention.Registry
	// done lets a sampler go on while the history is written.
	done chan apiv1.Event

	mu        sync.Mutex
	inForce   []*rule
	cancelled map[string]int64 // by store, since the node started
}

type rule struct {
	sqlwatch.Rule
	iv     apiv1.Intervention
	status apiv1.SQLRule // guarded by the mutex of rules
}

func newRules(env feature.Env) *rules {
	return &rules{
		log: env.Log, history: env.Interventions, done: make(chan apiv1.Event, 1024), cancelled: map[string]int64{},
	}
}

func (r *rules) set(interventions []apiv1.Intervention) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var next []*rule
	for _, iv := range interventions {
		if i := slices.IndexFunc(r.inForce, func(old *rule) bool { return old.iv.ID == iv.ID }); i >= 0 {
			next = append(next, r.inForce[i])
			continue
		}
		parsed, err := sqlwatch.ParseRule(iv.Params)
		if err != nil {
			r.log.Error("a cancel rule is not in force on this node", "id", iv.ID, "error", err)
			continue
		}
		next = append(next, &rule{parsed, iv, apiv1.SQLRule{ID: iv.ID, Target: iv.Target}})
	}
	r.inForce = next
}

// resume goes on from the counts of the node that sampled before.
func (r *rules) resume(heard map[string]apiv1.SQLRule) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rule := range r.inForce {
		rule.status.Cancelled = max(rule.status.Cancelled, heard[rule.iv.ID].Cancelled)
	}
}

func (r *rules) of(store string) map[string]apiv1.SQLRule {
	r.mu.Lock()
	defer r.mu.Unlock()
	statuses := map[string]apiv1.SQLRule{}
	for _, rule := range r.inForce {
		if rule.Store == store {
			statuses[rule.iv.ID] = rule.status
		}
	}
	return statuses
}

func (r *rules) current() []*rule {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.inForce
}

// A stopper is the [sqlwatch.Server.Stop] of the host that a sample is of.
type stopper func(context.Context, ...sqlwatch.Session) (stopped []int64, err error)

func (r *rules) enforce(ctx context.Context, stores []string, sample sqlwatch.Sample, stop stopper) {
	for _, rule := range r.current() {
		// It may have been undone while the rules before it were enforced.
		if !slices.Contains(stores, rule.Store) || !slices.Contains(r.current(), rule) {
			continue
		}
		var doomed []sqlwatch.Session
		for _, v := range rule.Verdicts(sample) {
			if v.Spared == "" {
				doomed = append(doomed, v.Session)
			}
		}
		stopped, err := stop(ctx, doomed...)
		if ctx.Err() != nil {
			return
		}
		r.count(rule, len(stopped), err)
		for _, s := range doomed {
			if !slices.Contains(stopped, s.ID) {
				continue
			}
			select {
			case r.done <- cancellation(rule, s.Wire(sample.Host)):
			case <-ctx.Done():
			}
		}
	}
}

func (r *rules) count(rule *rule, stopped int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	rule.status.Cancelled += int64(stopped)
	r.cancelled[rule.Store] += int64(stopped)
	switch {
	case err != nil:
		if rule.status.Error == "" {
			r.log.Warn("a statement cannot be cancelled", "rule", rule.iv.ID, "error", err)
		}
		rule.status.Error = err.Error()
	case stopped > 0:
		rule.status.Error = ""
	}
}

func cancellation(rule *rule, s apiv1.SQLSession) apiv1.Event {
	target := fmt.Sprintf("session %d on %s of store %s (%s), %s: %s",
		s.Session, s.Host, rule.Store, human.SQLWho(s.SQLWho), human.SQLState(s), s.Query)
	return apiv1.Event{
		Action: apiv1.ActionCancelled, Actor: apiv1.SystemActor, Target: strings.TrimSuffix(target, ": "), Count: 1,
		Reason: strings.TrimSuffix(fmt.Sprintf("rule %s by %s: %s", rule.iv.ID, rule.iv.Actor, rule.iv.Reason), ": "),
	}
}

// record writes each cancel to the history, until ctx ends and none is left.
func (r *rules) record(ctx context.Context) {
	for ctx.Err() == nil || len(r.done) > 0 {
		select {
		case event := <-r.done:
			r.history.Record(ctx, event)
		case <-ctx.Done():
		}
	}
}
