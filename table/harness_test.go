package table_test

import (
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/hbasetable"
	"github.com/heatsink/heatsink/table/internal/hbasetest"
	"github.com/heatsink/heatsink/table/pebbletable"
	"github.com/heatsink/heatsink/test/testenv"
)

// Every test that needs HBase is in this package, so that it starts once.
var (
	startHBase func() *testenv.HBase
	names      atomic.Int64
)

func TestMain(m *testing.M) {
	testenv.MostlyWaiting()
	status := 1
	testenv.Scope(func(scope testenv.T) {
		startHBase = sync.OnceValue(func() (h *testenv.HBase) {
			var starting sync.WaitGroup
			starting.Go(func() { // a failure ends this goroutine, and leaves h nil
				var opts testenv.HBaseOptions
				if onHDFS() {
					opts.Root = testenv.StartHDFS(scope) + "/hbase"
				}
				h = testenv.StartHBase(scope, opts)
			})
			starting.Wait()
			return h
		})
		if status = m.Run(); status != 0 {
			scope.Fatalf("tests failed") // so that the servers' output is shown
		}
	})
	os.Exit(status)
}

func onHDFS() bool { return os.Getenv("HEATSINK_HDFS") == "1" }

func sharedHBase(t *testing.T) *testenv.HBase {
	t.Helper()
	testenv.NeedHBase(t)
	h := startHBase()
	if h == nil {
		t.Fatal("HBase did not start")
	}
	return h
}

// env is a database under test.
type env struct {
	*testing.T
	db *table.DB

	dir   string           // on Pebble
	admin *hbasetest.Admin // on HBase
}

func onPebble(t *testing.T) *env { return openPebble(t, t.TempDir()) }

func openPebble(t *testing.T, dir string) *env {
	e := &env{T: t, dir: dir}
	e.open(pebbletable.Open(dir))
	return e
}

func onHBase(t *testing.T) *env {
	h := sharedHBase(t)
	e := &env{T: t, admin: hbasetest.NewAdmin(t, h)}
	e.open(hbasetable.Open(h.URL + "?timeout=2m"))
	return e
}

func (e *env) open(db *table.DB, err error) {
	e.Helper()
	e.ok(err)
	e.db = db
	e.Cleanup(func() { e.ok(db.Close()) })
}

// onBoth is the conformance harness: it runs a test on each engine.
func onBoth(t *testing.T, test func(e *env)) {
	t.Parallel()
	t.Run("pebble", func(t *testing.T) { test(onPebble(t)) })
	t.Run("hbase", func(t *testing.T) { test(onHBase(t)) })
}

// onBothWithEachSalt also runs it under every kind of salt.
func onBothWithEachSalt(t *testing.T, buckets int, test func(e *env, salt table.Salt)) {
	t.Parallel()
	for _, salt := range salts(buckets) {
		t.Run(salt.String(), func(t *testing.T) { onBoth(t, func(e *env) { test(e, salt) }) })
	}
}

func salts(n int) []table.Salt {
	return []table.Salt{
		table.None(), table.Hash(n), table.HashPrefix(n, 2), table.Mod(n), table.Random(n),
		table.Func("last-byte", n, func(key []byte) int { return int(key[len(key)-1]) % n }),
	}
}

func isRandom(salt table.Salt) bool { return strings.HasPrefix(salt.String(), "random") }

func newName() string { return fmt.Sprint("t", names.Add(1)) }

func (e *env) create(salt table.Salt, splits ...[]byte) (*table.Table, string) {
	e.Helper()
	name := newName()
	t, err := e.db.Create(e.Context(), name, salt, splits...)
	e.ok(err)
	return t, name
}

func (e *env) snapshot(tableName string) *table.Snapshot {
	e.Helper()
	name := newName()
	e.ok(e.db.CreateSnapshot(e.Context(), name, tableName, 0))
	s, err := e.db.OpenSnapshot(e.Context(), name)
	e.ok(err)
	e.Cleanup(func() { e.ok(s.Close()) })
	return s
}

func (e *env) load(t *table.Table, rows ...table.Row) table.LoadStats {
	e.Helper()
	stats, err := t.Load(e.Context(), from(rows), table.LoadOptions{TempDir: e.TempDir()})
	e.ok(err)
	return stats
}

func (e *env) ok(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

// fails checks that err says each of words.
func (e *env) fails(err error, words ...string) {
	e.Helper()
	for _, w := range words {
		if err == nil || !strings.Contains(err.Error(), w) {
			e.Fatalf("want an error that says %q, got: %v", w, err)
		}
	}
}

// read collects a scan as text.
func (e *env) read(scan iter.Seq2[table.Row, error]) []string {
	e.Helper()
	rows, err := collect(scan)
	e.ok(err)
	return texts(rows)
}

func (e *env) same(what string, got, want []string) {
	e.Helper()
	if slices.Equal(got, want) {
		return
	}
	i := 0
	for i < len(got) && i < len(want) && got[i] == want[i] {
		i++
	}
	e.Fatalf("%s: got %d rows, want %d; from row %d:\n got %.600q\nwant %.600q",
		what, len(got), len(want), i, got[i:min(i+2, len(got))], want[i:min(i+2, len(want))])
}

// collect keeps the rows themselves, so that one which is overwritten later shows.
func collect(scan iter.Seq2[table.Row, error]) (rows []table.Row, err error) {
	for r, err := range scan {
		if err != nil {
			return rows, err
		}
		rows = append(rows, r)
	}
	return rows, nil
}

func scanError(scan iter.Seq2[table.Row, error]) error {
	_, err := collect(scan)
	return err
}

func from(rows []table.Row) iter.Seq2[table.Row, error] {
	return func(yield func(table.Row, error) bool) {
		for _, r := range rows {
			if !yield(r, nil) {
				return
			}
		}
	}
}

func text(r table.Row) string {
	b := fmt.Appendf(nil, "%q", r.Key)
	for _, c := range r.Cells {
		b = append(fmt.Appendf(b, " %q=%d:", c.Column, len(c.Value)), c.Value...)
	}
	return string(b)
}

func texts(rows []table.Row) []string {
	var all []string
	for _, r := range rows {
		all = append(all, text(r))
	}
	return all
}

func reversed(rows []string) []string {
	rows = slices.Clone(rows)
	slices.Reverse(rows)
	return rows
}

// numbered returns rows with keys k000, k001 and so on, padded to at least size bytes.
func numbered(n, size int) []table.Row {
	format := "k%03d"
	if n > 1000 {
		format = "k%06d"
	}
	rows := make([]table.Row, n)
	for i := range rows {
		rows[i] = row(fmt.Sprintf(format, i), "v", fmt.Sprint(i)+strings.Repeat(".", size))
	}
	return rows
}
