package autopilot

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

func (w *world) wantLastStep(text string) {
	w.t.Helper()
	if steps := w.incidents[0].Timeline; !strings.Contains(steps[len(steps)-1].Text, text) {
		w.t.Fatalf("the last step does not say %q", text)
	}
}

func TestAFloodThatReturnsUnderItsCapNeedsAPerson(t *testing.T) {
	w := newWorld(t, 1, defaults())
	w.tenants, w.wait = map[string]float64{"acme": 600, "globex": 100, "initech": 10}, 0.5
	w.run(5)
	w.wait = 0
	w.run(30)
	w.wait = 0.5
	w.run(sustained - 1)
	w.want(helped)
	w.run(200)
	w.want(helped + " returned")
	w.wantLastStep("needs a person")
	if in := w.incidents[0]; in.State != apiv1.IncidentOpen || len(w.active) != 1 {
		t.Errorf("it is %s, with %d interventions in force", in.State, len(w.active))
	}
	w.wait = 0
	w.run(sustained)
	w.want(helped + " returned contained")
}

func TestAnUndoOutlastsTheHourUntilTheFloodIsUsual(t *testing.T) {
	for name, held := range map[string]bool{"another flood is held": true, "another flood is open": false} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, defaults())
			w.tenants["acme"] = 30_000
			w.run(30)
			w.undo("sam")
			w.run(hour - 400)
			w.tenants["initech"] = 50_000
			if w.run(10); held {
				w.create("sam", w.incidents[1])
			}
			w.run(500)
			w.tenants["initech"] = 300
			w.run(600)
			w.wantLastStep("taken as usual")
			if len(w.incidents) != 2 {
				t.Error("the same flood became a new incident")
			}
		})
	}
}

func TestAnUndoCoversCulpritsThatOverlap(t *testing.T) {
	w := newWorld(t, 1, defaults())
	w.flows[subject{"BackfillJob", "hooli"}] = &flow{rate: 30, cost: 0.1}
	w.run(60)
	w.undo("sam")
	w.flows[subject{"BackfillJob", "hooli"}].rate = 0
	w.signals = []Signal{{Store: "other", Name: "cpu", Value: 10, Threshold: 90}}
	w.run(20)
	for i := range 5 {
		w.flows[subject{fmt.Sprint("Job", i), "hooli"}] = &flow{rate: 20}
	}
	w.signals[0].Value = 95
	w.run(10)
	w.wantCulprit(1, "all jobs of tenant hooli", true)
	w.want(helped+" undone", "opened named suggested declined")
}

func TestAnActionThatExpiresUnjudgedNeedsAPerson(t *testing.T) {
	settings := defaults()
	settings.Lasts = time.Minute
	w := newWorld(t, 1, settings)
	w.flows[reports].rate, w.outside = 200, 2
	w.run(30)
	if human.AwaitsPerson(w.incidents[0]) {
		t.Error("the suggestion is offered while it is in force")
	}
	w.run(60)
	w.want("opened named suggested acted expired")
	if !human.AwaitsPerson(w.incidents[0]) {
		t.Error("the suggestion is not offered again")
	}
	w.wantLastStep("needs a person")
}

func TestAPersonsOwnRemedyIsFollowed(t *testing.T) {
	remedy := func(w *world, kind, target string) {
		w.active = []apiv1.Intervention{{
			ID: "own", Kind: kind, Target: target, Actor: "sam", Reason: reason(w.incidents[0].ID), CreatedAt: w.now, ExpiresAt: w.now.Add(time.Hour),
		}}
		w.run(1)
		w.wantLastStep(target + ". To undo it: heatsink undo own")
	}
	t.Run("in place of the suggestion", func(t *testing.T) {
		w := newWorld(t, 1, suggesting())
		runaway(w)
		w.run(10)
		remedy(w, "quarantine", "class=ImportJob")
	})
	t.Run("with no culprit", func(t *testing.T) {
		w := newWorld(t, 1, defaults())
		w.outside = 2
		w.run(10)
		remedy(w, "deny", "backfill")
		w.outside = 0
		w.run(30)
		w.undo("sam")
		w.signals = []Signal{{Store: "main", Name: "cpu", Value: 10, Threshold: 90}}
		w.run(5)
		w.flows[reports].rate, w.signals[0].Value = 200, 95
		w.run(10)
		w.want("opened acted contained undone", "opened named suggested acted")
	})
	t.Run("for a key that stays hot", func(t *testing.T) {
		w := newWorld(t, 1, defaults())
		w.hot = []Key{{Name: "link:1", Shard: "a", Requests: 9000, Threshold: 1000}}
		w.run(10)
		remedy(w, "pin", "link:1")
		w.hot[0].Saved = 8000
		w.run(200)
		w.want("opened named acted contained")
	})
}
