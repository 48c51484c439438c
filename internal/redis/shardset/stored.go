package shardset

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/shard"
)

// The tables of the state that say where keys live. Each has one record.
const (
	// SlotMapTable has the slot map of the first start.
	SlotMapTable = "slot-map"
	// PlacementTable has a placement.State, which overrides that.
	PlacementTable = "placement"
	addressTable   = "shard-addresses"
	only           = "redis"
)

func table(store *state.Store, name string) state.Table[json.RawMessage] {
	return state.NewTable[json.RawMessage](store, name, 1)
}

// Stored returns the record of PlacementTable, or nil.
func Stored(store *state.Store) (*placement.State, error) {
	record, err := table(store, PlacementTable).Get(only)
	if err != nil || record.Rev == 0 {
		return nil, err
	}
	return placement.Parse(record.Value)
}

// stored returns the placement in the node's state, or nil. A shard that it lacks owns
// nothing, so that shard can come and go without any node having to agree.
func (s *Set) stored() (*placement.State, error) {
	where, afresh := "the data directory", "--data"
	if s.opts.State.Shared() {
		where, afresh = "etcd", "etcd_prefix and --data"
	}
	p, err := Stored(s.opts.State)
	if err == nil && p == nil {
		p, err = s.storedSlots()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the slot map stored in %s: %w", where, err)
	}
	if p == nil {
		return nil, nil
	}
	for tenant, home := range p.Layout.Tenants {
		if home != placement.Spread && !slices.Contains(s.names(), home) {
			return nil, fmt.Errorf("tenant %q lives on shard %s, so that cannot be dropped or renamed; "+
				"put it back, and move the tenant first", tenant, home)
		}
	}
	if _, err := p.Layout.Slots.Reconcile(s.names()...); err != nil {
		return nil, fmt.Errorf("the shards differ from the slot map stored in %s: %w; to place all keys afresh, "+
			"stop the nodes, empty each shard, and use a new %s", where, err, afresh)
	}
	return p, nil
}

func (s *Set) storedSlots() (*placement.State, error) {
	record, err := table(s.opts.State, SlotMapTable).Get(only)
	if err != nil || record.Rev == 0 {
		return nil, err
	}
	slots, err := shard.ParseMap(record.Value)
	return &placement.State{Layout: &placement.Layout{Slots: slots}}, err
}

// store records a placement along with other writes. Without etcd the node must still
// start, and its next start records them.
func (s *Set) store(ctx context.Context, p *placement.State, ops []state.Op) error {
	store := s.opts.State
	if store.Trouble() != nil {
		return nil
	}
	slotMaps, placements := table(store, SlotMapTable), table(store, PlacementTable)
	slotMap, _ := slotMaps.Get(only) // choose has read these.
	record, _ := placements.Get(only)
	first, _ := s.storedSlots()
	last, _ := placement.Parse(record.Value)

	// A lone node's first placement stays out of its table, so that it can join a fleet that has moved keys since.
	// A ring has no other table.
	onRing := p.Layout.Ring != nil
	wanted := onRing || p.Revision.Term() > 0 || p.Revision > 0 && (store.Shared() || last != nil)
	newer := last == nil || p.Revision > last.Revision || p.Revision == last.Revision && !p.Layout.Equal(last.Layout)
	// A node that lacks a tenant's shard gives errors for the tenant, and must be able to start again.
	lacked := func(name string) bool { return !slices.Contains(s.names(), name) }
	whole := !slices.ContainsFunc(p.Layout.Shards(), lacked)
	if wanted && newer && whole && p.Phase == placement.Settled {
		ops = append(ops, placements.Put(only, p.Encode()).IfRev(record.Rev))
	}
	stale := first != nil && p.Revision.Term() == 0 && !first.Layout.Equal(p.Layout)
	if !onRing && (first == nil && last == nil || stale) {
		slots, err := p.Layout.Slots.MarshalJSON()
		if err != nil {
			return err
		}
		ops = append(ops, slotMaps.Put(only, slots).IfRev(slotMap.Rev))
	}
	return store.Commit(ctx, ops...)
}

// planAddresses compares the shards' addresses with those that a node last
// started with, and returns the write that records them. Names place keys, so
// a server under another shard's name would hide its keys, and is refused. A
// new address is how a shard fails over by hand, and only earns a warning.
func (s *Set) planAddresses() (ops []state.Op, warnings []string, err error) {
	addresses := state.NewTable[map[string]string](s.opts.State, addressTable, 1)
	stored, err := addresses.Get(only)
	if err != nil {
		return nil, nil, err
	}
	nameAt := map[string]string{}
	for name, addr := range stored.Value {
		if slices.Contains(s.names(), name) {
			nameAt[addr] = name
		}
	}
	addrs := map[string]string{}
	for _, sh := range s.backend.Topology().Shards {
		name, addr := sh.Name(), strings.ToLower(sh.Addr())
		if other := nameAt[addr]; other != "" && other != name {
			return nil, nil, refusef("%s holds the keys of shard %s, but is given as shard %s: "+
				"each server must keep its name", addr, other, name)
		}
		addrs[name] = addr
		if was := stored.Value[name]; was != "" && was != addr {
			warnings = append(warnings, fmt.Sprintf("shard %s is at %s and was at %s: it must hold the same keys, "+
				"and every node must use it", name, addr, was))
		}
	}
	if !maps.Equal(addrs, stored.Value) && !s.recorded {
		ops = []state.Op{addresses.Put(only, addrs).IfRev(stored.Rev)}
	}
	return ops, warnings, nil
}
