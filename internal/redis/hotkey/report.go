package hotkey

import (
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/heat"
)

// Totals are counts since the stage began. A key in an MGET counts as a request.
type Totals struct {
	Cached        uint64 // reads answered from the cache
	Coalesced     uint64 // reads that shared another's trip
	Combined      uint64 // writes that did
	WouldSave     uint64 // any of those, in observe mode
	LeaseWaits    uint64 // misses that waited for another caller's value, and got it
	Invalidations uint64 // reported by Redis, for keys that are hot
	CacheBytes    int64  // held now
}

// A remedy is a way of saving a request.
type remedy uint8

const (
	cached remedy = iota
	coalesced
	combined
	remedies
)

type totals struct {
	saved                                [remedies]atomic.Uint64
	wouldSave, leaseWaits, invalidations atomic.Uint64
}

// A Report is what the stage sees and has done.
type Report struct {
	Summary heat.Summary
	// WouldSave has, as Saved, what observe mode would have saved.
	WouldSave heat.Summary
	Totals    Totals
}

// Report returns the load over the last second.
func (s *Stage) Report() Report {
	now, t := time.Now(), &s.totals
	return Report{
		Summary:   s.heat.Summary(now, s.backend.Topology().Names()...),
		WouldSave: s.shadow.Summary(now),
		Totals: Totals{
			Cached: t.saved[cached].Load(), Coalesced: t.saved[coalesced].Load(), Combined: t.saved[combined].Load(),
			WouldSave: t.wouldSave.Load(), LeaseWaits: t.leaseWaits.Load(), Invalidations: t.invalidations.Load(),
			CacheBytes: s.cacheBytes.Load(),
		},
	}
}

// Actions says what has lately been done about a key, or why nothing is.
func (s *Stage) Actions(name string) []string {
	t := s.current()
	k := t.keys[name]
	var actions []string
	add := func(is bool, word string) {
		if is {
			actions = append(actions, word)
		}
	}
	add(t.pinned(name), "pinned")
	if why := t.exemption(name); why != "" {
		add(t.pinned(name) || t.costly(name) || s.heat.Hot().Has([]byte(name)), why)
	} else if k != nil {
		lately := time.Now().Unix() - 2
		verbs := [...]string{"cached", "coalesced", "combined"}
		if t.Observe {
			verbs = [...]string{"would cache", "would coalesce", "would combine"}
		}
		add(t.care(k.bytes) == mergeOnly, "strict")
		add(t.care(k.bytes) == cacheStale, "stale")
		for how, verb := range verbs {
			add(k.helpedAt[how].Load() >= lately, verb)
		}
	}
	add(t.leasing() && t.leases([]byte(name)), "leased")
	return actions
}
