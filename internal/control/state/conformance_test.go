package state_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/test/testenv"
)

// TestConformance holds both engines to one behaviour.
func TestConformance(t *testing.T) {
	t.Parallel()
	engines := map[string]func(*testing.T) state.EtcdOptions{
		"bbolt": func(*testing.T) state.EtcdOptions { return state.EtcdOptions{} },
		"etcd": func(t *testing.T) state.EtcdOptions {
			return state.EtcdOptions{Endpoints: []string{testenv.StartEtcd(t, nil).URL}}
		},
	}
	for engine, start := range engines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			etcd := start(t)
			for name, test := range map[string]func(*testing.T, state.Options){
				"reads follow writes":       testReadsFollowWrites,
				"a commit is all or none":   testAllOrNone,
				"no update is lost":         testNoLostUpdate,
				"watch":                     testWatch,
				"expiry":                    testExpiry,
				"restart":                   testRestart,
				"records of a later format": testLaterRecord,
				"limits":                    testLimits,
			} {
				t.Run(name, func(t *testing.T) {
					etcd.Prefix = "/" + name
					test(t, state.Options{Dir: t.TempDir(), Etcd: etcd})
				})
			}
		})
	}
}

func testReadsFollowWrites(t *testing.T, opts state.Options) {
	s := open(t, opts)
	table, neighbour := state.NewTable[int](s, "t", 1), state.NewTable[int](s, "t2", 1)
	commit(t, s, table.Put("b/2", 2), table.Put("a", 0), table.Put("b/1", 1), neighbour.Put("a", 9))
	wantRecords(t, table, "a=0 b/1=1 b/2=2")
	if got := table.Keys("b/"); !slices.Equal(got, []string{"b/1", "b/2"}) {
		t.Errorf("keys under b/: %v", got)
	}
	before := get(t, table, "a")
	commit(t, s, table.Put("a", 5), table.Delete("b/1"))
	commit(t, s, table.Delete("never there"))
	wantRecords(t, table, "a=5 b/2=2")
	if after := get(t, table, "a"); before.Rev == 0 || after.Rev <= before.Rev || get(t, table, "b/1").Rev != 0 {
		t.Errorf("revisions: %d, then %d; deleted: %d", before.Rev, after.Rev, get(t, table, "b/1").Rev)
	}
}

func testAllOrNone(t *testing.T, opts state.Options) {
	s := open(t, opts)
	table := state.NewTable[int](s, "t", 1)
	commit(t, s, table.Put("a", 1).IfRev(0))
	rev := get(t, table, "a").Rev
	for _, op := range []state.Op{table.Put("a", 2).IfRev(0), table.Delete("a").IfRev(rev + 1), table.Put("absent", 2).IfRev(rev)} {
		if err := s.Commit(t.Context(), table.Put("b", 1), op); !errors.Is(err, state.ErrConflict) {
			t.Errorf("got %v, want a conflict", err)
		}
	}
	wantRecords(t, table, "a=1")
	commit(t, s, table.Put("b", 1), table.Delete("a").IfRev(rev))
	wantRecords(t, table, "b=1")
}

func testNoLostUpdate(t *testing.T, opts state.Options) {
	stores := []*state.Store{open(t, opts)}
	if stores[0].Shared() {
		opts.Dir = t.TempDir()
		stores = append(stores, open(t, opts))
	}
	var writers sync.WaitGroup
	for i := range 4 {
		s := stores[i%len(stores)]
		table := state.NewTable[int](s, "t", 1)
		writers.Go(func() {
			for range 10 {
				if err := s.Update(t.Context(), func() ([]state.Op, error) {
					r, err := table.Get("n")
					return []state.Op{table.Put("n", r.Value+1).IfRev(r.Rev)}, err
				}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	for _, s := range stores {
		if err := s.Sync(t.Context()); err != nil {
			t.Fatal(err)
		}
		wantRecords(t, state.NewTable[int](s, "t", 1), "n=40")
	}
}

func testWatch(t *testing.T, opts state.Options) {
	s := open(t, opts)
	table := state.NewTable[int](s, "t", 1)
	changed := table.Watch(t.Context())
	commit(t, s, state.NewTable[int](s, "t2", 1).Put("a", 1))
	if len(changed) != 0 {
		t.Error("another table's change was signalled")
	}
	for _, op := range []state.Op{table.Put("a", 1), table.Delete("a")} {
		commit(t, s, op)
		if len(changed) != 1 {
			t.Fatal("a change was not signalled")
		}
		<-changed
	}
}

func testExpiry(t *testing.T, opts state.Options) {
	const ttl = 200 * time.Millisecond
	s := open(t, opts)
	table := state.NewTable[int](s, "t", 1)
	commit(t, s, table.Put("kept", 1).WithTTL(ttl))
	commit(t, s, table.Put("kept", 2))
	start := time.Now()
	commit(t, s, table.Put("brief", 1).WithTTL(ttl), table.Put("long", 1).WithTTL(time.Hour))
	awaitRecords(t, table, "kept=2 long=1")
	if lived := time.Since(start); lived < ttl {
		t.Errorf("the record went after %v", lived)
	}

	commit(t, s, table.Put("across a restart", 1).WithTTL(ttl))
	awaitRecords(t, state.NewTable[int](reopen(t, s, opts), "t", 1), "kept=2 long=1")
}

func testRestart(t *testing.T, opts state.Options) {
	s := open(t, opts)
	table := state.NewTable[int](s, "t", 1)
	commit(t, s, table.Put("a", 1), table.Put("b", 2))
	commit(t, s, table.Delete("b"))
	rev := get(t, table, "a").Rev

	s = reopen(t, s, opts)
	table = state.NewTable[int](s, "t", 1)
	wantRecords(t, table, "a=1")
	commit(t, s, table.Put("a", 3).IfRev(rev))
	if got := get(t, table, "a").Rev; got <= rev+1 {
		t.Errorf("revision %d was used before the restart", got)
	}
}

func testLaterRecord(t *testing.T, opts state.Options) {
	s := open(t, opts)
	table := state.NewTable[int](s, "t", 1)
	commit(t, s, table.Put("old", 1), state.NewTable[string](s, "t", 2).Put("new", "another shape"))
	_, err := table.Get("new")
	wantError(t, err, "later Heatsink (format 2")
	records, err := table.List("")
	wantError(t, err, `"t/new"`)
	if len(records) != 1 || records[0].Key != "old" {
		t.Errorf("readable records: %v", records)
	}
}

func testLimits(t *testing.T, opts state.Options) {
	s := open(t, opts)
	table := state.NewTable[string](s, "t", 1)
	var ops []state.Op
	for i := range state.MaxOps + 1 {
		ops = append(ops, table.Put(fmt.Sprint(i), "").IfRev(0))
	}
	wantError(t, s.Commit(t.Context(), ops...), "over the limit of 128")
	wantError(t, s.Commit(t.Context(), table.Put("big", strings.Repeat("x", state.MaxBytes))), "bytes is over the limit")
	wantError(t, s.Commit(t.Context(), ops[0], ops[0]), "twice")
	wantRecords(t, table, "")
	commit(t, s, ops[:state.MaxOps]...)
	commit(t, s, table.Put("big", strings.Repeat("x", state.MaxBytes-100)))
}

func open(t *testing.T, opts state.Options) *state.Store {
	t.Helper()
	s, err := state.Open(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { closeStore(t, s) })
	return s
}

func closeStore(t *testing.T, s *state.Store) {
	t.Helper()
	if err := s.Close(); err != nil {
		t.Error(err)
	}
}

func reopen(t *testing.T, s *state.Store, opts state.Options) *state.Store {
	t.Helper()
	closeStore(t, s)
	return open(t, opts)
}

func commit(t *testing.T, s *state.Store, ops ...state.Op) {
	t.Helper()
	if err := s.Commit(t.Context(), ops...); err != nil {
		t.Fatal(err)
	}
}

func get(t *testing.T, table state.Table[int], key string) state.Record[int] {
	t.Helper()
	r, err := table.Get(key)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func compareRecords[T any](table state.Table[T], want string) error {
	records, err := table.List("")
	var got []string
	for _, r := range records {
		got = append(got, fmt.Sprintf("%s=%v", r.Key, r.Value))
	}
	if err == nil && strings.Join(got, " ") != want {
		return fmt.Errorf("records are %v, want %s", got, want)
	}
	return err
}

func wantRecords[T any](t *testing.T, table state.Table[T], want string) {
	t.Helper()
	if err := compareRecords(table, want); err != nil {
		t.Error(err)
	}
}

func awaitRecords(t *testing.T, table state.Table[int], want string) {
	t.Helper()
	testenv.Eventually(t, "the records", func() error { return compareRecords(table, want) })
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}
