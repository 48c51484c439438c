package hbasetable

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// snapshotCursor reads a snapshot's files, one region at a time.
type snapshotCursor struct {
	snapshot *snapshot
	span     engine.Span
	regions  []snapshotRegion // still to be opened, in the order of the scan
	now      time.Time        // for TTLs

	stores []*store    // of the open region, one for each family; nil if none is open
	left   engine.Span // of the open region
	page   *engine.Page
	row    rowBuilder
}

func (s *snapshot) Scan(span engine.Span) engine.Cursor {
	c := &snapshotCursor{snapshot: s, span: span, now: cmp.Or(span.VersionsAt, time.Now())}
	c.row = newRowBuilder(s.schema, span)
	for _, r := range s.regions {
		if !span.Clip(r.start, r.end).Empty() {
			c.regions = append(c.regions, r)
		}
	}
	if span.Reverse {
		slices.Reverse(c.regions)
		span.PageRows, span.PageBytes = math.MaxInt, math.MaxInt // each step back sets its own end
	}
	c.page = engine.NewPage(span)
	return c
}

func (c *snapshotCursor) Next(ctx context.Context) ([]engine.Row, error) {
	for {
		if c.stores == nil {
			if len(c.regions) == 0 {
				return nil, nil
			}
			if err := c.openRegion(); err != nil {
				return nil, err
			}
		}
		step := c.forward
		if c.span.Reverse {
			step = c.back
		}
		more, err := step(ctx)
		if err != nil {
			return nil, err
		}
		if !more {
			c.Close()
		}
		rows := c.page.Take()
		if len(rows) > 0 {
			if c.span.Reverse {
				slices.Reverse(rows)
			}
			return rows, nil
		}
	}
}

func (c *snapshotCursor) openRegion() error {
	region := c.regions[0]
	c.regions, c.left, c.stores = c.regions[1:], c.span.Clip(region.start, region.end), []*store{}
	for _, family := range region.families {
		if !c.span.Only.Touches(c.snapshot.Schema(), family.name) {
			continue
		}
		policy, err := readPolicy(c.snapshot.schema, family.name, c.now)
		if err != nil {
			return err
		}
		s := &store{policy: policy}
		c.stores = append(c.stores, s)
		for _, f := range family.files {
			file, err := c.snapshot.root.open(f)
			if err != nil {
				return err
			}
			s.files = append(s.files, file)
		}
	}
	if c.span.Reverse {
		return nil
	}
	return c.seek(c.left)
}

func (c *snapshotCursor) seek(span engine.Span) error {
	for _, s := range c.stores {
		if err := s.seek(span); err != nil {
			return err
		}
	}
	return nil
}

// forward fills the page, and reports whether there may be more rows before the end that seek set.
func (c *snapshotCursor) forward(ctx context.Context) (more bool, err error) {
	for n := 0; !c.page.Full(); n++ {
		if n%1024 == 0 && ctx.Err() != nil {
			return false, context.Cause(ctx)
		}
		var key []byte
		for _, s := range c.stores {
			if row := s.row(); row != nil && (key == nil || bytes.Compare(row, key) < 0) {
				key = row
			}
		}
		if key == nil {
			return false, nil
		}
		for _, s := range c.stores {
			if err := s.readRow(key, &c.row); err != nil {
				return false, err
			}
		}
		cells := c.row.take()
		if len(cells) > 0 {
			c.page.Add(key, cells)
		}
	}
	return true, nil
}

// back fills the page with the last rows that are left, in ascending order. Files
// can only be decoded forwards, so it steps back by their indexes to a row that
// is no more than a few blocks from the end in any of them.
func (c *snapshotCursor) back(ctx context.Context) (more bool, err error) {
	const usualBlock = 64 << 10
	blocks := max(min(c.span.PageBytes/usualBlock/2, c.span.PageRows/256), 1)
	step := c.left
	for _, s := range c.stores {
		for _, f := range s.files {
			row, err := f.RowBefore(step.To, blocks)
			if err != nil {
				return false, f.wrap(err)
			}
			step = step.Clip(row, nil)
		}
	}
	if err := c.seek(step); err != nil {
		return false, err
	}
	_, err = c.forward(ctx)
	c.left.To = bytes.Clone(step.From)
	return !bytes.Equal(step.From, c.left.From), err
}

func (c *snapshotCursor) Close() {
	for _, s := range c.stores {
		for _, f := range s.files {
			f.close()
		}
	}
	c.stores = nil
}
