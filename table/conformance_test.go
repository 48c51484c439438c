package table_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/spreadid"
	"github.com/heatsink/heatsink/table"
)

func bigEndian(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func counter(cell []byte) int64 {
	if len(cell) == 0 {
		return 0
	}
	return int64(binary.BigEndian.Uint64(cell))
}

func TestKeyWithItsTopBitSetIsFound(t *testing.T) {
	t.Parallel()
	want := row("\x80\x00\x00\x00\x00\x00\x00\x01", "v", "1")
	for _, buckets := range []int{10, 16, 31} {
		t.Run(fmt.Sprint(buckets), func(t *testing.T) {
			onBothWithEachSalt(t, buckets, func(e *env, salt table.Salt) {
				tab, _ := e.create(salt)
				e.ok(tab.Put(e.Context(), want))
				e.same("scan", e.read(tab.Scan(e.Context(), table.Query{})), []string{text(want)})
				heat, err := tab.Heat(e.Context(), 0)
				if e.ok(err); len(heat.Regions) != salt.Buckets() {
					e.Fatalf("the table was created with %d regions", len(heat.Regions))
				}
			})
		})
	}
}

func TestAnotherSaltIsRefused(t *testing.T) {
	onBoth(t, func(e *env) {
		tab, name := e.create(table.Hash(4))
		e.ok(tab.Put(e.Context(), numbered(20, 0)...))
		for _, salt := range []table.Salt{table.Hash(8), table.None(), table.Mod(4), table.HashPrefix(4, 8)} {
			_, err := e.db.Open(e.Context(), name, salt)
			e.fails(err, "stored with salt hash:4,")
			_, err = e.db.Adopt(e.Context(), name, salt)
			e.fails(err, "stored with salt hash:4,")
		}
	})
}

func TestReverseScanWithALimit(t *testing.T) {
	onBoth(t, func(e *env) {
		tab, name := e.create(table.Hash(20))
		rows := numbered(100, 0)
		e.ok(tab.Put(e.Context(), rows...))
		q := table.Query{Reverse: true, Limit: 10}
		e.same("live", e.read(tab.Scan(e.Context(), q)), reversed(texts(rows[90:])))
		e.same("snapshot", e.read(e.snapshot(name).Scan(e.Context(), q)), reversed(texts(rows[90:])))
	})
}

func TestScansSurviveASplitInTheMiddleOfABucket(t *testing.T) {
	onBoth(t, func(e *env) {
		tab, name := e.create(table.Hash(2))
		rows := numbered(100, 0)
		e.ok(tab.Put(e.Context(), rows...))
		if e.admin != nil {
			e.admin.Split(name, []byte("\x01k050"))
		} else {
			tab = e.splitPebble(name, []byte("\x01k050"))
		}
		e.same("forward", e.read(tab.Scan(e.Context(), table.Query{})), texts(rows))
		e.same("reverse", e.read(tab.Scan(e.Context(), table.Query{Reverse: true})), reversed(texts(rows)))
		e.same("prefix", e.read(tab.Scan(e.Context(), table.Query{Prefix: []byte("k05")})), texts(rows[50:60]))
		heat, err := tab.Heat(e.Context(), 0)
		if e.ok(err); len(heat.Regions) != 3 {
			e.Fatalf("%d regions after the split", len(heat.Regions))
		}
	})
}

func TestScansOfManyPagesAndRowsLargerThanOne(t *testing.T) {
	onBoth(t, func(e *env) {
		tab, name := e.create(table.Hash(2))
		rows := numbered(300, 20<<10)
		for i := range 30 {
			rows[150].Cells = append(rows[150].Cells, table.Cell{Column: fmt.Sprintf("w%02d", i), Value: make([]byte, 100<<10)})
		}
		e.ok(tab.Put(e.Context(), rows...))
		want := texts(rows)
		for _, scan := range []func(context.Context, table.Query) iter.Seq2[table.Row, error]{tab.Scan, e.snapshot(name).Scan} {
			e.same("forward", e.read(scan(e.Context(), table.Query{})), want)
			e.same("reverse", e.read(scan(e.Context(), table.Query{Reverse: true})), reversed(want))

			ctx, cancel := context.WithCancel(e.Context())
			var last error
			for _, last = range scan(ctx, table.Query{}) {
				cancel()
			}
			if cancel(); !errors.Is(last, context.Canceled) {
				e.Fatalf("a cancelled scan ended with %v", last)
			}
		}
	})
}

func TestLongestKeys(t *testing.T) {
	onBoth(t, func(e *env) {
		tab, name := e.create(table.Hash(1))
		var rows []table.Row
		for i := range 4 { // more than a page, so that a scan goes on from such a key
			rows = append(rows, row(strings.Repeat("k", 32765)+fmt.Sprint(i), "v", strings.Repeat("v", 600<<10)))
		}
		e.ok(tab.Put(e.Context(), rows[:2]...))
		e.load(tab, rows[2:]...)
		e.same("live", e.read(tab.Scan(e.Context(), table.Query{})), texts(rows))
		e.same("snapshot", e.read(e.snapshot(name).Scan(e.Context(), table.Query{Reverse: true})), reversed(texts(rows)))
	})
}

func TestConcurrentIncrementsAreExact(t *testing.T) {
	onBoth(t, func(e *env) {
		tab, _ := e.create(table.Hash(2))
		var group errgroup.Group
		for worker := range 8 {
			group.Go(func() error {
				for range 25 {
					_, err := tab.Increment(e.Context(), []byte("k"), "n", 1)
					if err = errors.Join(err, tab.Put(e.Context(), row("k", fmt.Sprint("w", worker), "x"))); err != nil {
						return err
					}
				}
				return nil
			})
		}
		e.ok(group.Wait())
		got, err := tab.Get(e.Context(), []byte("k"))
		if e.ok(err); counter(got.Value("n")) != 200 || len(got.Cells) != 9 {
			e.Fatalf("got %q", text(got))
		}
		_, err = tab.Increment(e.Context(), []byte("k"), "w0", 1)
		e.fails(err, `column "w0" is not a counter`)
	})
}

func TestRandomSalt(t *testing.T) {
	onBoth(t, func(e *env) {
		tab, _ := e.create(table.Random(3))
		_, err := tab.Increment(e.Context(), []byte("k"), "n", 1)
		e.fails(err, "random:3", "increment")

		// Against the advice, a key is put in every bucket.
		e.ok(tab.Put(e.Context(), row("k", "a", "1"), row("k", "a", "2"), row("k", "b", "3"), row("l", "a", "4")))
		got, err := tab.Get(e.Context(), []byte("k"))
		if e.ok(err); len(got.Cells) != 2 {
			e.Fatalf("got %s", text(got))
		}
		e.same("scan", e.read(tab.Scan(e.Context(), table.Query{Limit: 2})), []string{text(got), text(row("l", "a", "4"))})
		e.ok(tab.Delete(e.Context(), []byte("k")))
		e.same("after a delete", e.read(tab.Scan(e.Context(), table.Query{})), []string{text(row("l", "a", "4"))})
	})
}

func TestFunctionSaltIsReadableWithoutTheFunction(t *testing.T) {
	onBoth(t, func(e *env) {
		tab, name := e.create(table.Func("length", 3, func(key []byte) int { return len(key) }))
		e.ok(tab.Put(e.Context(), row("ab", "v", "1")))
		e.fails(tab.Put(e.Context(), row("abc", "v", "1")), "gave bucket 3", "0 to 2")

		salt, err := e.db.Salt(e.Context(), name)
		e.ok(err)
		tab, err = e.db.Open(e.Context(), name, salt)
		e.ok(err)
		got, err := tab.Get(e.Context(), []byte("ab"))
		e.ok(err)
		e.same("get", []string{text(got)}, e.read(tab.Scan(e.Context(), table.Query{})))
		e.fails(tab.Put(e.Context(), got), "func:3:length is a Go function")
	})
}

func TestPrefixSaltKeepsAUserTogether(t *testing.T) {
	onBoth(t, func(e *env) {
		tab, _ := e.create(table.HashPrefix(4, 3))
		e.ok(tab.Put(e.Context(), numbered(200, 0)...)) // users k00 to k19, with ten rows each
		var seen sync.Map
		e.ok(tab.ScanParallel(e.Context(), table.Query{}, 2, func(_ context.Context, bucket iter.Seq2[table.Row, error]) error {
			rows, err := collect(bucket)
			for user := range slices.Chunk(rows, 10) {
				if _, again := seen.LoadOrStore(string(user[0].Key[:3]), true); again || len(user) != 10 || !bytes.Equal(user[0].Key[:3], user[9].Key[:3]) {
					return fmt.Errorf("a user's rows are apart: %s", texts(user))
				}
			}
			return err
		}))
		if _, ok := seen.Load("k19"); !ok {
			e.Fatal("the last user was not seen")
		}
		stop := errors.New("stop")
		if err := tab.ScanParallel(e.Context(), table.Query{}, 2, func(context.Context, iter.Seq2[table.Row, error]) error { return stop }); !errors.Is(err, stop) {
			e.Fatalf("a worker's error became %v", err)
		}
	})
}

func TestHeatOfSequentialKeys(t *testing.T) {
	onBoth(t, func(e *env) {
		points, err := spreadid.DefaultLayout().Splits(4)
		e.ok(err)
		var splits [][]byte
		for _, p := range points {
			splits = append(splits, p.Key())
		}
		rows := make([]table.Row, 4000)
		for i := range rows {
			rows[i] = row(string(bigEndian(uint64(1_700_000_000_000+i))), "v", "")
		}
		plain, _ := e.create(table.None(), splits...)
		salted, _ := e.create(table.Hash(4))
		for tab, want := range map[*table.Table][2]float64{plain: {4, 4}, salted: {1, 1.1}} {
			e.ok(tab.Put(e.Context(), rows...))
			heat, err := tab.Heat(e.Context(), 0)
			if e.ok(err); heat.Skew < want[0] || heat.Skew > want[1] {
				e.Errorf("skew %.2f, want within %v", heat.Skew, want)
			}
			e.read(tab.Scan(e.Context(), table.Query{}))
			heat, err = tab.Heat(e.Context(), 0)
			if reads, writes := requests(heat); err != nil || writes != 4000 || reads < 4000 || reads > 4100 {
				e.Errorf("%d reads and %d writes: %v", reads, writes, err)
			}
			if idle, err := tab.Heat(e.Context(), 1); err != nil || idle.Skew != 0 {
				e.Errorf("in an idle window: %+v, %v", idle, err)
			}
		}
	})
}

func requests(heat table.Heat) (reads, writes uint64) {
	for _, r := range heat.Regions {
		reads, writes = reads+r.Reads, writes+r.Writes
	}
	return reads, writes
}
