package tenants

import (
	"cmp"
	"slices"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/cost"
)

// weigh adds costs to a ranking, and the tenants that are costly although too quiet to be in it.
func weigh(list *apiv1.Tenants, r cost.Report, by string) {
	for _, u := range r.Tenants {
		i := slices.IndexFunc(list.Tenants, func(t apiv1.TenantLoad) bool { return t.Tenant == u.Name })
		if i < 0 {
			i = len(list.Tenants)
			all := cost.Total(r.Tenants, u.Name, "")
			list.Tenants = append(list.Tenants, apiv1.TenantLoad{Tenant: u.Name, Load: all.Wire()})
		}
		row := &list.Tenants[i]
		if !slices.ContainsFunc(row.Shards, func(s apiv1.TenantShard) bool { return s.Name == u.Shard }) {
			row.Shards = append(row.Shards, apiv1.TenantShard{Name: u.Shard, Load: u.Wire()})
		}
	}
	cost.Weigh(&list.Total, cost.Total(r.Shards, "", ""))
	for i, shard := range list.Shards {
		cost.Weigh(&list.Shards[i].Load, cost.Total(r.Shards, "", shard.Name))
	}
	for i, row := range list.Tenants {
		cost.Weigh(&list.Tenants[i].Load, cost.Total(r.Tenants, row.Tenant, ""))
		for i, part := range row.Shards {
			cost.Weigh(&row.Shards[i].Load, cost.Total(r.Tenants, row.Tenant, part.Name))
		}
	}
	if by == "cost" {
		slices.SortStableFunc(list.Tenants, func(a, b apiv1.TenantLoad) int { return cmp.Compare(b.Cost, a.Cost) })
	}
}
