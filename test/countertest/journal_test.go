package countertest

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/internal/tally"
	"github.com/heatsink/heatsink/internal/tally/journal"
	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/test/testenv"
)

// faultyTable is a real table with something in the way of its calls.
type faultyTable struct {
	*table.Table
	get func(key []byte)
	put func(put func() (bool, error)) (bool, error)
}

func (f faultyTable) Get(ctx context.Context, key []byte) (table.Row, error) {
	if f.get != nil {
		f.get(key)
	}
	return f.Table.Get(ctx, key)
}

func (f faultyTable) PutIf(ctx context.Context, row table.Row, column string, want []byte) (bool, error) {
	put := func() (bool, error) { return f.Table.PutIf(context.WithoutCancel(ctx), row, column, want) }
	if f.put == nil {
		return put()
	}
	return f.put(put)
}

func (e *env) table() *table.Table {
	t, err := e.tables.Open(e.Context(), "counts", table.Hash(16))
	e.ok(err)
	return t
}

// A flush of three rows is five puts. After each number of them the writer is
// cut off; then it, its successor or a bystander carries on; then its held puts arrive.
func aJournalSurvivesACrashAtEachStep(e *env) {
	ctx, b := e.Context(), e.backend()
	for puts := range int64(6) {
		for _, heir := range []string{"itself", "successor", "bystander"} {
			name := fmt.Sprint(heir, puts)
			r, cells := tally.Record{Name: name, Owner: 1}, []tally.Cell{e.cell(name+"a", 1), e.cell(name+"b", 2), e.cell(name+"c", 3)}
			_, err := b.Claim(ctx, r)
			e.ok(err)
			var count atomic.Int64
			held := make(chan func() (bool, error), 5)
			r.Seq, r.Next = 1, 42
			e.fails(journal.New(faultyTable{Table: e.table(), put: func(put func() (bool, error)) (bool, error) {
				switch n := count.Add(1); {
				case n < puts:
					return put()
				case n == puts:
					_, _ = put()
				default:
					held <- put
				}
				return false, errLost
			}}).Apply(ctx, r, cells), errLost)
			close(held)

			times := min(puts, 1) // the first put commits
			switch heir {
			case "itself":
				e.ok(b.Apply(ctx, r, cells))
				times = 1
			case "bystander":
				e.ok(b.Sweep(ctx, time.Now()))
				e.totals(map[string]int64{name + "a": times, name + "b": 2 * times, name + "c": 3 * times})
				fallthrough
			case "successor":
				if next, err := b.Claim(ctx, tally.Record{Name: name, Owner: 2}); next != 42*times || err != nil {
					e.Fatalf("%s: the offset is %d, %v", name, next, err)
				}
			}
			for put := range held {
				if done, err := put(); done || err != nil {
					e.Fatalf("%s: a late put gave %v, %v", name, done, err)
				}
			}
			e.totals(map[string]int64{name + "a": times, name + "b": 2 * times, name + "c": 3 * times})
		}
	}
}

// After a crash, the only process left may be one that adds nothing.
func aReaderFinishesAJournal(e *env) {
	ctx, r := e.Context(), tally.Record{Name: e.name, Owner: 1}
	_, err := e.backend().Claim(ctx, r)
	e.ok(err)
	r.Seq++
	e.fails(journal.New(faultyTable{Table: e.table(), put: func(put func() (bool, error)) (bool, error) {
		_, _ = put()
		return false, errLost
	}}).Apply(ctx, r, []tally.Cell{e.cell("k", 7)}), errLost)
	e.totals(map[string]int64{"k": 0})
	reader := e.counter(e.store, counter.Options{})
	testenv.Eventually(e, "the journal to be applied", func() error {
		if n, err := reader.Get(ctx, "k"); n != 7 {
			return errors.Join(err, fmt.Errorf("the total is %d", n))
		}
		return nil
	})
}

// passBy has writers come, add 1 to a key, and go.
func (e *env) passBy(writers int, key string) {
	for range writers {
		c := e.counter(e.store, counter.Options{Split: 1})
		e.ok(c.Add(e.Context(), key, 1))
		e.ok(c.Close(e.Context()))
	}
}

func aStalledSettlerAddsNothing(e *env) {
	ctx, r := e.Context(), tally.Record{Name: e.name, Owner: 1}
	_, err := e.backend().Claim(ctx, r)
	e.ok(err)
	r.Seq++
	stalled, resume, done := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	var gets atomic.Int64
	b := journal.New(faultyTable{Table: e.table(), get: func(key []byte) {
		if key[0] == 'c' && gets.Add(1) == 1 {
			close(stalled)
			<-resume
		}
	}})
	go func() { done <- b.Apply(ctx, r, []tally.Cell{e.cell("k", 1000)}) }()
	<-stalled
	e.passBy(12, "k") // the first settles the journal, and a later one drops its mark
	close(resume)
	e.ok(<-done)
	e.totals(map[string]int64{"k": 1012})
}

func marksAreBounded(e *env) {
	e.passBy(30, "k")
	e.totals(map[string]int64{"k": 30})
	rows := 0
	for row, err := range e.table().Scan(e.Context(), table.Query{Prefix: fmt.Appendf(nil, "c1\x00%c%s", len(e.name), e.name)}) {
		e.ok(err)
		const version, mark = 8, 2 + 16 + 8 + 8
		if rows++; len(row.Value("marks")) > version+8*mark {
			e.Errorf("after 30 writers, the row has %d bytes of marks", len(row.Value("marks")))
		}
	}
	if rows != 1 {
		e.Errorf("%d rows, want 1", rows)
	}
}
