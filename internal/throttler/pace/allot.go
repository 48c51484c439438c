package pace

import (
	"cmp"
	"math"
	"slices"
)

// claim is a bid for part of something scarce; allot adds the outcome to *got.
type claim struct {
	weight, want float64
	got          *float64
}

// allot divides supply in proportion to weight, giving nobody more than it
// wants (weighted max-min fairness). It returns what nobody wanted.
func allot(supply float64, claims []claim) float64 {
	slices.SortFunc(claims, func(a, b claim) int { return cmp.Compare(a.want/a.weight, b.want/b.weight) })
	weights := 0.0
	for _, c := range claims {
		weights += c.weight
	}
	for _, c := range claims {
		part := min(c.want, supply*c.weight/max(weights, c.weight))
		*c.got += part
		supply -= part
		weights -= c.weight
	}
	return supply
}

// weigh returns the weight of each priority among these callers.
func weigh[V any](callers map[Caller]V) func(Priority) float64 {
	nominal := func(p Priority) float64 { return math.Pow(4, float64(p)) }
	var lows, others float64
	for c := range callers {
		if c.Priority == Low {
			lows++
		} else {
			others += nominal(c.Priority)
		}
	}
	return func(p Priority) float64 {
		if p == Low {
			return max(nominal(Low), others*lowFloor/(1-lowFloor)/lows)
		}
		return nominal(p)
	}
}
