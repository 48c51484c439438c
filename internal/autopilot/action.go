package autopilot

import (
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

// followAction notices an intervention that was made for the incident, and its end.
func (p *Policy) followAction(in *apiv1.Incident) {
	active := p.ledger.Active()
	if p.mayAct(*in) {
		// One may have come and gone unrecorded, as when the leader died on making it. Its undo counts all the same.
		if e, ok := find(p.ledger.History(), func(e apiv1.Event) bool { return madeFor(*in, e.Intervention) }); ok {
			link(in, e.Intervention)
		}
	}
	if a := in.Action; a.InForce() && !isAmong(*a, active) {
		removal, removed := p.markEnded(a)
		held := in.State == apiv1.IncidentContained
		in.State = apiv1.IncidentOpen
		switch {
		case removed:
			noteUndone(in, a.EndedAt, removal)
		case held:
			note(in, a.EndedAt, apiv1.StepExpired, fmt.Sprintf("Intervention %s expired.", a.Intervention))
			p.end(in, "If the trouble returns, that is a new incident.")
			return
		default:
			note(in, a.EndedAt, apiv1.StepExpired,
				fmt.Sprintf("Intervention %s expired with the trouble not contained; this needs a person.",
					a.Intervention))
		}
	}
	iv, ok := find(active, func(iv apiv1.Intervention) bool { return madeFor(*in, iv) })
	if ok && !in.Action.InForce() {
		link(in, iv)
	}
}

func isAmong(a apiv1.Action, active []apiv1.Intervention) bool {
	return slices.ContainsFunc(active, func(iv apiv1.Intervention) bool { return iv.ID == a.Intervention })
}

// markEnded ends an action whose intervention has gone, and returns its removal unless it expired.
func (p *Policy) markEnded(a *apiv1.Action) (removal apiv1.Event, removed bool) {
	// Only its latest event counts, since one that was replaced may have returned. An expiry may not be there yet.
	latest, _ := find(p.ledger.History(), func(e apiv1.Event) bool { return e.Intervention.ID == a.Intervention })
	if latest.Action == apiv1.ActionUndone || latest.Action == apiv1.ActionReplaced {
		removal, removed = latest, true
	}
	a.EndedAt, a.EndedBy = p.sample.At, removal.Actor
	return removal, removed
}

func noteUndone(in *apiv1.Incident, at time.Time, removal apiv1.Event) {
	const text = "Intervention %s was %s by %s. Autopilot will not act again in this incident."
	note(in, at, apiv1.StepUndone, fmt.Sprintf(text, removal.Intervention.ID, removal.Action, removal.Actor))
}

func link(in *apiv1.Incident, iv apiv1.Intervention) {
	if in.Action.InForce() {
		in.OtherActions = append(slices.Clone(in.OtherActions), *in.Action)
	}
	text := iv.Kind + " " + human.Terms(iv)
	in.Action = &apiv1.Action{
		Intervention: iv.ID, Text: text, Actor: iv.Actor, At: iv.CreatedAt, Outcome: apiv1.OutcomeWatching,
	}
	note(in, iv.CreatedAt, apiv1.StepActed,
		fmt.Sprintf("Applied by %s: %s. To undo it: heatsink undo %s", iv.Actor, human.Intervention(iv), iv.ID))
}

// watch judges an action that is in force.
func (p *Policy) watch(in *apiv1.Incident, c *course, value float64) {
	a, now := in.Action, p.sample.At
	// Lag goes on rising while a replica works through what it already has, so a fall is help too.
	falling := c.calm > 0 || value > 0 && value < 0.8*c.peak
	contained := in.State == apiv1.IncidentContained
	switch waited := now.Sub(a.At); {
	case contained && c.bad >= sustained && in.Kind != apiv1.IncidentStore: // which gets a new incident
		// The action stays: it did help, and without it things may be worse.
		in.State = apiv1.IncidentOpen
		note(in, now, apiv1.StepReturned,
			fmt.Sprintf("The trouble is back, with intervention %s still in force; this needs a person.",
				a.Intervention))
	case contained && a.Outcome == apiv1.OutcomeHelped:
	case a.Outcome == apiv1.OutcomeNoHelp && a.Actor == apiv1.AutopilotActor:
	case c.calm >= sustained:
		a.Outcome, in.State = apiv1.OutcomeHelped, apiv1.IncidentContained
		note(in, now, apiv1.StepContained, "It helped: "+relief(*in)+".")
	case a.Outcome == apiv1.OutcomeWatching && (waited >= p.Watch && !falling || waited >= 3*p.Watch && c.calm == 0):
		a.Outcome = apiv1.OutcomeNoHelp
		text := fmt.Sprintf("It has not helped in %s.", span(waited.Round(time.Second)))
		if a.Actor == apiv1.AutopilotActor {
			text += " Autopilot is undoing it; this needs a person."
		}
		note(in, now, apiv1.StepNoHelp, text)
	}
}

// relief says what shows that an incident is contained.
func relief(in apiv1.Incident) string {
	if in.Kind == apiv1.IncidentHotKey {
		return "the key has cooled, or the proxy keeps most of its requests from Redis"
	}
	return fmt.Sprintf("%s has stayed under %g", signalName(in.Signal), in.Signal.Threshold)
}
