package server

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/heatsink/heatsink/internal/state"
	"github.com/heatsink/heatsink/shard"
)

const (
	slotMapTable = "slot-map"
	slotMapKey   = "redis"
)

// loadSlotMap returns the stored placement of keys on the named shards. The
// first node to ask stores an even one. A shard that the stored map lacks owns
// nothing, so it can be added and dropped without any node having to agree.
func loadSlotMap(ctx context.Context, store *state.Store, names []string) (*shard.Map, error) {
	table := state.NewTable[json.RawMessage](store, slotMapTable, 1)
	var slots *shard.Map
	err := store.Update(ctx, func() ([]state.Op, error) {
		stored, err := table.Get(slotMapKey)
		if err != nil {
			return nil, err
		}
		if stored.Rev != 0 {
			slots, err = shard.ParseMap(stored.Value)
			return nil, err
		}
		if slots, err = shard.NewMap(names...); err != nil {
			return nil, err
		}
		data, err := slots.MarshalJSON()
		return []state.Op{table.Put(slotMapKey, data).IfRev(0)}, err
	})
	if err != nil {
		return nil, fmt.Errorf("slot map: %w", err)
	}
	placed, err := slots.Reconcile(names...)
	if err != nil {
		where := "this node's data directory"
		if store.Shared() {
			where = "etcd"
		}
		return nil, fmt.Errorf("the shards differ from the slot map stored in %s: %w", where, err)
	}
	return placed, nil
}
