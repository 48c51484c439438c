package table

import (
	"errors"
	"fmt"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// HBase's limits, which hold on every engine so that data can move between them.
const (
	maxKey = 32766   // leaves room for the salt
	maxRow = 8 << 20 // below the 10 MiB that a region server accepts for a cell
)

// Cell is one named value of a row. A column needs a name but no family; on a table
// with named families, "family:name" chooses one.
type Cell = struct {
	Column string
	Value  []byte
}

// Row is a key with its cells. A key has 1 to 32,766 bytes, and one write to a
// row at most 8 MiB. Rows that are read have their cells sorted by column.
type Row struct {
	Key   []byte
	Cells []Cell
}

// Value returns the value in a column, or nil if the row has no such cell.
func (r Row) Value(column string) []byte {
	value, _ := engine.Find(r.Cells, column)
	return value
}

func (r Row) check() error {
	if err := checkKey(r.Key); err != nil {
		return err
	}
	if len(r.Cells) == 0 {
		return fmt.Errorf("key %.64q has no cells, and a row needs one", r.Key)
	}
	size := 0
	for _, c := range r.Cells {
		// HBase files a row's delete markers under the empty name, and can pass over
		// them when it skips old values there. Deleted cells then come back.
		if c.Column == "" {
			return fmt.Errorf("key %.64q has a cell whose column has no name", r.Key)
		}
		size += len(c.Column) + len(c.Value)
	}
	if size > maxRow {
		return fmt.Errorf("key %.64q has %d bytes of cells; the limit is %d MiB", r.Key, size, maxRow>>20)
	}
	return nil
}

func checkKey(key []byte) error {
	if len(key) == 0 {
		return errors.New("the key is empty")
	}
	if len(key) > maxKey {
		return fmt.Errorf("key %.64q... has %d bytes; the limit is %d", key, len(key), maxKey)
	}
	return nil
}
