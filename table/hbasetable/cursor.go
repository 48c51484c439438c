package hbasetable

import (
	"bytes"
	"context"

	"github.com/tsuna/gohbase/pb"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hbase"
	"github.com/heatsink/heatsink/table/internal/hfile"
	"github.com/heatsink/heatsink/table/internal/wire"
)

// cursor scans the live table, region by region. All it needs to carry on is
// span, so after any failure it opens a new scanner behind the last whole row.
type cursor struct {
	table *handle
	span  engine.Span // what is left
	done  bool

	region  hbase.Region
	scanner *hbase.Scanner // nil between regions and after a failure

	page *engine.Page
	key  []byte // of the row whose cells are in row; nil if there is none
	row  rowBuilder
}

func (h *handle) Scan(span engine.Span) engine.Cursor {
	return &cursor{table: h, span: span, page: engine.NewPage(span), row: rowBuilder{schema: h.schema}}
}

func (c *cursor) Next(ctx context.Context) (rows []engine.Row, err error) {
	for len(rows) == 0 && err == nil && !c.done && !c.span.Empty() {
		err = c.table.client.Retry(ctx, c.table.name, func() (err error) {
			if rows, err = c.fetch(ctx); err != nil {
				c.Close()
			}
			return err
		})
	}
	return rows, err
}

// fetch makes one request, which may bring no whole row.
func (c *cursor) fetch(ctx context.Context) ([]engine.Row, error) {
	if c.scanner == nil {
		if err := c.open(ctx); err != nil {
			return nil, err
		}
	}
	block, partial, err := c.scanner.Next(ctx, c.span.PageRows)
	if err != nil {
		return nil, err
	}
	var cell hfile.Cell
	for len(block) > 0 {
		if block, err = hbase.NextCell(&cell, block); err != nil {
			return nil, err
		}
		if !bytes.Equal(cell.Row, c.key) {
			c.endRow()
			c.key = cell.Row
		}
		c.row.add(&cell)
	}
	if !partial {
		c.endRow()
	}
	rows := c.page.Take()
	if len(rows) > 0 {
		c.span.After(rows[len(rows)-1].Key)
	}
	if c.scanner.Done() {
		c.scanner = nil
		if c.span.Reverse {
			c.span.To, c.done = c.region.Start, len(c.region.Start) == 0
		} else {
			c.span.From, c.done = c.region.End, len(c.region.End) == 0
		}
	}
	return rows, nil
}

func (c *cursor) endRow() {
	if c.key != nil {
		c.page.Add(c.key, c.row.take())
		c.key = nil
	}
}

func (c *cursor) open(ctx context.Context) error {
	regions, err := c.table.regions(ctx)
	if err != nil {
		return err
	}
	// Fields of Scan that came after gohbase.
	const includeStart, includeStop = 21, 22
	scan := &pb.Scan{MaxResultSize: new(uint64(c.span.PageBytes))}
	if c.span.Reverse {
		i := len(regions) - 1
		if len(c.span.To) > 0 {
			if i = hbase.Locate(regions, c.span.To); bytes.Equal(regions[i].Start, c.span.To) {
				i--
			}
		}
		c.region, scan.Reversed, scan.StopRow = regions[i], new(true), c.span.From
		fields := wire.Builder(nil).Uint(includeStop, 1)
		if !bytes.Equal(c.span.To, c.region.End) {
			scan.StartRow, fields = c.span.To, fields.Uint(includeStart, 0)
		}
		hbase.With(scan, fields)
	} else {
		c.region, scan.StartRow, scan.StopRow = regions[hbase.Locate(regions, c.span.From)], c.span.From, c.span.To
		// Behind a longest key, the next possible one is too long to send.
		if before, ok := bytes.CutSuffix(c.span.From, []byte{0}); ok && len(c.span.From) > hfile.MaxRow {
			scan.StartRow = before
			hbase.With(scan, wire.Builder(nil).Uint(includeStart, 0))
		}
	}
	c.scanner = c.table.client.Scan(c.region, scan)
	return nil
}

// Close drops the scanner and any part of a row that it had sent.
func (c *cursor) Close() {
	if c.scanner != nil {
		c.scanner.Close()
	}
	c.scanner, c.key = nil, nil
	c.row.take()
}
