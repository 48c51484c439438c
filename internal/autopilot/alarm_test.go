package autopilot

import (
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/intervention"
)

func TestASourcesOwnAlarmIsContainedByAnyKindOfIntervention(t *testing.T) {
	p := newTestPilot(t, "a")
	p.registry.Register(intervention.Kind{Name: "deny", Check: func(*apiv1.InterventionRequest) error { return nil }})
	alarm := Alarm{
		Kind: "new_kind", Subject: "main", Summary: "Store main is full.",
		Culprit: apiv1.Culprit{Text: "app backfill", Strong: true},
		Remedy: &Remedy{
			Request: apiv1.InterventionRequest{Kind: "deny", Target: "backfill"},
			Text:    "Deny backfill", Command: "heatsink throttle deny", Args: []string{"backfill"},
		},
	}
	play := func(seconds int, alarms ...Alarm) apiv1.Incident {
		for range seconds {
			p.next = Sample{At: p.next.At.Add(time.Second), Alarms: alarms}
			p.step(t.Context())
		}
		incidents := p.Incidents().Incidents
		if len(incidents) != 1 {
			t.Fatalf("the incidents are %+v", incidents)
		}
		return incidents[0]
	}

	in := play(warmUp+sustained, alarm)
	if want := "heatsink throttle deny backfill --for 10m --reason 'incident " + in.ID + "'"; in.Suggestion.Command != want {
		t.Errorf("the command is %q, want %q", in.Suggestion.Command, want)
	}
	active := p.registry.Active()
	if len(active) != 1 || active[0].Target != "backfill" || active[0].Incident != in.ID || active[0].ExpiresAt.IsZero() {
		t.Fatalf("in force: %+v", active)
	}
	if in = play(sustained); in.State != apiv1.IncidentContained {
		t.Errorf("without the alarm, the incident is %s", in.State)
	}

	p.registry.RelateBy(p.NamedIn)
	for reason, want := range map[string]string{"incident " + in.ID: in.ID, "incident response": ""} {
		made, err := p.registry.Create(t.Context(), "sam", apiv1.InterventionRequest{Kind: "deny", Reason: reason})
		if err != nil || made.Incident != want {
			t.Errorf("the reason %q gave the incident %q: %v", reason, made.Incident, err)
		}
	}
}
