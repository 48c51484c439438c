package keys

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/apiv1"
)

// Report is one node's view of the last second.
type Report struct {
	// Node lacks its Load, which topOf works out.
	Node apiv1.Node `json:"node"`
	// Load has its keys escaped as by [apiv1.EscapeKey], like the fields below.
	Load heat.Summary `json:"load"`
	// WouldSave has, as Saved, what a node that observes would have saved.
	WouldSave heat.Summary `json:"would_save"`
	// Actions is what the node does about each key that it does something about.
	Actions map[string][]string `json:"actions,omitempty"`
}

// head returns the part of a report that is worth sending to other nodes.
func (r Report) head() Report {
	kept := map[string]bool{}
	for by, limit := range map[string]int{"requests": 100, "writes": 25, "bytes": 25} {
		for _, k := range best(r.Load.Keys, by, limit) {
			kept[k.Key] = true
		}
	}
	dropped := func(k heat.KeyLoad) bool { return !kept[k.Key] }
	r.Load.Keys = slices.DeleteFunc(slices.Clone(r.Load.Keys), dropped)
	r.WouldSave.Keys = slices.DeleteFunc(slices.Clone(r.WouldSave.Keys), dropped)
	r.Actions = maps.Clone(r.Actions)
	maps.DeleteFunc(r.Actions, func(key string, _ []string) bool { return !kept[key] })
	return r
}

// sumReports returns what every node needs of the fleet: the shards, and the keys that are hot or near it.
func sumReports(reports []Report) Report {
	threshold, summaries := math.Inf(1), make([]heat.Summary, len(reports))
	for i, r := range reports {
		threshold, summaries[i] = min(threshold, r.Node.Threshold), r.Load
	}
	sum := Report{Load: heat.Merge(summaries...), Actions: map[string][]string{}}
	sum.Load.Keys = slices.DeleteFunc(sum.Load.Keys, func(k heat.KeyLoad) bool {
		return !k.Hot && k.Requests() < threshold/2
	})
	for _, k := range sum.Load.Keys {
		sum.Actions[k.Key] = actionsOn(k.Key, reports)
	}
	return sum
}

// rank returns the figure that keys are sorted by.
func rank(by string) func(heat.Load) float64 {
	switch by {
	case "reads":
		return func(l heat.Load) float64 { return l.Reads }
	case "writes":
		return func(l heat.Load) float64 { return l.Writes }
	case "bytes":
		return func(l heat.Load) float64 { return l.Bytes }
	}
	return heat.Load.Requests
}

// best returns at most limit keys, the highest first, without those that rank at zero.
func best(keys []heat.KeyLoad, by string, limit int) []heat.KeyLoad {
	figure := rank(by)
	keys = slices.DeleteFunc(slices.Clone(keys), func(k heat.KeyLoad) bool { return figure(k.Load) == 0 })
	slices.SortFunc(keys, func(a, b heat.KeyLoad) int {
		return cmp.Or(cmp.Compare(figure(b.Load), figure(a.Load)), strings.Compare(a.Key, b.Key))
	})
	return keys[:min(limit, len(keys))]
}

// topOf adds up reports, and keeps the first limit keys by "requests", "reads", "writes" or "bytes".
func topOf(reports []Report, by string, limit int) apiv1.Top {
	top := apiv1.Top{Shards: []apiv1.ShardLoad{}, Keys: []apiv1.KeyLoad{}}
	var summaries []heat.Summary
	keyWouldSave, shardWouldSave := map[string]float64{}, map[string]float64{}
	for _, r := range reports {
		node := r.Node
		for _, k := range r.WouldSave.Keys {
			keyWouldSave[k.Key] += k.Saved
		}
		for _, s := range r.WouldSave.Shards {
			shardWouldSave[s.Name] += s.Saved
			node.WouldSave += s.Saved
		}
		for _, s := range r.Load.Shards {
			node.Add(apiv1.LoadOf(s.Load))
		}
		top.Total.Add(node.Load)
		node.Notices = append([]string{}, node.Notices...)
		top.Nodes, summaries = append(top.Nodes, node), append(summaries, r.Load)
	}
	slices.SortStableFunc(top.Nodes, func(a, b apiv1.Node) int { return strings.Compare(a.Name, b.Name) })

	sum := heat.Merge(summaries...)
	top.Skew = sum.Skew()
	for _, s := range sum.Shards {
		top.Shards = append(top.Shards, apiv1.ShardLoad{Name: s.Name, Load: wire(s.Load, shardWouldSave[s.Name])})
	}
	for _, k := range best(sum.Keys, by, limit) {
		top.Keys = append(top.Keys, apiv1.KeyLoad{
			Key: k.Key, Truncated: k.Truncated, Shard: k.Shard, Hot: k.Hot,
			Actions: actionsOn(k.Key, reports), Load: wire(k.Load, keyWouldSave[k.Key]),
		})
	}
	return top
}

func actionsOn(key string, reports []Report) []string {
	actions := []string{}
	for _, r := range reports {
		actions = append(actions, r.Actions[key]...)
	}
	slices.Sort(actions)
	return slices.Compact(actions)
}

func wire(l heat.Load, wouldSave float64) apiv1.Load {
	load := apiv1.LoadOf(l)
	load.WouldSave = wouldSave
	return load
}

// hotInSum returns the keys of the fleet's sum that reach the threshold, unescaped and sorted.
// Those in before stay until they fall below half of it, as a node's own hot keys do.
func hotInSum(sum Report, threshold float64, before []string) []string {
	var hot []string
	for _, k := range sum.Load.Keys {
		if k.Truncated || k.Requests() < threshold/2 {
			continue
		}
		key := apiv1.UnescapeKey(k.Key)
		if _, was := slices.BinarySearch(before, key); was || k.Requests() >= threshold {
			hot = append(hot, key)
		}
	}
	slices.Sort(hot)
	return hot
}
