package pebbletable

import (
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// cursor opens an iterator for each page, so that a slow caller pins no files
// and cannot keep the store from closing.
type cursor struct {
	use  func(context.Context, func(*store) error) error
	span engine.Span // what is left
	done bool

	page  *engine.Page
	names engine.Names
	cells []engine.Cell
	arena []byte // the block that keys and values are copied into
}

func newCursor(use func(context.Context, func(*store) error) error, span engine.Span) *cursor {
	return &cursor{use: use, span: span, page: engine.NewPage(span)}
}

func (c *cursor) Next(ctx context.Context) (rows []engine.Row, err error) {
	if c.done || c.span.Empty() {
		return nil, nil
	}
	err = c.use(ctx, func(s *store) error {
		bounds := pebble.IterOptions{}
		if len(c.span.From) > 0 {
			bounds.LowerBound = c.span.From
		}
		if len(c.span.To) > 0 {
			bounds.UpperBound = c.span.To
		}
		it, err := s.pebble.NewIter(&bounds)
		if err != nil {
			return err
		}
		if err := errors.Join(c.fill(it), it.Close()); err != nil {
			return err
		}
		rows = c.page.Take()
		s.heat.countReads(rows)
		return nil
	})
	if len(rows) > 0 {
		c.span.After(rows[len(rows)-1].Key)
	}
	return rows, err
}

func (c *cursor) fill(it *pebble.Iterator) error {
	first, next := it.First, it.Next
	if c.span.Reverse {
		first, next = it.Last, it.Prev
	}
	for ok := first(); ok; ok = next() {
		value, err := it.ValueAndErr()
		if err != nil {
			return err
		}
		if c.cells, err = engine.DecodeCells(c.cells[:0], c.copy(value), &c.names); err != nil {
			return err
		}
		if c.page.Add(c.copy(it.Key()), c.cells); c.page.Full() {
			return nil
		}
	}
	c.done = true
	return nil
}

func (c *cursor) copy(b []byte) []byte {
	const maxArena = 32 << 10
	if cap(c.arena)-len(c.arena) < len(b) {
		c.arena = make([]byte, 0, max(len(b), min(4*cap(c.arena), maxArena)))
	}
	c.arena = append(c.arena, b...)
	return c.arena[len(c.arena)-len(b):]
}

func (c *cursor) Close() {}
