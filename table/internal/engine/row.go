package engine

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"
)

// Cell is the same type as table.Cell, so that rows cross the seam uncopied.
type Cell = struct {
	Column string
	Value  []byte
}

// Row is a stored key with its cells, sorted by column.
type Row struct {
	Key   []byte
	Cells []Cell
}

var errBadCells = errors.New("a stored row is corrupt")

// Ordered reports whether cells are sorted by column, with no column repeated.
func Ordered(cells []Cell) bool {
	for i := 1; i < len(cells); i++ {
		if cells[i-1].Column >= cells[i].Column {
			return false
		}
	}
	return true
}

// Normalize sorts cells by column, in place, and keeps the last of each. Those in order are not written to.
func Normalize(cells []Cell) []Cell {
	if Ordered(cells) {
		return cells
	}
	slices.Reverse(cells)
	slices.SortStableFunc(cells, func(a, b Cell) int { return strings.Compare(a.Column, b.Column) })
	return slices.CompactFunc(cells, func(a, b Cell) bool { return a.Column == b.Column })
}

// Find returns a column's value.
func Find(cells []Cell, column string) (value []byte, ok bool) {
	for _, c := range cells {
		if c.Column == column {
			return c.Value, true
		}
	}
	return nil, false
}

// AppendCells encodes each column and value behind its length. Pebble tables
// store this form. Encodings may be concatenated.
func AppendCells(dst []byte, cells []Cell) []byte {
	for _, c := range cells {
		dst = append(binary.AppendUvarint(dst, uint64(len(c.Column))), c.Column...)
		dst = append(binary.AppendUvarint(dst, uint64(len(c.Value))), c.Value...)
	}
	return dst
}

// NextCell splits the first cell off an encoding.
func NextCell(b []byte) (column, value, rest []byte, err error) {
	column, b, _ = CutField(b) // a failure leaves no bytes, and so fails the next too
	value, rest, ok := CutField(b)
	if !ok {
		return nil, nil, nil, errBadCells
	}
	return column, value, rest, nil
}

// CutField splits off bytes that follow their length.
func CutField(b []byte) (field, rest []byte, ok bool) {
	n, w := binary.Uvarint(b)
	if w <= 0 || n > uint64(len(b)-w) {
		return nil, nil, false
	}
	end := w + int(n)
	return b[w:end:end], b[end:], true
}

// DecodeCells appends the cells of an encoding to dst. Their values point into b.
func DecodeCells(dst []Cell, b []byte, names *Names) ([]Cell, error) {
	for i := 0; len(b) > 0; i++ {
		column, value, rest, err := NextCell(b)
		if err != nil {
			return nil, err
		}
		dst, b = append(dst, Cell{Column: names.At(i, column), Value: value}), rest
	}
	return dst, nil
}

// Flatten reduces concatenated encodings, oldest first, to one with the newest value of each column.
func Flatten(b []byte) ([]byte, error) {
	cells, err := DecodeCells(nil, b, new(Names))
	return AppendCells(nil, Normalize(cells)), err
}

// Names saves a string for each cell read: most rows have the columns of the row before.
type Names struct {
	last [64]string
}

// At returns column, the i-th of its row, as a string.
func (n *Names) At(i int, column []byte) string {
	last := &n.last[i%len(n.last)]
	if *last != string(column) {
		*last = string(column)
	}
	return *last
}
