package autopilot

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/jobrule"
)

const (
	// retriesReturn is how many seconds a job system may take to try a cancelled job again. A rule waits for them.
	retriesReturn = 45
	// heartbeatsTell is how many seconds it takes to be sure that workers no longer run some jobs.
	heartbeatsTell = 12
)

// actionsOf returns an incident's actions that are in force, the latest last.
func actionsOf(in apiv1.Incident) []apiv1.Action {
	actions := slices.Clone(in.OtherActions)
	if in.Action.InForce() {
		actions = append(actions, *in.Action)
	}
	return actions
}

func setActions(in *apiv1.Incident, actions []apiv1.Action) {
	in.OtherActions = nil
	if last := len(actions) - 1; last >= 0 {
		in.Action, in.OtherActions = &actions[last], append(in.OtherActions, actions[:last]...)
	}
}

// followActions notices the interventions that are made for an incident that searches, and their ends.
func (p *Policy) followActions(in *apiv1.Incident, c *course) {
	active := p.ledger.Active()
	var kept []apiv1.Action
	for _, a := range actionsOf(*in) {
		if isAmong(a, active) {
			kept = append(kept, a)
			continue
		}
		p.noteEnd(in, &a)
		in.Action = &a
	}
	setActions(in, kept)
	if len(kept) == 0 {
		in.State = apiv1.IncidentOpen
		if in.Action != nil && in.Action.Outcome == apiv1.OutcomeHelped && c.bad < sustained {
			in.State = apiv1.IncidentContained // for the moment until it ends
		}
	}
	c.sinceCancel++
	for _, iv := range active {
		if !madeFor(*in, iv) {
			continue
		}
		if !slices.ContainsFunc(kept, func(a apiv1.Action) bool { return a.Intervention == iv.ID }) {
			link(in, iv)
		}
		if n := p.sample.Matched[iv.ID]; iv.Kind == apiv1.KindCancel && n != c.cancelled[iv.ID] {
			c.cancelled, c.sinceCancel = p.sample.Matched, 0
		}
	}
}

func (p *Policy) noteEnd(in *apiv1.Incident, a *apiv1.Action) {
	removal, removed := p.markEnded(a)
	switch {
	case !removed:
		note(in, a.EndedAt, apiv1.StepExpired, fmt.Sprintf("Intervention %s expired.", a.Intervention))
	case removal.Actor == apiv1.AutopilotActor:
		note(in, a.EndedAt, apiv1.StepReleased, fmt.Sprintf("Autopilot has let go of intervention %s.", a.Intervention))
	default:
		noteUndone(in, a.EndedAt, removal)
	}
}

// judgeActions says what has come of the actions in force.
func (p *Policy) judgeActions(in *apiv1.Incident, c *course) {
	actions, v, now := actionsOf(*in), p.inside(in.Subject), p.sample.At
	if len(actions) == 0 {
		return
	}
	var culprit accused
	if in.Culprit != nil {
		culprit = accusedOf(*in.Culprit)
	}
	watching := slices.ContainsFunc(actions, func(a apiv1.Action) bool { return a.Outcome == apiv1.OutcomeWatching })
	well := c.calm >= sustained && (!v.known || v.recovered(culprit))
	settle := func(outcome string, fits func(apiv1.Action) bool) {
		for i, a := range actions {
			if fits(a) {
				actions[i].Outcome = outcome
			}
		}
		setActions(in, actions)
	}
	switch {
	case in.State == apiv1.IncidentContained && c.bad >= sustained:
		in.State = apiv1.IncidentOpen
		note(in, now, apiv1.StepReturned, strings.Join(append([]string{"The trouble is back."}, v.harms...), " "))
	case well && in.State == apiv1.IncidentOpen && slices.ContainsFunc(actions, p.matched):
		in.State = apiv1.IncidentContained
		settle(apiv1.OutcomeHelped, p.matched)
		note(in, now, apiv1.StepContained, "It helped: the store is well, and the others have recovered.")
	case well && in.State == apiv1.IncidentOpen && watching && c.calm >= 2*sustained:
		settle(apiv1.OutcomeNoHelp, func(apiv1.Action) bool { return true })
		note(in, now, apiv1.StepNoHelp, "The store recovered by itself: what was done has matched nothing.")
	case in.Culprit != nil && p.disproved(*in, c):
		in.State = apiv1.IncidentOpen
		named := lastStep(*in, apiv1.StepNamed)
		settle(apiv1.OutcomeNoHelp, func(a apiv1.Action) bool { return !a.At.Before(named) })
		note(in, now, apiv1.StepNoHelp,
			fmt.Sprintf("Holding back %s has changed nothing. The search goes on.", in.Culprit.Text))
		in.Cleared, in.Culprit, in.Suggestion = append(slices.Clone(in.Cleared), *in.Culprit), nil, nil
		in.Evidence = []string{}
	}
}

// matched reports whether an action has acted on anything, as far as its kind counts that.
func (p *Policy) matched(a apiv1.Action) bool {
	iv, _ := find(p.ledger.Active(), func(iv apiv1.Intervention) bool { return iv.ID == a.Intervention })
	counts := iv.Kind == apiv1.KindCancel || slices.Contains(jobrule.Kinds(), iv.Kind)
	return !counts || p.sample.Matched[iv.ID] > 0
}

// disproved reports whether the trouble goes on without the jobs that were blamed for it. Jobs
// that tags have shown to be the load are never disproved: there may be a second cause.
func (p *Policy) disproved(in apiv1.Incident, c *course) bool {
	v, s := p.inside(in.Subject), accusedOf(*in.Culprit)
	if in.Action.Outcome == apiv1.OutcomeNoHelp {
		return false
	}
	if s.behind != (party{}) {
		now, _ := v.sum(s.behind.has)
		c.absent++
		if now[useWorkers] >= notable || !v.burdens(s) {
			c.absent = 0
		}
		return c.absent >= heartbeatsTell
	}
	if in.Kind != apiv1.IncidentStore || !s.isJobs() || in.Action.Outcome == apiv1.OutcomeHelped {
		return false
	}
	// Lag goes on rising while a replica works through what it already has, so a fall is help too.
	value := p.gauge(in).value
	c.peak = max(c.peak, value)
	patience := p.Watch
	if value < 0.8*c.peak {
		patience *= 3
	}
	return c.bad > 0 && time.Duration(c.clear)*time.Second >= patience && p.sample.At.Sub(in.Action.At) >= patience
}

// releasable returns those of autopilot's own interventions that can go without bringing the trouble back.
func (p *Policy) releasable(in apiv1.Incident, c *course) (ids []string) {
	actions := actionsOf(in)
	limited := in.Culprit != nil && slices.ContainsFunc(p.sample.Limits, func(l Limit) bool {
		return l.Adapt != "" && l.Class == apiv1.ExactClass(in.Culprit.Class) && p.sample.Matched[l.ID] > 0
	})
	// A node that has just begun to follow the incident does not know when the last cancel was.
	retried := c.sinceCancel >= retriesReturn || c.cancelled == nil && !noted(in, apiv1.StepReleased)
	for _, a := range actions {
		g, adapts := p.governors[a.Intervention]
		var done bool
		switch {
		case a.Actor != apiv1.AutopilotActor:
		case a.Outcome == apiv1.OutcomeNoHelp && len(in.Cleared) > 0:
			done = true
		case adapts:
			done = g.spare >= calmToEnd && retried
		case limited: // Cancelling any longer would keep the jobs that the store can bear from ever finishing.
			done = c.clear >= sustained && c.calm >= sustained
		default:
			done = c.clear >= calmToEnd && c.calm >= calmToEnd && retried
		}
		if done {
			ids = append(ids, a.Intervention)
		}
	}
	return ids
}

// replaced returns those of autopilot's own interventions that wait behind a person's. They have no expiry,
// so one that returned after its incident would stay for ever.
func (p *Policy) replaced(in apiv1.Incident) (ids []string) {
	for _, iv := range p.ledger.Active() {
		for _, old := range iv.Replaces {
			if old.Actor == apiv1.AutopilotActor && madeFor(in, old) {
				ids = append(ids, old.ID)
			}
		}
	}
	return ids
}

// warnIfBehind tells a person when an incident's limit holds jobs longer and longer: each time that their wait doubles.
func (p *Policy) warnIfBehind(in *apiv1.Incident) {
	for _, a := range actionsOf(*in) {
		l, _ := find(p.sample.Limits, func(l Limit) bool { return l.ID == a.Intervention })
		due := p.Watch
		if last := lastStep(*in, apiv1.StepBehind); last.After(a.At) {
			due = max(due, 2*last.Sub(a.At))
		}
		if min(l.Oldest, p.sample.At.Sub(a.At)) >= due {
			note(in, p.sample.At, apiv1.StepBehind, fmt.Sprintf(
				"Intervention %s holds %d jobs, the oldest for %s, and lets them run %s. Their cause needs a person.",
				l.ID, l.Held, span(l.Oldest.Round(time.Second)), PaceText(l.Pace)))
		}
	}
}
