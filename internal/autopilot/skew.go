package autopilot

import (
	"fmt"
	"slices"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// A skew is a shard's load beside the median of the others'. A load under floor is no trouble.
type skew struct{ load, median, floor float64 }

// A shard is skewed from three times the median, until it is under twice that.
func (k skew) opens() bool     { return k.load >= max(k.floor, 3*k.median) }
func (k skew) endsAt() float64 { return max(k.floor/2, 2*k.median) }

// skewOf weighs the shards by their requests, or by the cost of those.
func (p *Policy) skewOf(shard string, byCost bool) skew {
	k := skew{floor: p.MinRate}
	var rest []float64
	for _, s := range p.sample.Shards {
		load := s.Requests
		if byCost {
			load, k.floor = s.Cost, minCost
		}
		if s.Name == shard {
			k.load = load
		} else {
			rest = append(rest, load)
		}
	}
	k.median = k.load
	if len(rest) > 0 {
		slices.Sort(rest)
		k.median = rest[len(rest)/2]
	}
	return k
}

func (p *Policy) skews(known []Decision) (opened []apiv1.Incident) {
	for _, shard := range p.sample.Shards {
		t := trouble{kind: apiv1.IncidentSkew, subject: shard.Name}
		if !p.fresh(t, sustainedLonger, known) {
			continue
		}
		k, signal := p.skewOf(shard.Name, false), "requests"
		f := blameSkew(p.sample, shard.Name, k.load)
		summary := fmt.Sprintf("Shard %s took %s requests a second, and the median of the others %s.",
			shard.Name, figure(k.load), figure(k.median))
		if !k.opens() {
			k, signal = p.skewOf(shard.Name, true), CostSignal
			f = blameCostlySkew(p.sample, shard.Name, k.load)
			summary = fmt.Sprintf("Requests took about %s of the time of shard %s, and %s of the median of the others.",
				percent(k.load), shard.Name, percent(k.median))
		}
		// One cause makes one incident.
		if f.found() && some(known, func(in apiv1.Incident) bool {
			return in.Kind != apiv1.IncidentStore && in.Culprit != nil && in.Culprit.Text == f.culprit.Text
		}) {
			continue
		}
		in := p.open(t, summary, apiv1.IncidentSignal{Name: signal, Value: new(k.load), Threshold: k.endsAt()})
		p.name(&in, f)
		opened = append(opened, in)
	}
	return opened
}

// blameSkew names the key or tenant that is most of a shard's load. Moving it is for a person to decide.
func blameSkew(s Sample, shard string, load float64) finding {
	if k, ok := find(s.HotKeys, func(k Key) bool { return k.Shard == shard && k.Requests-k.Saved >= load/2 }); ok {
		return k.blame(fmt.Sprintf("It is %s of the shard's requests.", percent((k.Requests-k.Saved)/load)))
	}
	t, ok := find(s.Tenants, func(t Tenant) bool { return t.Name != "" && t.Shard == shard && t.Share >= 0.5 })
	if !ok {
		return noCulprit("no key or tenant is half of the shard's requests.")
	}
	const text = "It is %s of the shard's requests. If that lasts, consider tenant move or tenant spread."
	return t.blame(fmt.Sprintf(text, percent(t.Share)))
}

// blameCostlySkew is blameSkew, by cost.
func blameCostlySkew(s Sample, shard string, cost float64) finding {
	const evidence = "It was half or more of what the shard's requests cost. top --sort cost shows the rest."
	if k, ok := find(s.HotKeys, func(k Key) bool { return k.Shard == shard && k.Cost-k.CostSaved >= cost/2 }); ok {
		return k.blame(evidence)
	}
	if t, ok := find(s.Tenants, func(t Tenant) bool { return t.Name != "" && t.CostlyShard == shard }); ok {
		return t.blame(evidence)
	}
	return noCulprit("no hot key or tenant is half of the shard's cost. top --sort cost lists its commands.")
}
