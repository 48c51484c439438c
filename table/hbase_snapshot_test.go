package table_test

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/hbasetable"
	"github.com/heatsink/heatsink/table/internal/hfile"
	"github.com/heatsink/heatsink/test/testenv"
)

// history is a table with every codec and encoding, and a seeded past of writes at chosen times.
type history struct {
	*env
	dice
	name  string
	table *table.Table
	epoch int64 // an hour ago, in milliseconds
}

var historyFamilies = []string{
	"a",
	"b DATA_BLOCK_ENCODING=FAST_DIFF COMPRESSION=GZ BLOOMFILTER=ROWCOL",
	"c DATA_BLOCK_ENCODING=ROW_INDEX_V1 COMPRESSION=SNAPPY",
	"dd DATA_BLOCK_ENCODING=FAST_DIFF COMPRESSION=LZ4 TTL=7200",
	"e COMPRESSION=ZSTD TTL=7200 MIN_VERSIONS=1",
}

func newHistory(e *env) *history {
	h := &history{env: e, dice: newDice(3), name: newName(), epoch: time.Now().Add(-time.Hour).UnixMilli()}
	var families []string
	for _, f := range historyFamilies {
		// With every version kept, compactions change nothing that a scan sees. Tiny blocks make deep indexes.
		families = append(families, f+" VERSIONS=1000 BLOCKSIZE=1024 hfile.index.block.max.size=64 hfile.index.block.min.entries=2 COMPRESS_TAGS=false")
	}
	e.admin.Create(h.name, families...)
	e.admin.Set(h.name, "COMPACTION_ENABLED", "false")
	var err error
	h.table, err = e.db.Adopt(e.Context(), h.name, table.None())
	e.ok(err)
	return h
}

func (h *history) rowKey() []byte {
	n := h.IntN(40)
	return fmt.Appendf(nil, "r%02d%s", n, strings.Repeat("x", n%3*150))
}

// write makes n writes to rows of at least from.
func (h *history) write(n int, from string) {
	types := []hfile.Type{hfile.Delete, hfile.Delete, hfile.DeleteColumn, hfile.DeleteFamily, hfile.DeleteFamilyVersion}
	for range n {
		c := hfile.Cell{
			Row: h.rowKey(), Family: []byte(strings.Fields(historyFamilies[h.IntN(len(historyFamilies))])[0]),
			Qualifier: []byte([]string{"p", "q", "qq"}[h.IntN(3)]), Timestamp: h.epoch + 100*h.Int64N(5),
			Type: hfile.Put, Value: h.bytes(h.IntN(3) * 20),
		}
		var ttl time.Duration
		switch n := h.IntN(20); {
		case n < 5:
			if c.Type, c.Value = types[n], nil; n >= 3 {
				c.Qualifier = nil
			}
		case n == 5:
			c.Timestamp -= 2 * time.Hour.Milliseconds() // past the TTL of the families with one
		case n == 6:
			c.Qualifier, ttl = []byte("expired"), time.Minute
		case n == 7:
			c.Qualifier, ttl = []byte("tagged"), 24*time.Hour
		case n == 8:
			// Older than any marker. Behind newer values with no qualifier, a live scan can skip a family's markers.
			c.Qualifier, c.Timestamp = nil, h.epoch-1
		}
		if string(c.Row) >= from {
			h.admin.Write(h.name, c, ttl)
		}
	}
}

// agree checks a new snapshot against HBase's own scans of the table.
func (h *history) agree(stage, name string) *table.Snapshot {
	h.Helper()
	snapshot, live := h.snapshot(name), h.openTable(name)
	queries := []table.Query{{}, {Reverse: true}}
	for range 6 {
		bounds := []string{string(h.rowKey()), string(h.rowKey())}
		slices.Sort(bounds)
		queries = append(queries, table.Query{From: []byte(bounds[0]), To: []byte(bounds[1]), Reverse: h.IntN(2) == 0, Limit: h.IntN(2) * 3})
	}
	for i, q := range queries {
		want := h.read(live.Scan(h.Context(), q))
		if i == 0 && len(want) < 30 {
			h.Fatalf("%s: only %d rows are left to compare", stage, len(want))
		}
		h.same(fmt.Sprintf("%s, %.20q", stage, [][]byte{q.From, q.To}), h.read(snapshot.Scan(h.Context(), q)), want)
	}
	return snapshot
}

// serves checks that a table has a file of the kind that the stage is meant to test.
func (h *history) serves(name, kind, pattern string) {
	h.Helper()
	files := h.admin.Files(name)
	if !slices.ContainsFunc(files, func(f string) bool { return regexp.MustCompile(pattern).MatchString(path.Base(f)) }) {
		h.Fatalf("no file is a %s: %q", kind, files)
	}
}

func TestSnapshotScanEqualsLiveScan(t *testing.T) {
	t.Parallel()
	h := newHistory(onHBase(t))
	for range 3 {
		h.write(500, "")
		h.admin.Flush(h.name)
	}
	h.load(h.table, row("r05", "b:q", "loaded"), row("r06", "q", "loaded"))
	h.write(200, "r30") // left for the snapshot to flush
	first := h.agree("after flushes", h.name)
	original := h.read(first.Scan(t.Context(), table.Query{}))

	h.admin.Split(h.name, []byte("r20"))
	h.write(200, "")
	h.serves(h.name, "reference", `^\w+\.\w+$`)
	split := h.agree("after a split", h.name)

	clone := newName()
	h.admin.Clone(first.Info().Name, clone)
	h.agree("a clone", clone)
	h.admin.Split(clone, []byte("r10"))
	h.agree("a clone that split", clone)
	clone = newName()
	h.admin.Clone(split.Info().Name, clone)
	h.agree("a clone of a table that had split", clone)

	h.admin.Set(h.name, "COMPACTION_ENABLED", "true")
	h.admin.Compact(h.name)
	h.write(200, "")
	h.agree("after a compaction", h.name)

	h.admin.Set(h.name, "COMPACTION_ENABLED", "false")
	h.admin.Merge(h.name)
	h.serves(h.name, "reference", `^\w+\.\w+$`)
	h.agree("after a merge", h.name)
	h.same("the first snapshot, from the archive", h.read(first.Scan(t.Context(), table.Query{})), original)
}

func TestLaterOfTwoWritesWithOneTimestampWins(t *testing.T) {
	t.Parallel()
	e := onHBase(t)
	tab, name := e.create(table.None())
	e.admin.Set(name, "COMPACTION_ENABLED", "false")
	for _, value := range []string{"first", "second", "third"} {
		e.admin.Write(name, hfile.Cell{Row: []byte("k"), Family: []byte("d"), Qualifier: []byte("v"), Timestamp: 5, Type: hfile.Put, Value: []byte(value)}, 0)
		want := []string{text(row("k", "v", value))}
		e.same("snapshot", e.read(e.snapshot(name).Scan(t.Context(), table.Query{})), want)
		e.same("live", e.read(tab.Scan(t.Context(), table.Query{})), want)
	}
}

func TestSnapshotScanSendsNothingToHBase(t *testing.T) {
	t.Parallel()
	e := onHBase(t)
	tab, name := e.create(table.Hash(2))
	rows := numbered(100, 0)
	e.ok(tab.Put(t.Context(), rows...))
	snapshot := e.snapshot(name)
	e.same("scan", e.read(snapshot.Scan(t.Context(), table.Query{})), texts(rows))
	heat, err := tab.Heat(t.Context(), 0)
	if reads, _ := requests(heat); err != nil || reads != 0 {
		t.Fatalf("the regions counted %d reads: %v", reads, err)
	}

	// Given the root directory, it needs no HBase at all: nothing listens at this address.
	e.open(hbasetable.Open("hbase://" + testenv.Addr(t) + "?root=" + sharedHBase(t).Root))
	alone, err := e.db.OpenSnapshot(t.Context(), snapshot.Info().Name)
	e.ok(err)
	defer alone.Close()
	e.same("without HBase", e.read(alone.Scan(t.Context(), table.Query{})), texts(rows))
	_, err = e.db.OpenSnapshot(t.Context(), "missing")
	e.is(err, table.ErrNotFound)
}

func TestStatsAgreeWithSnapshotInfo(t *testing.T) {
	t.Parallel()
	e := onHBase(t)
	tab, name := e.create(table.None(), []byte("k300"))
	e.ok(tab.Put(t.Context(), numbered(1000, 30)...))
	first, second := e.snapshot(name), e.snapshot(name)
	if s := e.stats(first); s.Files != 2 || s.SharedBytes != s.Bytes || s.ExclusiveBytes != 0 {
		t.Errorf("when new: %+v", s)
	}

	// A split leads to the file of one region being replaced, and leaves the other's.
	e.admin.Split(name, []byte("k600"))
	var stats table.SnapshotStats
	testenv.Eventually(t, "a file to be archived", func() error {
		e.admin.ClearSplitParents()
		if stats = e.stats(first); stats.SharedBytes == stats.Bytes {
			return errors.New("all are shared")
		}
		return nil
	})
	if stats.SharedBytes == 0 || stats.ExclusiveBytes != 0 {
		t.Errorf("with another snapshot of the same files: %+v", stats)
	}
	out := sharedHBase(t).Tool(t, "snapshot.SnapshotInfo", "-snapshot", first.Info().Name, "-stats", "-size-in-bytes")
	e.fails(errors.New(out), fmt.Sprintf("%d HFiles (1 in archive, 0 in mob storage), total size %d (%.2f%% %d shared with the source table",
		stats.Files, stats.Bytes, 100*float64(stats.SharedBytes)/float64(stats.Bytes), stats.SharedBytes))

	e.ok(e.db.DeleteSnapshot(t.Context(), second.Info().Name))
	if s := e.stats(first); s.ExclusiveBytes != s.Bytes-s.SharedBytes {
		t.Errorf("with no other snapshot of its files: %+v", s)
	}
}

func TestSnapshotScanRefusesByName(t *testing.T) {
	t.Parallel()
	e := onHBase(t)
	for _, setting := range []string{"DATA_BLOCK_ENCODING=PREFIX", "IS_MOB=true", "NEW_VERSION_BEHAVIOR=true"} {
		name := newName()
		e.admin.Create(name, "f "+setting)
		e.admin.Write(name, hfile.Cell{Row: []byte("k"), Family: []byte("f"), Timestamp: 1, Type: hfile.Put, Value: make([]byte, 200<<10)}, 0)
		words := strings.Split(strings.TrimSuffix(setting, "=true"), "=")
		e.fails(scanError(e.snapshot(name).Scan(t.Context(), table.Query{})), words[len(words)-1], "not supported")
	}
}
