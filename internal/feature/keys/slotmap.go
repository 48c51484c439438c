package keys

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/mover"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/shard"
)

const (
	slotMapTable = "slot-map"
	slotMapKey   = "redis"
)

// AgreedTables are the tables that say where keys live, on which all nodes must agree.
func AgreedTables() []string { return []string{slotMapTable, mover.PlacementTable} }

// planSlots returns the stored placement of keys on the named shards or, if there
// is none, an even one and the write that stores it. A shard that the stored map
// lacks owns nothing, so it can come and go without any node having to agree.
// From the first move on, the placement has the slot map.
func planSlots(store *state.Store, redis *config.Redis, moved *placement.State) (*shard.Map, []state.Op, error) {
	names := slices.Collect(maps.Keys(redis.Standalone()))
	table := state.NewTable[json.RawMessage](store, slotMapTable, 1)
	stored, err := table.Get(slotMapKey)
	if err != nil {
		return nil, nil, err
	}
	if stored.Rev == 0 && moved == nil {
		slots, err := shard.NewMap(slices.Collect(maps.Keys(redis.Shards))...)
		if err != nil {
			return nil, nil, err
		}
		data, err := slots.MarshalJSON()
		return slots, []state.Op{table.Put(slotMapKey, data).IfRev(0)}, err
	}

	where, afresh := "the data directory", "--data"
	if store.Shared() {
		where, afresh = "etcd", "etcd_prefix and --data"
	}
	var slots *shard.Map
	if moved != nil {
		slots = moved.Layout.Slots
		for tenant, home := range moved.Layout.Tenants {
			if home != placement.Spread && !slices.Contains(names, home) {
				return nil, nil, fmt.Errorf("tenant %q lives on shard %s, so that cannot be dropped or renamed; put it back, and move the tenant first", tenant, home)
			}
		}
	} else if slots, err = shard.ParseMap(stored.Value); err != nil {
		return nil, nil, fmt.Errorf("cannot read the slot map stored in %s: %w", where, err)
	}
	if slots, err = slots.Reconcile(names...); err != nil {
		return nil, nil, fmt.Errorf("the shards differ from the slot map stored in %s: %w; to place all keys afresh, use a new %s", where, err, afresh)
	}
	return slots, nil, nil
}

// idleShards returns a notice for each standalone shard that could own slots and has no keys.
func idleShards(redis *config.Redis, t *backend.Topology) (notices []string) {
	if t.Placement == nil {
		return nil
	}
	used := t.Placement.Layout.Shards()
	for _, name := range slices.Sorted(maps.Keys(redis.Shards)) {
		if !slices.Contains(used, name) {
			notices = append(notices, "shard "+name+" owns no slot, so it holds no keys; heatsink shard rebalance gives it some")
		}
	}
	return notices
}

// planAddresses compares the shards' addresses with those that a node last
// started with, and returns the write that records them. Names place keys, so
// a server under another shard's name would hide its keys, and is refused. A
// new address is how a shard fails over by hand, and only earns a warning.
func planAddresses(store *state.Store, shards map[string]config.URL) (ops []state.Op, warnings []string, err error) {
	table := state.NewTable[map[string]string](store, "shard-addresses", 1)
	stored, err := table.Get(slotMapKey)
	if err != nil {
		return nil, nil, err
	}
	nameAt := map[string]string{}
	for name, addr := range stored.Value {
		if _, kept := shards[name]; kept {
			nameAt[addr] = name
		}
	}
	addrs := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(shards)) {
		addr, was := config.RedisAddr(shards[name]), stored.Value[name]
		if other := nameAt[addr]; other != "" && other != name {
			return nil, nil, fmt.Errorf("%s holds the keys of shard %s, but is given as shard %s: each server must keep its name", addr, other, name)
		}
		if addrs[name] = addr; was != "" && was != addr {
			warnings = append(warnings, fmt.Sprintf("shard %s is at %s and was at %s: it must hold the same keys, and every node must use it", name, addr, was))
		}
	}
	// Without etcd the node must still start, and the next start records them.
	if !maps.Equal(addrs, stored.Value) && store.Trouble() == nil {
		ops = []state.Op{table.Put(slotMapKey, addrs).IfRev(stored.Rev)}
	}
	return ops, warnings, nil
}
