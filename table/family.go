package table

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// Family is a group of columns with its own settings. The column "stats:views"
// is in the family stats, and a column that names none is in the table's first.
type Family struct {
	// Name has up to 127 letters, digits, '_', '.' and '-'. A table's only family may go without.
	Name string
	// Compression is none, which is the default, gz, snappy, lz4 or zstd.
	// Pebble compresses a table as a whole: with zstd if any family asks for gz or zstd, and otherwise with snappy.
	Compression string
	// TTL is how long a cell lasts once written, rounded up to seconds. Zero is for ever.
	TTL time.Duration
	// Versions is how many values of a cell HBase keeps, 1 by default. Reads
	// return the newest, which is the only one that Pebble keeps.
	Versions int
}

// maxTTL is just under the number of seconds that means "for ever" to HBase.
const maxTTL = (math.MaxInt32 - 1) * time.Second

var familyName = regexp.MustCompile(`^\w[\w.-]{0,126}$`)

// Families returns the table's families, the one for columns that name none first.
func (t *Table) Families() []Family {
	schema := t.engine.Schema()
	var families []Family
	for _, f := range schema.Families {
		at := len(families)
		if f.Name == schema.Home {
			at = 0
		}
		families = slices.Insert(families, at, Family(f))
	}
	return families
}

func newSchema(families []Family) (engine.Schema, error) {
	if len(families) == 0 {
		return engine.DefaultSchema(), nil
	}
	schema := engine.Schema{Prefixed: len(families) > 1 || families[0].Name != ""}
	var errs []error
	for _, f := range families {
		if !schema.Prefixed {
			f.Name = engine.DefaultFamily
		}
		f.Compression = strings.ToLower(cmp.Or(f.Compression, "none"))
		errs = append(errs, f.check())
		if schema.Family(f.Name) != nil {
			errs = append(errs, fmt.Errorf("family %.140q is given twice", f.Name))
		}
		f.TTL, f.Versions = wholeSeconds(f.TTL), max(f.Versions, 1)
		schema.Families = append(schema.Families, engine.Family(f))
	}
	schema.Home = schema.Families[0].Name
	return schema, errors.Join(errs...)
}

func (f Family) check() error {
	var problem string
	switch {
	case !familyName.MatchString(f.Name):
		problem = "a name has 1 to 127 letters, digits, '_', '.' and '-', and starts with neither of the last two"
	case !slices.Contains([]string{"none", "gz", "snappy", "lz4", "zstd"}, f.Compression):
		problem = fmt.Sprintf("compression %.32q is not one of none, gz, snappy, lz4 and zstd", f.Compression)
	case f.TTL < 0 || f.TTL > maxTTL:
		problem = fmt.Sprintf("a TTL cannot be %v; the limit is 68 years", f.TTL)
	case f.Versions < 0 || f.Versions > math.MaxInt32:
		problem = fmt.Sprintf("it cannot keep %d versions", f.Versions)
	default:
		return nil
	}
	return fmt.Errorf("family %.140q: %s", f.Name, problem)
}

// wholeSeconds rounds up.
func wholeSeconds(d time.Duration) time.Duration {
	return max(d, d+time.Second-1).Truncate(time.Second) // max guards against overflow
}

// CheckColumn refuses a column that a person has typed, if what comes before its colon is none of the table's
// families. Writes do not check that: they take such a colon for part of a name in the first family.
func (t *Table) CheckColumn(column string) error {
	return tableError(t.name, checkFamilyOf(t.engine.Schema(), column))
}

func checkFamilyOf(schema *engine.Schema, column string) error {
	family, _, named := strings.Cut(column, ":")
	if !schema.Prefixed || !named || schema.Family(family) != nil {
		return nil
	}
	return fmt.Errorf("%w; if the colon in %.140q is part of the name, write %.140q",
		noFamily(schema, family), column, schema.Home+":"+column)
}

func noFamily(schema *engine.Schema, name string) error {
	var known []string
	for _, f := range schema.Families {
		known = append(known, f.Name)
	}
	return fmt.Errorf("it has no family %.140q, only %s", name, strings.Join(known, ", "))
}

// selection checks the families and columns that q chooses.
func (q Query) selection(schema *engine.Schema) (engine.Selection, error) {
	var only engine.Selection
	for _, name := range q.Families {
		if schema.Family(name) == nil {
			return only, noFamily(schema, name)
		}
	}
	only.Families = slices.Compact(slices.Sorted(slices.Values(q.Families)))
	for _, column := range q.Columns {
		if column == "" {
			return only, errors.New("a scan's column has no name")
		}
		if err := checkFamilyOf(schema, column); err != nil {
			return only, err
		}
		family, _ := schema.Split(column)
		if !slices.Contains(only.Families, family) {
			only.Columns = append(only.Columns, schema.Shortest(column))
		}
	}
	slices.Sort(only.Columns)
	only.Columns = slices.Compact(only.Columns)
	return only, nil
}

// storedCells returns cells as an engine takes them: under their shortest names,
// sorted, and with the last value for each. It never changes them; if it must
// make a copy, it does so in *room.
func storedCells(schema *engine.Schema, cells []Cell, room *[]Cell) []Cell {
	long := func(c Cell) bool { return len(schema.Shortest(c.Column)) < len(c.Column) }
	if engine.Ordered(cells) && (!schema.Prefixed || !slices.ContainsFunc(cells, long)) {
		return cells
	}
	*room = append((*room)[:0], cells...)
	for i, c := range cells {
		(*room)[i].Column = schema.Shortest(c.Column)
	}
	return engine.Normalize(*room)
}
