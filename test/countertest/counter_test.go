package countertest

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/internal/tally"
	"github.com/heatsink/heatsink/test/testenv"
)

func totalsMatchAModel(e *env) {
	keys := append([]string{strings.Repeat("k", 512)}, awkward...)
	for i := range 110 { // more than one statement holds
		keys = append(keys, fmt.Sprint("key", i))
	}
	want := map[string]int64{"never added": 0}
	var counters [3]*counter.Counter
	var work [3][]counter.Delta
	for i := range counters {
		counters[i] = e.counter(e.store, counter.Options{Interval: time.Minute, Threshold: 8})
		for range 1500 {
			d := counter.Delta{Key: keys[e.rand.IntN(len(keys))%(1+e.rand.IntN(2*len(keys)))], N: e.rand.Int64N(1<<56) - 1<<55}
			work[i] = append(work[i], d)
			want[d.Key] += d.N
		}
	}
	e.together(len(counters), func(i int) (err error) {
		for j, d := range work[i] {
			add := counters[i].Add
			if j%700 == 699 {
				add = counters[i].AddWait
			}
			err = errors.Join(err, add(e.Context(), d.Key, d.N))
		}
		return errors.Join(err, counters[i].Close(e.Context()))
	})
	e.totals(want)
}

func totalsWrap(e *env) {
	c := e.counter(e.store, counter.Options{Split: 1})
	var want int64
	for _, n := range []int64{math.MaxInt64, 1, -1, math.MaxInt64, math.MinInt64, math.MinInt64, 2, math.MinInt64, math.MinInt64, -7, math.MinInt64} {
		e.ok(c.AddWait(e.Context(), "k", n))
		want += n
		e.totals(map[string]int64{"k": want})
	}
}

func repeatedAndLateFlushesChangeNothing(e *env) {
	b, ctx := e.backend(), e.Context()
	claim := func(owner, wantNext int64) {
		e.Helper()
		if next, err := b.Claim(ctx, tally.Record{Name: e.name, Owner: owner}); next != wantNext || err != nil {
			e.Fatalf("the claim gave offset %d, %v; want %d", next, err, wantNext)
		}
	}
	apply := func(owner, seq int64) error {
		return b.Apply(ctx, tally.Record{Name: e.name, Owner: owner, Seq: seq, Next: math.MaxInt64 - 9 + seq}, []tally.Cell{e.cell("a", 1), e.cell("b", 10)})
	}
	const first, second = math.MaxInt64, math.MaxInt64 - 2 // one number, to a float
	e.fails(apply(first, 1), counter.ErrFenced)
	claim(first, 0)
	e.together(4, func(int) error { return apply(first, 1) })
	claim(first, math.MaxInt64-8)
	e.ok(apply(first, 1))
	e.fails(apply(first, 3), counter.ErrFenced)
	e.ok(apply(first, 2))
	e.fails(apply(first, 1), counter.ErrFenced)
	claim(second, math.MaxInt64-7)
	e.fails(apply(first, 1), counter.ErrFenced)
	e.fails(apply(first, 3), counter.ErrFenced)
	e.totals(map[string]int64{"a": 2, "b": 20})
}

func aConsumerTakesOver(e *env) {
	ctx, opts := e.Context(), counter.Options{Consumer: "topic/0\xff", Interval: time.Minute}
	old := e.counter(e.store, opts)
	e.ok(old.AddAt(ctx, 4, counter.Delta{Key: "k", N: 1}))
	e.ok(old.Flush(ctx))
	e.ok(old.AddAt(ctx, 6)) // a message that counts nothing moves the offset too
	e.ok(old.Flush(ctx))
	e.ok(old.AddAt(ctx, 7, counter.Delta{Key: "k", N: 10}))

	successor := e.counter(e.store, opts)
	if next := successor.NextOffset(); next != 7 {
		e.Fatalf("the successor starts at %d, want 7", next)
	}
	e.fails(old.Flush(ctx), counter.ErrFenced)
	e.fails(old.AddAt(ctx, 8, counter.Delta{Key: "k", N: 100}), counter.ErrFenced)
	e.fails(old.Close(ctx), counter.ErrFenced)

	e.ok(successor.AddAt(ctx, 4, counter.Delta{Key: "k", N: 1}))
	e.ok(successor.AddAt(ctx, 7, counter.Delta{Key: "k", N: 10}))
	e.ok(successor.Close(ctx))
	e.totals(map[string]int64{"k": 11})
	if repeats := successor.Stats().Repeats; repeats != 1 {
		e.Errorf("%d repeats, want 1", repeats)
	}
}

func recordsAreReleasedAndSwept(e *env) {
	ctx := e.Context()
	e.ok(e.backend().Sweep(ctx, time.Now().Add(2*tally.Retention))) // what other tests left
	before := e.records()
	expect := func(when string, more int) {
		e.Helper()
		if got := e.records() - before; got != more {
			e.Fatalf("%s: %d more records, want %d", when, got, more)
		}
	}
	tidy, idle, consumer := e.counter(e.store, counter.Options{}), e.counter(e.store, counter.Options{}), e.counter(e.store, counter.Options{Consumer: "q"})
	for range 3 {
		e.ok(errors.Join(tidy.AddWait(ctx, "k", 1), idle.AddWait(ctx, "k", 1), consumer.AddWait(ctx, "k", 1)))
	}
	expect("while writing", 3)
	e.ok(errors.Join(tidy.Close(ctx), consumer.Close(ctx)))
	expect("after closing", 2)
	e.ok(e.backend().Sweep(ctx, time.Now().Add(tally.Retention-time.Hour)))
	expect("within the week", 2)
	e.ok(e.backend().Sweep(ctx, time.Now().Add(tally.Retention+time.Hour)))
	expect("after the week", 1)
	e.ok(idle.AddWait(ctx, "k", 1))
	e.ok(idle.Close(ctx))
	e.totals(map[string]int64{"k": 10})
}

func splittingKeepsTheTotal(e *env) {
	ctx := e.Context()
	counters := []*counter.Counter{e.counter(e.store, counter.Options{Split: 4, Interval: 10 * time.Millisecond}), e.counter(e.store, counter.Options{Interval: 10 * time.Millisecond})}
	var begun, stored atomic.Int64
	check := func() error {
		least := stored.Load()
		got, err := counters[0].Get(ctx, "hot")
		if most := begun.Load(); err == nil && (got < least || got > most) {
			e.Fatalf("the total was %d, outside %d to %d", got, least, most)
		}
		return err
	}
	for round := 0; round < 5 || e.rows("hot") < 3; round++ {
		e.together(len(counters)+1, func(i int) (err error) {
			if i == len(counters) {
				if round < 5 { // as would a process where the key has cooled
					err = e.backend().Fold(ctx, tally.Series{Name: e.name, Key: "hot"})
				}
				return err
			}
			begun.Add(200)
			for range 200 {
				err = errors.Join(err, counters[i].Add(ctx, "hot", 1))
			}
			defer stored.Add(200)
			return errors.Join(err, counters[i].AddWait(ctx, fmt.Sprint("cold", round), 1))
		})
		if e.ok(check()); e.rows(fmt.Sprint("cold", round)) != 1 || round == 100 {
			e.Fatalf("in round %d, the hot key has %d rows and a cold one %d", round, e.rows("hot"), e.rows(fmt.Sprint("cold", round)))
		}
	}
	if e.tables != nil {
		return // a table keeps the rows
	}
	testenv.Eventually(e, "the rows to fold", func() error {
		if e.ok(check()); e.rows("hot") > 1 {
			return errors.New("still split")
		}
		return nil
	})
	e.totals(map[string]int64{"hot": stored.Load()})
}
