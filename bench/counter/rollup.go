package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/heatsink/heatsink/rollup"
)

const (
	distinctEvents = 1_000_000
	rollupTime     = 10 * time.Second
)

// events returns traffic in which keys and values follow Zipf's law, and visitors are drawn evenly.
func events(keys int) []rollup.Event {
	random := rand.New(rand.NewPCG(1, 2))
	zipf := func(prefix string, n int) func() string {
		z, names := rand.NewZipf(random, 1.1, 1, uint64(n-1)), make([]string, n)
		for i := range names {
			names[i] = fmt.Sprint(prefix, i)
		}
		return func() string { return names[z.Uint64()] }
	}
	key, country, referrer := zipf("link", keys), zipf("c", 200), zipf("https://example.com/", 500)
	platform, segment := zipf("platform", 5), zipf("segment", 20)
	all := make([]rollup.Event, distinctEvents)
	for i := range all {
		all[i] = rollup.Event{
			Key: key(), Values: []string{country(), referrer(), platform(), segment()},
			Amount: 1, Visitor: fmt.Sprintf("visitor-%08d", random.IntN(distinctEvents)),
		}
	}
	return all
}

// rollup adds events flat out. The targets are for one hot key; more keys show how the saving thins.
func (b *bench) rollup(ctx context.Context, keys int) {
	all, dimensions := events(keys), []string{"country", "referrer", "platform", "segment"}
	r, err := rollup.New(ctx, b.store, b.newName(), rollup.Options{Dimensions: dimensions})
	b.check(err)
	runtime.GC()
	procs, start, passes := runtime.GOMAXPROCS(1), time.Now(), int64(0)
	for ; time.Since(start) < rollupTime; passes++ {
		for _, e := range all {
			b.check(r.Add(ctx, e))
		}
	}
	b.check(r.Close(ctx))
	stats := r.Stats()
	rate := float64(stats.Events) / time.Since(start).Seconds() / 1e6
	runtime.GOMAXPROCS(procs)

	perRow := float64(stats.Events) / float64(stats.Rows)
	fewer := perRow * float64(1+len(dimensions))
	fmt.Printf("A rollup of %d keys: %.2f million events a second, %.0f events a row, %.0f times fewer writes\n", keys, rate, perRow, fewer)
	if keys > 1 {
		return
	}
	total := b.visitorErrors(ctx, r, all, passes, "", func(rollup.Event) string { return "" })[0]
	var errs []float64
	for i, dimension := range dimensions {
		errs = append(errs, b.visitorErrors(ctx, r, all, passes, dimension, func(e rollup.Event) string { return e.Values[i] })...)
	}
	slices.Sort(errs)
	within, _ := slices.BinarySearch(errs, 2)
	fmt.Printf("  Visitors of %d values: %d within 2%%, median %.2f%%, worst %.2f%%\n", len(errs), within, errs[len(errs)/2], errs[len(errs)-1])
	target(rate >= 1, "%.2f million events a second on one core, flushes included (target: 1)", rate)
	target(fewer >= 1000, "%.0f times fewer writes than one for each event and row (target: 1,000)", fewer)
	target(total <= 2, "the key's visitors are off by %.2f%% (target: 2%%)", total)
}

// visitorErrors checks each row's count, and returns how far its visitors are off, in percent.
func (b *bench) visitorErrors(ctx context.Context, r *rollup.Rollup, all []rollup.Event, passes int64, by string, value func(rollup.Event) string) (errs []float64) {
	counts, visitors := map[string]int64{}, map[string]map[string]bool{}
	for _, e := range all {
		v := value(e)
		counts[v] += passes
		if visitors[v] == nil {
			visitors[v] = map[string]bool{}
		}
		visitors[v][e.Visitor] = true
	}
	rows, err := r.Query(ctx, rollup.Query{Key: all[0].Key, By: by})
	b.check(err)
	if len(rows) != len(counts) {
		b.t.Fatalf("by %q there are %d rows, not %d", by, len(rows), len(counts))
	}
	for _, row := range rows {
		if row.Count != counts[row.Value] {
			b.t.Fatalf("%s %q counts %d, not %d", by, row.Value, row.Count, counts[row.Value])
		}
		errs = append(errs, 100*math.Abs(float64(row.Visitors)/float64(len(visitors[row.Value]))-1))
	}
	return errs
}
