package pebbletable

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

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
	for len(rows) == 0 && err == nil && !c.done && !c.span.Empty() {
		err = c.use(ctx, func(s *store) error {
			bounds := pebble.IterOptions{LowerBound: bound(c.span.From), UpperBound: bound(c.span.To)}
			it, err := s.pebble.NewIter(&bounds)
			if err != nil {
				return err
			}
			if err := errors.Join(c.fill(it, s.format), it.Close()); err != nil {
				return err
			}
			rows = c.page.Take()
			s.heat.countReads(rows)
			return nil
		})
	}
	return rows, err
}

// bound returns nil for an open bound, as Pebble needs.
func bound(key []byte) []byte {
	if len(key) == 0 {
		return nil
	}
	return key
}

// maxVisited ends a page whose rows are mostly left out, so that the scan can be cancelled.
const maxVisited = 1 << 16

func (c *cursor) fill(it *pebble.Iterator, format rowFormat) error {
	first, next := it.First, it.Next
	if c.span.Reverse {
		first, next = it.Last, it.Prev
	}
	now := cmp.Or(c.span.VersionsAt, time.Now()).UnixMilli()
	whole := !format.expires && c.span.Only.All() && c.span.VersionsAt.IsZero()
	for ok, visited := first(), 0; ok; ok, visited = next(), visited+1 {
		value, err := it.ValueAndErr()
		if err != nil {
			return err
		}
		if whole {
			value = c.copy(value)
		}
		c.cells, err = engine.DecodeCells(c.cells[:0], value, &c.names)
		if err != nil {
			return err
		}
		if !whole {
			c.cells = format.visible(c.cells, c.span, now)
			for i, cell := range c.cells {
				c.cells[i].Value = slices.Clip(c.copy(cell.Value))
			}
		}
		if len(c.cells) > 0 {
			c.page.Add(c.copy(it.Key()), c.cells)
		}
		if c.page.Full() || visited == maxVisited {
			c.span.After(it.Key())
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
