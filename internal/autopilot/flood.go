package autopilot

import (
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// floodLead is how long a flood may take to build up. What grows more slowly becomes usual.
const floodLead = time.Minute

// A shard is saturated while its wait is over slowWait seconds, and slowTimes its usual one.
const slowWait, slowTimes = 0.02, 5

// waitSignal is what the incident of a flood that saturates a shard is watched by.
const waitSignal = "shard_wait"

// CostSignal is the signal of an incident that is about a share of a shard's time.
const CostSignal = "cost"

// minCost is the share of a shard's time under which no tenant floods and no shard is skewed, by cost.
const minCost = 0.25

// A flood is a tenant's surge that has taken over a shard.
type flood struct {
	finding
	surge   surge
	summary string
	signal  apiv1.IncidentSignal
}

// newFlood begins a strong finding against a tenant, whose remedy is a cap.
func newFlood(t Tenant, u surge, limit float64, unit string) flood {
	f := flood{finding: t.blame(u.evidence(unit, "Everyone else")...), surge: u}
	f.culprit.Strong, f.remedy = true, capOn(f.culprit, limit)
	return f
}

// findFlood judges one tenant of the latest sample, by its requests and then by their cost.
func (h history) findFlood(t Tenant, minRate float64) (flood, bool) {
	f, found := h.findRequestFlood(t, minRate)
	if !found {
		f, found = h.findCostlyFlood(t)
	}
	if found && f.surge.othersUsual == 0 {
		f.doubt("It has no neighbours to protect.")
	}
	return f, found
}

// lastingSurge finds a rise that has gone on for long enough to be a flood, and what it is measured against.
func (h history) lastingSurge(s subject, m measure) (u surge, baseline history, ok bool) {
	now := h.last().at
	past, recent, warm := h.split(now.Add(-floodLead), now.Add(-sustained*time.Second+time.Second/2))
	if !warm {
		return u, baseline, false
	}
	baseline = past.baseline(s)
	u, ok = findSurge(s, m, baseline, recent)
	return u, baseline, ok && len(u.frames) >= sustained
}

func (h history) findRequestFlood(t Tenant, minRate float64) (flood, bool) {
	if t.Name == "" || t.Requests < minRate/5 || t.Share < 0.5 {
		return flood{}, false
	}
	s := subject{tenant: t.Name}
	u, baseline, ok := h.lastingSurge(s, requests)
	if !ok {
		return flood{}, false
	}
	latest := u.frames[len(u.frames)-sustained:]
	shard := func(f frame) Shard {
		found, _ := find(f.shards, func(s Shard) bool { return s.Name == t.Shard })
		return found
	}
	shardRequests := func(f frame) float64 { return shard(f).Requests }
	shardBytes := func(f frame) float64 { return shard(f).Bytes }
	shardWait := func(f frame) float64 { return shard(f).Wait }

	// Clients wait for their replies, so costly commands hold down their own rate, and the shard's.
	slow := round(max(slowWait, slowTimes*baseline.mean(shardWait)))
	saturated := !slices.ContainsFunc(latest, func(f frame) bool { return shardWait(f) <= slow })
	least := minRate
	if saturated {
		least /= 5
	}
	if slices.ContainsFunc(latest, func(f frame) bool { return own(s, requests)(f) < max(least, timesUsual*u.usual) }) {
		return flood{}, false
	}

	// Twice its usual rate leaves the tenant's ordinary traffic alone.
	limit := round(max(2*u.usual, minRate/10))
	f := newFlood(t, u, limit, "Requests")
	f.summary = fmt.Sprintf("Tenant %s flooded Redis with %s requests a second.", t.Name, figure(u.now))
	// It has ended at a rate above the cap, and well below the flood.
	f.signal = apiv1.IncidentSignal{Name: "requests", Value: new(u.now), Threshold: round(max(1.4*limit, u.now/4))}
	f.evidence = append(f.evidence, fmt.Sprintf(
		"It has %s of shard %s, which takes %s requests a second, against %s usually.",
		percent(t.Share), t.Shard, figure(latest.mean(shardRequests)), figure(baseline.mean(shardRequests))))

	f.doubt(u.doubt())
	f.doubt(baseline.doubt())
	before := h.until(u.began()).baseline(s) // unlike the baseline, it has a rise in all traffic that came just before
	asBefore := func(of func(frame) float64) bool { return latest.mean(of) < 1.5*before.peak(of) }
	if saturated {
		f.signal = apiv1.IncidentSignal{Name: waitSignal, Value: new(latest.mean(shardWait)), Threshold: slow}
		f.evidence = append(f.evidence, fmt.Sprintf(
			"The shard is saturated: requests wait about %s ms, against %.0f usually.",
			figure(1000*latest.mean(shardWait)), 1000*baseline.mean(shardWait)))
	} else if asBefore(shardRequests) && asBefore(shardBytes) {
		f.doubt("The shard has done about as much before, without harm.")
	}
	return f, true
}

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

	// A cap counts requests, so it is the rate at which those of now would cost what is allowed.
	allowed := max(2*u.usual/1000, minCost/4)
	limit := round(max(1, t.Requests*allowed/t.Cost))
	f := newFlood(t, u, limit, "Milliseconds of Redis's time")
	f.summary = fmt.Sprintf("Tenant %s took about %s of the time of shard %s, with %s requests a second.",
		t.Name, percent(t.Cost), t.CostlyShard, figure(t.Requests))
	f.signal = apiv1.IncidentSignal{Name: CostSignal, Value: new(t.Cost), Threshold: round(max(2*allowed, t.Cost/4))}
	f.doubt(baseline.doubt())
	if u.growth(u.othersNow) >= 2 {
		f.doubt(u.doubt())
	}
	if limit < baseline.mean(own(s, requests)) {
		f.doubt("A cap would refuse its usual requests too. Blocking the costly command may be better.")
	}
	return f, true
}
