package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/heatsink/heatsink/internal/control/state"
)

// LeaseLife is how long a silent leader keeps the lead, by each other node's own clock.
const LeaseLife = 3 * time.Second

// ErrNotLeader means that another node has the lead, or that this one cannot know.
var ErrNotLeader = errors.New("another node has the lead")

// A Lease lets one node lead. It is a record of type T that names the leader.
//
// Time only decides when the lead may be taken. What makes it safe is that the leader writes
// the record with each of its commits: one that was paused and replaced commits nothing.
type Lease[T any] struct {
	Store *state.Store
	Table state.Table[T]
	Key   string
	// Node is unique to this process.
	Node string
	// Leader returns the place in a record that holds the leader's Node.
	Leader func(*T) *string
	// Heard, if set, returns when the leader last showed life other than by writing the record.
	Heard func() time.Time
}

// NewLease returns a lease whose record is only the leader's name.
func NewLease(store *state.Store, table, node string) Lease[string] {
	return Lease[string]{
		Store: store, Table: state.NewTable[string](store, table, 1), Key: "leader", Node: node,
		Leader: func(name *string) *string { return name },
	}
}

// Take makes this node the leader, unless another has shown life within patience.
// Having taken the lead, a node sees all that the last leader wrote.
func (l Lease[T]) Take(ctx context.Context, patience time.Duration) error {
	return l.Store.Update(ctx, func() ([]state.Op, error) {
		record, err := l.Table.Get(l.Key)
		if err != nil {
			return nil, err
		}
		leader := l.Leader(&record.Value)
		taken := *leader != "" && *leader != l.Node && l.Store.Shared() && l.silence(record) < patience
		if taken || l.Store.Trouble() != nil {
			return nil, ErrNotLeader
		}
		*leader = l.Node
		return []state.Op{l.Table.Put(l.Key, record.Value).IfRev(record.Rev)}, nil
	})
}

func (l Lease[T]) silence(record state.Record[T]) time.Duration {
	if l.Heard == nil {
		return time.Since(record.Seen)
	}
	return min(time.Since(record.Seen), time.Since(l.Heard()))
}

// Renew is Take for a lead that is kept for good: call it every [Interval]. It reports
// whether this node leads. While etcd is filling up it writes less often, and waits longer.
func (l Lease[T]) Renew(ctx context.Context, patience time.Duration) bool {
	factor, _ := l.Store.Slowdown()
	record, _ := l.Table.Get(l.Key)
	if l.Held() && time.Since(record.Seen) < time.Duration(factor-1)*Interval {
		return true
	}
	return l.Take(ctx, time.Duration(factor)*patience) == nil
}

// Held reports whether this node leads, and has shown life too lately for another to take over.
func (l Lease[T]) Held() bool {
	factor, _ := l.Store.Slowdown()
	record, _ := l.Table.Get(l.Key)
	fresh := l.silence(record) < time.Duration(factor)*LeaseLife && l.Store.Trouble() == nil
	return *l.Leader(&record.Value) == l.Node && (fresh || !l.Store.Shared())
}

// Guard returns a write of the record as edit leaves it. A commit that includes it
// fails with [state.ErrConflict] if the lead has been taken meanwhile.
func (l Lease[T]) Guard(edit func(*T) error) (state.Op, error) {
	record, err := l.Table.Get(l.Key)
	if err != nil {
		return state.Op{}, err
	}
	if *l.Leader(&record.Value) != l.Node {
		return state.Op{}, ErrNotLeader
	}
	err = edit(&record.Value)
	return l.Table.Put(l.Key, record.Value).IfRev(record.Rev), err
}

// Commit applies ops if this node still leads.
func (l Lease[T]) Commit(ctx context.Context, ops ...state.Op) error {
	guard, err := l.Guard(func(*T) error { return nil })
	if err != nil {
		return err
	}
	return l.Store.Commit(ctx, append(ops, guard)...)
}

// Resign deletes the record if this node leads, so that another may lead at once.
func (l Lease[T]) Resign(ctx context.Context) {
	if record, _ := l.Table.Get(l.Key); *l.Leader(&record.Value) == l.Node {
		_ = l.Store.Commit(ctx, l.Table.Delete(l.Key).IfRev(record.Rev)) // or else it runs out
	}
}
