package countertest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/internal/hll"
	"github.com/heatsink/heatsink/rollup"
)

var (
	noon       = time.Date(2025, 3, 1, 12, 0, 0, 0, time.UTC)
	dimensions = []string{"country", "referrer"}
)

func rollupsMatchAModel(e *env) {
	events := make([]rollup.Event, 9000)
	for i := range events {
		events[i] = rollup.Event{
			Key: []string{"", "\x00", "", ""}[e.rand.IntN(4)], Time: noon.Add(time.Duration(e.rand.Int64N(int64(3 * time.Minute)))),
			Values: []string{[]string{"DE", "de"}[e.rand.IntN(2)], awkward[e.rand.IntN(len(awkward))]}, Amount: e.rand.Int64N(100) - 20,
		}
		if i%10 > 0 && events[i].Values[1] != "a" {
			events[i].Visitor = fmt.Sprint("visitor", e.rand.IntN(20_000))
		}
	}
	opts := rollup.Options{Dimensions: dimensions, Interval: time.Minute}
	processes := []*rollup.Rollup{e.rollup(e.store, opts), e.rollup(e.store, opts)}
	e.together(2, func(p int) (err error) {
		for i := p; i < len(events); i += 2 {
			if err = errors.Join(err, processes[p].Add(e.Context(), events[i])); i/2 == 300 { // sparse first, dense later
				err = errors.Join(err, processes[p].Flush(e.Context()))
			}
		}
		return errors.Join(err, processes[p].Close(e.Context()))
	})
	for _, q := range []rollup.Query{
		{}, {By: "country"}, {By: "referrer"}, {Key: "\x00", By: "referrer", Step: time.Minute}, {Key: "none"},
		{From: noon.Add(time.Minute), To: noon.Add(2 * time.Minute), By: "country"},
		{From: noon.Add(-30 * time.Second), Step: 2 * time.Minute}, {To: noon.Add(61 * time.Second)}, {To: noon},
	} {
		e.queryMatches(q, events)
	}
}

func trimDeletesOnlyOldBuckets(e *env) {
	ctx, opts := e.Context(), rollup.Options{Dimensions: dimensions}
	keys := slices.Clone(awkward)
	for i := range 12 { // more series than one page holds
		keys = append(keys, fmt.Sprint("key", i))
	}
	event := func(key string, minute int, visitor string) rollup.Event {
		return rollup.Event{Key: key, Time: noon.Add(time.Duration(minute) * time.Minute), Values: []string{"DE", key}, Visitor: visitor}
	}
	r, namesake := e.rollup(e.store, opts), e.counter(e.store, counter.Options{})
	neighbour, err := rollup.New(ctx, e.store, e.name+"2", opts)
	e.ok(err)
	e.ok(errors.Join(namesake.AddWait(ctx, "a", 1), neighbour.Add(ctx, event("a", 0, "old")), neighbour.Close(ctx)))
	for _, key := range keys {
		e.ok(errors.Join(r.Add(ctx, event(key, 0, "old")), r.Add(ctx, event(key, 1, "kept"))))
	}
	e.ok(r.Flush(ctx))
	e.ok(r.Trim(ctx, noon.Add(119*time.Second)))
	e.ok(r.Trim(ctx, noon.Add(time.Minute)))
	for i, key := range keys {
		e.queryMatches(rollup.Query{Key: key, By: []string{"referrer", "", "country"}[i%3]}, []rollup.Event{event(key, 1, "kept")})
	}
	if rows, err := neighbour.Query(ctx, rollup.Query{Key: "a"}); len(rows) != 1 {
		e.Errorf("another rollup has %d rows, %v", len(rows), err)
	}
	e.totals(map[string]int64{"a": 1})

	// A late event starts the bucket afresh, with no trace of the old sketch.
	e.ok(errors.Join(r.Add(ctx, event("a", 0, "late")), r.Close(ctx)))
	e.queryMatches(rollup.Query{Key: "a", By: "referrer"}, []rollup.Event{event("a", 0, "late"), event("a", 1, "kept")})
}

// Plans that PostgreSQL made while the table was small must not scan it once it has grown.
func flushesReadOnlyTheirRows(e *env) {
	const rows = 3000
	ctx := e.Context()
	e.sql.SetMaxOpenConns(1)
	read := func() (n int) {
		_, err := e.sql.ExecContext(ctx, "SELECT pg_stat_force_next_flush()")
		e.ok(err)
		e.ok(e.sql.QueryRowContext(ctx, `SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid)
			FROM pg_stat_user_tables t WHERE relname = 'heatsink_cells_v1'`).Scan(&n))
		return n
	}
	_, err := e.sql.ExecContext(ctx, "TRUNCATE heatsink_cells_v1")
	e.ok(err)
	before, r := read(), e.rollup(e.store, rollup.Options{Interval: time.Minute})
	for i := range rows {
		e.ok(r.Add(ctx, rollup.Event{Key: fmt.Sprint(i), Time: noon, Visitor: "v"}))
	}
	e.ok(r.Close(ctx))
	if n := read() - before; n < rows || n > 5*rows {
		e.Errorf("a flush of %d rows read %d", rows, n)
	}
}

// queryMatches compares a query's result with one worked out from the events, register for register.
func (e *env) queryMatches(q rollup.Query, events []rollup.Event) {
	e.Helper()
	type span struct {
		start time.Time
		value string
	}
	type sums struct {
		count, sum int64
		visitors   hll.Sketch
	}
	want := map[span]*sums{}
	for _, event := range events {
		bucket := event.Time.Truncate(time.Minute)
		if event.Key != q.Key || !bucket.Add(time.Minute).After(q.From) || !q.To.IsZero() && !bucket.Before(q.To) {
			continue
		}
		var at span
		if at.start = bucket; q.Step == 0 {
			at.start = time.Time{}
		} else if from := q.From.Truncate(time.Minute); !from.IsZero() {
			at.start = from.Add(bucket.Sub(from).Truncate(q.Step))
		}
		if q.By != "" {
			at.value = event.Values[slices.Index(dimensions, q.By)]
		}
		if want[at] == nil {
			want[at] = new(sums)
		}
		want[at].count++
		if want[at].sum += event.Amount; event.Visitor != "" {
			want[at].visitors.Add(hll.Hash(event.Visitor))
		}
	}
	rows, err := e.rollup(e.store, rollup.Options{Dimensions: dimensions}).Query(e.Context(), q)
	if e.ok(err); len(rows) != len(want) {
		e.Fatalf("%+v gave %d rows, want %d", q, len(rows), len(want))
	}
	for _, row := range rows {
		w := want[span{row.Start, row.Value}]
		if w == nil || row.Other || row.Count != w.count || row.Sum != w.sum || row.Visitors != w.visitors.Count() ||
			row.Visitors > 0 && !bytes.Equal(row.Sketch, w.visitors.Encode()) {
			row.Sketch = nil
			e.Fatalf("%+v gave the wrong row %+v", q, row)
		}
	}
}
