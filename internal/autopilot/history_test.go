package autopilot

import (
	"fmt"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

const hour = int(longest / time.Second)

func floodOf(tenant string) func(*world) { return func(w *world) { w.tenants[tenant] = 8000 } }

func runaway(w *world) { w.flows[imports].rate = 60 }

func TestANodeThatRestartsDuringAnActionNamesTheNextCulprit(t *testing.T) {
	for culprit, c := range map[string]struct{ first, second func(*world) }{
		"tenant initech": {floodOf("acme"), floodOf("initech")},
		"BackfillJob jobs of tenant hooli": {runaway, func(w *world) {
			w.flows[subject{"BackfillJob", "hooli"}] = &flow{rate: 30, cost: 0.1}
		}},
		"tenant acme":                   {floodOf("acme"), func(w *world) { w.active = nil }}, // it expires
		"ImportJob jobs of tenant acme": {runaway, func(w *world) { w.active = nil }},
	} {
		t.Run(culprit, func(t *testing.T) {
			w := newWorld(t, 1, defaults())
			c.first(w)
			w.run(60)
			w.restart()
			w.run(60)
			c.second(w)
			w.run(10)
			w.wantCulprit(1, culprit, true)
		})
	}
}

func TestOthersBaselinesMoveOnWhileACulpritIsHeld(t *testing.T) {
	w := newWorld(t, 1, defaults())
	w.tenants["acme"] = 8000
	w.run(30)
	for ; w.tenants["initech"] < 6000; w.tenants["initech"] *= 1.006 {
		w.run(1)
	}
	w.want(helped)
}

func TestAVictimThatRecoversIsNotCapped(t *testing.T) {
	for _, restart := range []bool{false, true} {
		w := newWorld(t, 1, suggesting())
		w.tenants["acme"], w.tenants["globex"] = 1500, 100
		w.run(30)
		if restart {
			w.restart()
		}
		w.run(2 * memory)
		w.create("sam", w.incidents[0])
		w.tenants["globex"], w.policy.Mode = 3000, apiv1.AutopilotAct
		w.run(30)
		w.wantActions(1)
	}
}

func TestANodeThatHasSeenOnlyTroubleStillOpensIncidents(t *testing.T) {
	w := newWorld(t, 1, suggesting())
	w.tenants["acme"] = 8000
	w.run(30)
	w.restart()
	w.run(60)
	w.tenants["initech"] = 20_000
	w.run(10)
	w.wantCulprit(1, "tenant initech", false)
}

func TestAPersonsLastingCapsHoldUpNothing(t *testing.T) {
	settings := suggesting()
	settings.Lasts = 1000 * time.Hour
	w := newWorld(t, 1, settings)
	for i := range maxOpen + 1 {
		tenant := fmt.Sprint("t", i)
		w.tenants[tenant] = 8000
		w.run(10)
		w.wantCulprit(i, "tenant "+tenant, true)
		w.create("sam", w.incidents[i])
		w.run(30)
	}
	w.run(hour)
	for _, in := range w.incidents {
		if in.EndedAt.IsZero() {
			t.Errorf("the incident of %s is still %s", in.Subject, in.State)
		}
	}
}

func TestARiseThatAnIncidentKeptOutOfTheBaselineIsNotNew(t *testing.T) {
	for _, harmless := range []subject{{"MailJob", "hooli"}, {"MailJob", "acme"}} {
		eachSeed(t, harmless.tenant, func(w *world) {
			w.flows[imports].rate = 30
			w.run(60)
			w.flows[harmless] = &flow{rate: 100}
			w.run(60)
			w.active = nil // it expires
			w.run(10)
			w.wantCulprit(1, "ImportJob jobs of tenant acme", true)
		})
	}
}
