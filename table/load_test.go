package table_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/heatsink/heatsink/table"
)

func shuffled(rows []table.Row) []table.Row {
	rows = slices.Clone(rows)
	newDice(2).Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	return rows
}

func TestLoadEqualsPut(t *testing.T) {
	onBothWithEachSalt(t, 4, func(e *env, salt table.Salt) {
		rows := numbered(100, 0)
		put, _ := e.create(salt)
		e.ok(put.Put(e.Context(), rows...))
		loaded, _ := e.create(salt)
		for range 2 { // a second run must change nothing
			if stats := e.load(loaded, shuffled(rows)...); stats != (table.LoadStats{Read: 100, Written: 100, Loaded: 100}) {
				e.Fatalf("stats: %+v", stats)
			}
		}
		for _, tab := range []*table.Table{put, loaded} {
			e.same("scan", e.read(tab.Scan(e.Context(), table.Query{})), texts(rows))
			for _, want := range rows {
				got, err := tab.Get(e.Context(), want.Key)
				e.ok(err)
				e.same("get", []string{text(got)}, []string{text(want)})
			}
		}
		stored := e.read(table.Stored(loaded).Scan(e.Context(), table.Query{}))
		if len(stored) != len(rows) {
			e.Fatalf("%d rows are stored", len(stored))
		}
		if !isRandom(salt) {
			e.same("stored keys", stored, e.read(table.Stored(put).Scan(e.Context(), table.Query{})))
		}
	})
}

func TestLoadOfMoreThanFitsInMemory(t *testing.T) {
	onBoth(t, func(e *env) {
		tab, _ := e.create(table.Hash(3))
		rows := append(shuffled(numbered(10_000, 50)), row("k000007", "v", "last"), row("k000007", "extra", "1"))
		want := model{}
		want.put(rows...)
		temp := e.TempDir()
		var reports []table.LoadStats
		stats, err := tab.Load(e.Context(), from(rows), table.LoadOptions{
			Memory: 64 << 10, TempDir: temp, Progress: func(s table.LoadStats) { reports = append(reports, s) },
		})
		e.ok(err)
		e.same("scan", e.read(tab.Scan(e.Context(), table.Query{})), want.scan(table.Query{}))
		if stats != (table.LoadStats{Read: 10_002, Written: 10_000, Loaded: 10_000}) || len(reports) < 5 || reports[len(reports)-1] != stats {
			e.Errorf("stats %+v after reports %+v", stats, reports)
		}
		if left, _ := os.ReadDir(temp); len(left) > 0 {
			e.Errorf("left behind: %v", left)
		}
		if stats := e.load(tab); stats != (table.LoadStats{}) {
			e.Errorf("an empty load: %+v", stats)
		}
	})
}

func TestLoadWithABadRowLoadsNothing(t *testing.T) {
	onBoth(t, func(e *env) {
		tab, _ := e.create(table.Hash(2))
		opts := table.LoadOptions{Memory: 64 << 10, TempDir: e.TempDir()}
		_, err := tab.Load(e.Context(), from(append(numbered(5000, 20), row("", "v", "1"))), opts)
		e.fails(err, "nothing was loaded", "row 5001: the key is empty")

		broken := errors.New("line 2 is broken")
		_, err = tab.Load(e.Context(), func(yield func(table.Row, error) bool) {
			_ = yield(row("k", "v", "1"), nil) && yield(table.Row{}, broken)
		}, opts)
		e.is(err, broken)

		opts.TempDir += "/missing"
		_, err = tab.Load(e.Context(), from(numbered(10, 0)), opts)
		e.fails(err, "nothing was loaded", "making room to sort")
		e.same("scan", e.read(tab.Scan(e.Context(), table.Query{})), nil)
	})
}

func TestInterruptedLoadSaysWhatWasLoadedAndRunsAgain(t *testing.T) {
	onBoth(t, func(e *env) {
		tab, _ := e.create(table.Random(12))
		rows := numbered(600, 0)
		interrupt := func(when func(table.LoadStats) bool) (table.LoadStats, error) {
			ctx, cancel := context.WithCancel(e.Context())
			defer cancel()
			stats, err := tab.Load(ctx, from(rows), table.LoadOptions{Progress: func(s table.LoadStats) {
				if when(s) {
					cancel()
				}
			}})
			if visible := len(e.read(tab.Scan(e.Context(), table.Query{}))); int64(visible) != stats.Loaded {
				e.Fatalf("%d rows are visible after %+v", visible, stats)
			}
			return stats, err
		}
		_, err := interrupt(func(s table.LoadStats) bool { return s.Written > 0 })
		e.is(err, context.Canceled)
		e.fails(err, "nothing was loaded")

		stats, err := interrupt(func(s table.LoadStats) bool { return s.Loaded > 0 })
		if e.admin != nil {
			e.fails(err, fmt.Sprintf("%d of 600 rows were loaded", stats.Loaded), "run the load again")
		} else {
			e.ok(err) // Pebble took them all at once
		}
		e.load(tab, rows...)
		if stored := e.read(table.Stored(tab).Scan(e.Context(), table.Query{})); len(stored) != len(rows) {
			e.Fatalf("%d rows are stored after the second run", len(stored))
		}
	})
}

func TestLoadCopesWithRegionsThatSplitMeanwhile(t *testing.T) {
	t.Parallel()
	e := onHBase(t)
	tab, name := e.create(table.Hash(2))
	rows := numbered(400, 0)

	// The load waits, with its files planned, while this goroutine splits both regions.
	planned, split, ended := make(chan struct{}), make(chan struct{}), make(chan struct{})
	var stats table.LoadStats
	var err error
	wait := sync.OnceFunc(func() {
		close(planned)
		select {
		case <-split:
		case <-e.Context().Done():
		}
	})
	go func() {
		defer close(ended)
		stats, err = tab.Load(e.Context(), from(rows), table.LoadOptions{Progress: func(s table.LoadStats) {
			if s.Written > 0 {
				wait()
			}
		}})
	}()
	select {
	case <-planned:
	case <-ended:
		t.Fatalf("the load ended early: %v", err)
	}
	e.admin.Split(name, []byte("\x00k200"))
	e.admin.Split(name, []byte("\x01k100"))
	close(split)
	<-ended

	if e.ok(err); stats != (table.LoadStats{Read: 400, Written: 400, Loaded: 400}) {
		t.Errorf("stats: %+v", stats)
	}
	e.same("scan", e.read(tab.Scan(e.Context(), table.Query{})), texts(rows))
	if files := e.admin.Files(name); len(files) != 4 {
		t.Errorf("want a file for each of 4 regions, got %q", files)
	}
}
