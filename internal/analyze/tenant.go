package analyze

import (
	"fmt"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

const (
	hotTenantShare   = 0.15
	burstTenantShare = 0.5
	// overPeers is how many times the mean of the others a hot tenant takes, so
	// that one of four equals is not called hot.
	overPeers = 3
)

// A grouping is one way to tell whose request is whose.
type grouping struct {
	kind  string // "tenant", "client" or "key prefix"
	names []string
	of    func(request) int32 // an index in names, or -1
	// peers returns the others that the busiest, ranked[0], is to be compared
	// with, or none if it does not look like a tenant at all.
	peers func(ranked []tally) []tally
}

// findHotTenant believes a log that names its tenants. Otherwise it tries key
// prefixes, and then clients.
func (t *Trace) findHotTenant(requests []request, regions int) *Finding {
	var groupings []grouping
	if t.ownerKind != "tenant" {
		groupings = t.prefixGroupings()
	}
	if t.ownerKind != "" {
		groupings = append(groupings, grouping{
			kind: t.ownerKind, names: t.owners,
			of:    func(r request) int32 { return r.owner },
			peers: func(ranked []tally) []tally { return ranked[1:] },
		})
	}
	for _, g := range groupings {
		if hog, ok := g.hog(requests, hotTenantShare, regions); ok {
			return t.tenantFinding(g, hog, requests, requests, regions)
		}
	}
	for _, g := range groupings {
		var worst tally
		var part []request
		for _, burst := range bursts(requests) {
			if hog, ok := g.hog(burst, burstTenantShare, regions); ok && hog.count > worst.count {
				worst, part = hog, burst
			}
		}
		if part != nil {
			return t.tenantFinding(g, worst, part, requests, regions)
		}
	}
	return nil
}

// hog returns the tenant that takes more than share of requests and far more than its peers.
func (g grouping) hog(requests []request, share float64, regions int) (tally, bool) {
	if g.kind != "client" { // whose requests are not tied to one region
		share = perRegion(share, regions, len(requests))
	}
	ranked := rank(requests, g.of)
	if len(ranked) == 0 || !exceeds(ranked[0].count, len(requests), share) {
		return tally{}, false
	}
	peers, theirs := g.peers(ranked), 0
	for _, peer := range peers {
		theirs += peer.count
	}
	return ranked[0], len(peers) > 0 && ranked[0].count*len(peers) >= overPeers*theirs
}

func (t *Trace) tenantFinding(g grouping, hog tally, part, whole []request, regions int) *Finding {
	// Hot keys were taken out of part; the share is of everything asked meanwhile.
	scale := fraction(len(whole), len(t.requests))
	now, after := make(load, regions), make(load, regions)
	keys := map[int32]bool{}
	for _, r := range part {
		key, placedBy := t.keys[r.key], t.keys[r.key]
		id := g.of(r)
		if id >= 0 {
			placedBy = g.names[id]
		}
		now.place(placedBy)
		if id == hog.id {
			placedBy, keys[r.key] = key, true
		}
		after.place(placedBy)
	}
	const remedy = "Place its rows by a finer key than the tenant, such as a hash of the whole key " +
		"(--salt hash:%d, with no prefix), or give it a shard of its own. Until then, limit its rate."
	f := &Finding{
		Kind: HotTenant, Subject: apiv1.EscapeKey(g.names[hog.id]), Share: fraction(hog.count, len(part)) * scale,
		Remedy:  fmt.Sprintf(remedy, regions),
		SkewNow: now.skew(), SkewAfter: after.skew(),
		SkewMethod: "each " + g.kind + " on one region, then this one spread by key",
		weight:     fraction(hog.count, len(t.requests)),
	}
	when := ""
	if len(part) < len(whole) {
		f.During = t.during(part)
		when = " " + f.During
	}
	f.Summary = fmt.Sprintf("One tenant is hot: %s %s takes %s of requests%s, over %s.",
		g.kind, f.Subject, percent(f.Share), when, human.Plural(int64(len(keys)), "key"))
	return f
}
