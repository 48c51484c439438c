package spreadid

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

// burst is how far a generator at full speed may run ahead before it waits.
// Waiting at each full tick would lose half the time to timers that fire late.
const burst = 10 * time.Millisecond

var (
	// ErrClosed comes from a generator after [Generator.Close].
	ErrClosed = errors.New("spreadid: the generator is closed")
	// ErrNotShared comes, with the cause, when [Shared] cannot use its files in the host's directory.
	ErrNotShared = errors.New("cannot share the machine ID with other accounts")
	// ErrClockBehind comes, with the size of the gap, when an ID would be stamped
	// more than [Options.MaxAhead] ahead of the clock.
	ErrClockBehind = errors.New("spreadid: the clock is behind")
)

// Options configure a [Generator]. The zero value is ready to use.
type Options struct {
	// Layout defaults to [DefaultLayout].
	Layout Layout
	// MaxAhead limits how far an ID's time may be ahead of the clock, as it is
	// after the clock steps back. The default is no limit. Allow more than ten
	// seconds, which is the most that a crash under [Fixed] skips.
	MaxAhead time.Duration
	// Now is the clock. It defaults to [time.Now].
	Now func() time.Time
}

// A Generator makes IDs. It is safe for concurrent use.
type Generator struct {
	layout   Layout
	maxAhead time.Duration
	now      func() time.Time
	source   Source

	wake    chan struct{} // asks keepLease to renew at once
	stop    context.CancelFunc
	stopped chan struct{}

	mu      sync.Mutex
	closed  bool
	lease   Lease
	end     int64    // the first tick past the lease
	renewal *renewal // the next one to finish
	tick    int64    // never decreases, and is never before the lease
	// count runs on across ticks. Any 2^(CounterBits+SequenceBits) values in a
	// row differ within those bits, so used must not exceed that.
	count uint64
	used  uint64    // IDs stamped with tick
	paced time.Time // the real time by which the ticks left early will have passed
}

// New takes a machine ID from source and returns a generator, which renews its
// lease in the background until it is closed. ctx bounds only this call.
func New(ctx context.Context, source Source, opts Options) (*Generator, error) {
	if opts.Layout == (Layout{}) {
		opts.Layout = DefaultLayout()
	}
	if opts.Now == nil {
		opts.Now = time.Now
	}
	if err := opts.Layout.Validate(); err != nil {
		return nil, err
	}
	if source == nil {
		return nil, errors.New("spreadid: no source of machine IDs; use Fixed, or lease from a server")
	}
	if now := opts.Now(); now.Before(opts.Layout.Epoch) {
		return nil, fmt.Errorf("spreadid: the clock says %s, before the layout's epoch, %s",
			now.Format(time.RFC3339), opts.Layout.Epoch.Format(time.RFC3339))
	}
	g := &Generator{
		layout: opts.Layout, maxAhead: opts.MaxAhead, now: opts.Now, source: source,
		wake: make(chan struct{}, 1), stopped: make(chan struct{}), renewal: newRenewal(),
		count: rand.Uint64(), // so that processes which make one ID each spread too
	}
	if err := g.renew(ctx); err != nil {
		return nil, err
	}
	ctx, g.stop = context.WithCancel(context.WithoutCancel(ctx))
	go g.keepLease(ctx)
	return g, nil
}

// Next returns a new ID. It waits, for no longer than ctx allows, only when IDs
// are wanted faster than the layout has room for or the lease has run out.
func (g *Generator) Next(ctx context.Context) (ID, error) { return g.NextWith(ctx, 0) }

// NextWith is like [Generator.Next], and puts meta in the ID's metadata bits.
func (g *Generator) NextWith(ctx context.Context, meta uint32) (ID, error) {
	if uint64(meta)>>g.layout.MetaBits != 0 {
		return 0, fmt.Errorf("spreadid: meta %d does not fit the layout's %d meta bits", meta, g.layout.MetaBits)
	}
	for {
		id, wait, err := g.stamp(g.now(), meta)
		switch {
		case wait.renewal != nil:
			err = g.await(ctx, wait.renewal)
		case wait.pause > 0:
			time.Sleep(min(wait.pause, time.Millisecond)) // a timer would allocate
			err = ctx.Err()
		default:
			return id, err
		}
		if err != nil {
			return 0, err
		}
	}
}

// An obstacle is what must pass before an ID can be made.
type obstacle struct {
	pause   time.Duration
	renewal *renewal
}

func (g *Generator) stamp(now time.Time, meta uint32) (ID, obstacle, error) {
	l := &g.layout
	clock := l.tickAt(now)

	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return 0, obstacle{}, ErrClosed
	}
	if clock > g.tick && clock < g.end {
		g.tick, g.used = clock, 0
	}
	if g.used == 1<<(l.CounterBits+l.SequenceBits) {
		if pause := g.leaveFullTick(); pause > 0 {
			return 0, obstacle{pause: pause}, nil
		}
	}
	switch wanted := max(clock, g.tick); {
	case wanted >= l.ticks():
		return 0, obstacle{}, fmt.Errorf("spreadid: the layout's %d time bits ran out at %s",
			l.TimeBits, l.startOf(l.ticks()).Format(time.RFC3339))
	case wanted >= g.end:
		return 0, obstacle{renewal: g.renewal}, nil
	}
	if g.maxAhead > 0 && g.tick > clock {
		if gap := l.startOf(g.tick).Sub(now); gap > g.maxAhead {
			gap = gap.Round(time.Millisecond)
			return 0, obstacle{}, fmt.Errorf("%w the time already used by %s", ErrClockBehind, gap)
		}
	}
	g.used++
	g.count++
	return l.compose(g.count, g.tick, g.lease.Machine, meta), obstacle{}, nil
}

// leaveFullTick moves to the next tick ahead of the clock, or says how long to
// wait first. It is paced by the monotonic clock: waiting for the wall clock
// could take hours after a step back, and not waiting would let IDs run away.
func (g *Generator) leaveFullTick() time.Duration {
	now := time.Now()
	if pause := g.paced.Sub(now); pause > burst {
		return pause - burst
	}
	g.paced = later(g.paced, now).Add(g.layout.Tick)
	g.tick, g.used = g.tick+1, 0
	return 0
}
