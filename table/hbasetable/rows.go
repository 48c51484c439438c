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
)

// rowBuilder turns HBase's cells into a row's.
type rowBuilder struct {
	schema   *schema
	only     engine.Selection
	versions bool // whether to pack each cell as a version

	names engine.Names
	cells []engine.Cell
	mixed bool // whether the columns may be out of order
}

func newRowBuilder(s *schema, span engine.Span) rowBuilder {
	return rowBuilder{schema: s, only: span.Only, versions: !span.VersionsAt.IsZero()}
}

// add appends a cell if it is wanted, under the shortest column that maps back to it.
func (b *rowBuilder) add(c *hfile.Cell, expires int64) {
	column := b.names.At(len(b.cells), c.Qualifier)
	if string(c.Family) != b.schema.Home || b.schema.Prefixed && !b.schema.Bare(column) {
		column, b.mixed = string(c.Family)+":"+column, true
	}
	switch {
	case !b.only.All() && !b.only.Has(&b.schema.Schema, column):
	case b.versions:
		v := engine.Version{Column: column, Time: c.Timestamp, Expires: expires, Type: byte(c.Type), Tags: c.Tags}
		v.Value = c.Value
		b.cells, b.mixed = append(b.cells, v.Pack()), true
	default:
		b.cells = append(b.cells, engine.Cell{Column: column, Value: c.Value})
	}
}

// take returns the cells, which are valid until the next add, and starts a new row.
func (b *rowBuilder) take() []engine.Cell {
	cells := b.cells
	if b.mixed {
		cells = engine.Normalize(cells)
	}
	b.cells, b.mixed = b.cells[:0], false
	return cells
}

// unpack turns a packed version back into HBase's cell.
func (s *schema) unpack(key []byte, packed engine.Cell) hfile.Cell {
	v := engine.Unpack(packed)
	c := s.place(v.Column).cell(key, v.Time, hfile.Type(v.Type))
	c.Value, c.Tags = v.Value, v.Tags
	return c
}

// doubts are the cells of a live read that may have been deleted.
//
// A family's delete markers are filed under the empty qualifier. When a server
// skips the rest of that column, it skips the markers too, and then returns
// cells that they hide. Those are older than the value that it stopped at.
type doubts struct {
	unnamed hfile.Cell // the last cell with no qualifier
	cells   []hfile.Cell
}

// note takes every cell of the read, in order.
func (d *doubts) note(c *hfile.Cell) {
	u := &d.unnamed
	if len(c.Qualifier) == 0 {
		*u = *c
	} else if c.Timestamp < u.Timestamp && bytes.Equal(c.Family, u.Family) && bytes.Equal(c.Row, u.Row) {
		d.cells = append(d.cells, *c)
	}
}

// resolve reads the markers of the rows in doubt, and removes from rows what they hide.
func (d *doubts) resolve(ctx context.Context, h *handle, rows []engine.Row) ([]engine.Row, error) {
	if len(d.cells) == 0 {
		return rows, nil
	}
	keys := make([]engine.Row, len(d.cells))
	for i, c := range d.cells {
		keys[i].Key = c.Row
	}
	markers, err := h.getRaw(ctx, distinct(keys), &pb.Get{
		MaxVersions: new(uint32(math.MaxInt32)),
		Filter: &pb.Filter{
			Name:             new("org.apache.hadoop.hbase.filter.ColumnRangeFilter"),
			SerializedFilter: hbase.Encode(&pb.ColumnRangeFilter{MaxColumn: []byte{0}}),
		},
	})
	if err != nil {
		return nil, err
	}
	type rowColumn struct {
		key    string
		column place
	}
	deleted := map[rowColumn]bool{}
	for i, c := range d.cells {
		deleted[rowColumn{string(c.Row), placeOf(&d.cells[i])}] = hidden(&d.cells[i], markers[string(c.Row)])
	}
	for i, row := range rows {
		rows[i].Cells = slices.DeleteFunc(row.Cells, func(c engine.Cell) bool {
			return deleted[rowColumn{string(row.Key), h.schema.place(c.Column)}]
		})
	}
	return slices.DeleteFunc(rows, func(row engine.Row) bool { return len(row.Cells) == 0 }), nil
}

// forget drops the doubts about all rows but one, which has yet to arrive in full.
func (d *doubts) forget(except []byte) {
	d.cells = slices.DeleteFunc(d.cells, func(c hfile.Cell) bool { return !bytes.Equal(c.Row, except) })
}
