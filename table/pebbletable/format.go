package pebbletable

import (
	"encoding/binary"
	"slices"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// rowFormat is how a table's rows are stored: as engine.AppendCells encodes
// them, but in a family with a TTL each value follows the time of its write.
// Times are in milliseconds.
type rowFormat struct {
	schema  *engine.Schema
	expires bool // whether any family has a TTL
}

const stampSize = 8

func newRowFormat(schema *engine.Schema) rowFormat {
	return rowFormat{schema, slices.ContainsFunc(schema.Families, func(f engine.Family) bool { return f.TTL > 0 })}
}

func (f rowFormat) ttl(column string) int64 {
	if !f.expires {
		return 0
	}
	return f.schema.FamilyOf(column).TTL.Milliseconds()
}

// appendCells encodes cells that are written at a time.
func (f rowFormat) appendCells(dst []byte, cells []engine.Cell, written int64) []byte {
	for i, c := range cells {
		if f.ttl(c.Column) == 0 {
			dst = engine.AppendCells(dst, cells[i:i+1])
			continue
		}
		dst = append(binary.AppendUvarint(dst, uint64(len(c.Column))), c.Column...)
		dst = binary.AppendUvarint(dst, uint64(stampSize+len(c.Value)))
		dst = append(binary.BigEndian.AppendUint64(dst, uint64(written)), c.Value...)
	}
	return dst
}

// version reads a stored cell. It has no time, since a column has only one version.
func (f rowFormat) version(c engine.Cell) engine.Version {
	v := engine.Version{Column: c.Column, Value: c.Value, Expires: engine.Never}
	if ttl := f.ttl(c.Column); ttl > 0 && len(c.Value) >= stampSize {
		v.Expires, v.Value = int64(binary.BigEndian.Uint64(c.Value))+ttl, c.Value[stampSize:]
	}
	return v
}

// visible turns stored cells, in place, into those that span asks for.
func (f rowFormat) visible(cells []engine.Cell, span engine.Span, now int64) []engine.Cell {
	kept := cells[:0]
	for _, c := range cells {
		v := f.version(c)
		switch {
		case v.Expires < now || !span.Only.Has(f.schema, c.Column):
		case span.VersionsAt.IsZero():
			kept = append(kept, engine.Cell{Column: c.Column, Value: v.Value})
		default:
			kept = append(kept, v.Pack())
		}
	}
	return engine.Normalize(kept)
}

type rowFunc = func(key, cells []byte) error

// loading returns a function that takes a load's rows, and gives them to add as they are stored.
func (f rowFormat) loading(add rowFunc, versions bool, now int64) rowFunc {
	if !f.expires && !versions {
		return add
	}
	var (
		names engine.Names
		cells []engine.Cell
		row   []byte
	)
	return func(key, encoded []byte) (err error) {
		cells, err = engine.DecodeCells(cells[:0], encoded, &names)
		if err != nil {
			return err
		}
		if !versions {
			row = f.appendCells(row[:0], cells, now)
			return add(key, row)
		}
		row = row[:0]
		for _, c := range cells {
			v := engine.Unpack(c)
			row = f.appendCells(row, []engine.Cell{{Column: v.Column, Value: v.Value}}, v.Expires-f.ttl(v.Column))
		}
		flat, err := engine.Flatten(row) // unpacked, the columns may sort otherwise
		if err != nil {
			return err
		}
		return add(key, flat)
	}
}
