package journal

import (
	"context"
	"slices"
	"sync"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/hll"
	"github.com/heatsink/heatsink/internal/tally"
	"github.com/heatsink/heatsink/table"
)

const (
	// callsAtOnce hides the round trips, and lets the engine share syncs of its log.
	callsAtOnce = 32
	// rowsAtOnce are read for each look at the journal.
	rowsAtOnce = 1024
	// A row with this many marks drops those that are no longer needed.
	maxMarks = 8
)

func (b *backend) mergeVisitors(ctx context.Context, c *tally.Cell) error {
	for done := c.Visitors == nil; !done; {
		row, err := b.get(ctx, cellKey(*c))
		if err != nil {
			return err
		}
		stored := row.Value(columnVisitors)
		union, err := hll.Union(stored, c.Visitors)
		if union == nil {
			return c.Blame(err)
		}
		row.Cells = []table.Cell{{Column: columnVisitors, Value: union}}
		done, err = b.table.PutIf(ctx, row, columnVisitors, stored)
		if err != nil {
			return err
		}
	}
	return nil
}

// change is a journal's cell on its way to its row.
type change struct {
	tally.Cell
	stored totals // as last read
	done   bool
}

// settlement is one attempt to settle a flush.
type settlement struct {
	*backend
	flush   mark
	cleared sync.Map // marks whose journal is known to be cleared, which stays so
}

// settle returns nil once every row has w's journal, if it has one.
//
// A missing mark means "not applied" only while the journal is there. Otherwise:
// A reads the journal and stalls, B settles and clears it, C drops the mark from
// a row, and A finds none and adds again. So A reads the rows first, then checks
// the journal, and puts each row only if it has not changed since.
func (b *backend) settle(ctx context.Context, w writer) error {
	if !w.pending() {
		return nil
	}
	changes, err := decodeJournal(w)
	if err != nil {
		return err
	}
	s := &settlement{backend: b, flush: w.mark()}
	for todo := range slices.Chunk(changes, rowsAtOnce) {
		for len(todo) > 0 {
			if err := async.Each(ctx, todo, callsAtOnce, s.read); err != nil {
				return err
			}
			cleared, err := s.isCleared(ctx, s.flush)
			if cleared || err != nil {
				return err
			}
			if err := async.Each(ctx, todo, callsAtOnce, s.write); err != nil {
				return err
			}
			todo = slices.DeleteFunc(todo, func(c change) bool { return c.done })
		}
	}
	_, err = b.swap(ctx, w, writer{Record: w.Record}) // if the row has changed, someone else cleared it
	return err
}

func (s *settlement) isCleared(ctx context.Context, m mark) (bool, error) {
	if _, ok := s.cleared.Load(m); ok {
		return true, nil
	}
	w, err := s.writer(ctx, m.writer)
	if err != nil || w.pending() && w.mark() == m {
		return false, err
	}
	s.cleared.Store(m, nil)
	return true, nil
}

func (s *settlement) read(ctx context.Context, c *change) error {
	row, err := s.get(ctx, cellKey(c.Cell))
	if err != nil {
		return err
	}
	c.stored, err = decodeTotals(row)
	c.done = slices.Contains(c.stored.marks, s.flush)
	return c.Blame(err)
}

func (s *settlement) write(ctx context.Context, c *change) (err error) {
	if c.done {
		return nil
	}
	next := totals{
		version: c.stored.version + 1, marks: []mark{s.flush},
		count: c.stored.count + c.Count, sum: c.stored.sum + c.Sum,
	}
	for _, m := range c.stored.marks {
		drop := m.writer == s.flush.writer // a writer settles one flush before it commits the next
		if !drop && len(c.stored.marks) >= maxMarks {
			drop, err = s.isCleared(ctx, m)
			if err != nil {
				return err
			}
		}
		if !drop {
			next.marks = append(next.marks, m)
		}
	}
	c.done, err = s.table.PutIf(ctx, next.row(cellKey(c.Cell)), columnMarks, c.stored.encodeMarks())
	return err
}
