package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/heatsink/heatsink/shield"
	"github.com/heatsink/heatsink/test/testenv"
)

// hits times hits on a Shield with its default options, and on otter with expiry. They take turns.
func hits(t testenv.T) {
	for _, c := range []struct{ keys, goroutines int }{{1, 1}, {1, runtime.GOMAXPROCS(0)}, {512, 1}} {
		ctx := context.Background()
		s, err := shield.New(func(_ context.Context, key string) (string, error) { return key, nil }, shield.Options{})
		check(t, err)
		cache, err := otter.New(&otter.Options[string, string]{MaximumSize: 1024, ExpiryCalculator: otter.ExpiryWriting[string, string](time.Hour)})
		check(t, err)
		keys := make([]string, c.keys)
		for i := range keys {
			keys[i] = fmt.Sprint("link:", 100_000+i)
			cache.Set(keys[i], keys[i])
		}
		ours := func(key string) bool { _, err := s.Get(ctx, key); return err == nil }
		theirs := func(key string) bool { _, ok := cache.GetIfPresent(key); return ok }

		const runs = 7
		var shieldTimes, otterTimes, allocations []float64
		for range runs + 1 { // the first makes the keys hot
			ns, allocs := timeHits(t, ours, keys, c.goroutines)
			shieldTimes, allocations = append(shieldTimes, ns), append(allocations, allocs)
			ns, _ = timeHits(t, theirs, keys, c.goroutines)
			otterTimes = append(otterTimes, ns)
		}
		s.Close()
		cache.StopAllGoroutines()
		median := func(figures []float64) float64 { return slices.Sorted(slices.Values(figures[1:]))[runs/2] }
		ratio, allocs := median(shieldTimes)/median(otterTimes), median(allocations)
		fmt.Printf("A hit, %d keys, %d calling: %.0f ns, otter %.0f ns: %.2f times, with %.4f allocations %s\n",
			c.keys, c.goroutines, median(shieldTimes), median(otterTimes), ratio, allocs, verdict("1.5 times, none", ratio <= 1.5 && allocs < 0.01))
	}
}

// timeHits returns the time and the whole process's allocations for each call, renewals included.
func timeHits(t testenv.T, get func(string) bool, keys []string, goroutines int) (ns, allocations float64) {
	const calls = 2_000_000
	var before, after runtime.MemStats
	var callers sync.WaitGroup
	missed := make([]bool, goroutines)
	runtime.ReadMemStats(&before)
	start := time.Now()
	for g := range goroutines {
		callers.Go(func() {
			for i := range calls {
				if !get(keys[i&(len(keys)-1)]) {
					missed[g] = true
				}
			}
		})
	}
	callers.Wait()
	took := time.Since(start)
	runtime.ReadMemStats(&after)
	if slices.Contains(missed, true) {
		t.Fatalf("a key was missing")
	}
	return float64(took) / calls, float64(after.Mallocs-before.Mallocs) / float64(calls*goroutines)
}
