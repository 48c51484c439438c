package mover

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A member is a node that has not said goodbye. Where a source cannot cut nodes
// off, a move waits for all of them.
//
// A node enrols in the shared state. Until it can, it is a guest of each shard,
// where it signs before it reads the signpost. So a mover, which writes the signpost
// before it looks for members, either is seen by the node or sees it.
type member struct {
	ID   string `json:"id"`
	Seat string `json:"seat"`
	Name string `json:"name"`
}

func (m *Mover) self() member { return member{m.opts.ID, m.opts.Seat, m.opts.Name} }

// amend changes the members, and leaves a trace of that even if a later change undoes it.
func (m *Mover) amend(ctx context.Context, name string, changes ...state.Op) error {
	return m.opts.State.Commit(ctx, append(changes, m.store.turnover.Put(only, name))...)
}

// enrol records this node as a member, in the place of its last run.
func (m *Mover) enrol(ctx context.Context) {
	if !m.opts.State.Shared() {
		return
	}
	record, _ := m.store.members.Get(m.opts.Seat)
	// If this fails, followState tries again.
	if record.Value == m.self() || m.amend(ctx, m.opts.Name, m.store.members.Put(m.opts.Seat, m.self())) == nil {
		m.enrolled.Store(true)
	}
}

func (m *Mover) resign(ctx context.Context) {
	if m.opts.State.Shared() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = m.amend(ctx, m.opts.Name, m.store.members.Delete(m.opts.Seat)) // or else it must be forgotten
	}
}

var _ backend.Fleet = (*Mover)(nil)

// Introduce implements backend.Fleet.
func (m *Mover) Introduce(ctx context.Context, sh *backend.Shard) error {
	if m.enrolled.Load() {
		return nil
	}
	self, _ := json.Marshal(m.self()) // It holds nothing that can fail.
	_, err := sh.Ask(ctx, resp.Command("HSET", placement.GuestsKey, m.opts.ID, string(self)), 1)
	return err
}

// Sync implements backend.Fleet.
func (m *Mover) Sync(ctx context.Context) error {
	if err := m.opts.State.Trouble(); err != nil {
		return err
	}
	if err := m.opts.State.Sync(ctx); err != nil {
		return err
	}
	_, err := m.snapshot()
	return err
}

func guests(ctx context.Context, sh *backend.Shard) ([]member, error) {
	reply, err := sh.Ask(ctx, resp.Command("HVALS", placement.GuestsKey), 1)
	if err != nil {
		return nil, fmt.Errorf("reading %s on shard %s: %w", placement.GuestsKey, sh.Name(), err)
	}
	var all []member
	for value := range reply.Values() {
		var guest member
		if err := json.Unmarshal(value.Bytes(), &guest); err != nil {
			return nil, fmt.Errorf("the key %s of shard %s: %w", placement.GuestsKey, sh.Name(), err)
		}
		all = append(all, guest)
	}
	return all, nil
}

// dismiss removes some of a shard's guests. The shared state must have been amended for them.
func dismiss(ctx context.Context, sh *backend.Shard, match func(member) bool) error {
	all, err := guests(ctx, sh)
	for _, guest := range all {
		if err == nil && match(guest) {
			_, err = sh.Ask(ctx, resp.Command("HDEL", placement.GuestsKey, guest.ID), 1)
		}
	}
	return err
}

// vouchForGuests enrols a shard's guests on their behalf, so that a flush cannot hide one that is paused.
func (m *Mover) vouchForGuests(ctx context.Context, sh *backend.Shard) {
	if !m.enrolled.Load() || m.opts.State.Trouble() != nil {
		return
	}
	all, _ := guests(ctx, sh) // The next look may do better, here and below.
	for _, guest := range all {
		if record, _ := m.store.members.Get(guest.Seat); record.Rev == 0 {
			_ = m.amend(ctx, guest.Name, m.store.members.Put(guest.Seat, guest).IfRev(0))
		}
	}
}

// members returns the nodes that may use a shard, by ID.
func (m *Mover) members(ctx context.Context, sh *backend.Shard) (map[string]member, error) {
	all := map[string]member{m.opts.ID: m.self()}
	if !m.opts.State.Shared() {
		return all, nil
	}
	visiting, err := guests(ctx, sh) // first, since a guest enrols before it is dismissed
	if err != nil {
		return nil, err
	}
	for _, guest := range visiting {
		all[guest.ID] = guest
	}
	synced := m.opts.State.Sync(ctx)
	records, err := m.store.members.List("")
	for _, record := range records {
		all[record.Value.ID] = record.Value
	}
	return all, cmp.Or(synced, err)
}

// Forget stops moves from waiting for the nodes of this name. One that runs enrols again.
func (m *Mover) Forget(ctx context.Context, name string) error {
	named := func(node member) bool { return node.Name == name }
	records, err := m.store.members.List("")
	if err != nil {
		return err
	}
	var removals []state.Op
	for _, record := range records {
		if named(record.Value) {
			removals = append(removals, m.store.members.Delete(record.Key))
		}
	}
	excused, err := m.store.excused.List("")
	if err != nil {
		return err
	}
	for _, record := range excused {
		if record.Value == name {
			removals = append(removals, m.store.excused.Delete(record.Key))
		}
	}
	hosts := slices.DeleteFunc(slices.Clone(m.backend.Topology().Shards), func(sh *backend.Shard) bool {
		all, _ := guests(ctx, sh) // A shard that does not answer holds a move up anyway.
		return !slices.ContainsFunc(all, named)
	})
	if len(removals)+len(hosts) == 0 {
		return fmt.Errorf("node %q was %w among those that moves wait for", name, ErrNotFound)
	}
	if err := m.amend(ctx, name, removals...); err != nil {
		return err
	}
	for _, sh := range hosts {
		err = errors.Join(err, dismiss(ctx, sh, named))
	}
	return err
}
