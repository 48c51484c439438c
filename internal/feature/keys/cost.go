package keys

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/redis/cost"
)

// costs is whose requests take the shards' time, on this node and over the fleet.
type costs struct {
	meter *cost.Meter
	board *fleet.Board[cost.Report]
}

func newCosts(env feature.Env, opts cost.Options) *costs {
	c := &costs{meter: cost.NewMeter(opts)}
	c.board = fleet.NewBoard(env.State, env.ID, fleet.Reports[cost.Report]{
		Name: "costs",
		Own: func() (cost.Report, bool) {
			r := c.meter.Report()
			return r, len(r.Shards)+len(r.Slow) > 0 // Most nodes have nothing to tell most of the time.
		},
		Sum: func(reports []cost.Report) cost.Report { return cost.Sum(reports...) },
	})
	if env.State.Shared() {
		env.Life.Go(c.board.Run)
	}
	return c
}

// Costs returns the cost of the fleet's large and slow calls. It is empty if the node runs no proxy.
func (r Redis) Costs() cost.Report {
	if r.costs == nil {
		return cost.Report{}
	}
	return r.costs.board.View().Figures(r.costs.meter.Report)
}

// watchCosts has keys cached while their reads are costly.
func (p *redisProxy) watchCosts(ctx context.Context) {
	var costly []string
	p.costs.meter.Run(ctx, func() {
		// This node's own figures are a second or two ahead of the fleet's.
		next := slices.Concat(p.costs.meter.Report().CostlyKeys(costly), p.Costs().CostlyKeys(costly))
		slices.Sort(next)
		next = slices.Compact(next)
		if !slices.Equal(next, costly) {
			costly = next
			p.hot.setCostlyKeys(costly)
		}
	})
}

// weighedTop is topOf with costs, by which it can sort too.
func (p *redisProxy) weighedTop(reports []Report, by string, limit int) apiv1.Top {
	if by != "cost" {
		return p.weigh(topOf(reports, by, limit), p.Costs())
	}
	top, r := topOf(reports, "requests", math.MaxInt), p.Costs()
	for _, u := range r.Keys {
		if !slices.ContainsFunc(top.Keys, func(k apiv1.KeyLoad) bool { return k.Key == u.Name }) {
			actions := append([]string{}, p.stage.Actions(apiv1.UnescapeKey(u.Name))...)
			quiet := apiv1.KeyLoad{Key: u.Name, Shard: u.Shard, Actions: actions, Load: apiv1.LoadOf(u.Load)}
			top.Keys = append(top.Keys, quiet)
		}
	}
	top = p.weigh(top, r)
	slices.SortStableFunc(top.Keys, func(a, b apiv1.KeyLoad) int { return cmp.Compare(b.Cost, a.Cost) })
	top.Keys = top.Keys[:min(limit, len(top.Keys))]
	return top
}

func (p *redisProxy) weigh(top apiv1.Top, r cost.Report) apiv1.Top {
	top.Commands, top.Slow = r.Commands, r.Slow
	for i := range top.Keys {
		k := &top.Keys[i]
		cost.Weigh(&k.Load, cost.Total(r.Keys, k.Key, ""))
		k.Hot = k.Hot || p.hot.isCostly(apiv1.UnescapeKey(k.Key))
	}
	var most float64
	for i := range top.Shards {
		s := &top.Shards[i]
		cost.Weigh(&s.Load, cost.Total(r.Shards, "", s.Name))
		top.Total.Cost += s.Cost
		top.Total.CostSaved += s.CostSaved
		most = max(most, s.Spent())
	}
	if spent := top.Total.Spent(); spent > 0 {
		top.CostSkew = most * float64(len(top.Shards)) / spent
	}
	return top
}
