package autopilot

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// A shard is skewed from skewOpens times the median of the others, until it is under skewEnds times.
const skewOpens, skewEnds = 3, 2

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
func (p *Policy) name(in *apiv1.Incident, f finding, found bool) {
	if in.Culprit != nil && !f.culprit.Strong {
		return
	}
	in.Evidence = f.evidence
	if !found {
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
			in.StartedAt = f.began()
			p.name(&in, f.finding, true)
			opened = append(opened, in)
		}
	}
	return opened
}

func (p *Policy) hotKeys(known []Decision) (opened []apiv1.Incident) {
	for _, k := range p.sample.HotKeys[:min(len(p.sample.HotKeys), maxOpen)] {
		t := trouble{kind: apiv1.IncidentHotKey, subject: k.Name}
		if !p.fresh(t, sustained, known) {
			continue
		}
		summary := fmt.Sprintf("Key %s on shard %s turned hot, with %s requests a second.",
			k.Name, k.Shard, figure(k.Requests))
		signal := apiv1.IncidentSignal{
			Name: "requests", Value: new(k.Requests), Threshold: k.Threshold / 2,
		}
		byCost := k.Requests < k.Threshold && k.Cost >= costlyKey/2
		if byCost {
			summary, signal = costlyKeyTrouble(k)
		}
		in := p.open(t, summary, signal)
		f := finding{culprit: apiv1.Culprit{Key: k.Name, Text: "key " + k.Name, Strong: true}}
		f.evidence = []string{fmt.Sprintf("A key is hot from %s requests a second. Of this one's, %s reached Redis.",
			figure(k.Threshold), figure(k.Requests-k.Saved))}
		if byCost {
			f.evidence[0] = fmt.Sprintf(
				"A key is also hot if its reads are costly. Of this one's, %s a second reached Redis.",
				figure(k.Requests-k.Saved))
		}
		if len(k.Actions) > 0 {
			f.evidence = append(f.evidence, "At the proxy: "+strings.Join(k.Actions, ", ")+".")
		}
		p.name(&in, f, true)
		p.followHotKey(&in)
		opened = append(opened, in)
	}
	return opened
}

func (p *Policy) skewedByRequests(shard string) bool {
	load, median := skew(p.sample.Shards, shard)
	return load >= max(p.MinRate, skewOpens*median)
}

func (p *Policy) skews(known []Decision) (opened []apiv1.Incident) {
	for _, shard := range p.sample.Shards {
		t := trouble{kind: apiv1.IncidentSkew, subject: shard.Name}
		if !p.fresh(t, sustainedLonger, known) {
			continue
		}
		load, median := skew(p.sample.Shards, shard.Name)
		f, found := blameSkew(p.sample, shard.Name, load)
		summary := fmt.Sprintf("Shard %s took %s requests a second, and the median of the others %s.",
			shard.Name, figure(load), figure(median))
		endsAt := max(p.MinRate/2, skewEnds*median)
		signal := apiv1.IncidentSignal{Name: "requests", Value: new(load), Threshold: endsAt}
		if !p.skewedByRequests(shard.Name) {
			summary, signal, f, found = costlySkew(p.sample, shard.Name)
		}
		// One cause makes one incident.
		if found && some(known, func(in apiv1.Incident) bool {
			return in.Kind != apiv1.IncidentStore && in.Culprit != nil && in.Culprit.Text == f.culprit.Text
		}) {
			continue
		}
		in := p.open(t, summary, signal)
		p.name(&in, f, found)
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
		f := finding{culprit: a.Culprit, evidence: append([]string{}, a.Evidence...), remedy: a.Remedy}
		p.name(&in, f, a.Culprit != apiv1.Culprit{})
		opened = append(opened, in)
	}
	return opened
}
