package pace

import (
	"math"
	"slices"
)

// Report is what a pacing node tells the others.
//
// Nodes do not need it to stay within the store's rate: each measures the
// capacity for its own grants against the same signal, and those add up to the
// whole. Reports move that rate to where the callers are, and keep shares fair
// across nodes. So losing them is safe.
type Report struct {
	Capacity float64  `json:"capacity"`
	Demand   []Demand `json:"demand,omitempty"`
}

// Demand is one caller's recent behaviour on one node, in checks a second.
type Demand struct {
	Caller
	Asks   float64 `json:"asks"`
	Grants float64 `json:"grants"`
	Held   bool    `json:"held,omitempty"`
}

// Report returns this node's report, if it is pacing.
func (p *Pacer) Report() (Report, bool) {
	if !p.paced {
		return Report{}, false
	}
	return Report{Capacity: p.law.capacity, Demand: p.shares.demand(p.now)}, true
}

// SetPeers replaces the reports of the other nodes. Leave out stale ones.
func (p *Pacer) SetPeers(reports []Report) { p.peers = reports }

func capacityOf(reports []Report) float64 {
	sum := 0.0
	for _, r := range reports {
		sum += r.Capacity
	}
	return sum
}

func anyHeld(reports []Report) bool {
	return slices.ContainsFunc(reports, func(r Report) bool {
		return slices.ContainsFunc(r.Demand, func(d Demand) bool { return d.Held })
	})
}

func (s *shares) demand(now float64) []Demand {
	all := make([]Demand, 0, len(s.accounts))
	for _, a := range s.order {
		all = append(all, Demand{Caller: a.Caller, Asks: a.asks, Grants: a.grants, Held: a.held(now)})
	}
	return all
}

// divide sets each account's weight, and returns this node's part of the
// fleet's capacity. Every node shares that among all callers in the same way,
// and takes of each share the part that it hears of that caller's checks.
func (s *shares) divide(total float64, peers []Report, now float64) float64 {
	if len(peers) == 0 {
		weight := weigh(s.accounts)
		for _, a := range s.order {
			a.weight = weight(a.Priority)
		}
		return total
	}

	type tally struct{ asks, want, share float64 }
	fleet := make(map[Caller]*tally)
	var callers []Caller
	for _, r := range append([]Report{{Demand: s.demand(now)}}, peers...) {
		for _, d := range r.Demand {
			t := fleet[d.Caller]
			if t == nil {
				t = new(tally)
				fleet[d.Caller], callers = t, append(callers, d.Caller)
			}
			t.asks += d.Asks
			t.want += d.Grants
			if d.Held {
				t.want = math.Inf(1)
			}
		}
	}
	weight := weigh(fleet)
	claims := make([]claim, 0, len(fleet))
	for _, c := range callers {
		t := fleet[c]
		claims = append(claims, claim{weight: weight(c.Priority), want: t.want, got: &t.share})
	}
	spare := allot(total, claims)

	mine := spare / float64(1+len(peers))
	for _, a := range s.order {
		here := a.asks / fleet[a.Caller].asks
		a.weight = weight(a.Priority) * here
		mine += fleet[a.Caller].share * here
	}
	return mine
}
