package engine

import (
	"slices"
	"strings"
	"time"
)

// DefaultFamily is short because HBase stores it in every cell.
const DefaultFamily = "d"

// Family is a group of columns with its settings. It converts to table.Family.
type Family struct {
	Name        string        `json:"name"`
	Compression string        `json:"compression"` // HBase's name, in lower case
	TTL         time.Duration `json:"ttl"`         // 0 is for ever
	Versions    int           `json:"versions"`
}

// Schema maps columns to families and qualifiers.
type Schema struct {
	Families []Family `json:"families"`
	// Home is the family of the columns that name none.
	Home string `json:"home"`
	// Prefixed is whether "family:name" chooses a family. If not, a colon is a plain character.
	Prefixed bool `json:"prefixed"`
}

// DefaultSchema is that of a table created with no families.
func DefaultSchema() Schema {
	return Schema{Home: DefaultFamily, Families: []Family{{Name: DefaultFamily, Compression: "none", Versions: 1}}}
}

// Family returns the family with a name, or nil.
func (s *Schema) Family(name string) *Family {
	for i := range s.Families {
		if s.Families[i].Name == name {
			return &s.Families[i]
		}
	}
	return nil
}

// Split returns where a column is stored.
func (s *Schema) Split(column string) (family, qualifier string) {
	if s.Prefixed {
		family, qualifier, ok := strings.Cut(column, ":")
		if ok && s.Family(family) != nil {
			return family, qualifier
		}
	}
	return s.Home, column
}

// FamilyOf returns the settings that hold for a column.
func (s *Schema) FamilyOf(column string) *Family {
	family, _ := s.Split(column)
	return s.Family(family)
}

// Bare reports whether a qualifier of the home family names its column by itself.
func (s *Schema) Bare(qualifier string) bool {
	_, rest := s.Split(qualifier)
	return !s.Prefixed || rest == qualifier && qualifier != ""
}

// Shortest returns the name under which a column is read back.
func (s *Schema) Shortest(column string) string {
	family, qualifier := s.Split(column)
	if family == s.Home && s.Bare(qualifier) {
		return qualifier
	}
	return column
}

// Selection is the cells that a scan wants. The zero Selection is all of them.
type Selection struct {
	// Both are sorted. Columns have their shortest names, and none is in one of the families.
	Families, Columns []string
}

// All reports whether nothing is left out.
func (s Selection) All() bool { return len(s.Families)+len(s.Columns) == 0 }

// Has reports whether a column is wanted.
func (s Selection) Has(schema *Schema, column string) bool {
	if s.All() {
		return true
	}
	_, named := slices.BinarySearch(s.Columns, column)
	family, _ := schema.Split(column)
	return named || slices.Contains(s.Families, family)
}

// Touches reports whether any column of a family is wanted.
func (s Selection) Touches(schema *Schema, family string) bool {
	return s.All() || slices.Contains(s.Families, family) || slices.ContainsFunc(s.Columns, func(column string) bool {
		in, _ := schema.Split(column)
		return in == family
	})
}
