package cost

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// The most that a report lists.
const (
	listedUses     = 50
	listedCommands = 20
	listedParts    = 3 // keys and clients of a command
	listedSlow     = 10
	// slowMemory is how long a slow call stays listed.
	slowMemory = 10 * time.Minute
	// negligible costs are left out.
	negligible = 0.0005
)

// Sum adds up the reports of several shards or nodes.
func Sum(reports ...Report) Report {
	var all Report
	for _, r := range reports {
		all.Keys, all.Tenants = append(all.Keys, r.Keys...), append(all.Tenants, r.Tenants...)
		all.Shards, all.Commands = append(all.Shards, r.Shards...), append(all.Commands, r.Commands...)
		all.Slow = append(all.Slow, r.Slow...)
	}
	return Report{
		Keys: sumUses(all.Keys, listedUses), Tenants: sumUses(all.Tenants, listedUses),
		Shards: sumUses(all.Shards, len(all.Shards)), Commands: sumCommands(all.Commands),
		Slow: latest(all.Slow, time.Now()),
	}
}

// fold adds up the items that have one id, and returns the heaviest, without the negligible.
func fold[T any](items []T, limit int, id func(T) string, add func(sum, item T) T, weight func(T) float64) []T {
	var sums []T
	index := map[string]int{}
	for _, item := range items {
		i, ok := index[id(item)]
		if !ok {
			i, sums = len(sums), append(sums, *new(T))
			index[id(item)] = i
		}
		sums[i] = add(sums[i], item)
	}
	sums = slices.DeleteFunc(sums, func(sum T) bool { return weight(sum) <= 0 })
	slices.SortFunc(sums, func(a, b T) int {
		if order := cmp.Compare(weight(b), weight(a)); order != 0 {
			return order
		}
		return strings.Compare(id(a), id(b))
	})
	return sums[:min(limit, len(sums))]
}

func sumUses(uses []Use, limit int) []Use {
	return fold(uses, limit,
		func(u Use) string { return u.Shard + " " + u.Name },
		func(sum, u Use) Use { return sum.plus(u, 1) },
		func(u Use) float64 { return max(u.Cost, u.Cacheable) - negligible })
}

func sumCommands(commands []apiv1.CommandLoad) []apiv1.CommandLoad {
	commands = fold(commands, listedCommands,
		func(c apiv1.CommandLoad) string { return c.Shard + " " + c.Command },
		func(sum, c apiv1.CommandLoad) apiv1.CommandLoad {
			c.Traced, c.TracedCalls = sum.Traced+c.Traced, sum.TracedCalls+c.TracedCalls
			// Every node hears the same from Redis.
			c.Cost, c.Calls = max(sum.Cost, c.Cost, c.Traced), max(sum.Calls, c.Calls, c.TracedCalls)
			c.Keys, c.Clients = append(sum.Keys, c.Keys...), append(sum.Clients, c.Clients...)
			return c
		},
		func(c apiv1.CommandLoad) float64 { return c.Cost - negligible })
	for i, c := range commands {
		commands[i].Keys, commands[i].Clients = sumKeys(c.Keys), sumClients(c.Clients)
	}
	return commands
}

// sumKeys returns the few costliest keys.
func sumKeys(keys []apiv1.KeyCost) []apiv1.KeyCost {
	return fold(keys, listedParts,
		func(k apiv1.KeyCost) string { return k.Key },
		func(sum, k apiv1.KeyCost) apiv1.KeyCost { return apiv1.KeyCost{Key: k.Key, Cost: sum.Cost + k.Cost} },
		func(k apiv1.KeyCost) float64 { return k.Cost })
}

// sumClients returns the few costliest clients.
func sumClients(clients []apiv1.ClientCost) []apiv1.ClientCost {
	return fold(clients, listedParts,
		func(c apiv1.ClientCost) string { return c.Addr },
		func(sum, c apiv1.ClientCost) apiv1.ClientCost {
			c.Cost += sum.Cost
			return c
		},
		func(c apiv1.ClientCost) float64 { return c.Cost })
}

// latest returns the newest slow calls. A command is listed once for each key, so that a loop hides nothing.
func latest(calls []apiv1.SlowCall, now time.Time) []apiv1.SlowCall {
	slices.SortStableFunc(calls, func(a, b apiv1.SlowCall) int {
		return cmp.Or(b.At.Compare(a.At), cmp.Compare(b.Seconds, a.Seconds))
	})
	listed := map[[3]string]bool{}
	calls = slices.DeleteFunc(calls, func(c apiv1.SlowCall) bool {
		id := [3]string{c.Command, c.Key, c.Client.Name}
		again := listed[id]
		listed[id] = true
		return again || now.Sub(c.At) > slowMemory
	})
	return calls[:min(len(calls), listedSlow)]
}

// blend returns the mean of two periods, of which the later is this part.
func blend(later, earlier Report, part float64) Report {
	a, b := later.times(part), earlier.times(1-part)
	b.Slow = nil
	sum := Sum(a, b)
	for i, c := range sum.Commands { // Sum takes the larger of what Redis told, and here they add up.
		c.Cost, c.Calls = 0, 0
		for _, told := range slices.Concat(a.Commands, b.Commands) {
			if told.Command == c.Command {
				c.Cost, c.Calls = c.Cost+told.Cost, c.Calls+told.Calls
			}
		}
		sum.Commands[i] = c
	}
	return sum
}

func (r Report) times(part float64) Report {
	for _, uses := range []*[]Use{&r.Keys, &r.Tenants, &r.Shards} {
		*uses = slices.Clone(*uses)
		for i, u := range *uses {
			(*uses)[i] = Use{}.plus(u, part)
		}
	}
	r.Commands = slices.Clone(r.Commands)
	for i := range r.Commands {
		c := &r.Commands[i]
		c.Cost, c.Calls, c.Traced, c.TracedCalls = part*c.Cost, part*c.Calls, part*c.Traced, part*c.TracedCalls
		c.Keys, c.Clients = slices.Clone(c.Keys), slices.Clone(c.Clients)
		for i := range c.Keys {
			c.Keys[i].Cost *= part
		}
		for i := range c.Clients {
			c.Clients[i].Cost *= part
		}
	}
	return r
}
