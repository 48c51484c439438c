package tenants

import (
	"context"

	"github.com/heatsink/heatsink/internal/autopilot"
)

const watchedTenants = 100

// Measure adds the tenants to autopilot's sample. It counts only what reaches Redis, so that no tenant is capped for a
// key that the cache serves.
func (f *Feature) Measure(_ context.Context, s *autopilot.Sample) {
	ranking := f.ranking("cost", watchedTenants)
	if ranking.Key == "" {
		return
	}
	shards, costs := map[string]float64{}, map[string]float64{}
	for _, shard := range ranking.Shards {
		shards[shard.Name], costs[shard.Name] = shard.Reaching(), shard.Spent()
	}
	rest, restCost := ranking.Total.Reaching(), ranking.Total.Spent()
	for _, row := range ranking.Tenants {
		t := autopilot.Tenant{Name: row.Tenant, Requests: row.Reaching(), Refused: row.Refused()}
		// Of the shards that it has taken over, the busiest counts.
		for _, part := range row.Shards {
			share := part.Reaching() / max(1, shards[part.Name])
			if share >= 0.5 && shards[part.Name] > shards[t.Shard] {
				t.Shard, t.Share = part.Name, share
			}
			if part.Spent() > costs[part.Name]/2 && costs[part.Name] > costs[t.CostlyShard] {
				t.CostlyShard = part.Name
			}
			t.Cost = max(t.Cost, part.Spent())
		}
		s.Tenants = append(s.Tenants, t)
		rest, restCost = rest-t.Requests, restCost-row.Spent()
	}
	s.Tenants = append(s.Tenants, autopilot.Tenant{Requests: max(0, rest), Cost: max(0, restCost)})
}
