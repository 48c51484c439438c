package rowfile

import (
	"fmt"
	"slices"
	"strings"
)

type csvReader struct {
	header  header
	records records
}

func csvRows(f *File, h header) (*Rows, error) {
	if err := h.checkNames(); err != nil {
		return nil, err
	}
	for f.lines.number < h.last {
		if _, err := f.lines.next(); err != nil {
			return nil, err
		}
	}
	c := &csvReader{header: h, records: records{lines: f.lines, separator: h.separator, trim: h.padded}}
	return &Rows{Format: "csv", KeyColumn: h.names[h.key], Skipped: h.above, read: c.read}, nil
}

func (c *csvReader) read(row *Row) error {
	names := c.header.names
	fields, err := c.records.next()
	for err == nil && c.repeatsHeader(fields) {
		fields, err = c.records.next()
	}
	if err != nil {
		return err
	}
	row.Line = c.records.line
	if len(fields) < len(names) {
		return fmt.Errorf("line %d has %d of the %d columns that the header on line %d names",
			row.Line, len(fields), len(names), c.header.line)
	}
	if n := width(fields); n > len(names) {
		return fmt.Errorf("line %d has %d columns, and the header on line %d names %d; put quotes around a value that holds %q",
			row.Line, n, c.header.line, len(names), c.header.separator)
	}
	for i, name := range names {
		switch {
		case i == c.header.key:
			row.Key = fields[i]
		case name != "":
			row.Fields = append(row.Fields, Field{name, fields[i]})
		case strings.TrimSpace(fields[i]) != "":
			return fmt.Errorf("line %d has a value in column %d, which has no name in the header on line %d", row.Line, i+1, c.header.line)
		}
	}
	return nil
}

// repeatsHeader spots the place where one export was joined to another.
func (c *csvReader) repeatsHeader(fields []string) bool {
	names := c.header.names
	return len(names) > 1 && slices.EqualFunc(fields[:width(fields)], names, func(field, name string) bool {
		return strings.TrimSpace(field) == name
	})
}
