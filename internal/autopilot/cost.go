package autopilot

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// CostSignal is the signal of an incident that is about a share of a shard's time.
const CostSignal = "cost"

// minCost is the share of a shard's time under which no tenant floods and no shard is skewed, by cost.
const minCost = 0.25

// findCostlyFlood judges one tenant of the latest sample by the time that its requests take, however few they are.
func (h history) findCostlyFlood(t Tenant) (flood, bool) {
	if t.Name == "" || t.CostlyShard == "" || t.Cost < minCost {
		return flood{}, false
	}
	s := subject{tenant: t.Name}
	u, baseline, ok := h.lastingSurge(s, busyMillis)
	if !ok {
		return flood{}, false
	}
	under := func(f frame) bool { return own(s, busyMillis)(f) < max(1000*minCost, timesUsual*u.usual) }
	if slices.ContainsFunc(u.frames[len(u.frames)-sustained:], under) {
		return flood{}, false
	}

	f := flood{surge: u}
	f.culprit = apiv1.Culprit{Tenant: t.Name, Text: "tenant " + t.Name, Strong: true}
	f.summary = fmt.Sprintf("Tenant %s took about %s of the time of shard %s, with %s requests a second.",
		t.Name, percent(t.Cost), t.CostlyShard, figure(t.Requests))
	// A cap counts requests, so it is the rate at which those of now would cost what is allowed.
	allowed := max(2*u.usual/1000, minCost/4)
	limit := round(max(1, t.Requests*allowed/t.Cost))
	f.remedy = capOn(f.culprit, limit)
	f.signal = apiv1.IncidentSignal{Name: CostSignal, Value: new(t.Cost), Threshold: round(max(2*allowed, t.Cost/4))}
	f.finding.evidence = u.evidence("Milliseconds of Redis's time", "Everyone else")
	f.finding.doubt(baseline.doubt())
	if u.growth(u.othersNow) >= 2 {
		f.finding.doubt(u.doubt())
	}
	if limit < baseline.mean(own(s, requests)) {
		f.finding.doubt("A cap would refuse its usual requests too. Blocking the costly command may be better.")
	}
	if u.othersUsual == 0 {
		f.finding.doubt("It has no neighbours to protect.")
	}
	return f, true
}

// costSkew is skew, by cost.
func costSkew(shards []Shard, name string) (cost, median float64) {
	byCost := make([]Shard, len(shards))
	for i, s := range shards {
		byCost[i] = Shard{Name: s.Name, Requests: s.Cost}
	}
	return skew(byCost, name)
}

// costlySkew describes a shard that is skewed by cost. Moving its cause is for a person to decide.
func costlySkew(s Sample, shard string) (summary string, signal apiv1.IncidentSignal, f finding, found bool) {
	cost, median := costSkew(s.Shards, shard)
	summary = fmt.Sprintf("Requests took about %s of the time of shard %s, and %s of the median of the others.",
		percent(cost), shard, percent(median))
	signal = apiv1.IncidentSignal{Name: CostSignal, Value: new(cost), Threshold: max(minCost/2, skewEnds*median)}
	f.evidence = []string{"It was half or more of what the shard's requests cost. top --sort cost shows the rest."}
	if k, ok := find(s.HotKeys, func(k Key) bool { return k.Shard == shard && k.Cost-k.CostSaved >= cost/2 }); ok {
		f.culprit = apiv1.Culprit{Key: k.Name, Text: "key " + k.Name}
		return summary, signal, f, true
	}
	if t, ok := find(s.Tenants, func(t Tenant) bool { return t.Name != "" && t.CostlyShard == shard }); ok {
		f.culprit = apiv1.Culprit{Tenant: t.Name, Text: "tenant " + t.Name}
		return summary, signal, f, true
	}
	f, found = noCulprit("no hot key or tenant is half of the shard's cost. top --sort cost lists its commands.")
	return summary, signal, f, found
}

// costlyKey is the cost from which the proxy takes a key for hot.
const costlyKey = 0.05

func costlyKeyTrouble(k Key) (summary string, signal apiv1.IncidentSignal) {
	summary = fmt.Sprintf("Key %s on shard %s turned hot: its %s requests a second needed about %s of the time.",
		k.Name, k.Shard, figure(k.Requests), percent(k.Cost))
	return summary, apiv1.IncidentSignal{Name: CostSignal, Value: new(k.Cost), Threshold: costlyKey / 2}
}

func costStanding(s Sample, in apiv1.Incident) string {
	cost, bad := gaugeCost(s, in)
	if !bad && in.Kind == apiv1.IncidentCostly {
		return "It takes under " + percent(in.Signal.Threshold) + " of a shard's time."
	}
	return "It takes about " + percent(cost) + " of a shard's time."
}

// gaugeCost is gauge for an incident whose signal is cost.
func gaugeCost(s Sample, in apiv1.Incident) (value float64, bad bool) {
	switch in.Kind {
	case apiv1.IncidentHotKey:
		k, hot := find(s.HotKeys, func(k Key) bool { return k.Name == in.Subject })
		return k.Cost, hot && (!in.Action.InForce() || k.CostSaved < enoughSaved*k.Cost)
	case apiv1.IncidentSkew:
		cost, median := costSkew(s.Shards, in.Subject)
		return cost, cost >= max(minCost/2, skewEnds*median)
	case apiv1.IncidentFlood:
		t, _ := find(s.Tenants, func(t Tenant) bool { return t.Name == in.Subject })
		return t.Cost, t.Cost > in.Signal.Threshold
	}
	a, raised := find(s.Alarms, func(a Alarm) bool { return a.trouble() == troubleOf(in) })
	return *cmp.Or(a.Signal.Value, new(0.0)), raised
}
