package tenant

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/apiv1"
)

// A Report is one node's view of its busiest tenants. Names in it are escaped
// as by [apiv1.EscapeKey], so that it survives JSON.
type Report struct {
	// Tenants is over the last second. Its shards include keys that have no tenant.
	Tenants heat.Summary `json:"tenants"`
	// Parts is over the same second, and has "SHARD TENANT" for keys.
	Parts heat.Summary `json:"parts"`
	// Shells is over ten seconds, and has "SHELL TENANT" for keys and shells for shards.
	Shells heat.Summary `json:"shells"`
	Uses   Uses         `json:"uses"`
	// Division is set in the fleet's sum.
	Division Division `json:"division,omitzero"`
}

// Report returns the load up to now, over the shards that are named.
func (s *Stage) Report(now time.Time, shards ...string) Report {
	m := s.meter
	r := Report{
		Tenants: m.tenants.Summary(now, shards...),
		Parts:   m.pairs.Summary(now),
		Shells:  m.shells.Summary(now),
		Uses:    s.Uses(),
	}
	r.Tenants.Keys = slices.DeleteFunc(r.Tenants.Keys, func(k heat.KeyLoad) bool { return k.Key == "" })
	for i, k := range r.Tenants.Keys {
		r.Tenants.Keys[i].Key = apiv1.EscapeKey(k.Key)
		if len(shards) == 1 { // The meter does not count the same twice.
			k.Key = shards[0] + "\x00" + k.Key
			r.Parts.Keys = append(r.Parts.Keys, k)
		}
	}
	for _, pairs := range [][]heat.KeyLoad{r.Parts.Keys, r.Shells.Keys} {
		for i, k := range pairs {
			place, tenant, _ := strings.Cut(k.Key, "\x00")
			pairs[i].Key = place + " " + apiv1.EscapeKey(tenant)
		}
	}
	return r
}

// Head returns the part of a report that is worth sending to other nodes.
func (r Report) Head() Report {
	const byRequests, byBytes = 150, 25
	for _, s := range []*heat.Summary{&r.Tenants, &r.Parts, &r.Shells} {
		if len(s.Keys) > byRequests+byBytes {
			s.Keys = slices.Clone(s.Keys)
			slices.SortFunc(s.Keys[byRequests:], func(a, b heat.KeyLoad) int { return cmp.Compare(b.Bytes, a.Bytes) })
			s.Keys = s.Keys[:byRequests+byBytes]
		}
	}
	return r
}

// Sum adds up the reports of several nodes.
func Sum(reports ...Report) Report {
	var tenants, parts, shells []heat.Summary
	uses := Uses{}
	for _, r := range reports {
		tenants, parts, shells = append(tenants, r.Tenants), append(parts, r.Parts), append(shells, r.Shells)
		for id, u := range r.Uses {
			uses[id] = Use{uses[id].Asked + u.Asked, uses[id].Delayed + u.Delayed, uses[id].Refused + u.Refused}
		}
	}
	return Report{Tenants: heat.Merge(tenants...), Parts: heat.Merge(parts...), Shells: heat.Merge(shells...),
		Uses: uses}
}

// InShell returns the requests a second of a shell, and of its busiest tenants.
func (r Report) InShell(shell string) (total float64, tenants map[string]float64) {
	tenants = map[string]float64{}
	for _, k := range r.Shells.Keys {
		if tenant, ok := strings.CutPrefix(k.Key, shell+" "); ok && tenant != "" {
			tenants[tenant] = k.Requests()
		}
	}
	for _, s := range r.Shells.Shards {
		if s.Name == shell {
			total = s.Requests()
		}
	}
	return total, tenants
}

// Rank lists the tenants that have load or a cap, by "requests", "reads", "writes", "bytes" or "share".
func (r Report) Rank(caps []Cap, by string) apiv1.Tenants {
	list := apiv1.Tenants{Shards: []apiv1.ShardLoad{}}
	onShard := map[string]float64{}
	for _, s := range r.Tenants.Shards {
		list.Shards = append(list.Shards, apiv1.ShardLoad{Name: s.Name, Load: apiv1.LoadOf(s.Load)})
		onShard[s.Name] = s.Requests()
		list.Total.Add(apiv1.LoadOf(s.Load))
	}

	rows := map[string]apiv1.TenantLoad{}
	for _, k := range r.Tenants.Keys {
		rows[k.Key] = apiv1.TenantLoad{Load: apiv1.LoadOf(k.Load), Share: fraction(k.Requests(), list.Total.Requests)}
	}
	for _, k := range r.Parts.Keys {
		shard, tenant, _ := strings.Cut(k.Key, " ")
		if row, ok := rows[tenant]; ok {
			part := fraction(k.Requests(), onShard[shard])
			row.Shards = append(row.Shards, apiv1.TenantShard{Name: shard, Share: part, Load: apiv1.LoadOf(k.Load)})
			rows[tenant] = row
		}
	}
	for _, c := range caps {
		tenant, use := apiv1.EscapeKey(c.Tenant), r.Uses[c.ID]
		row := rows[tenant]
		row.Cap = &apiv1.TenantCap{ID: c.ID, Rate: c.Rate, Delayed: use.Delayed, Refused: use.Refused}
		rows[tenant] = row
	}

	list.Tenants = make([]apiv1.TenantLoad, 0, len(rows))
	for _, tenant := range slices.Sorted(maps.Keys(rows)) {
		row := rows[tenant]
		row.Tenant, row.Shards = tenant, append([]apiv1.TenantShard{}, row.Shards...)
		slices.SortStableFunc(row.Shards, func(a, b apiv1.TenantShard) int { return cmp.Compare(b.Share, a.Share) })
		list.Tenants = append(list.Tenants, row)
	}
	slices.SortStableFunc(list.Tenants, func(a, b apiv1.TenantLoad) int {
		return cmp.Compare(figure(b, by), figure(a, by))
	})
	return list
}

func figure(t apiv1.TenantLoad, by string) float64 {
	switch by {
	case "reads":
		return t.Reads
	case "writes":
		return t.Writes
	case "bytes":
		return t.Bytes
	case "share":
		if len(t.Shards) == 0 {
			return 0
		}
		return t.Shards[0].Share
	}
	return t.Sent()
}

// fraction is at most 1, although the two were not read at the same instant.
func fraction(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return min(part/whole, 1)
}
