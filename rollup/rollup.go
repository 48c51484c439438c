package rollup

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/tally"
)

// maxEarly allows for any clock, and catches milliseconds taken for seconds.
const maxEarly = 24 * time.Hour

// ErrLate is wrapped in the error for an event older than [Options.MaxLate].
var ErrLate = errors.New("the event is too late")

// Event is one thing that happened.
type Event struct {
	// Key is what it happened to, such as a link or a site, in up to 512 bytes. It may be empty.
	Key string
	// Time is when. The zero Time means now.
	Time time.Time
	// Values has one value for each of [Options.Dimensions], in their order. One
	// of more than 256 bytes counts as [Row.Other].
	Values []string
	// Amount is added to [Row.Sum]: bytes, cents, milliseconds.
	Amount int64
	// Visitor identifies who did it. If empty, the event counts no visitor.
	Visitor string
}

// Rollup aggregates the events of one kind.
type Rollup struct {
	config  tally.Config
	options Options
	writer  *tally.Writer[*buffer]

	// Guarded by the writer's lock.
	quota *quota
	key   []byte // for heat, which takes bytes

	late, overflowed atomic.Int64
}

// New returns the rollup with a name, of 1 to 64 letters, digits, '_', '.' and
// '-', or an error that names each invalid option. Only a consumer needs the
// store to be up. The caller must call [Rollup.Close].
func New(ctx context.Context, store *counter.Store, name string, opts Options) (*Rollup, error) {
	opts = opts.withDefaults()
	config, err := opts.config(store, name)
	if err != nil {
		return nil, config.Wrap(err)
	}
	if opts.Report != nil {
		config.Heat, _ = heat.New(heat.Options{}) // the defaults are valid
	}
	r := &Rollup{config: config, options: opts}
	r.quota = newQuota(opts.MaxValues, maxRemembered, max(opts.Bucket, time.Hour))
	r.writer, err = tally.NewWriter(ctx, config, r.newBuffer)
	if err != nil {
		return nil, config.Wrap(err)
	}
	return r, nil
}

// Add counts an event in memory. It waits only if the buffer is full and the
// store is working. After an error the event was not counted.
func (r *Rollup) Add(ctx context.Context, e Event) error {
	return r.config.Wrap(r.add(ctx, tally.NoOffset, e))
}

// AddAt counts the events of the message at an offset of [Options.Consumer]. They
// and the offset are stored together or not at all. Offsets must rise, with or
// without gaps: one below [Rollup.NextOffset] is a repeat, and is skipped,
// unless this Rollup has passed over it: that is [counter.ErrOutOfOrder].
func (r *Rollup) AddAt(ctx context.Context, offset int64, events ...Event) error {
	err := r.writer.CheckMessage(offset, len(events)*(1+len(r.options.Dimensions)))
	if err == nil {
		err = r.add(ctx, offset, events...)
	}
	return r.config.Wrap(err)
}

// NextOffset returns where the consumer should read on: one past the last offset
// added, by this Rollup or in a flush of an earlier one. It starts at 0.
func (r *Rollup) NextOffset() int64 { return r.writer.Next() }

func (r *Rollup) add(ctx context.Context, offset int64, events ...Event) error {
	now := time.Now()
	if offset != tally.NoOffset && offset < r.NextOffset() {
		events = nil // a repeat is skipped, even if it has become late
	}
	for i := range events {
		if err := r.check(&events[i], now); err != nil {
			return err
		}
	}
	_, err := r.writer.Add(ctx, now, offset, len(events), func(b *buffer) {
		for i := range events {
			e, before := &events[i], b.size.Rows
			b.add(e, now)
			if r.config.Heat != nil {
				r.key = append(r.key[:0], e.Key...)
				seen := r.config.Heat.Begin(now)
				seen.Record(tally.Access(r.key, 1+len(e.Values), b.size.Rows-before))
				seen.End()
			}
		}
	})
	return err
}

func (r *Rollup) check(e *Event, now time.Time) error {
	switch o := &r.options; {
	case len(e.Values) != len(o.Dimensions):
		return fmt.Errorf("the event has %d values for the dimensions %q", len(e.Values), o.Dimensions)
	case e.Time.IsZero():
	case r.bucket(e.Time) <= 0 || e.Time.Unix() > now.Unix()+int64(maxEarly/time.Second):
		return fmt.Errorf("the event's time, %v, is not between 1970 and a day from now", e.Time.UTC())
	case o.MaxLate > 0 && now.Sub(e.Time) > o.MaxLate:
		r.late.Add(1)
		age := now.Sub(e.Time).Round(time.Millisecond)
		return fmt.Errorf("%w: it is %v old, and MaxLate is %v", ErrLate, age, o.MaxLate)
	}
	return tally.CheckKey(e.Key)
}

// bucket returns the Unix time at which t's bucket starts.
func (r *Rollup) bucket(t time.Time) int64 {
	return t.Unix() - t.Unix()%int64(r.options.Bucket/time.Second)
}

// Flush waits until every event so far is stored. Its error wraps [counter.ErrPending].
func (r *Rollup) Flush(ctx context.Context) error { return r.config.Wrap(r.writer.Flush(ctx)) }

// Trim deletes the stored buckets, of every key, that end at or before a time.
// Nothing else deletes any. It looks at the whole rollup, so call it seldom and
// from one process. After an error, call it again.
func (r *Rollup) Trim(ctx context.Context, before time.Time) error {
	if before.Unix() > time.Now().Add(maxEarly).Unix() {
		return r.config.Wrap(fmt.Errorf("the time to trim before, %v, is more than a day from now", before.UTC()))
	}
	last := r.bucket(before) - 1
	if last < 1 {
		return nil
	}
	return r.config.Wrap(tally.BackendOf(r.config.Store).Trim(ctx, r.config.Name, last))
}

// Close flushes and stops the rollup. If the store cannot be reached before ctx
// ends, its error says how many events were not stored. If ctx has ended already,
// Close takes up to 5 s.
func (r *Rollup) Close(ctx context.Context) error { return r.config.Wrap(r.writer.Close(ctx)) }

// Stats are a Rollup's totals since [New].
type Stats struct {
	Events     int64 // accepted
	Pending    int64 // accepted and not yet stored
	Refused    int64 // with counter.ErrBacklog, ErrFenced, ErrClosed or ErrOutOfOrder
	Late       int64 // refused with ErrLate
	Repeats    int64 // messages that AddAt skipped
	Overflowed int64 // values counted as Other
	Flushes    int64
	Rows       int64 // written by those flushes
	Err        error // why flushing is failing, or nil
}

// Stats returns the totals.
func (r *Rollup) Stats() Stats {
	s := r.writer.Stats()
	return Stats{
		Events: s.Adds, Pending: s.Pending, Refused: s.Refused, Late: r.late.Load(), Repeats: s.Repeats,
		Overflowed: r.overflowed.Load(), Flushes: s.Flushes, Rows: s.Rows, Err: s.Err,
	}
}
