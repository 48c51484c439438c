package keys

import (
	"cmp"
	"slices"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/apiv1"
)

// maxApps bounds the list that a reader gets.
const maxApps = 200

// sumApps adds up the sources of each kind and name, the busiest first.
func sumApps(reports []apiv1.AppReport, by string, limit int) []apiv1.AppLoad {
	type identity struct{ kind, name string }
	groups := map[identity][]apiv1.AppSource{}
	for _, r := range reports {
		for _, s := range r.Sources {
			id := identity{s.Kind, s.Name}
			groups[id] = append(groups[id], s)
		}
	}
	apps := []apiv1.AppLoad{}
	for id, sources := range groups {
		app := apiv1.AppLoad{
			Kind: id.kind, Name: id.name, Instances: len(sources),
			Shards: []apiv1.ShardLoad{}, Keys: []apiv1.KeyLoad{},
		}
		var all heat.Summary
		for _, s := range sources {
			app.Total.Add(apiv1.LoadOf(heat.Load(s.Total)))
			for _, k := range s.Keys {
				all.Keys = append(all.Keys, heat.KeyLoad{
					Key: k.Key, Truncated: k.Truncated, Shard: k.Shard, Hot: k.Hot, Load: heat.Load(k.AppRates),
				})
			}
			for _, shard := range s.Shards {
				all.Shards = append(all.Shards, heat.ShardLoad{Name: shard.Name, Load: heat.Load(shard.AppRates)})
			}
		}
		sum := heat.Merge(all)
		for _, shard := range sum.Shards {
			app.Shards = append(app.Shards, apiv1.ShardLoad{Name: shard.Name, Load: apiv1.LoadOf(shard.Load)})
		}
		for _, k := range best(sum.Keys, by, limit) {
			app.Keys = append(app.Keys, apiv1.KeyLoad{
				Key: k.Key, Truncated: k.Truncated, Shard: k.Shard, Hot: k.Hot, Actions: []string{},
				Load: apiv1.LoadOf(k.Load),
			})
		}
		apps = append(apps, app)
	}
	slices.SortFunc(apps, func(a, b apiv1.AppLoad) int {
		return cmp.Or(cmp.Compare(b.Total.Requests, a.Total.Requests),
			cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	return apps[:min(len(apps), maxApps)]
}
