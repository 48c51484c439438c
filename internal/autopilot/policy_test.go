package autopilot

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

const helped = "opened named suggested acted contained"

func TestAnActionLastsUntilItExpiresAndMayThenBeRepeated(t *testing.T) {
	for name, inject := range map[string]func(*world){
		"jobs":   func(w *world) { w.flows[imports].rate = 60 },
		"tenant": func(w *world) { w.tenants["acme"] = 8000 },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, defaults())
			inject(w)
			w.run(9 * 60)
			w.want(helped)
			w.run(17 * 60)
			w.want(helped+" expired ended", helped+" expired ended", helped)
			// What it did while held has not become its usual load.
			first, last := w.applied["v1"], w.applied["v3"]
			if first.Cap != nil && last.Cap.Rate > 1.5*first.Cap.Rate || first.JobRule != nil && last.JobRule.Rate > 1.5*first.JobRule.Rate {
				t.Errorf("%q has crept up to %q", first.Text, last.Text)
			}
		})
	}
}

func TestAnActionThatDoesNotHelpIsUndoneAndNotRepeated(t *testing.T) {
	w := newWorld(t, 1, defaults())
	w.flows[reports].rate, w.outside = 200, 2 // a coincidence
	w.run(110)
	w.want("opened named suggested acted")
	w.run(30)
	w.want("opened named suggested acted did_not_help undone")
	if a := w.incidents[0].Action; len(w.active) > 0 || a.EndedBy != apiv1.AutopilotActor || a.Outcome != apiv1.OutcomeNoHelp {
		t.Errorf("the action is %+v, with %d in force", a, len(w.active))
	}
	w.run(600)
	w.outside, w.lag = 0, 0
	w.run(20)
	w.want("opened named suggested acted did_not_help undone ended")
}

func TestLagThatIsFallingIsGivenLonger(t *testing.T) {
	w := newWorld(t, 1, defaults())
	w.flows[imports].rate = 1000 // three seconds of it take the replica three minutes
	w.run(150)
	w.want("opened named suggested acted")
	w.run(120)
	w.want(helped)
}

func TestAPersonsUndoIsFinal(t *testing.T) {
	for name, inject := range map[string]func(*world){
		"jobs":   func(w *world) { w.flows[imports].rate = 60 },
		"tenant": func(w *world) { w.tenants["acme"] = 8000 },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, defaults())
			inject(w)
			w.run(60)
			w.undo("sam")
			w.speed = 0 // The trouble is slow to return.
			w.run(40)
			w.speed = 1
			w.run(20 * 60)
			w.want(helped + " undone")
			if in := w.incidents[0]; in.State != apiv1.IncidentOpen || in.Action.EndedBy != "sam" {
				t.Errorf("the incident is %s, with %+v", in.State, in.Action)
			}
		})
	}
}

func TestAnUndoIsFinalEvenIfNoLeaderSawTheAction(t *testing.T) {
	settings := defaults()
	settings.Mode = apiv1.AutopilotSuggest
	w := newWorld(t, 1, settings)
	w.tenants["acme"] = 8000
	w.run(10)
	w.create(apiv1.AutopilotActor, w.incidents[0]) // and the leader dies
	w.undo("sam")
	w.policy.Mode = apiv1.AutopilotAct
	w.run(120)
	w.want("opened named suggested acted undone")
	w.wantActions(1)
}

func TestSuggestOnlySuggestsAndThenFollowsThePerson(t *testing.T) {
	settings := defaults()
	settings.Mode = apiv1.AutopilotSuggest
	w := newWorld(t, 1, settings)
	w.flows[reports].rate, w.outside = 200, 2
	w.run(30)
	w.want("opened named suggested")

	w.create("sam", w.incidents[0]) // as the command does
	w.run(200)
	w.want("opened named suggested acted did_not_help")
	if len(w.active) != 1 {
		t.Error("autopilot undid a person's intervention")
	}
}

func TestOffOnlyOpensIncidents(t *testing.T) {
	settings := defaults()
	settings.Mode = apiv1.AutopilotOff
	w := newWorld(t, 1, settings)
	w.tenants["acme"] = 8000
	w.run(30)
	w.tenants["acme"] = 100
	w.run(calmToEnd)
	w.want("opened named ended")
}

func TestExemptions(t *testing.T) {
	wholeClass := func(w *world) {
		for i := range 30 {
			w.flows[subject{"ImportJob", fmt.Sprint(i)}] = &flow{rate: 2, cost: 0.05}
		}
	}
	wholeTenant := func(w *world) {
		for i := range 5 {
			w.flows[subject{fmt.Sprint("Job", i), "hooli"}] = &flow{rate: 20, cost: 0.03}
		}
	}
	mail := func(w *world) { w.flows[subject{"UserMailer#welcome", "hooli"}] = &flow{rate: 100, cost: 0.03} }
	surge, flood := func(w *world) { w.flows[imports].rate = 60 }, func(w *world) { w.tenants["acme"] = 8000 }
	for _, c := range []struct {
		classes, tenants []string
		inject           func(*world)
		objection        string
	}{
		{[]string{"Import*"}, nil, surge, "class ImportJob is exempt"},
		{[]string{"ActionMailer::*"}, nil, mail, "class UserMailer#welcome is exempt"},
		{nil, []string{"acme"}, surge, "tenant acme is exempt"},
		{nil, []string{"acme"}, flood, "tenant acme is exempt"},
		{nil, []string{"7"}, wholeClass, "exempt tenants too"},
		{[]string{"Job1"}, nil, wholeTenant, "exempt classes too"},
		{[]string{"Import"}, []string{"acme2"}, surge, ""},
		{[]string{"*"}, nil, flood, ""},
	} {
		t.Run(c.objection, func(t *testing.T) {
			settings := defaults()
			settings.ExemptClasses, settings.ExemptTenants = c.classes, c.tenants
			w := newWorld(t, 1, settings)
			c.inject(w)
			w.run(60)
			if c.objection == "" {
				w.want(helped)
				return
			}
			w.want("opened named suggested declined")
			if text := w.incidents[0].Timeline[3].Text; !strings.Contains(text, c.objection) {
				t.Errorf("it said %q", text)
			}
		})
	}
}

func TestASecondCulpritInOneStoreIsASecondIncident(t *testing.T) {
	w := newWorld(t, 1, defaults())
	w.flows[imports].rate = 60
	w.run(90)
	w.flows[subject{"BackfillJob", "hooli"}] = &flow{rate: 30, cost: 0.1}
	w.run(90)
	w.want(helped, helped)
	w.wantCulprit(1, "BackfillJob jobs of tenant hooli", true)
}

func TestAStoreThatCannotBeRead(t *testing.T) {
	w := newWorld(t, 1, defaults())
	w.unknown, w.flows[reports].rate = "db2 does not answer", 200
	w.run(sustainedLonger - 1)
	w.want()
	w.run(60)
	w.want("opened")
	w.unknown = ""
	w.run(calmToEnd)
	w.want("opened ended")
}

func TestHotKeys(t *testing.T) {
	w := newWorld(t, 1, defaults())
	w.hot = []Key{{Name: "link:1", Shard: "a", Requests: 9000, Threshold: 1000}}
	w.run(10)
	w.want("opened named")
	w.hot[0].Saved = 8900
	w.run(1)
	w.want("opened named contained")
	w.run(int(longest/time.Second) + 60)
	w.want("opened named contained ended") // and it is not opened again

	w.hot = nil
	for i := range 50 {
		w.hot = append(w.hot, Key{Name: fmt.Sprint(i), Requests: 2000})
	}
	w.run(10)
	if len(w.incidents) != 1+maxOpen {
		t.Errorf("50 hot keys opened %d incidents", len(w.incidents)-1)
	}
	if n := len(w.policy.jobs); n > 2*memory {
		t.Errorf("the history has %d frames", n)
	}
}

func TestASkewIsAnIncidentUnlessAnotherExplainsIt(t *testing.T) {
	skewed := Sample{Shards: []Shard{{Name: "a", Requests: 9000}, {Name: "b", Requests: 1000}, {Name: "c", Requests: 1200}}}
	for name, c := range map[string]struct {
		keys          []Key
		tenants       []Tenant
		kind, culprit string
	}{
		"many keys": {kind: apiv1.IncidentSkew},
		"a tenant":  {tenants: []Tenant{{Name: "acme", Requests: 8000, Shard: "a", Share: 0.9}}, kind: apiv1.IncidentSkew, culprit: "tenant acme"},
		"a hot key": {keys: []Key{{Name: "k", Shard: "a", Requests: 8000}}, kind: apiv1.IncidentHotKey, culprit: "key k"},
	} {
		d, s := newDesk(defaults()), skewed
		s.HotKeys, s.Tenants = c.keys, c.tenants
		for range 60 {
			s.At = s.At.Add(time.Second)
			d.step(s)
		}
		if len(d.incidents) != 1 || d.incidents[0].Kind != c.kind || len(d.applied) > 0 ||
			cmp.Or(d.incidents[0].Culprit, &apiv1.Culprit{}).Text != c.culprit {
			t.Errorf("%s:\n%s", name, d.transcript(time.Time{}))
		}
	}
}
