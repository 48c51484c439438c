// Package fleet lets nodes work as one: a [Lease] has one of them lead, and a [Board] carries their reports.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/control/state"
)

const (
	// Interval is how often a node reports.
	Interval = time.Second
	// MaxAge is how long a report counts. A node that dies is out of the sums after that.
	MaxAge = 5 * time.Second
)

// Reports says what a board carries.
type Reports[T any] struct {
	Name string
	// Own returns this node's report, or false if it has nothing to tell. It is called every Interval.
	Own func() (T, bool)
	// Sum adds reports up to one whose size does not grow with their number.
	// Without it, reports reach only those who ask for [Board.Others].
	Sum func([]T) T
	// Hear, if set, is given each new view, and the current one every Interval.
	Hear func(View[T])
	// Linger keeps a silent node's last report among [Board.Others] for this much longer. It is not for use with Sum.
	Linger time.Duration
}

// A Board carries one kind of report between the nodes. It is safe for concurrent use.
//
// If each node read every other's report, the fleet's traffic would grow with the square of its size.
// So reports go to an inbox, which one node reads. That one publishes their sum, and the rest read only that.
type Board[T any] struct {
	reports Reports[T]
	store   *state.Store
	node    string
	inbox   state.Inbox[Packed[T]]
	sums    state.Table[sum[T]]
	lease   Lease[string]

	mu     sync.Mutex
	posted []state.Record[T] // this node's latest reports

	fetch struct {
		sync.Mutex
		at      time.Time
		others  []Entry[T]
		partial error
	}
}

type sum[T any] struct {
	Of    Packed[T] `json:"of"`
	Nodes int       `json:"nodes"`
	// Rev is the revision of the inbox, which tells a node which of its reports was counted.
	Rev int64 `json:"rev"`
	// Unread says that some reports were left out.
	Unread bool `json:"unread,omitempty"`
}

// NewBoard returns a board for the node with this unique id. It needs [Board.Run].
func NewBoard[T any](store *state.Store, node string, reports Reports[T]) *Board[T] {
	table := "live/boards/" + reports.Name
	return &Board[T]{
		reports: reports, store: store, node: node, lease: NewLease(store, table, node),
		inbox: state.NewInbox[Packed[T]](store, reports.Name, 1), sums: state.NewTable[sum[T]](store, table+"/sum", 1),
	}
}

// Run reports, and adds up the fleet's reports when it is this node's turn, until ctx ends.
func (b *Board[T]) Run(ctx context.Context) {
	if b.reports.Hear != nil {
		defer async.Beside(ctx, b.listen)()
	}
	defer b.leave(context.WithoutCancel(ctx))

	skipped, lastFactor := 0, 0
	for tick := time.Tick(Interval); ctx.Err() == nil; {
		own, ok := b.reports.Own()
		factor, _ := b.store.Slowdown()
		skipped++
		switch {
		case !ok:
			b.leave(ctx)
		case b.store.Shared() && (skipped >= factor || factor != lastFactor):
			b.share(ctx, own, factor)
			skipped, lastFactor = 0, factor
		}
		_ = clock.Wait(ctx, tick)
	}
}

func (b *Board[T]) listen(ctx context.Context) {
	for changed := b.sums.Watch(ctx); ctx.Err() == nil; {
		b.reports.Hear(b.View())
		_ = clock.SleepOr(ctx, Interval, changed)
	}
}

// share drops errors: the state logs a loss of etcd, and the next report takes this one's place.
func (b *Board[T]) share(ctx context.Context, own T, slowdown int) {
	maxAge, leaseLife := time.Duration(slowdown)*MaxAge, time.Duration(slowdown)*LeaseLife
	ctx, cancel := context.WithTimeout(ctx, LeaseLife)
	defer cancel()
	rev, err := b.inbox.Post(ctx, b.node, Packed[T]{own}, maxAge+b.reports.Linger)
	if err != nil {
		return
	}
	b.mu.Lock()
	const keep = int(MaxAge / Interval)
	b.posted = append(b.posted[max(len(b.posted)-keep, 0):], state.Record[T]{Rev: rev, Value: own})
	b.mu.Unlock()

	// Publishing the sum renews the lease.
	if b.reports.Sum == nil || !b.lease.Held() && b.lease.Take(ctx, leaseLife) != nil {
		return
	}
	entries, rev, err := b.read(ctx)
	if len(entries) == 0 {
		return
	}
	all := make([]T, len(entries))
	for i, e := range entries {
		all[i] = e.Report
	}
	total := sum[T]{Of: Packed[T]{b.reports.Sum(all)}, Nodes: len(all), Rev: rev, Unread: err != nil}
	_ = b.lease.Commit(ctx, b.sums.Put("", total).WithTTL(maxAge))
}

// leave takes this node's report off the board ahead of its expiry.
func (b *Board[T]) leave(ctx context.Context) {
	b.mu.Lock()
	present := len(b.posted) > 0
	b.posted = nil
	b.mu.Unlock()
	if present {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = b.inbox.Withdraw(ctx, b.node)
		b.lease.Resign(ctx)
	}
}

// An Entry is one node's report.
type Entry[T any] struct {
	Report T
	Age    time.Duration
	node   string
}

var errUnread = errors.New("some nodes are left out, because their reports cannot be read")

func (b *Board[T]) read(ctx context.Context) (entries []Entry[T], rev int64, err error) {
	records, rev, err := b.inbox.Fetch(ctx)
	for _, r := range records {
		if age := time.Since(r.Seen); age <= b.maxAge()+b.reports.Linger {
			entries = append(entries, Entry[T]{r.Value.Value, age, r.Key})
		}
	}
	return entries, rev, err
}

func (b *Board[T]) maxAge() time.Duration {
	factor, _ := b.store.Slowdown()
	return time.Duration(factor) * MaxAge
}

// Others asks etcd for each other node's report, which must not be changed. That costs as much as
// the fleet is large, so it is for when a person asks. The error says why they are not all, or are old.
func (b *Board[T]) Others(ctx context.Context) ([]Entry[T], error) {
	if !b.store.Shared() {
		return nil, nil
	}
	f := &b.fetch
	f.Lock()
	defer f.Unlock()
	if time.Since(f.at) > Interval/4 {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), Interval)
		defer cancel()
		entries, _, err := b.read(ctx)
		f.at, f.partial = time.Now(), nil
		f.others = slices.DeleteFunc(entries, func(e Entry[T]) bool { return e.node == b.node })
		if errors.Is(err, state.ErrUnavailable) {
			f.partial = errors.New("only this node is counted, because etcd does not answer")
		} else if err != nil {
			f.partial = errUnread
		}
	}
	return f.others, b.doubt(f.partial)
}

// doubt returns the first reason why figures are not the whole fleet's, or are old.
func (b *Board[T]) doubt(unread error) error {
	if err := b.store.Trouble(); err != nil {
		return fmt.Errorf("serving on the last known state, and blind to other nodes: %w", err)
	}
	_, slowed := b.store.Slowdown()
	return cmp.Or(unread, slowed, b.earlierNodes())
}

// earlierNodes looks for nodes from before there were boards, in the tables where those report.
func (b *Board[T]) earlierNodes() error {
	for _, table := range []string{"live/reports", "live/apps", "live/pace", "live/job-rates"} {
		if slices.ContainsFunc(state.NewTable[any](b.store, table, 1).Keys(""), IsEarlier) {
			return errors.New("nodes that run an earlier Heatsink are left out, until they are upgraded")
		}
	}
	return nil
}

// Later starts the key of a record that a node with boards writes for those without.
const Later = "~"

// IsEarlier reports whether a record in their tables is from a node without boards.
func IsEarlier(key string) bool { return !strings.HasPrefix(key, Later) }

// Note returns the text of an error that says why figures are partial, or nothing.
func Note(partial error) string {
	if partial == nil {
		return ""
	}
	return partial.Error()
}

// A View is the fleet's sum, as one node has it.
type View[T any] struct {
	// Sum is of the reports of this many nodes. With none, there is no sum.
	Sum   T
	Nodes int
	// Own is the report of this node that is in the sum, if one is.
	Own *T
	// Recent is false while etcd is so full that the sum says little of the present.
	Recent bool
	// Partial says why the figures are not the whole fleet's, or are old.
	Partial error
}

// View returns the latest sum. It does not wait for etcd.
func (b *Board[T]) View() View[T] {
	record, err := b.sums.Get("")
	total, unread := record.Value, error(nil)
	if err != nil || total.Unread {
		unread = errUnread
	}
	view := View[T]{Partial: b.doubt(unread)}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil || time.Since(record.Seen) > b.maxAge() || b.store.Trouble() != nil {
		if view.Partial == nil && len(b.posted) > 0 {
			view.Partial = errors.New("only this node is counted, until the fleet's reports are next added up")
		}
		return view
	}
	view.Sum, view.Nodes, view.Recent = total.Of.Value, total.Nodes, b.maxAge() <= 4*MaxAge
	for _, own := range b.posted {
		if own.Rev <= total.Rev {
			view.Own = &own.Value
		}
	}
	return view
}

// Figures returns the fleet's sum or, if there is no recent one that tells more, this node's own report.
func (v View[T]) Figures(own func() T) T {
	if !v.Recent || v.Nodes == 1 && v.Own != nil {
		return own()
	}
	return v.Sum
}
