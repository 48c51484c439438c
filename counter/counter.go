package counter

import (
	"context"
	"errors"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/tally"
)

// Store is where counters and rollups are kept. Any number of them can share
// one. Its only method is Close, which releases what its adapter opened.
type Store = tally.Store

// Errors that this package and package rollup wrap.
var (
	// ErrBacklog means that an add was refused, because the store is failing or
	// slow and MaxRows or MaxDelay is reached. It is safe to add it again.
	ErrBacklog = tally.ErrBacklog
	// ErrPending means that a wait for a flush ended first. The adds are kept, and
	// will be stored unless Close reports them, so do not add them again.
	ErrPending = tally.ErrPending
	// ErrFenced means that this consumer can write no more. Close it, and if the
	// queue is still yours, make another and read from its NextOffset.
	ErrFenced = tally.ErrFenced
	// ErrClosed means that an add was refused because Close has been called.
	ErrClosed = tally.ErrClosed
	// ErrOutOfOrder means that AddAt was given a message that it has never had, after
	// a later one. Add a consumer's messages in order, from one goroutine.
	ErrOutOfOrder = tally.ErrOutOfOrder
)

// Counter is a named set of totals, one for each key. A key has up to 512 bytes.
type Counter struct {
	config tally.Config
	writer *tally.Writer[*buffer]
}

// New returns the counter with a name, of 1 to 64 letters, digits, '_', '.' and
// '-', or an error that names each invalid option. Only a consumer needs the
// store to be up. The caller must call [Counter.Close].
func New(ctx context.Context, store *Store, name string, opts Options) (*Counter, error) {
	opts = opts.withDefaults()
	config, err := opts.config(store, name)
	if err != nil {
		return nil, config.Wrap(err)
	}
	config.Heat, _ = heat.New(heat.Options{Threshold: opts.Threshold}) // which has been checked
	s := &splitter{
		backend: tally.BackendOf(store), name: name, rows: opts.Split, heat: config.Heat, split: map[string]bool{},
	}
	config.Idle = s.fold
	writer, err := tally.NewWriter(ctx, config, s.newBuffer)
	if err != nil {
		return nil, config.Wrap(err)
	}
	return &Counter{config: config, writer: writer}, nil
}

// Add adds n, which may be negative, to a key in memory. It waits only if the
// buffer is full and the store is working. After an error nothing was added.
func (c *Counter) Add(ctx context.Context, key string, n int64) error {
	_, err := c.add(ctx, tally.NoOffset, Delta{key, n})
	return c.config.Wrap(err)
}

// AddWait is [Counter.Add], and then waits until the add is stored. Callers that
// wait at the same time share a flush. After any error but [ErrPending] nothing was added.
func (c *Counter) AddWait(ctx context.Context, key string, n int64) error {
	batch, err := c.add(ctx, tally.NoOffset, Delta{key, n})
	if err == nil {
		err = c.writer.Wait(ctx, batch)
	}
	return c.config.Wrap(err)
}

// Delta is an amount to add to a key.
type Delta struct {
	Key string
	N   int64
}

// AddAt adds what the message at an offset of [Options.Consumer] stands for. The
// deltas and the offset are stored together or not at all. Offsets must rise, with
// or without gaps: one below [Counter.NextOffset] is a repeat, and is skipped,
// unless this Counter has passed over it: that is [ErrOutOfOrder].
func (c *Counter) AddAt(ctx context.Context, offset int64, deltas ...Delta) error {
	err := c.writer.CheckMessage(offset, len(deltas))
	if err == nil {
		_, err = c.add(ctx, offset, deltas...)
	}
	return c.config.Wrap(err)
}

// NextOffset returns where the consumer should read on: one past the last offset
// added, by this Counter or in a flush of an earlier one. It starts at 0.
func (c *Counter) NextOffset() int64 { return c.writer.Next() }

func (c *Counter) add(ctx context.Context, offset int64, deltas ...Delta) (*tally.Batch, error) {
	for _, d := range deltas {
		if err := tally.CheckKey(d.Key); err != nil {
			return nil, err
		}
	}
	now := time.Now()
	return c.writer.Add(ctx, now, offset, len(deltas), func(b *buffer) {
		seen := c.config.Heat.Begin(now)
		defer seen.End()
		for _, d := range deltas {
			seen.Record(b.add(d))
		}
	})
}

// Get returns a key's stored total, from all processes, or 0 if it has none. To
// include this Counter's latest adds, call [Counter.Flush] first.
func (c *Counter) Get(ctx context.Context, key string) (int64, error) {
	var total int64
	err := tally.CheckKey(key)
	if err == nil {
		series := tally.Series{Name: c.config.Name, Key: key}
		err = tally.BackendOf(c.config.Store).Read(ctx, series, 0, 0, func(row tally.Cell) error {
			total += row.Count
			return nil
		})
	}
	if err != nil {
		return 0, c.config.Wrap(err)
	}
	return total, nil
}

// Flush waits until every add so far is stored. Its error wraps [ErrPending].
func (c *Counter) Flush(ctx context.Context) error { return c.config.Wrap(c.writer.Flush(ctx)) }

// Close flushes and stops the counter. If the store cannot be reached before ctx
// ends, it returns a [*CloseError]. If ctx has ended already, Close takes up to 5 s.
func (c *Counter) Close(ctx context.Context) error {
	left, ok := errors.AsType[*tally.UnflushedError](c.writer.Close(ctx))
	if !ok {
		return nil
	}
	return &CloseError{Unsent: byKey(left.Unsent), Unconfirmed: byKey(left.Unconfirmed), err: c.config.Wrap(left)}
}

// CloseError holds the adds that [Counter.Close] could not flush, summed by key.
type CloseError struct {
	// Unsent are not stored, and can be added again.
	Unsent map[string]int64
	// Unconfirmed were sent with no answer. The store has all of them or none.
	Unconfirmed map[string]int64

	err error
}

func (e *CloseError) Error() string { return e.err.Error() }

// Unwrap returns why flushing failed.
func (e *CloseError) Unwrap() error { return e.err }

func byKey(cells []tally.Cell) map[string]int64 {
	sums := map[string]int64{}
	for _, c := range cells {
		sums[c.Key] += c.Count
	}
	return sums
}

// Stats are a Counter's totals since [New].
type Stats struct {
	Adds    int64 // accepted
	Pending int64 // accepted and not yet stored
	Refused int64 // with ErrBacklog, ErrFenced, ErrClosed or ErrOutOfOrder
	Repeats int64 // messages that AddAt skipped
	Flushes int64
	Rows    int64 // written by those flushes
	Err     error // why flushing is failing, or nil
}

// Stats returns the totals.
func (c *Counter) Stats() Stats { return Stats(c.writer.Stats()) }
