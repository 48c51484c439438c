package tally

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/clock"
)

// The errors that package counter exports.
var (
	ErrBacklog    = errors.New("not added, because flushes are behind")
	ErrPending    = errors.New("added, but not confirmed as stored")
	ErrClosed     = errors.New("closed")
	ErrOutOfOrder = errors.New("not added, because a later offset was added first")
)

// NoOffset is the offset of an add that comes from no queue.
const NoOffset = -1

// Buffer gathers adds between two flushes.
type Buffer interface {
	Size() Size
	// Cells returns the changes. It is called once, after the last add.
	Cells() []Cell
}

// Stats are a writer's totals since it was made.
type Stats struct {
	Adds, Pending, Refused, Repeats int64
	Flushes, Rows                   int64
	Err                             error
}

// Batch is the adds that one flush writes.
type Batch struct {
	done  chan struct{} // closed once it is stored
	since time.Time     // of the first add
	adds  int64
	next  int64 // the offset after the last add

	// Set by the flushing goroutine.
	cells []Cell
	sent  time.Time // when the store may first have seen it
}

func newBatch() *Batch { return &Batch{done: make(chan struct{})} }

// Writer has two batches: one that takes adds, and one that is being flushed.
// The second never changes, and is sent under one sequence number until the store confirms it.
type Writer[B Buffer] struct {
	config    Config
	newBuffer func() B
	session   session // belongs to the flushing goroutine

	kick    chan struct{} // asks for a flush now
	abort   context.CancelFunc
	stopped chan struct{} // closed when the flushing goroutine has ended

	stopReporting func()
	closeOnce     sync.Once
	closeErr      error

	mu      sync.Mutex
	buffer  B
	open    *Batch // describes buffer
	flying  *Batch // nil between flushes
	next    int64  // adds below this offset are repeats
	gaps    gaps   // but for these
	refusal error  // why there will be no more adds
	stats   Stats
	changed chan struct{} // if not nil, to be closed when waiting adds should look again
}

// NewWriter returns a writer for a Config that has passed Check. Close ends its goroutine.
func NewWriter[B Buffer](ctx context.Context, c Config, newBuffer func() B) (*Writer[B], error) {
	c.MaxDelay = cmp.Or(c.MaxDelay, c.Interval+30*time.Second)
	w := &Writer[B]{
		config: c, newBuffer: newBuffer, session: session{backend: BackendOf(c.Store)}, stopReporting: func() {},
		kick: make(chan struct{}, 1), stopped: make(chan struct{}), buffer: newBuffer(), open: newBatch(),
	}
	if c.Consumer != "" {
		w.session.consumer = c.Kind + "/" + c.Name + "/" + c.Consumer
		if err := w.session.claim(ctx, time.Now()); err != nil {
			return nil, fmt.Errorf("claiming consumer %q: %w", c.Consumer, err)
		}
		w.next = w.session.record.Next
	}
	ctx, w.abort = context.WithCancel(context.Background())
	if c.Report != nil {
		summary := func(now time.Time) heat.Summary { return c.Heat.Summary(now) }
		w.stopReporting = c.Report.Report(heat.Source{Kind: c.Kind, Name: c.Name, Summary: summary})
	}
	go w.run(ctx)
	return w, nil
}

// CheckMessage checks an offset that a caller gave, and the rows that its message can add.
func (w *Writer[B]) CheckMessage(offset int64, rows int) error {
	if rows > maxMessageRows {
		return fmt.Errorf("a message adds to %d rows; the limit is %d", rows, maxMessageRows)
	}
	if w.config.Consumer == "" {
		return errors.New("an offset needs the option Consumer")
	}
	if offset < 0 || offset == math.MaxInt64 {
		return fmt.Errorf("%d cannot be an offset", offset)
	}
	return nil
}

// Add calls fill, under a lock, once the buffer has room. It returns the batch
// that now holds the n adds, or nil if offset has been seen before.
func (w *Writer[B]) Add(ctx context.Context, now time.Time, offset int64, n int, fill func(B)) (*Batch, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.refusal != nil || w.behind(now) {
		if err := w.awaitRoom(ctx); err != nil {
			w.stats.Refused += int64(n)
			return nil, err
		}
		now = time.Now()
	}
	if offset != NoOffset {
		if w.gaps.has(offset) {
			w.stats.Refused += int64(n)
			return nil, fmt.Errorf("offset %d: %w", offset, ErrOutOfOrder)
		}
		if offset < w.next {
			w.stats.Repeats++
			return nil, nil
		}
		w.gaps.add(w.next, offset)
		w.next = offset + 1
	}
	fill(w.buffer)
	if w.open.since.IsZero() {
		w.open.since = now
	}
	w.open.adds += int64(n)
	w.stats.Adds += int64(n)
	w.stats.Pending += int64(n)
	if w.buffer.Size().reaches(w.config.MaxRows, 2) {
		w.hurry()
	}
	return w.open, nil
}

// behind reports whether one more add would break the bound on memory or on what a crash loses.
func (w *Writer[B]) behind(now time.Time) bool {
	oldest := cmp.Or(w.flying, w.open).since
	return w.buffer.Size().reaches(w.config.MaxRows, 1) || !oldest.IsZero() && now.Sub(oldest) > w.config.MaxDelay
}

// awaitRoom waits for a store that is slow, but not for one that is failing. It drops w.mu meanwhile.
func (w *Writer[B]) awaitRoom(ctx context.Context) error {
	ctx, cancel := w.bound(ctx)
	defer cancel()
	for w.refusal == nil && w.behind(time.Now()) {
		if err := cmp.Or(w.stats.Err, context.Cause(ctx)); err != nil {
			return fmt.Errorf("%w: %w", ErrBacklog, err)
		}
		if w.changed == nil {
			w.changed = make(chan struct{})
		}
		changed := w.changed
		w.hurry()
		w.mu.Unlock()
		_ = clock.Wait(ctx, changed)
		w.mu.Lock()
	}
	return w.refusal
}

// update changes what w.mu guards, and wakes the adds that wait for room.
func (w *Writer[B]) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	if w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
}

// bound keeps a caller with no deadline from waiting for ever.
func (w *Writer[B]) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	return clock.Within(ctx, w.config.MaxDelay)
}

func (w *Writer[B]) hurry() { clock.Nudge(w.kick) }

// Wait has b flushed without delay, and waits until it is stored.
func (w *Writer[B]) Wait(ctx context.Context, b *Batch) error {
	ctx, cancel := w.bound(ctx)
	defer cancel()
	w.hurry()
	select {
	case <-b.done:
		return nil
	case <-w.stopped:
	case <-ctx.Done():
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case <-b.done:
		return nil
	default:
		return fmt.Errorf("%w: %w", ErrPending, errors.Join(context.Cause(ctx), cmp.Or(w.stats.Err, w.refusal)))
	}
}

// Flush waits until every add so far is stored.
func (w *Writer[B]) Flush(ctx context.Context) error {
	w.mu.Lock()
	last := w.open
	if last.since.IsZero() {
		last = w.flying
	}
	w.mu.Unlock()
	if last == nil {
		return nil
	}
	return w.Wait(ctx, last)
}

// Next returns the offset after the last that was added.
func (w *Writer[B]) Next() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.next
}

// Stats returns the totals.
func (w *Writer[B]) Stats() Stats {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stats
}
