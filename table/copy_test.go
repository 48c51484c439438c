package table_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/hbasetable"
	"github.com/heatsink/heatsink/table/internal/hfile"
	"github.com/heatsink/heatsink/test/testenv"
)

func (e *env) copyTo(snapshot *table.Snapshot, salt table.Salt) (*table.Table, string) {
	e.Helper()
	name := newName()
	_, err := snapshot.CopyTo(e.Context(), name, salt, table.LoadOptions{TempDir: e.TempDir()})
	e.ok(err)
	return e.openTable(name), name
}

func TestCopyUnderAnotherSalt(t *testing.T) {
	onBoth(t, func(e *env) {
		ctx := e.Context()
		old, name := e.createWith(table.Random(2),
			table.Family{Name: "z", Compression: "gz"}, table.Family{Name: "a", TTL: time.Hour, Versions: 2})
		e.ok(old.Put(ctx, append(numbered(100, 0), rowOf("l", "a:n", "1"))...))
		for range 3 { // so that the key is in both buckets, with more versions than are kept
			e.ok(old.Put(ctx, rowOf("k007", "a:n", "1", "v", "7")))
		}
		snapshot := e.snapshot(name)
		salted, saltedName := e.copyTo(snapshot, table.Hash(4))
		e.same("copy", e.read(salted.Scan(ctx, table.Query{})), e.read(old.Scan(ctx, table.Query{})))
		e.holds("get", salted, "k007", "a:n", "1", "v", "7")
		if got := salted.Families(); !slices.Equal(got, old.Families()) {
			e.Errorf("the copy has families %v", got)
		}
		e.same("times", table.Versions(e, salted)[8:], table.Versions(e, old)[8:])

		_, err := snapshot.CopyTo(ctx, saltedName, table.Hash(2), table.LoadOptions{})
		e.is(err, table.ErrExists)
		e.holds("after a refused copy", salted, "k008", "v", "8")
	})
}

func TestCopyKeepsEveryVersionAndItsTime(t *testing.T) {
	t.Parallel()
	h := newHistory(onHBase(t))
	h.write(400, "")
	h.admin.Flush(h.name)
	h.write(200, "")
	h.admin.Set(h.name, "owner", "billing")
	salted, name := h.copyTo(h.snapshot(h.name), table.Hash(2))
	want := table.Versions(t, h.table)
	if len(want) < 30 {
		t.Fatalf("only %d rows are left to compare", len(want))
	}
	h.same("versions", table.Versions(t, salted), want)
	h.same("settings", h.admin.Settings(name), h.admin.Settings(h.name))
}

func TestCopiedCellsExpireWhenTheyWouldHave(t *testing.T) {
	t.Parallel()
	e := onHBase(t)
	_, name := e.createWith(table.None(), table.Family{Name: "f", Versions: 2})
	cell := hfile.Cell{Row: []byte("k"), Family: []byte("f"), Qualifier: []byte("v"), Type: hfile.Put}
	cell.Timestamp, cell.Value = 1, []byte("lasting")
	e.admin.Write(name, cell, 0)
	cell.Timestamp, cell.Value = time.Now().UnixMilli(), []byte("brief")
	e.admin.Write(name, cell, 8*time.Second)
	salted, _ := e.copyTo(e.snapshot(name), table.Hash(1))
	testenv.Eventually(t, "the cell's own TTL", func() error {
		got, err := salted.Get(t.Context(), cell.Row)
		if string(got.Value("v")) != "lasting" {
			return fmt.Errorf("it holds %s: %w", text(got), err)
		}
		return nil
	})
}

func TestACopyThatDiffersIsRefusedAndDropped(t *testing.T) {
	t.Parallel()
	e := onPebble(t)
	ctx := t.Context()
	old, name := e.create(table.None())
	e.ok(old.Put(ctx, numbered(10, 0)...))
	snapshot := e.snapshot(name)
	for want, damage := range map[string]func(*table.Table) error{
		`"k004": column "v" lacks`:     func(t *table.Table) error { return t.Delete(ctx, []byte("k004")) },
		`"k009": column "v" lacks`:     func(t *table.Table) error { return t.Delete(ctx, []byte("k009")) },
		"has another value":            func(t *table.Table) error { return t.Put(ctx, rowOf("k004", "v", "x")) },
		`"w" has a value too many`:     func(t *table.Table) error { return t.Put(ctx, rowOf("k004", "w", "x")) },
		`"k0045", which the snapshot `: func(t *table.Table) error { return t.Put(ctx, rowOf("k0045", "v", "x")) },
		`"z", which the snapshot `:     func(t *table.Table) error { return t.Put(ctx, rowOf("z", "v", "x")) },
	} {
		_, err := snapshot.CopyTo(ctx, "copy", table.Hash(2), table.LoadOptions{Progress: func(s table.LoadStats) {
			if s.Loaded > 0 {
				e.ok(damage(e.openTable("copy")))
			}
		}})
		e.fails(err, "was not made", want)
		_, err = e.db.Salt(ctx, "copy")
		e.is(err, table.ErrNotFound)
	}
}

// killedLoad names the table that this test's own program loads, as a child that is killed midway.
const killedLoad = "HEATSINK_TEST_KILLED_LOAD"

func TestTheNextLoadClearsAKilledOneAndSparesALiveOne(t *testing.T) {
	t.Parallel()
	if url, name, ok := strings.Cut(os.Getenv(killedLoad), " "); ok {
		e := &env{T: t}
		e.open(hbasetable.Open(url))
		_, err := e.openTable(name).Load(t.Context(), from(numbered(10, 0)), table.LoadOptions{Progress: func(s table.LoadStats) {
			if s.Written > 0 {
				self, _ := os.FindProcess(os.Getpid())
				e.ok(self.Kill())
				select {}
			}
		}})
		t.Fatalf("it was not killed: %v", err)
	}
	e := onHBase(t)
	_, killed := e.create(table.None())
	live, liveName := e.create(table.None())
	next, _ := e.create(table.None())
	staged := e.admin.Staged

	paused, resume, done := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	pause := sync.OnceFunc(func() {
		close(paused)
		select {
		case <-resume:
		case <-t.Context().Done():
		}
	})
	go func() {
		_, err := live.Load(context.WithoutCancel(t.Context()), from(numbered(10, 0)), table.LoadOptions{Progress: func(s table.LoadStats) {
			if s.Written > 0 {
				pause()
			}
		}})
		done <- err
	}()
	select {
	case <-paused:
	case err := <-done:
		t.Fatalf("the load ended early: %v", err)
	}

	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(child.Environ(), killedLoad+"="+sharedHBase(t).URL+" "+killed)
	out, err := child.CombinedOutput()
	e.fails(fmt.Errorf("%w: %s", err, out), "signal: killed")

	e.load(next, rowOf("k", "v", "1"))
	for deadline := time.Now().Add(3 * time.Minute); onHDFS() && staged(killed) && time.Now().Before(deadline); {
		time.Sleep(5 * time.Second) // HDFS holds a lease for a minute
		e.load(next, rowOf("k", "v", "1"))
	}
	if staged(killed) || !staged(liveName) {
		t.Errorf("the killed load has files: %v; the live one: %v", staged(killed), staged(liveName))
	}
	close(resume)
	e.ok(<-done)
	e.same("the live load", e.read(live.Scan(t.Context(), table.Query{})), texts(numbered(10, 0)))
}
