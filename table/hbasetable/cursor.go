package hbasetable

import (
	"bytes"
	"context"
	"math"
	"slices"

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
	// rawSince, if set, asks for markers too, and only for what has at least this timestamp.
	rawSince int64

	region  hbase.Region
	scanner *hbase.Scanner // nil between regions and after a failure

	page   *engine.Page
	key    []byte // of the row whose cells are in row; nil if there is none
	row    rowBuilder
	last   []byte // the key of the last whole row of this request
	doubts doubts
}

func (h *handle) Scan(span engine.Span) engine.Cursor { return h.newCursor(span) }

func (h *handle) newCursor(span engine.Span) *cursor {
	return &cursor{table: h, span: span, page: engine.NewPage(span), row: newRowBuilder(h.schema, span)}
}

func (c *cursor) Next(ctx context.Context) (rows []engine.Row, err error) {
	for len(rows) == 0 && err == nil && !c.done && !c.span.Empty() {
		err = c.table.client.Retry(ctx, c.table.name, func() (err error) {
			rows, err = c.fetch(ctx)
			if err != nil {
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
		block, err = hbase.NextCell(&cell, block)
		if err != nil {
			return nil, err
		}
		if !bytes.Equal(cell.Row, c.key) {
			c.endRow()
			c.key = cell.Row
		}
		if !c.row.versions {
			c.doubts.note(&cell)
		}
		c.row.add(&cell, engine.Never)
	}
	if !partial {
		c.endRow()
	}
	rows, err := c.doubts.resolve(ctx, c.table, c.page.Take())
	if err != nil {
		return nil, err
	}
	c.doubts.forget(c.key)
	if c.last != nil {
		c.span.After(c.last)
		c.last = nil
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
	if c.key == nil {
		return
	}
	cells := c.row.take()
	if len(cells) > 0 {
		c.page.Add(c.key, cells)
	}
	c.key, c.last = nil, c.key
}

func (c *cursor) open(ctx context.Context) error {
	regions, err := c.table.regions(ctx)
	if err != nil {
		return err
	}
	// Fields of Scan that came after gohbase.
	const includeStart, includeStop = 21, 22
	scan := &pb.Scan{MaxResultSize: new(uint64(c.span.PageBytes)), Column: c.table.schema.columns(c.span.Only)}
	if c.rawSince != 0 {
		scan.Attribute, scan.TimeRange = raw(), since(c.rawSince)
	} else if c.row.versions {
		scan.MaxVersions = new(uint32(math.MaxInt32))
	}
	if c.span.Reverse {
		i := len(regions) - 1
		if len(c.span.To) > 0 {
			i = hbase.Locate(regions, c.span.To)
			if bytes.Equal(regions[i].Start, c.span.To) {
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

// columns tells a server which cells to read.
func (s *schema) columns(only engine.Selection) []*pb.Column {
	var columns []*pb.Column
	for _, family := range only.Families {
		columns = append(columns, &pb.Column{Family: []byte(family)})
	}
	for _, column := range only.Columns {
		family, qualifier := s.Split(column)
		i := slices.IndexFunc(columns, func(c *pb.Column) bool { return string(c.Family) == family })
		if i < 0 {
			i, columns = len(columns), append(columns, &pb.Column{Family: []byte(family)})
			if s.Prefixed { // the empty qualifier shows which cells are in doubt
				columns[i].Qualifier = [][]byte{{}}
			}
		}
		columns[i].Qualifier = append(columns[i].Qualifier, []byte(qualifier))
	}
	return columns
}

// Close drops the scanner and any part of a row that it had sent.
func (c *cursor) Close() {
	if c.scanner != nil {
		c.scanner.Close()
	}
	c.scanner, c.key, c.last, c.doubts = nil, nil, nil, doubts{}
	c.row.take()
}
