package autopilot

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

func some(known []Decision, fits func(apiv1.Incident) bool) bool {
	return slices.ContainsFunc(known, func(d Decision) bool { return fits(d.Incident) })
}

// fresh reports whether a trouble has lasted for this many samples, and has no incident yet.
func (p *Policy) fresh(t trouble, samples int, known []Decision) bool {
	streak := p.streaks[t]
	return streak >= samples && streak < int(longest/time.Second) &&
		!some(known, func(in apiv1.Incident) bool { return troubleOf(in) == t })
}

// since returns when a trouble's streak began.
func (p *Policy) since(t trouble) time.Time {
	return p.sample.At.Add(-time.Duration(p.streaks[t]) * time.Second)
}

func (p *Policy) open(t trouble, summary string, signal apiv1.IncidentSignal) apiv1.Incident {
	now := p.sample.At
	in := apiv1.Incident{
		ID: p.newID(), Kind: t.kind, Subject: t.subject, State: apiv1.IncidentOpen, Summary: summary, Signal: signal,
		StartedAt: p.since(t), OpenedAt: now, Evidence: []string{},
	}
	note(&in, now, apiv1.StepOpened, summary)
	return in
}

// name records a finding, unless it adds nothing to what is known.
func (p *Policy) name(in *apiv1.Incident, f finding) {
	if in.Culprit != nil && !f.culprit.Strong {
		return
	}
	in.Evidence = f.evidence
	if !f.found() {
		return
	}
	in.Culprit, in.Suggestion = &f.culprit, nil
	note(in, p.sample.At, apiv1.StepNamed, named(f.culprit))
	if p.Mode == apiv1.AutopilotOff {
		return
	}
	in.Suggestion = suggest(in.ID, f, p.Lasts)
	if in.Suggestion != nil {
		note(in, p.sample.At, apiv1.StepSuggested, in.Suggestion.Text)
	}
}

func named(c apiv1.Culprit) string {
	if c.Strong {
		return "Culprit: " + c.Text + "."
	}
	return "Possible culprit: " + c.Text + "."
}

func (p *Policy) floods(known []Decision) (opened []apiv1.Incident) {
	for _, tenant := range p.sample.Tenants {
		t := trouble{kind: apiv1.IncidentFlood, subject: tenant.Name}
		if !p.fresh(t, 0, known) {
			continue
		}
		if f, ok := p.tenants.findFlood(tenant, p.MinRate); ok {
			in := p.open(t, f.summary, f.signal)
			in.StartedAt = f.surge.began()
			p.name(&in, f.finding)
			opened = append(opened, in)
		}
	}
	return opened
}

// costlyKey is the cost from which the proxy takes a key for hot.
const costlyKey = 0.05

func (p *Policy) hotKeys(known []Decision) (opened []apiv1.Incident) {
	for _, k := range p.sample.HotKeys[:min(len(p.sample.HotKeys), maxOpen)] {
		t := trouble{kind: apiv1.IncidentHotKey, subject: k.Name}
		if !p.fresh(t, sustained, known) {
			continue
		}
		summary := fmt.Sprintf("Key %s on shard %s turned hot, with %s requests a second.",
			k.Name, k.Shard, figure(k.Requests))
		signal := apiv1.IncidentSignal{Name: "requests", Value: new(k.Requests), Threshold: k.Threshold / 2}
		reaching := figure(k.Requests - k.Saved)
		f := k.blame(fmt.Sprintf("A key is hot from %s requests a second. Of this one's, %s reached Redis.",
			figure(k.Threshold), reaching))
		if k.Requests < k.Threshold && k.Cost >= costlyKey/2 {
			const text = "Key %s on shard %s turned hot: its %s requests a second needed about %s of the time."
			summary = fmt.Sprintf(text, k.Name, k.Shard, figure(k.Requests), percent(k.Cost))
			signal = apiv1.IncidentSignal{Name: CostSignal, Value: new(k.Cost), Threshold: costlyKey / 2}
			f = k.blame("A key is also hot if its reads are costly. " +
				"Of this one's, " + reaching + " a second reached Redis.")
		}
		f.culprit.Strong = true
		if len(k.Actions) > 0 {
			f.evidence = append(f.evidence, "At the proxy: "+strings.Join(k.Actions, ", ")+".")
		}
		in := p.open(t, summary, signal)
		p.name(&in, f)
		p.followHotKey(&in)
		opened = append(opened, in)
	}
	return opened
}

func (p *Policy) alarms(known []Decision) (opened []apiv1.Incident) {
	for _, a := range p.sample.Alarms {
		t := a.trouble()
		if p.streaks[t] < sustained || some(known, func(in apiv1.Incident) bool { return troubleOf(in) == t }) {
			continue
		}
		// Jobs pile up behind an overloaded store, and the commonest of them are no flood.
		if a.Kind == apiv1.IncidentQueueFlood && some(known, p.stalls) {
			continue
		}
		in := p.open(t, a.Summary, a.Signal)
		p.name(&in, finding{culprit: a.Culprit, evidence: append([]string{}, a.Evidence...), remedy: a.Remedy})
		opened = append(opened, in)
	}
	return opened
}
