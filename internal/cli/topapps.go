package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/human"
)

// apps returns a table of the Go packages that report, with at most maxRows of them.
func (p topPage) apps(maxRows int) []string {
	rows := [][]string{{"PACKAGE", "NAME", "INSTANCES", "REQ/S", "SAVED/S", "SAVED", "BUSIEST SHARD"}}
	for _, app := range p.top.Apps {
		busiest := "-"
		if len(app.Shards) > 1 && app.Total.Requests > 0 {
			s := slices.MaxFunc(app.Shards, func(a, b heatsink.ShardLoad) int {
				return cmp.Compare(a.Requests, b.Requests)
			})
			busiest = fmt.Sprintf("%s (%s)", s.Name, human.Percent(s.Requests, app.Total.Requests))
		}
		rows = append(rows, []string{
			app.Kind, cmp.Or(app.Name, "-"), fmt.Sprint(app.Instances), human.Count(app.Total.Requests),
			human.Count(app.Total.Saved), human.Percent(app.Total.Saved, app.Total.Requests), busiest,
		})
	}
	return topSection("llrrrrl", rows, maxRows)
}

// withAppKeys ranks the packages' keys among the proxy's, for display.
func withAppKeys(top heatsink.Top, opts heatsink.TopOptions) heatsink.Top {
	top.Keys = slices.Clone(top.Keys)
	for _, app := range top.Apps {
		for _, k := range app.Keys {
			if len(app.Shards) < 2 {
				k.Shard = "-"
			}
			k.Actions = []string{strings.TrimSpace(app.Kind + " " + app.Name)}
			k.WouldSave = k.Saved // the only column of savings while the proxy observes
			top.Keys = append(top.Keys, k)
		}
	}
	figure := keyFigureOf(opts.Sort).of
	slices.SortStableFunc(top.Keys, func(a, b heatsink.KeyLoad) int {
		return cmp.Compare(figure(b.Load), figure(a.Load))
	})
	top.Keys = top.Keys[:min(len(top.Keys), opts.Limit)]
	return top
}
