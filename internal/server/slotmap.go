package server

import (
	"encoding/json"
	"fmt"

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
