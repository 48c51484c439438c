package main

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/test/testenv"
)

const regions = 16

type bench struct {
	t             testenv.T
	rows, repeats int
	db            *table.DB
}

func (b *bench) check(err error) {
	if err != nil {
		b.t.Fatalf("%v", err)
	}
}

// engine measures b.db, and closes it.
func (b *bench) engine(name string, loadTarget float64) {
	defer func() { b.check(b.db.Close()) }()
	fmt.Printf("%s, %d rows\n", name, b.rows)
	b.balance() // which also warms a JVM
	b.loads(loadTarget)
	b.scans(name == "HBase")
}

// create makes a table with 16 regions, whether it is salted or not.
func (b *bench) create(name string, salt table.Salt) *table.Table {
	var splits [][]byte
	for i := 1; i < regions && salt.Buckets() == 1; i++ {
		splits = append(splits, fmt.Appendf(nil, "%x", i))
	}
	t, err := b.db.Create(context.Background(), name, salt, splits...)
	b.check(err)
	return t
}

func (b *bench) balance() {
	ctx := context.Background()
	for _, salt := range []table.Salt{table.None(), table.Hash(regions), table.Mod(regions), table.Random(regions)} {
		t := b.create("sequential", salt)
		b.put(t, generate(100_000, sequentialKey))
		heat, err := t.Heat(ctx, 0)
		b.check(err)
		if salt.Buckets() == 1 {
			fmt.Printf("         sequential keys, unsalted: the busiest region has %.2f of the mean\n", heat.Skew)
		} else {
			target(heat.Skew <= 1.1, "sequential keys, %s: %.3f (at most 1.1)", salt, heat.Skew)
		}
		b.check(b.db.Drop(ctx, "sequential"))
	}
}

func (b *bench) loads(want float64) {
	var puts, loads []time.Duration
	for range b.repeats {
		t := b.create("put", table.Hash(regions))
		puts = append(puts, timed(func() { b.put(t, generate(b.rows, randomKey)) }))
		b.check(b.db.Drop(context.Background(), "put")) // so that its compactions do not slow the load
		t = b.create("loaded", table.Hash(regions))
		loads = append(loads, timed(func() { b.load(t, b.rows) }))
		b.check(b.db.Drop(context.Background(), "loaded"))
	}
	put, load := median(puts), median(loads)
	target(put/load >= want, "batched puts %.2f s, bulk load %.2f s: %.1f times as fast (at least %v)", put, load, put/load, want)
}

// put writes batches of 1,000.
func (b *bench) put(t *table.Table, rows iter.Seq2[table.Row, error]) {
	var batch []table.Row
	for row, err := range rows {
		b.check(err)
		batch = append(batch, row)
		if len(batch) == batchRows {
			b.check(t.Put(context.Background(), batch...))
			batch = batch[:0]
		}
	}
	b.check(t.Put(context.Background(), batch...))
}

func (b *bench) load(t *table.Table, rows int) {
	stats, err := t.Load(context.Background(), generate(rows, randomKey), table.LoadOptions{})
	b.check(err)
	if stats.Loaded != int64(rows) {
		b.t.Fatalf("loaded %d of %d rows", stats.Loaded, rows)
	}
}

func (b *bench) scans(servers bool) {
	ctx := context.Background()
	plain, salted := b.create("plain", table.None()), b.create("salted", table.Hash(regions))
	b.load(plain, b.rows)
	b.load(salted, b.rows)
	b.check(b.db.CreateSnapshot(ctx, "salted", "salted", 0))
	reads := func() (n uint64) {
		heat, err := salted.Heat(ctx, 0)
		b.check(err)
		for _, r := range heat.Regions {
			n += r.Reads
		}
		return n
	}
	var plains, merges, snapshots []time.Duration
	var requests uint64
	for range b.repeats + 2 {
		plains, merges = append(plains, b.scan(plain.Scan(ctx, table.Query{}))), append(merges, b.scan(salted.Scan(ctx, table.Query{})))
		before := reads()
		snapshots = append(snapshots, timed(func() {
			s, err := b.db.OpenSnapshot(ctx, "salted")
			b.check(err)
			b.scan(s.Scan(ctx, table.Query{}))
			b.check(s.Close())
		}))
		requests += reads() - before
	}
	unsalted, merged, snapshot := median(plains), median(merges), median(snapshots)
	target(unsalted/merged >= 0.7, "unsalted scan %.2f s, merged scan %.2f s: %.2f of the speed (at least 0.7)", unsalted, merged, unsalted/merged)
	if servers {
		target(merged/snapshot >= 3 && requests == 0, "snapshot scan %.2f s: %.1f times as fast as live (at least 3), with %d region reads (none)", snapshot, merged/snapshot, requests)
	}
}

func (b *bench) scan(rows iter.Seq2[table.Row, error]) time.Duration {
	n, size := 0, 0
	took := timed(func() {
		for row, err := range rows {
			b.check(err)
			n, size = n+1, size+len(row.Cells[0].Value)
		}
	})
	if n != b.rows || size != b.rows*valueBytes {
		b.t.Fatalf("scanned %d of %d rows, with %d bytes", n, b.rows, size)
	}
	return took
}
