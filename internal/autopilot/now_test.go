package autopilot

import (
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

func TestAnIncidentSeesWhatAPersonAimsAtItsCulprit(t *testing.T) {
	flood := func(w *world) { w.tenants["acme"] = 8000 }
	runaway := func(w *world) { w.flows[subject{"BackfillJob", "hooli"}] = &flow{rate: 30, cost: 0.1} }
	for name, c := range map[string]struct {
		trouble      func(*world)
		kind, target string
		age          time.Duration
		seen         bool
	}{
		"a cap":                   {flood, "cap", "acme", 0, true},
		"a cap on another":        {flood, "cap", "globex", 0, false},
		"a cap from before":       {flood, "cap", "acme", time.Hour, false},
		"a rule on its jobs":      {flood, "quarantine", "tenant=acme", 0, false},
		"a quarantine":            {runaway, "quarantine", "class=Back* queue=low", 0, true},
		"a rule on another class": {runaway, "quarantine", "class=MailJob", 0, false},
		"a rule on a queue":       {runaway, "quarantine", "queue=low", 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, suggesting())
			c.trouble(w)
			w.run(30)
			w.active = append(w.active, apiv1.Intervention{
				ID: "own", Kind: c.kind, Target: c.target, Actor: "sam",
				CreatedAt: w.now.Add(-c.age), ExpiresAt: w.now.Add(time.Hour),
			})
			w.run(1)
			if a := w.incidents[0].Action; (a != nil) != c.seen || c.seen && a.Actor != "sam" {
				t.Errorf("the action is %+v", a)
			}
		})
	}
}

func TestAnIncidentHasFiguresForThenAndNow(t *testing.T) {
	w := newWorld(t, 1, suggesting())
	w.tenants["acme"] = 8000
	w.run(60)
	in := w.incidents[0]
	if !strings.HasPrefix(in.Summary, "Tenant acme flooded Redis with") {
		t.Errorf("then: %s", in.Summary)
	}
	w.step(Sample{At: w.now.Add(time.Second), Tenants: []Tenant{{Name: "acme", Requests: 100, Refused: 1976}}})
	if got := w.policy.Now(in).Text; got != "100 of its requests a second reach Redis, and its cap refuses 2000." {
		t.Errorf("now: %s", got)
	}
}
