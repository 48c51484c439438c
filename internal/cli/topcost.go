package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/human"
)

// notableCost gets a command listed whatever the keys are sorted by.
const notableCost = 0.05

// commands returns a table of the costliest commands, with at most maxRows of them.
func (p topPage) commands(maxRows int) []string {
	const most = 5
	rows := [][]string{{"COST", "CALLS/S", "SHARD", "COMMAND", "COSTLIEST CLIENT", "COSTLIEST KEY"}}
	for _, c := range p.top.Commands {
		if len(rows) > min(maxRows, most) || p.sort != "cost" && (c.Cost < notableCost || c.Cost < c.Calls/1e4) {
			continue
		}
		client, key := "-", "-"
		if len(c.Clients) > 0 {
			client = c.Clients[0].String()
		}
		if len(c.Keys) > 0 {
			key = c.Keys[0].Key
		}
		rows = append(rows, []string{
			human.Cost(c.Cost), human.Count(c.Calls), c.Shard, strings.ToUpper(c.Command), client, key,
		})
	}
	return topSection("rrllll", rows, maxRows)
}

// slowCalls returns a table of who sent the latest slow commands. Only the view by cost has those over a minute old.
func (p topPage) slowCalls(maxRows int) []string {
	rows := [][]string{{"SLOW", "AGO", "SHARD", "COMMAND", "CLIENT", "KEY"}}
	for _, c := range p.top.Slow {
		if len(rows) > maxRows || p.sort != "cost" && p.top.At.Sub(c.At) > time.Minute {
			continue
		}
		rows = append(rows, []string{
			fmt.Sprintf("%.0fms", 1000*c.Seconds), human.Duration(p.top.At.Sub(c.At)), c.Shard,
			strings.ToUpper(c.Command), c.Client.String(), cmp.Or(c.Key, "-"),
		})
	}
	return topSection("rrllll", rows, maxRows)
}

// showsCost reports whether keys and tenants have a column for it.
func (p topPage) showsCost() bool {
	costly := func(c heatsink.CommandLoad) bool { return c.Traced > 0 && c.Cost >= notableCost }
	notable := func(k heatsink.KeyLoad) bool { return k.Cost >= notableCost }
	return p.sort == "cost" || slices.ContainsFunc(p.top.Commands, costly) || slices.ContainsFunc(p.top.Keys, notable)
}
