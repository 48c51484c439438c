package autopilot

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/control/state"
)

// leaseLife is how long a silent leader keeps the lead, by each other node's own clock.
const leaseLife = 3 * time.Second

// A lease makes one node of a fleet the writer of incidents.
type lease struct {
	store *state.Store
	table state.Table[string] // the leader's id
	id    string
	held  atomic.Bool
}

const leaseKey = "leader"

func newLease(store *state.Store, id string) *lease {
	return &lease{store: store, table: state.NewTable[string](store, "live/autopilot", 1), id: id}
}

// renew takes or keeps the lead, and reports whether this node has it. A node that has only just
// started waits longer for a dead leader's place, so that one with baselines gets it.
func (l *lease) renew(ctx context.Context, warm bool) bool {
	wait := leaseLife
	if !warm {
		wait *= 2
	}
	held := !l.store.Shared()
	if current, err := l.table.Get(leaseKey); !held && err == nil && (current.Rev == 0 || current.Value == l.id || time.Since(current.Seen) > wait) {
		held = l.store.Commit(ctx, l.table.Put(leaseKey, l.id).IfRev(current.Rev)) == nil
	}
	l.held.Store(held)
	return held
}

// commit writes only if no other node has taken the lead, however long this one was paused.
func (l *lease) commit(ctx context.Context, ops []state.Op) error {
	if l.store.Shared() {
		current, err := l.table.Get(leaseKey)
		if err != nil || current.Value != l.id {
			return state.ErrConflict
		}
		ops = append(ops, l.table.Put(leaseKey, l.id).IfRev(current.Rev))
	}
	return l.store.Commit(ctx, ops...)
}

// resign lets another node lead at once.
func (l *lease) resign(ctx context.Context) {
	if current, err := l.table.Get(leaseKey); l.held.Swap(false) && err == nil && current.Value == l.id {
		_ = l.store.Commit(ctx, l.table.Delete(leaseKey).IfRev(current.Rev)) // or else it runs out
	}
}
