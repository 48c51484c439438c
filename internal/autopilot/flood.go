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

// A flood is a tenant's surge that has taken over a shard.
type flood struct {
	finding
	surge
	summary string
	signal  apiv1.IncidentSignal
}

// findFlood judges one tenant of the latest sample, by its requests and then by their cost.
func (h history) findFlood(t Tenant, minRate float64) (flood, bool) {
	if f, found := h.findRequestFlood(t, minRate); found {
		return f, true
	}
	return h.findCostlyFlood(t)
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

	f := flood{surge: u}
	f.summary = fmt.Sprintf("Tenant %s flooded Redis with %s requests a second.", t.Name, figure(u.now))
	f.culprit = apiv1.Culprit{Tenant: t.Name, Text: "tenant " + t.Name, Strong: true}
	// Twice its usual rate leaves the tenant's ordinary traffic alone.
	limit := round(max(2*u.usual, minRate/10))
	f.remedy = capOn(f.culprit, limit)
	// It has ended at a rate above the cap, and well below the flood.
	f.signal = apiv1.IncidentSignal{Name: "requests", Value: new(u.now), Threshold: round(max(1.4*limit, u.now/4))}
	f.finding.evidence = append(u.evidence("Requests", "Everyone else"), fmt.Sprintf(
		"It has %s of shard %s, which takes %s requests a second, against %s usually.",
		percent(t.Share), t.Shard, figure(latest.mean(shardRequests)), figure(baseline.mean(shardRequests))))

	f.finding.doubt(u.doubt())
	f.finding.doubt(baseline.doubt())
	before := h.until(u.began()).baseline(s) // unlike the baseline, it has a rise in all traffic that came just before
	asBefore := func(of func(frame) float64) bool { return latest.mean(of) < 1.5*before.peak(of) }
	if saturated {
		f.signal = apiv1.IncidentSignal{Name: waitSignal, Value: new(latest.mean(shardWait)), Threshold: slow}
		f.finding.evidence = append(f.finding.evidence, fmt.Sprintf(
			"The shard is saturated: requests wait about %s ms, against %.0f usually.",
			figure(1000*latest.mean(shardWait)), 1000*baseline.mean(shardWait)))
	} else if asBefore(shardRequests) && asBefore(shardBytes) {
		f.finding.doubt("The shard has done about as much before, without harm.")
	}
	if u.othersUsual == 0 {
		f.finding.doubt("It has no neighbours to protect.")
	}
	return f, true
}

// skew returns a shard's load over the median of the other shards'.
func skew(shards []Shard, name string) (load, median float64) {
	var rest []float64
	for _, s := range shards {
		if s.Name == name {
			load = s.Requests
		} else {
			rest = append(rest, s.Requests)
		}
	}
	if len(rest) == 0 {
		return load, load
	}
	slices.Sort(rest)
	return load, rest[len(rest)/2]
}

// blameSkew names the key or tenant that is most of a shard's load. Moving it is for a person to decide.
func blameSkew(s Sample, shard string, load float64) (finding, bool) {
	if k, ok := find(s.HotKeys, func(k Key) bool { return k.Shard == shard && k.Requests-k.Saved >= load/2 }); ok {
		return finding{
			culprit:  apiv1.Culprit{Key: k.Name, Text: "key " + k.Name},
			evidence: []string{fmt.Sprintf("It is %s of the shard's requests.", percent((k.Requests-k.Saved)/load))},
		}, true
	}
	t, ok := find(s.Tenants, func(t Tenant) bool { return t.Name != "" && t.Shard == shard && t.Share >= 0.5 })
	if !ok {
		return noCulprit("no key or tenant is half of the shard's requests.")
	}
	return finding{
		culprit: apiv1.Culprit{Tenant: t.Name, Text: "tenant " + t.Name},
		evidence: []string{fmt.Sprintf(
			"It is %s of the shard's requests. If that lasts, consider tenant move or tenant spread.",
			percent(t.Share))},
	}, true
}
