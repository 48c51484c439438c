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

// A Division tells every node its part of each cap. Its size does not depend on the number of nodes.
type Division struct {
	Nodes int `json:"nodes"`
	// Levels has one for each cap, by ID.
	Levels map[string]Level `json:"levels"`
}

// A Level divides a cap: each node gets what it wants, up to Most, and Spare on top.
type Level struct {
	Most  float64 `json:"most"`
	Spare float64 `json:"spare"`
}

// want is the part of a cap that a node asks for.
func want(c Cap, uses Uses, nodes int) float64 {
	// Clients that are made to wait ask for less, so what they ask is no guide.
	if use, known := uses[c.ID]; known && use.Delayed+use.Refused == 0 {
		return max(use.Asked*headroom, c.Rate*reserve/float64(nodes))
	}
	return math.Inf(1)
}

// Divide divides caps among the nodes that have these Uses, so that the parts add up to each cap:
// those that want little get it, and the rest divide what remains.
func Divide(caps []Cap, nodes []Uses) Division {
	d := Division{len(nodes), make(map[string]Level, len(caps))}
	for _, c := range caps {
		d.Levels[c.ID] = levelOf(c, nodes)
	}
	return d
}

func levelOf(c Cap, nodes []Uses) Level {
	wants := make([]float64, len(nodes))
	for i, uses := range nodes {
		wants[i] = want(c, uses, len(nodes))
	}
	slices.Sort(wants)

	left := c.Rate
	for i, w := range wants {
		if even := left / float64(len(wants)-i); w > even {
			return Level{Most: even}
		}
		left -= w
	}
	return Level{Most: c.Rate, Spare: left / float64(len(nodes))}
}

// share returns the part of a cap for the node that had own when it was divided.
// Of a cap that was not, it is an even part.
func (d Division) share(c Cap, own Uses) float64 {
	level, ok := d.Levels[c.ID]
	if !ok {
		return c.Rate / float64(max(d.Nodes, 1))
	}
	return min(want(c, own, d.Nodes), level.Most) + level.Spare
}
