package autopilot

import (
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/jobs"
)

const (
	// calmToEnd is how many calm samples end an incident.
	calmToEnd = 15
	// afterUndo keeps an incident open for trouble to return in, so that it does not
	// come back as a new one, which autopilot would be free to act on.
	afterUndo = time.Minute
)

// A course is how an incident's trouble has gone, as this node saw it.
type course struct {
	calm int     // samples in a row without it
	peak float64 // of the signal
}

// gauge returns an incident's signal now, and whether its trouble goes on.
func (p *Policy) gauge(in apiv1.Incident) (value float64, bad bool) {
	s := p.sample
	switch in.Kind {
	case apiv1.IncidentHotKey:
		k, hot := find(s.HotKeys, func(k Key) bool { return k.Name == in.Subject })
		return k.Requests, hot
	case apiv1.IncidentSkew:
		load, median := skew(s.Shards, in.Subject)
		return load, load >= max(p.MinRate/2, skewEnds*median)
	case apiv1.IncidentFlood:
		// A cap always lowers the tenant's rate. Whether it helps shows in the shards.
		if in.Signal.Name == waitSignal {
			for _, shard := range s.Shards {
				value = max(value, shard.Wait)
			}
			return value, value > in.Signal.Threshold
		}
		t, _ := find(s.Tenants, func(t Tenant) bool { return t.Name == in.Subject })
		return t.Requests, t.Requests > in.Signal.Threshold
	}
	sig, _ := find(s.Signals, func(s Signal) bool { return s.Store == in.Subject && s.Name == in.Signal.Name })
	return sig.Value, slices.ContainsFunc(s.Signals, func(sig Signal) bool { return covers(in, sig) })
}

// follow brings an incident up to date with the sample.
func (p *Policy) follow(in apiv1.Incident, c *course) apiv1.Incident {
	p.gather(&in)
	value, bad := p.gauge(in)
	if c.calm++; bad {
		c.calm = 0
	}
	c.peak = max(c.peak, value)
	p.followAction(&in)
	switch {
	case in.State == apiv1.IncidentEnded:
	case heldByPerson(in) && p.sample.At.Sub(in.Action.At) >= longest:
		p.end(&in, fmt.Sprintf("Intervention %s has lasted an hour, and stays in force.", in.Action.Intervention))
	case in.Action.InForce():
		p.watch(&in, c, value)
	case in.Action != nil && p.sample.At.Sub(in.Action.EndedAt) < afterUndo:
	case c.calm >= calmToEnd:
		p.end(&in, "It is over.")
	case p.usualByNow(in):
		p.end(&in, "It has lasted an hour, and is now taken as usual.")
	case bad && in.Kind == apiv1.IncidentHotKey:
		p.followHotKey(&in)
	case bad && in.Action == nil && (in.Culprit == nil || !in.Culprit.Strong):
		p.lookAgain(&in)
	}
	return in
}

// usualByNow reports whether an incident has lasted long enough to be no news. A flood must
// also be in its baseline, or it would come straight back as a new one, to be acted on afresh.
func (p *Policy) usualByNow(in apiv1.Incident) bool {
	return in.Kind != apiv1.IncidentStore && p.sample.At.Sub(in.OpenedAt) >= longest &&
		(in.Kind != apiv1.IncidentFlood || p.tenants.learned(subject{tenant: in.Subject}))
}

func (p *Policy) end(in *apiv1.Incident, why string) {
	in.State, in.EndedAt = apiv1.IncidentEnded, p.sample.At
	note(in, in.EndedAt, apiv1.StepEnded, why)
}

// followHotKey reports what the proxy does by itself.
func (p *Policy) followHotKey(in *apiv1.Incident) {
	k, _ := find(p.sample.HotKeys, func(k Key) bool { return k.Name == in.Subject })
	switch saved := k.Saved / k.Requests; {
	case saved >= 0.5:
		if in.State = apiv1.IncidentContained; !noted(*in, apiv1.StepContained) {
			note(in, p.sample.At, apiv1.StepContained, fmt.Sprintf("The proxy keeps %s of its requests from Redis.", percent(saved)))
		}
	case saved < 0.25:
		in.State = apiv1.IncidentOpen
	}
}

// lookAgain uses evidence that has come in since the incident opened.
func (p *Policy) lookAgain(in *apiv1.Incident) {
	sig, over := find(p.sample.Signals, func(sig Signal) bool { return sig.Over() && covers(*in, sig) })
	if over && p.sample.At.Sub(in.OpenedAt) < time.Minute {
		if f, found := p.jobs.blameJobs(sig, in.StartedAt, p.sample.Jobs); found {
			p.name(in, f, true)
		}
	}
	if t, ok := find(p.sample.Tenants, func(t Tenant) bool { return t.Name == in.Subject }); ok && in.Kind == apiv1.IncidentFlood {
		if f, found := p.tenants.findFlood(t, p.MinRate); found {
			p.name(in, f.finding, true)
		}
	}
}

// followAction notices an intervention that was made for the incident, and its end.
func (p *Policy) followAction(in *apiv1.Incident) {
	if in.Suggestion == nil {
		return
	}
	active := p.ledger.Active()
	if p.mayAct(*in) {
		// One may have come and gone unrecorded, as when the leader died on making it. Its undo counts all the same.
		if e, ok := find(p.ledger.History(), func(e apiv1.Event) bool { return madeFor(*in, e.Intervention) }); ok {
			link(in, e.Intervention)
		}
	}
	if a := in.Action; a.InForce() && !slices.ContainsFunc(active, func(iv apiv1.Intervention) bool { return iv.ID == a.Intervention }) {
		// An expiry may not have reached the history yet.
		event, removed := find(p.ledger.History(), func(e apiv1.Event) bool {
			return e.Intervention.ID == a.Intervention && (e.Action == apiv1.ActionUndone || e.Action == apiv1.ActionReplaced)
		})
		in.State, a.EndedAt, a.EndedBy = apiv1.IncidentOpen, p.sample.At, event.Actor
		if removed {
			note(in, a.EndedAt, apiv1.StepUndone, fmt.Sprintf("Intervention %s was %s by %s. Autopilot will not act again in this incident.", a.Intervention, event.Action, event.Actor))
		} else if note(in, a.EndedAt, apiv1.StepExpired, fmt.Sprintf("Intervention %s expired.", a.Intervention)); a.Outcome == apiv1.OutcomeHelped {
			p.end(in, "If the trouble returns, that is a new incident.")
			return
		}
	}
	if iv, ok := find(active, func(iv apiv1.Intervention) bool { return madeFor(*in, iv) }); ok && !in.Action.InForce() {
		link(in, iv)
	}
}

func link(in *apiv1.Incident, iv apiv1.Intervention) {
	in.Action = &apiv1.Action{Intervention: iv.ID, Actor: iv.Actor, At: iv.CreatedAt, Outcome: apiv1.OutcomeWatching}
	note(in, iv.CreatedAt, apiv1.StepActed, fmt.Sprintf("Applied by %s. To undo it: heatsink undo %s", iv.Actor, iv.ID))
}

// watch judges an action that is in force.
func (p *Policy) watch(in *apiv1.Incident, c *course, value float64) {
	a, now := in.Action, p.sample.At
	// Lag goes on rising while a replica works through what it already has, so a fall is help too.
	falling := c.calm > 0 || value > 0 && value < 0.8*c.peak
	switch waited := now.Sub(a.At); {
	case a.Outcome == apiv1.OutcomeHelped, a.Outcome == apiv1.OutcomeNoHelp && a.Actor == apiv1.AutopilotActor:
	case c.calm >= sustained:
		a.Outcome, in.State = apiv1.OutcomeHelped, apiv1.IncidentContained
		note(in, now, apiv1.StepContained, fmt.Sprintf("It helped: %s has stayed under %g.", in.Signal.Name, in.Signal.Threshold))
	case a.Outcome == apiv1.OutcomeWatching && (waited >= p.Watch && !falling || waited >= 3*p.Watch && c.calm == 0):
		a.Outcome = apiv1.OutcomeNoHelp
		text := fmt.Sprintf("It has not helped in %s.", span(waited.Round(time.Second)))
		if a.Actor == apiv1.AutopilotActor {
			text += " Autopilot is undoing it; this needs a person."
		}
		note(in, now, apiv1.StepNoHelp, text)
	}
}

// decide says whether autopilot acts on an incident, or takes its action back.
func (p *Policy) decide(d *Decision, all []Decision) {
	in := &d.Incident
	if a := in.Action; a != nil {
		d.Undo = a.InForce() && a.Actor == apiv1.AutopilotActor && a.Outcome == apiv1.OutcomeNoHelp
		return
	}
	if _, bad := p.gauge(*in); !bad || !p.mayAct(*in) {
		return
	}
	objection := p.exemption(*in)
	if some(all, func(other apiv1.Incident) bool {
		return other.Action != nil && other.Action.EndedBy != "" && other.Culprit.Text == in.Culprit.Text
	}) {
		objection = "an action against the same culprit was undone in another incident"
	}
	if d.Apply = objection == ""; !d.Apply {
		decline(in, p.sample.At, objection)
	}
}

// mayAct reports whether autopilot has yet to use its one action in an incident.
func (p *Policy) mayAct(in apiv1.Incident) bool {
	return p.Mode == Act && in.State == apiv1.IncidentOpen && in.Action == nil &&
		in.Suggestion != nil && in.Culprit.Strong && !noted(in, apiv1.StepDeclined)
}

func decline(in *apiv1.Incident, at time.Time, why string) {
	note(in, at, apiv1.StepDeclined, "Autopilot will not act: "+why+".")
}

// exemption says why an incident's suggestion could touch what is exempt, or is empty.
func (p *Policy) exemption(in apiv1.Incident) string {
	c, onJobs := in.Culprit, in.Suggestion.JobRule != nil
	switch {
	case c.Tenant != "" && slices.Contains(p.ExemptTenants, c.Tenant):
		return "tenant " + c.Tenant + " is exempt"
	case c.Class != "" && slices.ContainsFunc(p.ExemptClasses, func(class string) bool { return jobs.Rule{Class: class}.Matches(jobs.Job{Class: c.Class}) }):
		return "class " + c.Class + " is exempt"
	case c.Tenant == "" && len(p.ExemptTenants) > 0:
		return "the rule would reach exempt tenants too"
	case onJobs && c.Class == "" && len(p.ExemptClasses) > 0:
		return "the rule would reach exempt classes too"
	}
	return ""
}
