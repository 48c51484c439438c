package table_test

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/internal/hfile"
	"github.com/heatsink/heatsink/test/testenv"
)

// stamped writes a cell or a marker as another client would, at a time of its choosing.
func (e *env) stamped(name, key, family, qualifier string, at time.Time, kind hfile.Type, value []byte) {
	e.Helper()
	e.admin.Write(name, hfile.Cell{
		Row: []byte(key), Family: []byte(family), Qualifier: []byte(qualifier),
		Timestamp: at.UnixMilli(), Type: kind, Value: value,
	}, 0)
}

// holds checks a row by a get and by a scan. With no cells, the row must be missing.
func (e *env) holds(what string, tab *table.Table, key string, cells ...string) {
	e.Helper()
	var want []string
	got, err := tab.Get(e.Context(), []byte(key))
	if len(cells) > 0 {
		want = []string{text(rowOf(key, cells...))}
		e.same(fmt.Sprintf("%s (%v)", what, err), []string{text(got)}, want)
	}
	e.same(what, e.read(tab.Scan(e.Context(), table.Query{From: []byte(key), To: []byte(key + "\x00")})), want)
	if len(cells) == 0 {
		e.is(err, table.ErrNotFound)
	}
}

func TestWritesAfterFastIncrementsTakeEffect(t *testing.T) {
	onBoth(t, func(e *env) {
		ctx, key := e.Context(), []byte("k")
		tab, name := e.create(table.Hash(2))
		burst := func() {
			var group errgroup.Group
			for range 50 {
				group.Go(func() (err error) {
					for i := 0; i < 20 && err == nil; i++ {
						_, err = tab.Increment(ctx, key, "n", 1)
					}
					return err
				})
			}
			e.ok(group.Wait())
		}
		burst()
		e.ok(e.openTable(name).Delete(ctx, key))
		e.holds("after a delete", tab, "k")
		burst()
		e.holds("counted again", tab, "k", "n", string(bigEndian(1000)))
		e.ok(e.openTable(name).Put(ctx, rowOf("k", "n", "reset")))
		e.holds("after a put", tab, "k", "n", "reset")
	})
}

// Any sequence of writes must act on a row that is an hour ahead as it does on any other.
func TestWritesOverCellsFromTheFuture(t *testing.T) {
	t.Parallel()
	e := onHBase(t)
	ctx, dice, later := t.Context(), newDice(5), time.Now().Add(time.Hour)
	tab, name := e.createWith(table.None(), table.Family{Name: "a", Versions: 3}, table.Family{Name: "b"})
	columns := []string{"n", "m", "b:n"}
	starts := []hfile.Type{hfile.Put, hfile.DeleteColumn, hfile.DeleteFamily, hfile.Put}
	want := model{}
	for i, start := range starts {
		key, qualifier := fmt.Sprint("k", i), "n"
		var value []byte
		switch start {
		case hfile.Put:
			value = bigEndian(7)
			want.put(rowOf(key, "n", string(value)))
		case hfile.DeleteFamily:
			qualifier = ""
		}
		e.stamped(name, key, "a", qualifier, later, start, value)
	}
	for step := range 120 {
		key, column := fmt.Sprint("k", dice.IntN(len(starts))), columns[dice.IntN(len(columns))]
		r := rowOf(key, column, string(bigEndian(uint64(step))), "n", string(bigEndian(uint64(step))))
		before, _ := tab.Get(ctx, r.Key)
		action := dice.IntN(13)
		switch {
		case action == 0:
			e.load(tab, r)
		case action < 4:
			e.ok(tab.Put(ctx, r))
		case action < 6:
			done, err := tab.PutIf(ctx, r, column, before.Value(column))
			if err != nil || !done {
				t.Fatalf("step %d: a conditional put: %v, %v", step, done, err)
			}
		case action < 10:
			sum, err := tab.Increment(ctx, r.Key, column, 2)
			if err != nil || sum != counter(before.Value(column))+2 {
				t.Fatalf("step %d: the sum is %d after %s: %v", step, sum, text(before), err)
			}
			r = rowOf(key, column, string(bigEndian(uint64(sum))))
		default:
			e.ok(tab.Delete(ctx, r.Key))
			delete(want, key)
			r.Cells = nil
		}
		if r.Cells != nil {
			want.put(r)
		}
		what := fmt.Sprintf("step %d, action %d on %s %s", step, action, key, column)
		e.same(what, e.read(tab.Scan(ctx, table.Query{})), want.scan(table.Query{}))
	}
	e.same("snapshot", e.read(e.snapshot(name).Scan(ctx, table.Query{})), want.scan(table.Query{}))

	e.stamped(name, "last", "a", "n", time.UnixMilli(math.MaxInt64-1), hfile.Put, nil)
	e.fails(tab.Delete(ctx, []byte("last")), "last timestamp")
}

func TestACounterInUseCanBeReset(t *testing.T) {
	t.Parallel()
	e := onHBase(t)
	const start = 1 << 40
	tab, name := e.create(table.None())
	for key, reset := range map[string]func() error{
		"put":    func() error { return tab.Put(t.Context(), rowOf("put", "n", string(bigEndian(0)))) },
		"delete": func() error { return tab.Delete(t.Context(), []byte("delete")) },
	} {
		e.stamped(name, key, "d", "n", time.Now().Add(time.Hour), hfile.Put, bigEndian(start))
		var stop atomic.Bool
		var before, after atomic.Int64 // increments that were applied before the reset, and after it
		var group errgroup.Group
		for range 8 {
			group.Go(func() error {
				for !stop.Load() {
					sum, err := tab.Increment(context.WithoutCancel(t.Context()), []byte(key), "n", 1)
					if err != nil {
						return err
					}
					if sum > start {
						before.Add(1)
					} else {
						after.Add(1)
					}
				}
				return nil
			})
		}
		t.Cleanup(func() { stop.Store(true) })
		reaches := func(n *atomic.Int64) {
			testenv.Eventually(t, "increments", func() error {
				if n.Load() < 50 {
					return fmt.Errorf("%s: only %d", key, n.Load())
				}
				return nil
			})
		}
		reaches(&before)
		e.ok(reset())
		reaches(&after)
		stop.Store(true)
		e.ok(group.Wait())
		e.holds(key, tab, key, "n", string(bigEndian(uint64(after.Load()))))
	}
}

func TestAnEmptyQualifierBringsNoDeletedCellsBack(t *testing.T) {
	t.Parallel()
	e := onHBase(t)
	tab, name := e.createWith(table.None(), table.Family{Name: "f"})
	e.admin.Set(name, "COMPACTION_ENABLED", "false")
	at := func(n int) time.Time { return time.UnixMilli(int64(1000 + n)) }
	for _, key := range []string{"k", "l"} {
		e.stamped(name, key, "f", "gone", at(1), hfile.Put, []byte("x"))
		e.stamped(name, key, "f", "", at(2), hfile.DeleteFamily, nil)
		e.stamped(name, key, "f", "kept", at(3), hfile.Put, []byte("y"))
		for n := 4; n < 7; n++ {
			e.stamped(name, key, "f", "", at(n), hfile.Put, []byte("z"))
		}
	}
	check := func(what string) {
		e.holds(what, tab, "k", "f:", "z", "kept", "y")
		e.same(what, e.read(tab.Scan(t.Context(), table.Query{Columns: []string{"gone"}})), nil)
		e.same(what, e.read(tab.Scan(t.Context(), table.Query{Columns: []string{"gone", "kept"}, Reverse: true})),
			texts([]table.Row{rowOf("l", "kept", "y"), rowOf("k", "kept", "y")}))
	}
	check("in memory")
	e.admin.Flush(name)
	check("in a file")
}
