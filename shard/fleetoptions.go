package shard

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/heatsink/heatsink/heat"
)

const (
	defaultLogical = 256
	maxLogical     = 1 << 16
)

// FleetOptions configure a [Fleet]. With one store, the zero value will do.
// Every program that shares the stores needs the same Shards, Ranges and Spread.
type FleetOptions struct {
	// Shards is the number of logical shards, up to 65,536. The default is 256.
	// It cannot change once rows are stored.
	Shards int
	// Ranges give each logical shard to one store. They are spelled out so that
	// adding a store moves nothing. A store with no range holds only pinned tenants.
	Ranges []Range
	// Spread lists the tenants that are placed by a finer key, such as a channel.
	Spread []string

	// Pins give tenants a store of their own, whatever the Ranges say.
	Pins map[string]string
	// Follow takes the pins from a server's directory instead. Give it the root package's client.
	Follow Source
	// HoldWait is the longest that a write waits for its tenant's cutover. The default is 30 seconds.
	HoldWait time.Duration

	// Report is given the busiest tenants and each store's load, under Name.
	Report heat.Reporter
	Name   string
}

// Range gives the logical shards from First to Last, both included, to a Store.
type Range struct {
	First, Last int
	Store       string
}

// check returns the store of each logical shard, or all that is wrong. The stores are sorted.
func (o FleetOptions) check(stores []string) ([]string, error) {
	var problems []error
	bad := func(format string, args ...any) { problems = append(problems, fmt.Errorf("shard: "+format, args...)) }
	if len(stores) == 0 {
		bad("a fleet needs a store")
	} else if stores[0] == "" {
		bad("a store has no name")
	}
	for _, tenant := range o.Spread {
		if err := CheckTenant(tenant); err != nil {
			bad("in Spread, %w", err)
		}
	}
	for _, tenant := range slices.Sorted(maps.Keys(o.Pins)) {
		if err := CheckTenant(tenant); err != nil {
			bad("in Pins, %w", err)
		}
		if !slices.Contains(stores, o.Pins[tenant]) {
			bad("the tenant %q is pinned to %q, which is not among the stores %q", tenant, o.Pins[tenant], stores)
		}
	}
	if len(o.Pins) > 0 && o.Follow != nil {
		bad("give Pins or Follow, not both: with Follow, pin tenants with `heatsink tenant assign`")
	}
	// A bare number, meant as seconds, is nanoseconds.
	if o.HoldWait != 0 && o.HoldWait < time.Millisecond {
		bad("HoldWait must be at least 1ms, not %v", o.HoldWait)
	}

	n := cmp.Or(o.Shards, defaultLogical)
	if n < 1 || n > maxLogical {
		bad("Shards must be from 1 to %d, not %d", maxLogical, n)
		return nil, errors.Join(problems...)
	}
	ranges := o.Ranges
	if len(ranges) == 0 && len(stores) == 1 {
		ranges = []Range{{0, n - 1, stores[0]}}
	}
	owners := make([]string, 0, n)
	byFirst := func(a, b Range) int { return cmp.Compare(a.First, b.First) }
	for _, r := range slices.SortedFunc(slices.Values(ranges), byFirst) {
		if !slices.Contains(stores, r.Store) {
			bad("the range %d-%d names %q, which is not among the stores %q", r.First, r.Last, r.Store, stores)
		}
		switch {
		case r.First < 0 || r.Last < r.First || r.Last >= n:
			bad("the range %d-%d must run upwards, within 0-%d", r.First, r.Last, n-1)
			continue
		case r.First < len(owners):
			bad("the shards %d-%d are in two Ranges", r.First, min(r.Last, len(owners)-1))
		case r.First > len(owners):
			bad("the shards %d-%d are in none of the Ranges", len(owners), r.First-1)
		}
		for len(owners) <= r.Last {
			owners = append(owners, r.Store)
		}
	}
	if len(owners) < n && len(stores) > 0 {
		bad("the shards %d-%d are in none of the Ranges", len(owners), n-1)
	}
	return owners, errors.Join(problems...)
}

// pins returns the checked Pins as a directory.
func (o FleetOptions) pins() *Directory {
	d := &Directory{homes: make(map[string]Home, len(o.Pins))}
	for tenant, store := range o.Pins {
		d.homes[tenant] = Home{Store: store}
	}
	return d
}
