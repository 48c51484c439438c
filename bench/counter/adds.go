package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/counter"
)

const callers = 200

// way is a way to add to one total. finish ends it, and reads the total back.
type way struct {
	add    func(caller int) error
	finish func() int64
}

func (b *bench) adds(ctx context.Context, duration time.Duration, repeats int) {
	_, err := b.db.ExecContext(ctx, "CREATE TABLE plain (name text, part int, n bigint, PRIMARY KEY (name, part))")
	b.check(err)
	rows := []struct {
		name        string
		connections int
		start       func() way
		rates       []float64
	}{
		{name: "plain UPDATE of one row, 200 connections", connections: callers, start: func() way { return b.plain(ctx, 1) }},
		{name: "plain UPDATE of one row, 16 connections", connections: 16, start: func() way { return b.plain(ctx, 1) }},
		{name: "AddWait", connections: 16, start: func() way { return b.counters(ctx, 1, 0) }},
		{name: "plain UPDATE of one of 8 rows", connections: 16, start: func() way { return b.plain(ctx, 8) }},
		{name: "a Counter for each caller, not split", connections: 16, start: func() way { return b.counters(ctx, callers, 1) }},
		{name: "a Counter for each caller, split", connections: 16, start: func() way { return b.counters(ctx, callers, 8) }},
	}
	for range repeats {
		for i, row := range rows {
			b.db.SetMaxOpenConns(row.connections)
			b.db.SetMaxIdleConns(row.connections)
			rows[i].rates = append(rows[i].rates, b.rate(row.start(), duration))
		}
	}
	fmt.Printf("Durable adds a second to one key, from %d callers\n", callers)
	plain := max(median(rows[0].rates), median(rows[1].rates))
	for _, row := range rows {
		fmt.Printf("  %-42s %8.0f  %5.1f times\n", row.name, median(row.rates), median(row.rates)/plain)
	}
	times := median(rows[2].rates) / plain
	target(times >= 10, "AddWait is %.1f times the faster plain UPDATE (target: 10)", times)
}

// rate counts adds once every caller has made one, and checks the total.
func (b *bench) rate(w way, duration time.Duration) float64 {
	var adds atomic.Int64
	run := func(more func() bool) {
		var group errgroup.Group
		for caller := range callers {
			group.Go(func() (err error) {
				for again := true; again && err == nil; again = more() {
					err = w.add(caller)
					adds.Add(1)
				}
				return err
			})
		}
		b.check(group.Wait())
	}
	run(func() bool { return false })
	start := time.Now()
	run(func() bool { return time.Since(start) < duration })
	rate := float64(adds.Load()-callers) / time.Since(start).Seconds()
	if total := w.finish(); total != adds.Load() {
		b.t.Fatalf("%d adds left a total of %d", adds.Load(), total)
	}
	return rate
}

func (b *bench) plain(ctx context.Context, parts int) way {
	name := b.newName()
	_, err := b.db.ExecContext(ctx, "INSERT INTO plain SELECT $1, generate_series(0, $2 - 1), 0", name, parts)
	b.check(err)
	return way{
		add: func(int) error {
			_, err := b.db.ExecContext(ctx, "UPDATE plain SET n = n + 1 WHERE name = $1 AND part = $2", name, rand.IntN(parts))
			return err
		},
		finish: func() (total int64) {
			b.check(b.db.QueryRowContext(ctx, "SELECT sum(n) FROM plain WHERE name = $1", name).Scan(&total))
			return total
		},
	}
}

// counters shares n Counters among the callers. With one each, nothing is batched.
func (b *bench) counters(ctx context.Context, n, split int) way {
	name, counters, opts := b.newName(), make([]*counter.Counter, n), counter.Options{Split: split}
	if n > 1 {
		opts.Threshold = 1 // each sees only its own caller
	}
	for i := range counters {
		c, err := counter.New(ctx, b.store, name, opts)
		b.check(err)
		counters[i] = c
	}
	return way{
		add: func(caller int) error { return counters[caller%n].AddWait(ctx, "hot", 1) },
		finish: func() int64 {
			for _, c := range counters {
				b.check(c.Close(ctx))
			}
			total, err := counters[0].Get(ctx, "hot")
			b.check(err)
			return total
		},
	}
}
