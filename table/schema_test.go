package table_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/internal/hfile"
	"github.com/heatsink/heatsink/test/testenv"
)

type scanFunc = func(context.Context, table.Query) iter.Seq2[table.Row, error]

func (e *env) createWith(salt table.Salt, families ...table.Family) (*table.Table, string) {
	e.Helper()
	name := newName()
	t, err := e.db.CreateWith(e.Context(), name, salt, table.CreateOptions{Families: families})
	e.ok(err)
	return t, name
}

func TestScansChooseFamiliesAndColumns(t *testing.T) {
	onBoth(t, func(e *env) {
		tab, name := e.createWith(table.Hash(2), table.Family{Name: "info"}, table.Family{Name: "count", TTL: time.Hour})
		e.ok(tab.Put(e.Context(), rowOf("a", "zone", "old", "info:zone", "1", "name", "2", "count:views", "3")))
		e.load(tab, rowOf("b", "info:name", "4"), rowOf("c", "count:views", "5", "count:likes", "6"))
		for _, scan := range []scanFunc{tab.Scan, e.snapshot(name).Scan} {
			for _, c := range []struct {
				q    table.Query
				want []table.Row
			}{
				{table.Query{Families: []string{"info"}}, []table.Row{rowOf("a", "name", "2", "zone", "1"), rowOf("b", "name", "4")}},
				{table.Query{Columns: []string{"info:zone", "count:likes"}}, []table.Row{rowOf("a", "zone", "1"), rowOf("c", "count:likes", "6")}},
				{
					table.Query{Families: []string{"count"}, Columns: []string{"zone", "count:likes"}, Reverse: true},
					[]table.Row{rowOf("c", "count:likes", "6", "count:views", "5"), rowOf("a", "count:views", "3", "zone", "1")},
				},
				{table.Query{Columns: []string{"count:likes"}, Limit: 1}, []table.Row{rowOf("c", "count:likes", "6")}},
				{table.Query{Columns: []string{"absent"}}, nil},
			} {
				e.same(fmt.Sprint(c.q.Families, c.q.Columns), e.read(scan(e.Context(), c.q)), texts(c.want))
			}
			e.fails(scanError(scan(e.Context(), table.Query{Families: []string{"inf"}})), `no family "inf"`, "info")
		}
	})
}

func TestAMistypedFamilyIsRefusedAndAColonInANameIsKept(t *testing.T) {
	onBoth(t, func(e *env) {
		ctx := e.Context()
		tab, name := e.createWith(table.None(), table.Family{Name: "info"}, table.Family{Name: "stats"})
		row := rowOf("a", "og:title", "1", "stats:a:b", "2")
		e.ok(tab.Put(ctx, row))
		snapshot, mistyped := e.snapshot(name), table.Query{Columns: []string{"stat:views"}}
		for _, err := range []error{
			tab.CheckColumn("stat:views"), scanError(tab.Scan(ctx, mistyped)), scanError(snapshot.Scan(ctx, mistyped)),
		} {
			e.fails(err, `no family "stat", only info, stats`, `write "info:stat:views"`)
		}
		e.ok(tab.CheckColumn("info:og:title"))
		for _, scan := range []scanFunc{tab.Scan, snapshot.Scan} {
			e.same("all", e.read(scan(ctx, table.Query{})), []string{text(row)})
			title := table.Query{Columns: []string{"info:og:title"}}
			e.same("one", e.read(scan(ctx, title)), []string{text(rowOf("a", "og:title", "1"))})
		}
	})
}

func TestASnapshotScanOpensNoFileOfOtherFamilies(t *testing.T) {
	t.Parallel()
	e := onHBase(t)
	name := newName()
	e.admin.Create(name, "plain", "unreadable DATA_BLOCK_ENCODING=PREFIX")
	for _, family := range []string{"plain", "unreadable"} {
		e.stamped(name, "k", family, "q", time.Now(), hfile.Put, []byte("1"))
	}
	snapshot := e.snapshot(name)
	e.fails(scanError(snapshot.Scan(t.Context(), table.Query{})), "PREFIX")
	for _, q := range []table.Query{{Families: []string{"plain"}}, {Columns: []string{"q"}}} {
		e.same("scan", e.read(snapshot.Scan(t.Context(), q)), []string{text(rowOf("k", "q", "1"))})
	}
}

func TestCellsExpire(t *testing.T) {
	onBoth(t, func(e *env) {
		ctx := e.Context()
		tab, name := e.createWith(table.Hash(2),
			table.Family{Name: "long", TTL: time.Hour}, table.Family{Name: "brief", TTL: time.Second})
		e.ok(tab.Put(ctx, rowOf("a", "v", "1", "brief:v", "2")))
		e.load(tab, rowOf("b", "v", "3", "brief:v", "4"), rowOf("c", "brief:v", "5"))
		_, err := tab.Increment(ctx, []byte("d"), "brief:n", 5)
		e.ok(err)
		want := texts([]table.Row{rowOf("a", "v", "1"), rowOf("b", "v", "3")})
		snapshot := e.snapshot(name)
		testenv.Eventually(e, "the TTL", func() error {
			if got := e.read(tab.Scan(ctx, table.Query{})); !slices.Equal(got, want) {
				return fmt.Errorf("it holds %s", got)
			}
			return nil
		})
		e.same("snapshot", e.read(snapshot.Scan(ctx, table.Query{})), want)
		e.holds("expired", tab, "c")
		for column, sums := range map[string][]int64{"brief:n": {1}, "n": {1, 2}} {
			for _, want := range sums {
				sum, err := tab.Increment(ctx, []byte("d"), column, 1)
				if err != nil || sum != want {
					e.Fatalf("%s is %d, not %d: %v", column, sum, want, err)
				}
			}
		}
	})
}

func TestLoadsCompressAsTheFamilySays(t *testing.T) {
	onBoth(t, func(e *env) {
		var families []table.Family
		for _, codec := range []string{"gz", "lz4", "none", "snappy", "zstd"} {
			families = append(families, table.Family{Name: codec, Compression: codec, TTL: time.Hour, Versions: 2})
		}
		tab, name := e.createWith(table.None(), families...)
		if got := e.openTable(name).Families(); !slices.Equal(got, families) {
			e.Fatalf("it was created with %v", got)
		}
		rows := numbered(1000, 200)
		noise := newDice(1)
		rows[7].Cells[0].Value = append(noise.bytes(150<<10), make([]byte, 300<<10)...) // more than one chunk
		for i, r := range rows {
			for _, f := range families[1:] {
				rows[i].Cells = append(rows[i].Cells, table.Cell{Column: f.Name + ":a", Value: r.Cells[0].Value})
			}
			slices.SortFunc(rows[i].Cells, func(a, b table.Cell) int { return strings.Compare(a.Column, b.Column) })
		}
		e.load(tab, rows...)
		e.same("live", e.read(tab.Scan(e.Context(), table.Query{})), texts(rows))
		e.same("snapshot", e.read(e.snapshot(name).Scan(e.Context(), table.Query{Reverse: true})), reversed(texts(rows)))
		if e.admin == nil || onHDFS() {
			return
		}
		for _, path := range e.admin.Files(name) {
			data, err := os.ReadFile(strings.TrimPrefix(path, "file:"))
			e.ok(err)
			// The codec's number is the last field of the trailer, before its padding and the version.
			trailer := strings.TrimRight(string(data[:len(data)-4]), "\x00")
			family := filepath.Base(filepath.Dir(path))
			number := map[string]byte{"gz": 1, "none": 2, "snappy": 3, "lz4": 4, "zstd": 6}[family]
			if got := trailer[len(trailer)-1]; got != number || (len(data) < 300<<10) == (family == "none") {
				e.Errorf("the file of %s has codec %d and %d bytes", family, got, len(data))
			}
		}
	})
}

func TestBadFamiliesAreNamed(t *testing.T) {
	t.Parallel()
	e := onPebble(t)
	_, err := e.db.CreateWith(t.Context(), "t", table.None(), table.CreateOptions{Families: []table.Family{
		{Name: "a:b"}, {Name: "c", Compression: "rar"}, {Name: "c", TTL: -1}, {Name: "e", Versions: -1}, {},
	}})
	e.fails(err, `"a:b": a name has`, `compression "rar"`, "given twice", "TTL cannot be", "-1 versions", `"": a name has`)
}

func TestReadingWithoutAdopting(t *testing.T) {
	onBoth(t, func(e *env) {
		ctx, salt, rows, name := e.Context(), table.Hash(3), numbered(30, 0), newName()
		put := func(key []byte, r table.Row) {
			e.stamped(name, string(key), "f", "v", time.Now(), hfile.Put, r.Value("v"))
		}
		if e.admin == nil {
			var raw *table.Table
			raw, name = e.create(table.None())
			put = func(key []byte, r table.Row) { e.ok(raw.Put(ctx, table.Row{Key: key, Cells: r.Cells})) }
		} else {
			e.admin.Create(name, "f")
		}
		for _, r := range rows {
			bucket, _ := salt.Bucket(r.Key)
			put(append([]byte{byte(bucket)}, r.Key...), r)
		}
		_, err := e.db.OpenReadOnly(ctx, name, table.Mod(3))
		e.fails(err, "do not have salt mod:3")
		tab, err := e.db.OpenReadOnly(ctx, name, salt)
		e.ok(err)
		e.same("scan", e.read(tab.Scan(ctx, table.Query{})), texts(rows))
		e.holds("get", tab, "k007", "v", "7")
		_, err = tab.Heat(ctx, 0)
		e.ok(err)

		_, increment := tab.Increment(ctx, rows[0].Key, "n", 1)
		_, putIf := tab.PutIf(ctx, rows[0], "n", nil)
		_, load := tab.Load(ctx, from(rows), table.LoadOptions{})
		for _, err := range []error{increment, putIf, load, tab.Put(ctx, rows[0]), tab.Delete(ctx, rows[0].Key)} {
			e.fails(err, "only for reading")
		}

		taken := e.snapshot(name).Info().Name
		_, err = e.db.OpenSnapshotAs(ctx, taken, table.Mod(3))
		e.fails(err, "do not have salt mod:3")
		snapshot, err := e.db.OpenSnapshotAs(ctx, taken, salt)
		e.ok(err)
		defer snapshot.Close()
		e.same("snapshot", e.read(snapshot.Scan(ctx, table.Query{})), texts(rows))

		stored, err := e.db.Salt(ctx, name)
		if stored.String() != "none" || errors.Is(err, table.ErrNoSalt) != (e.admin != nil) {
			e.Fatalf("afterwards its salt is %s: %v", stored, err)
		}
	})
}

func TestScanRegionsCallsWorkForEachRegion(t *testing.T) {
	onBoth(t, func(e *env) {
		tab, name := e.create(table.None(), []byte("k010"), []byte("k020"), []byte("k030"))
		rows := numbered(40, 0)
		e.ok(tab.Put(e.Context(), rows...))
		type parallel = func(context.Context, table.Query, int, table.Work) error
		parts := func(scan parallel, q table.Query, together int) (all []string) {
			var mu sync.Mutex
			var started sync.WaitGroup
			started.Add(together)
			e.ok(scan(e.Context(), q, 4, func(_ context.Context, part iter.Seq2[table.Row, error]) error {
				started.Done()
				started.Wait()
				got, err := collect(part)
				mu.Lock()
				defer mu.Unlock()
				all = append(all, fmt.Sprint(texts(got)))
				return err
			}))
			slices.Sort(all)
			return all
		}
		part := func(from, to int) string { return fmt.Sprint(texts(rows[from:to])) }
		snapshot := e.snapshot(name)
		for _, scan := range []parallel{tab.ScanRegions, snapshot.ScanRegions} {
			e.same("all", parts(scan, table.Query{}, 4), []string{part(0, 10), part(10, 20), part(20, 30), part(30, 40)})
			e.same("some", parts(scan, table.Query{From: []byte("k015"), To: []byte("k030")}, 2), []string{part(15, 20), part(20, 30)})
		}
		for _, scan := range []parallel{tab.ScanParallel, snapshot.ScanParallel} {
			e.same("by bucket", parts(scan, table.Query{}, 1), []string{part(0, 40)})
		}
	})
}

// rowOf takes a key, and then each column with its value.
func rowOf(key string, cells ...string) table.Row {
	r := table.Row{Key: []byte(key)}
	for pair := range slices.Chunk(cells, 2) {
		r.Cells = append(r.Cells, table.Cell{Column: pair[0], Value: []byte(pair[1])})
	}
	return r
}
