package autopilot

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/sqlwatch"
)

// loadSignal is the name of an overloaded store's signal.
const loadSignal = "load"

// inside returns what is known of a store's sessions, which is nothing if they are not watched.
func (p *Policy) inside(store string) *inside { return cmp.Or(p.insides[store], newInside(store)) }

// lookInside judges each store's sessions, and learns from those that are in no trouble.
func (p *Policy) lookInside(open []apiv1.Incident) {
	insides := map[string]*inside{}
	for _, second := range p.sample.Stores {
		v := p.inside(second.Store)
		insides[v.store] = v
		v.take(p.sample, second)
		v.judge()
		v.wary = false
		troubled := slices.ContainsFunc(open, func(in apiv1.Incident) bool {
			return in.Subject == v.store && p.searches(in) && p.sample.At.Sub(in.OpenedAt) < longest &&
				(in.Kind == apiv1.IncidentOverload || in.Action.InForce())
		})
		if v.known && v.fresh && (v.learned < warmUp || len(v.harms) == 0 && !troubled) {
			v.learn()
		}
	}
	p.insides = insides
}

// Wary reports whether a store is in trouble or near it.
func (p *Policy) Wary() bool {
	for _, v := range p.insides {
		if v.finding != nil || len(v.harms) > 0 || v.wary {
			return true
		}
	}
	return false
}

// searches reports whether an incident is about a store whose sessions can be seen. Such a one
// may have several culprits in turn, and several actions.
func (p *Policy) searches(in apiv1.Incident) bool {
	_, watched := p.insides[in.Subject]
	adapts := func(l Limit) bool {
		isIt := func(a apiv1.Action) bool { return a.Intervention == l.ID }
		return l.Adapt != "" && slices.ContainsFunc(actionsOf(in), isIt)
	}
	return in.Kind == apiv1.IncidentOverload ||
		in.Kind == apiv1.IncidentStore && !unreadable(in) && (watched || slices.ContainsFunc(p.sample.Limits, adapts))
}

func (p *Policy) overloads(known []Decision) (opened []apiv1.Incident) {
	for _, second := range p.sample.Stores {
		v := p.insides[second.Store]
		// One cause makes one incident.
		taken := func(in apiv1.Incident) bool {
			explained := in.Culprit != nil && in.Culprit.Strong
			return in.Subject == v.store && p.searches(in) && (in.Kind == apiv1.IncidentOverload || explained)
		}
		if !v.overloaded() || some(known, taken) {
			continue
		}
		now, usual := v.sum(everyone)
		summary := fmt.Sprintf("Store %s was overloaded: %s sessions ran or waited, against %.1f usually.",
			v.store, figure(now.sessions()), usual.sessions())
		if v.runningOut() {
			summary = fmt.Sprintf("Store %s ran out of connections.", v.store)
		}
		in := p.open(trouble{kind: apiv1.IncidentOverload, subject: v.store}, summary, apiv1.IncidentSignal{
			Name: loadSignal, Value: new(now.sessions()), Threshold: round(usual.sessions() + notable),
		})
		in.StartedAt, in.Evidence = in.OpenedAt.Add(-time.Duration(v.hurtFor)*time.Second), v.blameless()
		p.search(&in, p.courseOf(in))
		opened = append(opened, in)
	}
	return opened
}

// stalls reports whether jobs wait because of a store's incident.
func (p *Policy) stalls(in apiv1.Incident) bool {
	return in.Kind == apiv1.IncidentOverload && (p.courseOf(in).calm < sustained || p.inside(in.Subject).recovering)
}

// blameless is the evidence while nobody stands out.
func (v *inside) blameless() []string {
	lines := append(slices.Clone(v.harms), "No culprit: no job or query rose against its own past and the others.")
	for _, host := range v.second.Hosts {
		if len(host.Sessions) > 0 && host.Sessions[0].Blocks > 0 {
			lines = append(lines, holding(host.Sessions[0]))
		}
	}
	return lines
}

func (p *Policy) courseOf(in apiv1.Incident) *course {
	p.courses[in.ID] = cmp.Or(p.courses[in.ID], &course{bad: 1})
	return p.courses[in.ID]
}

// hurts reports whether a store is still not well, as far as an incident is concerned.
func (p *Policy) hurts(in apiv1.Incident) bool {
	v := p.inside(in.Subject)
	if in.Culprit != nil && v.burdens(accusedOf(*in.Culprit)) && len(v.harmsOf(accusedOf(*in.Culprit))) > 0 {
		return true
	}
	if in.Kind == apiv1.IncidentStore {
		return p.gauge(in).bad || in.Culprit != nil && in.Culprit.Strong && len(v.harms) > 0
	}
	return len(v.harms) > 0 ||
		slices.ContainsFunc(p.sample.Signals, func(sig Signal) bool { return sig.Store == in.Subject && sig.Over() })
}

// contain is follow for an incident that searches.
func (p *Policy) contain(in apiv1.Incident, c *course) Decision {
	p.gather(&in)
	v, hurts := p.inside(in.Subject), p.hurts(in)
	_, watched := p.insides[in.Subject]
	switch {
	case v.repeats():
	case hurts:
		c.calm, c.bad = 0, c.bad+1
		v.recovering = true
	case !watched || v.known: // Unknown is not healthy.
		c.calm, c.bad = c.calm+1, 0
	}
	c.clear++
	if in.Culprit != nil && (!v.known || v.burdens(accusedOf(*in.Culprit))) {
		c.clear = 0
	}
	v.wary = v.wary || c.calm < calmToEnd

	p.followActions(&in, c)
	p.judgeActions(&in, c)
	if hurts {
		p.search(&in, c)
	}
	p.warnIfBehind(&in)
	d := Decision{Undo: p.releasable(in, c)}
	// A culprit that is still at work may be just short of doing harm.
	if c.calm >= calmToEnd && (c.clear > 0 || c.calm >= memory || in.Action.InForce()) {
		d.Undo = append(d.Undo, p.endIfOver(&in)...)
	}
	d.Incident = in
	return d
}

// search names the culprit, or a further one, and suggests the next step against it.
func (p *Policy) search(in *apiv1.Incident, c *course) {
	f := p.bestFinding(*in)
	if !f.found() || f.culprit != c.candidate {
		c.candidate, c.candidateFor = f.culprit, 1
	} else if !p.inside(in.Subject).repeats() {
		c.candidateFor++
	}
	switch {
	case f.found() && p.succeeds(*in, f.culprit, c):
		in.Culprit, in.Suggestion, in.Evidence = &f.culprit, nil, f.evidence
		c.clear, c.holders, c.peak = 0, 0, 0
		note(in, p.sample.At, apiv1.StepNamed, named(f.culprit))
	case in.Culprit == nil && len(in.Evidence) == 0 && f.evidence != nil:
		in.Evidence = f.evidence
	}
	if in.Culprit != nil && p.Mode != apiv1.AutopilotOff {
		p.advise(in, c)
	}
}

// succeeds reports whether a new finding should take the place of the incident's culprit.
func (p *Policy) succeeds(in apiv1.Incident, next apiv1.Culprit, c *course) bool {
	old, v := in.Culprit, p.inside(in.Subject)
	switch {
	case old == nil:
		return true
	case *old == next:
		return false
	case !old.Strong && !in.Action.InForce():
		return next.Strong || c.candidateFor >= sustained
	case !next.Strong || c.candidateFor < sustained || v.finding == nil || v.finding.Culprit != next:
		return false
	}
	rest, _ := v.sum(func(w sqlwatch.Who) bool { return accusedOf(next).has(w) && !accusedOf(*old).has(w) })
	if rest[v.finding.figure] < 0.7*v.finding.now[v.finding.figure] {
		return false // It is the same trouble, seen more widely or more narrowly.
	}
	// While the first is still at work, its victims may outnumber it. Their statements are short.
	return !v.burdens(accusedOf(*old)) || v.finding.now[useAge] >= long && in.Action.InForce()
}

// bestFinding puts what the sessions show above any coincidence in time.
func (p *Policy) bestFinding(in apiv1.Incident) (f finding) {
	v := p.inside(in.Subject)
	if o := v.finding; o != nil && (len(v.harms) > 0 || in.Kind == apiv1.IncidentStore) {
		seen := *o
		if cleared(in, subject{o.Class, o.Tenant}) && o.Query != "" {
			seen.Class, seen.Tenant, seen.Strong = "", "", false
			seen.Text = v.describe(seen.Culprit)
		}
		if len(in.Cleared) > 0 && seen.Class != "" && seen.Query != "" {
			seen.Strong, seen.doubt = false, "One guess at the jobs behind this query has been wrong already."
		}
		f = finding{culprit: seen.Culprit, evidence: append(v.evidence(&seen), v.harms...)}
	}
	sig, over := find(p.sample.Signals, func(sig Signal) bool { return sig.Over() && covers(in, sig) })
	if in.Kind != apiv1.IncidentStore || !over || f.found() && !sig.Lag {
		return f
	}
	searchBegan := cmp.Or(lastStep(in, apiv1.StepNoHelp), in.OpenedAt)
	if p.sample.At.Sub(searchBegan) >= time.Minute {
		return finding{}
	}
	// Lag comes of writes, which need not be the heaviest load.
	innocent := func(s subject) bool {
		now, _ := v.sum(party{class: apiv1.ExactClass(s.class), tenant: s.tenant}.has)
		return cleared(in, s) || v.known && v.tagged() && now[useLoad] == 0
	}
	timely := p.jobs.blameJobs(sig, in.StartedAt, p.sample.Jobs, innocent)
	if timely.found() || !f.found() {
		return timely
	}
	f.doubt("It may be waiting for the lag, and not causing it.")
	return f
}

func cleared(in apiv1.Incident, s subject) bool {
	return slices.ContainsFunc(in.Cleared, func(c apiv1.Culprit) bool { return !s.apart(subject{c.Class, c.Tenant}) })
}

// endIfOver ends an incident, or returns the interventions to undo before it can end.
func (p *Policy) endIfOver(in *apiv1.Incident) (undo []string) {
	actions, now, replaced := actionsOf(*in), p.sample.At, p.replaced(*in)
	needed := func(a apiv1.Action) bool {
		g, adapts := p.governors[a.Intervention]
		return a.Actor == apiv1.AutopilotActor || now.Sub(a.At) < longest && (!adapts || g.spare < calmToEnd)
	}
	switch {
	case slices.ContainsFunc(actions, needed) || now.Sub(lastStep(*in, apiv1.StepUndone)) < afterUndo:
	case len(replaced) > 0:
		return replaced
	case len(actions) > 0:
		p.end(in, fmt.Sprintf("Intervention %s stays in force, until it expires or is undone.", in.Action.Intervention))
	default:
		p.end(in, "It is over.")
	}
	return nil
}

// standing says how a store is now.
func (v *inside) standing() string {
	if !v.known {
		return "Its sessions cannot be seen."
	}
	now, usual := v.sum(everyone)
	harm := "The others do not pay for it."
	if len(v.harms) > 0 {
		harm = v.harms[0]
	}
	return fmt.Sprintf("%.1f sessions run or wait, against %.1f usually. %s", now.sessions(), usual.sessions(), harm)
}
