package tenant

import (
	"math"
	"slices"
)

// Use is what one node saw of a capped tenant, in requests a second.
type Use struct {
	Asked   float64 `json:"asked"`
	Delayed float64 `json:"delayed"`
	Refused float64 `json:"refused"`
}

// Uses has a node's Use of each cap, by the cap's ID.
type Uses map[string]Use

const (
	// headroom is what a node claims above its use, so that small changes do not make it wait.
	headroom = 1.1
	// reserve is the part of a cap that is divided evenly whatever the use, so that no node has none.
	reserve = 0.1
)

// share returns a node's part of a cap. Nodes that see the same Uses get parts
// that add up to the cap: those that want little get it, and the rest divide what remains.
func share(c Cap, own Uses, peers []Uses) float64 {
	nodes := float64(len(peers) + 1)
	want := func(uses Uses) float64 {
		// Clients that are made to wait ask for less, so what they ask is no guide.
		if use, known := uses[c.ID]; known && use.Delayed+use.Refused == 0 {
			return max(use.Asked*headroom, c.Rate*reserve/nodes)
		}
		return math.Inf(1)
	}
	wants := []float64{want(own)}
	for _, uses := range peers {
		wants = append(wants, want(uses))
	}
	slices.Sort(wants)

	left := c.Rate
	for i, w := range wants {
		if even := left / float64(len(wants)-i); w > even {
			return min(want(own), even)
		}
		left -= w
	}
	return want(own) + left/nodes
}
