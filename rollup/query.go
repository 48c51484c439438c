package rollup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/hll"
	"github.com/heatsink/heatsink/internal/tally"
)

// A query holds its whole result, with up to 16 KiB of sketch for each row.
const (
	maxResultRows     = 1_000_000
	maxResultSketches = 512 << 20
)

// Query selects and merges stored buckets.
type Query struct {
	// Key is the [Event.Key].
	Key string
	// From and To keep the buckets that overlap From <= time < To. A zero bound is open.
	From, To time.Time
	// By names the dimension to break down by. If empty, the rows are totals.
	By string
	// Step, a multiple of [Options.Bucket], gives rows for each span of that length,
	// counted from From's bucket, or else from 1970. If 0, the range is one span.
	Step time.Duration
}

// Row is the events of one span of time that have one value.
type Row struct {
	// Start is when the span begins, in UTC. With no Step it is the zero Time.
	Start time.Time
	// Value is the value of [Query.By].
	Value string
	// Other marks the row for values past [Options.MaxValues]. Its Value is empty.
	Other bool

	Count int64
	// Sum adds up [Event.Amount], and wraps as an int64 does.
	Sum int64
	// Visitors estimates the different [Event.Visitor] values.
	Visitors int64
	// Sketch is the HyperLogLog behind Visitors, or nil if there are none. Once SET
	// in Redis, it works with PFCOUNT, PFMERGE and PFADD.
	Sketch []byte
}

// Query returns the stored rows that q selects, merged over buckets and processes:
// by Start, then with the highest Count first, and Other last. Spans with no
// events have no rows. To include this Rollup's latest events, call [Rollup.Flush] first.
func (r *Rollup) Query(ctx context.Context, q Query) ([]Row, error) {
	if err := r.checkQuery(q); err != nil {
		return nil, r.config.Wrap(err)
	}
	m := merger{step: int64(q.Step / time.Second), rows: map[span]*row{}}
	if !q.From.IsZero() {
		m.origin = r.bucket(q.From)
	}
	last := int64(math.MaxInt64)
	if !q.To.IsZero() {
		last = q.To.Add(-time.Nanosecond).Unix()
	}
	if last < 1 || !q.To.IsZero() && q.To.Equal(q.From) {
		return nil, nil
	}
	series := tally.Series{Name: r.config.Name, Key: q.Key, Dimension: q.By}
	if err := tally.BackendOf(r.config.Store).Read(ctx, series, max(m.origin, 1), last, m.add); err != nil {
		return nil, r.config.Wrap(err)
	}
	return m.result(), nil
}

func (r *Rollup) checkQuery(q Query) error {
	errs := []error{tally.CheckKey(q.Key)}
	if q.By != "" && !slices.Contains(r.options.Dimensions, q.By) {
		errs = append(errs, fmt.Errorf("there is no dimension %.80q among %q", q.By, r.options.Dimensions))
	}
	if q.Step < 0 || q.Step%r.options.Bucket != 0 {
		errs = append(errs, fmt.Errorf("a query's Step must be a multiple of the bucket, %v, not %v",
			r.options.Bucket, q.Step))
	}
	if !q.To.IsZero() && q.From.After(q.To) {
		errs = append(errs, fmt.Errorf("a query's From (%v) is after its To (%v)", q.From, q.To))
	}
	return errors.Join(errs...)
}

// merger adds stored cells up to the rows of a result.
type merger struct {
	origin, step int64 // in seconds
	rows         map[span]*row
	sketchBytes  int
}

type span struct {
	start int64
	value string // as stored
}

func (m *merger) add(c tally.Cell) error {
	at := span{value: c.Value}
	if m.step > 0 {
		at.start = c.Bucket - (c.Bucket-m.origin)%m.step
	}
	r := m.rows[at]
	if r == nil {
		r = new(row)
		m.rows[at] = r
	}
	r.count += c.Count
	r.sum += c.Sum
	if c.Visitors != nil {
		before := r.visitors.Size()
		r.visitors.Merge(c.Visitors)
		m.sketchBytes += r.visitors.Size() - before
	}
	if len(m.rows) > maxResultRows || m.sketchBytes > maxResultSketches {
		return fmt.Errorf("the result passes %d rows or %d MiB of sketches; use a shorter range or a longer Step",
			maxResultRows, maxResultSketches>>20)
	}
	return nil
}

func (m *merger) result() []Row {
	rows := make([]Row, 0, len(m.rows))
	for at, r := range m.rows {
		out := Row{Value: strings.TrimPrefix(at.value, other), Other: at.value == other, Count: r.count, Sum: r.sum}
		if m.step > 0 {
			out.Start = time.Unix(at.start, 0).UTC()
		}
		if !r.visitors.Empty() {
			out.Visitors, out.Sketch = r.visitors.Count(), r.visitors.Encode()
			r.visitors = hll.Sketch{}
		}
		rows = append(rows, out)
	}
	rank := func(r Row) int64 {
		if r.Other {
			return -1
		}
		return r.Count
	}
	slices.SortFunc(rows, func(a, b Row) int {
		return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(rank(b), rank(a)), cmp.Compare(a.Value, b.Value))
	})
	return rows
}
