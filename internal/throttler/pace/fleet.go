package pace

import (
	"cmp"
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
	// Nodes is how many nodes' reports this is the sum of.
	Nodes    int      `json:"nodes"`
	Capacity float64  `json:"capacity"`
	Demand   []Demand `json:"demand,omitempty"`
}

// Demand is one caller's recent behaviour, in checks a second.
type Demand struct {
	Caller
	Asks   float64 `json:"asks"`
	Grants float64 `json:"grants"`
	// Held is on how many nodes it is being refused.
	Held int `json:"held,omitempty"`
}

// Plus returns the sum of two reports.
func (r Report) Plus(other Report) Report {
	sum := Report{r.Nodes + other.Nodes, r.Capacity + other.Capacity, slices.Clone(r.Demand)}
	index := make(map[Caller]int, len(r.Demand))
	for i, d := range r.Demand {
		index[d.Caller] = i
	}
	for _, d := range other.Demand {
		if i, ok := index[d.Caller]; ok {
			to := &sum.Demand[i]
			to.Asks, to.Grants, to.Held = to.Asks+d.Asks, to.Grants+d.Grants, to.Held+d.Held
		} else {
			sum.Demand = append(sum.Demand, d)
		}
	}
	return sum
}

// Head returns a report with at most so many callers: those who ask most.
func (r Report) Head(callers int) Report {
	r.Demand = slices.Clone(r.Demand)
	slices.SortStableFunc(r.Demand, func(a, b Demand) int { return cmp.Compare(b.Asks, a.Asks) })
	r.Demand = r.Demand[:min(len(r.Demand), callers)]
	return r
}

// Report returns this node's report, if it is pacing.
func (p *Pacer) Report() (Report, bool) {
	if !p.paced {
		return Report{}, false
	}
	return Report{Nodes: 1, Capacity: p.law.capacity, Demand: p.shares.demand(p.now)}, true
}

// SetFleet replaces the sum of the fleet's reports, and this node's report in it, which may be empty.
func (p *Pacer) SetFleet(sum, own Report) { p.fleet, p.counted = sum, own }

// others is how many other nodes are pacing.
func (p *Pacer) others() int { return p.fleet.Nodes - p.counted.Nodes }

// divide returns this node's part of the fleet's capacity, and the whole.
//
// All nodes divide the same sum, so that the parts add up to it however old it is. Each then adds what it has
// learned since it reported. Setting its live figures against the others' old ones would make all err alike.
func (p *Pacer) divide() (mine, total float64) {
	capacity := p.law.capacity
	if p.others() == 0 {
		weight := weigh(p.shares.accounts)
		for _, a := range p.shares.order {
			a.weight = weight(a.Priority)
		}
		return capacity, capacity
	}
	sum, own := p.fleet, p.counted
	reported := make(map[Caller]bool, len(own.Demand))
	for _, d := range own.Demand {
		reported[d.Caller] = true
	}
	late := Report{Demand: slices.DeleteFunc(p.shares.demand(p.now), func(d Demand) bool { return reported[d.Caller] })}
	if own.Nodes == 0 {
		late.Nodes, late.Capacity = 1, capacity
	}
	sum, own = sum.Plus(late), own.Plus(late)
	learned := capacity - own.Capacity
	return max(p.shares.divide(sum, own)+learned, minCapacity), sum.Capacity + learned
}

func (r Report) anyHeld() bool {
	return slices.ContainsFunc(r.Demand, func(d Demand) bool { return d.Held > 0 })
}

func (s *shares) demand(now float64) []Demand {
	all := make([]Demand, 0, len(s.accounts))
	for _, a := range s.order {
		d := Demand{Caller: a.Caller, Asks: a.asks, Grants: a.grants}
		// A caller that has missed many of its usual checks has left. Its rate would take seconds to fade.
		if silence := now - a.askedAt; silence > burst && silence*a.asks > 10 {
			d.Asks = min(d.Asks, 1)
		}
		if a.held(now) {
			d.Held = 1
		}
		all = append(all, d)
	}
	return all
}

// divide sets each account's weight, and returns this node's part of the
// fleet's capacity. Every node shares that among all callers in the same way,
// and takes of each share the part that it hears of that caller's checks.
func (s *shares) divide(sum, own Report) float64 {
	type tally struct{ asks, share float64 }
	fleet := make(map[Caller]*tally, len(sum.Demand))
	for _, d := range sum.Demand {
		fleet[d.Caller] = &tally{asks: d.Asks}
	}
	weight := weigh(fleet)
	claims := make([]claim, 0, len(fleet))
	for _, d := range sum.Demand {
		c := claim{weight: weight(d.Priority), want: d.Grants, got: &fleet[d.Caller].share}
		if d.Held > 0 {
			c.want = math.Inf(1)
		}
		claims = append(claims, c)
	}
	mine := allot(sum.Capacity, claims) / float64(sum.Nodes)

	for _, d := range own.Demand {
		a, t := s.accounts[d.Caller], fleet[d.Caller]
		if a == nil {
			continue
		}
		a.weight = weight(a.Priority)
		if t != nil {
			a.weight *= d.Asks / t.asks
			mine += t.share * d.Asks / t.asks
		}
	}
	return mine
}
