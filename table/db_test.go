package table_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/hbasetable"
	"github.com/heatsink/heatsink/test/testenv"
)

func (e *env) is(err, want error) {
	e.Helper()
	if !errors.Is(err, want) {
		e.Fatalf("got %v, want %v", err, want)
	}
}

func TestCreateListDrop(t *testing.T) {
	onBoth(t, func(e *env) {
		ctx := e.Context()
		tab, name := e.create(table.Hash(2))
		e.ok(tab.Put(ctx, row("k", "v", "1")))
		_, err := e.db.Create(ctx, name, table.None())
		e.is(err, table.ErrExists)
		if all, err := e.db.Tables(ctx); err != nil || !slices.Contains(all, name) {
			e.Fatalf("tables: %v, %v", all, err)
		}
		snapshot := e.snapshot(name).Info().Name

		e.ok(e.db.Drop(ctx, name))
		e.is(e.db.Drop(ctx, name), table.ErrNotFound)
		_, err = e.db.Open(ctx, name, table.Hash(2))
		e.is(err, table.ErrNotFound)
		e.is(tab.Put(ctx, row("k", "v", "2")), table.ErrNotFound)

		kept, err := e.db.OpenSnapshot(ctx, snapshot)
		e.ok(err)
		defer kept.Close()
		e.same("the snapshot of a dropped table", e.read(kept.Scan(ctx, table.Query{})), []string{text(row("k", "v", "1"))})

		tab, err = e.db.Create(ctx, name, table.Hash(2))
		e.ok(err)
		e.same("the table made again", e.read(tab.Scan(ctx, table.Query{})), nil)
		e.ok(e.db.Close())
		e.fails(tab.Put(ctx, row("k", "v", "3")), "closed")
	})
}

func TestNamespaces(t *testing.T) {
	onBoth(t, func(e *env) {
		namespace := newName()
		name := namespace + ":a-b.c"
		if e.admin != nil {
			_, err := e.db.Create(e.Context(), name, table.None())
			e.fails(err, "namespace does not exist")
			e.admin.CreateNamespace(namespace)
		}
		tab, err := e.db.Create(e.Context(), name, table.Hash(2))
		e.ok(err)
		rows := numbered(10, 0)
		e.load(tab, rows...)
		e.same("snapshot", e.read(e.snapshot(name).Scan(e.Context(), table.Query{})), texts(rows))
		if all, err := e.db.Tables(e.Context()); err != nil || !slices.Contains(all, name) {
			e.Fatalf("tables: %v, %v", all, err)
		}
	})
}

func TestAdoptingKeysSaltedByHand(t *testing.T) {
	onBoth(t, func(e *env) {
		phoenix, err := table.ParseSalt("phoenix:4")
		e.ok(err)
		raw, name := e.create(table.None())
		_, err = e.db.Adopt(e.Context(), name, phoenix)
		e.fails(err, "stored with salt none")

		rows := numbered(40, 0)
		for _, r := range rows {
			bucket, err := phoenix.Bucket(r.Key)
			e.ok(err)
			e.ok(raw.Put(e.Context(), table.Row{Key: append([]byte{byte(bucket)}, r.Key...), Cells: r.Cells}))
		}
		_, err = e.db.Adopt(e.Context(), name, table.Hash(4))
		e.fails(err, "do not have salt hash:4", "would belong in")
		_, err = e.db.Adopt(e.Context(), name, table.Random(3))
		e.fails(err, "starts with byte 3")

		for range 2 {
			tab, err := e.db.Adopt(e.Context(), name, phoenix)
			e.ok(err)
			e.same("adopted", e.read(tab.Scan(e.Context(), table.Query{})), texts(rows))
		}
	})
}

func TestSnapshotsAreListedDeletedAndExpire(t *testing.T) {
	onBoth(t, func(e *env) {
		ctx := e.Context()
		_, name := e.create(table.None())
		listed := func() (names []string) {
			infos, err := e.db.Snapshots(ctx)
			e.ok(err)
			for _, s := range infos {
				if s.Table == name {
					names = append(names, s.Name)
				}
			}
			return names
		}
		forever, day, brief := name+"-forever", name+"-day", name+"-brief"
		e.ok(e.db.CreateSnapshot(ctx, forever, name, 0))
		e.ok(e.db.CreateSnapshot(ctx, day, name, 24*time.Hour))
		e.is(e.db.CreateSnapshot(ctx, day, name, 0), table.ErrExists)
		e.is(e.db.CreateSnapshot(ctx, brief, "missing", 0), table.ErrNotFound)
		for snapshot, ttl := range map[string]time.Duration{forever: 0, day: 24 * time.Hour} {
			s, err := e.db.OpenSnapshot(ctx, snapshot)
			e.ok(err)
			if info := s.Info(); time.Since(info.Created).Abs() > time.Hour || info.Expires.IsZero() != (ttl == 0) || ttl > 0 && info.Expires.Sub(info.Created) != ttl {
				e.Errorf("with TTL %v: %+v", ttl, info)
			}
			e.same("an empty table", e.read(s.Scan(ctx, table.Query{})), nil)
			e.ok(s.Close())
		}

		// HBase fails a snapshot that expires while it is being taken.
		testenv.Eventually(e, "a brief snapshot", func() error { return e.db.CreateSnapshot(ctx, brief, name, 3*time.Second) })
		testenv.Eventually(e, "its expiry", func() error {
			if slices.Contains(listed(), brief) {
				return errors.New("it is listed")
			}
			return nil
		})
		_, err := e.db.OpenSnapshot(ctx, brief)
		e.is(err, table.ErrNotFound)
		e.ok(e.db.CreateSnapshot(ctx, brief, name, 0))

		e.ok(e.db.DeleteSnapshot(ctx, day))
		e.is(e.db.DeleteSnapshot(ctx, day), table.ErrNotFound)
		e.same("listed", listed(), []string{forever, brief})
	})
}

func TestBadArgumentsAreNamed(t *testing.T) {
	t.Parallel()
	e := onPebble(t)
	ctx := e.Context()
	for _, name := range []string{"", "../x", "a/b", ".hidden", "a b", "a\n", strings.Repeat("x", 129)} {
		_, err := e.db.Create(ctx, name, table.None())
		e.fails(err, "cannot name a table")
		e.fails(e.db.DeleteSnapshot(ctx, name), "cannot name a snapshot")
	}
	_, err := e.db.Create(ctx, "no good", table.HashPrefix(257, 0), []byte("m"))
	e.fails(err, "cannot name a table", "1 to 256 buckets, not 257", "prefix has 1 to", "takes no split points")

	tab, name := e.create(table.Hash(2))
	good := row("k", "v", "1")
	e.fails(tab.Put(ctx, good, row("", "v", "1")), "the key is empty")
	e.fails(tab.Put(ctx, good, row(strings.Repeat("k", 32767), "v", "1")), "the limit is 32766")
	e.fails(tab.Put(ctx, good, table.Row{Key: []byte("k")}), "has no cells")
	e.fails(tab.Put(ctx, good, row("k", "v", strings.Repeat("v", 8<<20))), "the limit is 8 MiB")
	e.same("after refused puts", e.read(tab.Scan(ctx, table.Query{})), nil)

	e.fails(scanError(tab.Scan(ctx, table.Query{Limit: -1})), "limit cannot be -1")
	e.fails(scanError(tab.Scan(ctx, table.Query{From: []byte("z"), To: []byte("a"), Reverse: true})), "from is the lower bound")
	e.fails(tab.ScanParallel(ctx, table.Query{Limit: 1}, -1, nil), "takes no limit", "-1 workers")
	e.fails(e.db.CreateSnapshot(ctx, "s", name, -time.Hour), "TTL cannot be -1h")
}

func TestAHandleDoesNotOutliveItsSalt(t *testing.T) {
	onBoth(t, func(e *env) {
		ctx, r := e.Context(), row("k", "v", "1")
		used, name := e.create(table.Hash(1))
		e.ok(used.Put(ctx, r))
		unused := e.openTable(name)
		if e.admin != nil { // another program makes the change
			e.open(hbasetable.Open(startHBase().URL))
		}
		e.ok(e.db.Drop(ctx, name))
		current, err := e.db.Create(ctx, name, table.None())
		e.ok(err)
		for _, stale := range []*table.Table{used, unused} {
			_, get := stale.Get(ctx, r.Key)
			_, increment := stale.Increment(ctx, r.Key, "n", 1)
			_, load := stale.Load(ctx, from([]table.Row{r}), table.LoadOptions{})
			for _, err := range []error{get, increment, load, stale.Put(ctx, r), stale.Delete(ctx, r.Key), scanError(stale.Scan(ctx, table.Query{}))} {
				e.fails(err, "opened with salt hash:1 and is now stored with salt none")
			}
		}
		e.same("scan", e.read(current.Scan(ctx, table.Query{})), nil)
	})
}

func TestAColumnNeedsAName(t *testing.T) {
	e := onPebble(t)
	tab, _ := e.create(table.None())
	_, increment := tab.Increment(t.Context(), []byte("k"), "", 1)
	_, load := tab.Load(t.Context(), from([]table.Row{row("k", "", "1")}), table.LoadOptions{})
	for _, err := range []error{increment, load, tab.Put(t.Context(), row("k", "", "1"))} {
		e.fails(err, "column has no name")
	}
}
