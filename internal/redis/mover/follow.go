package mover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/placement"
)

// How often a node reads a fence: once there is one, during a move, and around its switch.
const (
	calmPoll    = 250 * time.Millisecond
	movingPoll  = 25 * time.Millisecond
	closingPoll = time.Millisecond
)

// followState takes placements from the shared state, and keeps the node enrolled.
func (m *Mover) followState(ctx context.Context) {
	placed, enrolled := m.store.placement.Watch(ctx), m.store.members.Watch(ctx)
	for changed := true; ; {
		if changed {
			if _, err := m.snapshot(); err != nil {
				m.opts.Logger.Error("cannot read the stored placement", "error", err)
			}
		}
		m.enrol(ctx)
		select {
		case <-placed:
			changed = true
		case <-enrolled:
			changed = false
		case <-time.After(time.Second):
			changed = false
		case <-ctx.Done():
			return
		}
	}
}

// followFence takes placements from a shard, mends its fence, and answers roll calls.
// None of that needs the shared state.
func (m *Mover) followFence(ctx context.Context, sh *backend.Shard) {
	var acked ack
	for first := true; ; first = false {
		t := m.backend.Topology()
		// Before the first move, the shared state will tell of it, and the shard is left alone.
		if first || t.Placement.Revision > 0 || m.opts.State.Trouble() != nil {
			found, err := sh.ReadFence(ctx)
			if t = m.backend.Topology(); err == nil && found < t.Placement.Revision {
				err = sh.RaiseFence(ctx, t.Placement)
			}
			if err == nil && t.Placement.BeforeSwitch() {
				err = m.acknowledge(ctx, sh, t, &acked)
			}
			if err != nil && ctx.Err() == nil {
				m.opts.Logger.Debug("cannot follow a shard's fence", "shard", sh.Name(), "error", err)
			}
		}
		wait := calmPoll
		if t.Placement.Closing() {
			wait = closingPoll
		} else if t.Placement.BeforeSwitch() {
			wait = movingPoll
		}
		select {
		case <-time.After(wait):
		case <-t.Replaced:
		case <-ctx.Done():
			return
		}
	}
}

// An ack is a node's last word to a shard.
type ack struct {
	of *placement.State
	// text is empty if the shard is not a source.
	text string
	at   time.Time
}

// keptFor is the TTL in seconds of what a move leaves on a source, should its mover never return.
const keptFor = "86400"

// acknowledge tells a source that no request is on its way there which t forbids.
func (m *Mover) acknowledge(ctx context.Context, sh *backend.Shard, t *backend.Topology, last *ack) error {
	if s := t.Placement; last.of != s {
		*last = ack{of: s}
		if slices.Contains(s.Change().Sources(), sh.Name()) {
			last.text = strconv.FormatInt(int64(s.Revision), 10) + m.objection(t)
		}
	}
	if last.text == "" || time.Since(last.at) < movingPoll {
		return nil
	}
	if err := sh.Drain(ctx, t); err != nil {
		return err
	}
	p := &pipeline{}
	written := sh.TakeWritten()
	if len(written) > 0 {
		// The mover must not hear of a key before the write has happened.
		if err := sh.Drain(ctx, t); err != nil {
			return err
		}
		for keys := range slices.Chunk(written, pageKeys) {
			p.add(append([]string{"SADD", placement.WrittenKey}, keys...)...)
		}
		p.add("EXPIRE", placement.WrittenKey, keptFor)
		if _, err := sh.Ask(ctx, p.wire, p.n); err != nil {
			sh.ReturnWritten(written)
			return err
		}
	}
	p = &pipeline{}
	p.add("HSET", placement.AcksKey, m.opts.ID, last.text)
	p.add("EXPIRE", placement.AcksKey, "60")
	_, err := sh.Ask(ctx, p.wire, p.n)
	if err == nil {
		last.at = time.Now()
	}
	return err
}

// objection says, after a space, why the move must not go on. It is usually empty.
func (m *Mover) objection(t *backend.Topology) string {
	for _, name := range t.Placement.Copies.Shards() {
		if t.Named(name) == nil {
			return fmt.Sprintf(" node %s has no shard %s in its configuration; add it there and restart the node", m.opts.Name, name)
		}
	}
	return ""
}

// A member is a node that has not said goodbye. Where a source cannot cut nodes
// off, a move waits for all of them.
type member struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// enrol records this node as a member, in the place of its last run.
func (m *Mover) enrol(ctx context.Context) {
	self := member{m.opts.ID, m.opts.Name}
	if record, _ := m.store.members.Get(m.opts.Seat); m.opts.State.Shared() && record.Value != self {
		_ = m.opts.State.Commit(ctx, m.store.members.Put(m.opts.Seat, self)) // followState tries again.
	}
}

func (m *Mover) resign(ctx context.Context) {
	if m.opts.State.Shared() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = m.opts.State.Commit(ctx, m.store.members.Delete(m.opts.Seat)) // or else it must be forgotten
	}
}

// members returns the fleet by ID.
func (m *Mover) members(ctx context.Context) (map[string]member, error) {
	synced := m.opts.State.Sync(ctx)
	records, err := m.store.members.List("")
	all := map[string]member{m.opts.ID: {m.opts.ID, m.opts.Name}}
	for _, record := range records {
		if m.opts.State.Shared() {
			all[record.Value.ID] = record.Value
		}
	}
	return all, cmp.Or(synced, err)
}

// Forget stops moves from waiting for the nodes of this name. One that runs enrols again.
func (m *Mover) Forget(ctx context.Context, name string) error {
	records, err := m.store.members.List("")
	found := false
	for _, record := range records {
		if record.Value.Name == name && err == nil {
			found, err = true, m.opts.State.Commit(ctx, m.store.members.Delete(record.Key))
		}
	}
	if err == nil && !found {
		return fmt.Errorf("node %q was %w among those that moves wait for", name, ErrNotFound)
	}
	return err
}
