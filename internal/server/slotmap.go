package server

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/state"
	"github.com/heatsink/heatsink/shard"
)

const (
	slotMapTable = "slot-map"
	slotMapKey   = "redis"
)

// planSlots returns the stored placement of keys on the named shards or, if there
// is none, an even one and the write that stores it. A shard that the stored map
// lacks owns nothing, so it can come and go without any node having to agree.
func planSlots(store *state.Store, names []string) (*shard.Map, []state.Op, error) {
	table := state.NewTable[json.RawMessage](store, slotMapTable, 1)
	stored, err := table.Get(slotMapKey)
	if err != nil {
		return nil, nil, err
	}
	if stored.Rev == 0 {
		slots, err := shard.NewMap(names...)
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
	slots, err := shard.ParseMap(stored.Value)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the slot map stored in %s: %w", where, err)
	}
	if slots, err = slots.Reconcile(names...); err != nil {
		return nil, nil, fmt.Errorf("the shards differ from the slot map stored in %s: %w; to place all keys afresh, use a new %s", where, err, afresh)
	}
	return slots, nil, nil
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
