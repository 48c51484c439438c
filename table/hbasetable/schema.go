package hbasetable

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tsuna/gohbase/pb"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hfile"
)

const (
	// recordKey is the table attribute that holds a record, and so travels with snapshots and clones.
	recordKey     = "heatsink"
	recordVersion = 1
	// createdFamily is short because HBase stores it in every cell.
	createdFamily = "d"
)

// record is what Heatsink stores with a table, as JSON.
type record struct {
	Version int    `json:"version"`
	Salt    string `json:"salt"`
	// Family holds the columns that name none.
	Family  string `json:"family"`
	Adopted bool   `json:"adopted,omitempty"`
	// Root is hbase.rootdir. The master does not tell it, and a snapshot scan must not ask a region server.
	Root string `json:"root,omitempty"`
}

func (r record) store(descriptor *pb.TableSchema) error {
	r.Version = recordVersion
	value, err := json.Marshal(r)
	descriptor.Attributes = append(
		slices.DeleteFunc(descriptor.Attributes, func(a *pb.BytesBytesPair) bool { return string(a.First) == recordKey }),
		&pb.BytesBytesPair{First: []byte(recordKey), Second: value})
	return err
}

func attribute(attributes []*pb.BytesBytesPair, key string) string {
	for _, a := range attributes {
		if string(a.First) == key {
			return string(a.Second)
		}
	}
	return ""
}

// schema maps columns to HBase's families and qualifiers.
type schema struct {
	record
	descriptor *pb.TableSchema
	// prefixes are the families that "family:name" can choose. A table created
	// here has none, so that a colon is as plain a character as on Pebble.
	prefixes []string
}

func newSchema(descriptor *pb.TableSchema) (*schema, error) {
	var families []string
	for _, f := range descriptor.GetColumnFamilies() {
		families = append(families, string(f.Name))
	}
	if len(families) == 0 {
		return nil, errors.New("it has no column family")
	}
	s := &schema{descriptor: descriptor, record: record{Family: slices.Min(families), Adopted: true}}
	if stored := attribute(descriptor.Attributes, recordKey); stored != "" {
		s.record = record{}
		if err := json.Unmarshal([]byte(stored), &s.record); err != nil {
			return nil, fmt.Errorf("its %q attribute is corrupt: %w", recordKey, err)
		}
		if s.Version != recordVersion {
			return nil, fmt.Errorf("it has format version %d, and this Heatsink reads version %d", s.Version, recordVersion)
		}
	}
	if s.Adopted || len(families) > 1 {
		s.prefixes = families
	}
	return s, nil
}

// split returns where a column is stored.
func (s *schema) split(column string) (family, qualifier string) {
	if family, qualifier, ok := strings.Cut(column, ":"); ok && slices.Contains(s.prefixes, family) {
		return family, qualifier
	}
	return s.Family, column
}

// rowBuilder turns HBase's cells into a row's.
type rowBuilder struct {
	schema *schema
	names  engine.Names
	cells  []engine.Cell
	mixed  bool // whether some column has a prefix, and so may be out of order
}

// add appends a cell under the shortest column that split maps back to it.
func (b *rowBuilder) add(c *hfile.Cell) {
	column := b.names.At(len(b.cells), c.Qualifier)
	bare := string(c.Family) == b.schema.Family
	if bare && b.schema.prefixes != nil {
		_, qualifier := b.schema.split(column)
		bare = qualifier == column && column != "" // a column needs a name
	}
	if !bare {
		column, b.mixed = string(c.Family)+":"+column, true
	}
	b.cells = append(b.cells, engine.Cell{Column: column, Value: c.Value})
}

// take returns the cells, which are valid until the next add, and starts a new row.
func (b *rowBuilder) take() []engine.Cell {
	cells := b.cells
	if b.mixed {
		cells = engine.NormalizeInPlace(cells)
	}
	b.cells, b.mixed = b.cells[:0], false
	return cells
}
