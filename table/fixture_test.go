package table_test

import (
	"archive/zip"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/hbasetable"
	"github.com/heatsink/heatsink/table/internal/hfile"
	"github.com/heatsink/heatsink/test/testenv"
)

// The fixtures were written by format version 1, and every later Heatsink must read them.
var writeFixtures = flag.Bool("write-fixtures", false, "write the fixtures in testdata that are missing")

const (
	pebbleFixture = "testdata/pebble-v1.zip"
	hbaseFixture  = "testdata/hbase-v1.zip"
)

func fixtureRows() []table.Row {
	rows := numbered(200, 20)[1:]
	rows[0].Cells = append([]table.Cell{{Column: "n", Value: bigEndian(42)}}, rows[0].Cells...)
	return rows
}

func (e *env) fillFixture() {
	ctx := e.Context()
	tab, err := e.db.Create(ctx, "fixture", table.HashPrefix(2, 3))
	e.ok(err)
	rows := numbered(200, 20)
	e.load(tab, rows[:150]...)
	e.ok(tab.Put(ctx, rows[100:]...))
	e.ok(tab.Delete(ctx, rows[0].Key))
	_, err = tab.Increment(ctx, rows[1].Key, "n", 42)
	e.ok(errors.Join(err, e.db.CreateSnapshot(ctx, "fixture", "fixture", 0)))
}

func TestWriteFixtures(t *testing.T) {
	if !*writeFixtures {
		t.Skip("it runs only with -write-fixtures")
	}
	e := onPebble(t)
	e.fillFixture()
	e.ok(e.db.Close())
	e.zip(pebbleFixture, e.dir, "")

	e = onHBase(t)
	e.fillFixture()
	e.zip(hbaseFixture, sharedHBase(t).Root, "hbase.version", ".hbase-snapshot/fixture/", "data/default/fixture/")

	// One file of each codec and encoding, for the reader's own tests.
	h := newHistory(e)
	h.write(400, "")
	h.admin.Flush(h.name)
	for _, path := range h.admin.Files(h.name) {
		data, err := os.ReadFile(strings.TrimPrefix(path, "file:"))
		e.ok(err)
		e.ok(os.WriteFile("internal/hfile/testdata/"+filepath.Base(filepath.Dir(path))+".hfile", data, 0o600))
	}
}

func (e *env) zip(name, dir string, prefixes ...string) {
	files := fstest.MapFS{}
	e.ok(fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		wanted := slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(path, p) })
		if err != nil || entry.IsDir() || !wanted || strings.HasSuffix(path, ".crc") || strings.Contains(path, ".tabledesc") {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, path))
		files[path] = &fstest.MapFile{Data: data}
		return err
	}))
	out, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	e.ok(err)
	w := zip.NewWriter(out)
	e.ok(errors.Join(w.AddFS(files), w.Close(), out.Close()))
}

func unzip(t *testing.T, name string) string {
	r, err := zip.OpenReader(name)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	dir := t.TempDir()
	if err := os.CopyFS(dir, r); err != nil {
		t.Fatal(err)
	}
	return dir
}

// scanFixture reads the fixture's snapshot, and stops at any error.
func (e *env) scanFixture(q table.Query) ([]string, error) {
	s, err := e.db.OpenSnapshot(e.Context(), "fixture")
	if err != nil {
		return nil, err
	}
	defer s.Close()
	rows, err := collect(s.Scan(e.Context(), q))
	return texts(rows), err
}

func (e *env) checkFixtureSnapshot() {
	e.Helper()
	got, err := e.scanFixture(table.Query{})
	e.ok(err)
	e.same("snapshot", got, texts(fixtureRows()))
	got, err = e.scanFixture(table.Query{Prefix: []byte("k12")}) // which depends on the hash
	e.ok(err)
	e.same("prefix", got, texts(fixtureRows()[119:129]))
}

func TestPebbleFixture(t *testing.T) {
	e := openPebble(t, unzip(t, pebbleFixture))
	e.checkFixtureSnapshot()
	tab, err := e.db.Open(t.Context(), "fixture", table.HashPrefix(2, 3))
	e.ok(err)
	e.same("table", e.read(tab.Scan(t.Context(), table.Query{})), texts(fixtureRows()))
	if sum, err := tab.Increment(t.Context(), []byte("k001"), "n", 1); err != nil || sum != 43 {
		t.Fatal(sum, err)
	}
}

func openHBaseFixture(t *testing.T) (e *env, root string) {
	e, root = &env{T: t}, unzip(t, hbaseFixture)
	e.open(hbasetable.Open("hbase://" + testenv.Addr(t) + "?root=" + root))
	return e, root
}

func TestHBaseFixture(t *testing.T) {
	e, _ := openHBaseFixture(t)
	e.checkFixtureSnapshot()
}

func TestDamagedSnapshotIsAnErrorNeverAShortResult(t *testing.T) {
	t.Parallel()
	e, root := openHBaseFixture(t)
	damaged := func(path string, data []byte) error {
		e.ok(os.WriteFile(path, data, 0o600))
		_, forward := e.scanFixture(table.Query{})
		if _, reverse := e.scanFixture(table.Query{Reverse: true}); forward == nil || reverse == nil {
			t.Fatalf("%s with %d bytes was read: %v, %v", path, len(data), forward, reverse)
		}
		return forward
	}
	manifest := filepath.Join(root, ".hbase-snapshot/fixture/data.manifest")
	whole, err := os.ReadFile(manifest)
	e.ok(err)
	for size := range whole {
		e.fails(damaged(manifest, whole[:size]), "manifest")
	}
	e.ok(os.WriteFile(manifest, whole, 0o600))

	files, _ := filepath.Glob(filepath.Join(root, "data/default/fixture/*/d/*"))
	if len(files) != 4 {
		t.Fatalf("the fixture has files %q", files)
	}
	for _, path := range files {
		whole, err := os.ReadFile(path)
		e.ok(err)
		e.is(damaged(path, whole[:len(whole)/2]), hfile.ErrCorrupt)
		flipped := slices.Clone(whole)
		flipped[100] ^= 1
		e.fails(damaged(path, flipped), filepath.Base(path), "checksum")
		e.ok(os.Remove(path))
		_, err = e.scanFixture(table.Query{})
		e.fails(err, filepath.Base(path), "neither the table's directory nor the archive")
		e.ok(os.WriteFile(path, whole, 0o600))
	}
	e.checkFixtureSnapshot()
}
