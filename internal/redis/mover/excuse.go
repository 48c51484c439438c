package mover

import (
	"context"

	"github.com/heatsink/heatsink/internal/clock"
)

// A node whose user may not read signposts learns of moves only from the shared state. Until
// keys first move it serves without that too, so that its traffic does not depend on etcd.
// In return it leaves a record, and the first move waits until the node has taken that back.
//
// The node writes its record before it reads the placement, and the mover writes the
// placement before it reads the records. So one of them sees the other.

// Excuse implements backend.Fleet.
func (m *Mover) Excuse(ctx context.Context) bool {
	if record, _ := m.store.excused.Get(m.opts.Seat); record.Rev == 0 {
		if m.opts.State.Trouble() != nil {
			return false
		}
		if err := m.opts.State.Commit(ctx, m.store.excused.Put(m.opts.Seat, m.opts.Name)); err != nil {
			return false
		}
	}
	_, err := m.snapshot()
	return err == nil
}

// dropExcuse takes the node's record back once it has heard of a move.
func (m *Mover) dropExcuse(ctx context.Context) {
	record, _ := m.store.excused.Get(m.opts.Seat)
	if record.Rev != 0 && m.backend.Topology().Placement.Revision.Term() > 0 {
		_ = m.opts.State.Commit(ctx, m.store.excused.Delete(m.opts.Seat)) // followState tries again.
	}
}

// awaitExcused returns once no node can be serving without having heard of a move.
func (m *Mover) awaitExcused(ctx context.Context) error {
	for { // The mover's own commit has brought its view of the records up to date.
		records, err := m.store.excused.List("")
		if err != nil || len(records) == 0 {
			return err
		}
		m.note(waitingForNode(records[0].Value, "it cannot read signposts, and has not heard of the move"))
		if err := clock.Sleep(ctx, listEvery); err != nil {
			return err
		}
	}
}
