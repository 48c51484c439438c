package rowfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	separators = ",;\t|"
	// headerWithin is how many rows, blank ones aside, are searched for the header.
	headerWithin = 30
	// maxColumns is four times what a sheet can have.
	maxColumns = 1 << 16
)

// A header is a row that may be the one that names the columns.
type header struct {
	names      []string // trimmed, without blank ones at the end
	written    []string // names, before a first one that is blank is filled in
	key        int      // index in names, or -1
	separator  byte
	line, last int  // the lines it begins and ends on
	above      int  // rows with text before it
	padded     bool // typed as "a, b, c", so the spaces in rows are not data either
	spaced     bool // some name has a space before or after it
	quoted     bool // some name is in quotes
	named      bool // no field is blank
	crlf       bool // the line ends in more than LF

	below      int      // the width of the next row, or 0
	firstValue string   // how the next row begins
	underline  []string // the next row, if it only underlines the names
}

// findHeader tries each separator on the top of the file. The header is the row
// that names the key column, which tells it from a title without guessing.
func findHeader(f *File, keyNames []string) (header, error) {
	var all []header
	var fault error
	for _, separator := range []byte(separators) {
		rows, err := topRows(&records{lines: f.headLines(), separator: separator, quotes: true}, keyNames)
		all, fault = append(all, rows...), cmp.Or(fault, err)
	}
	// A title can mention the key column too, but has fewer columns than the table.
	keyed := slices.DeleteFunc(slices.Clone(all), func(h header) bool { return h.key < 0 })
	if len(keyed) > 0 {
		return slices.MinFunc(keyed, func(a, b header) int {
			return cmp.Or(
				firstIf(a.fits(), b.fits()), firstIf(len(a.names) > 1, len(b.names) > 1),
				a.line-b.line, len(b.names)-len(a.names))
		}), nil
	}
	// R and sqlcmd put spaces between columns unless they are told otherwise.
	for i, line := range f.Head(2) {
		words := strings.Fields(strings.ReplaceAll(line, `"`, ""))
		if !strings.ContainsAny(line, separators) && Find(words, keyNames) >= 0 {
			return header{}, fmt.Errorf("line %d, %.60q, has only spaces between its names; "+
				"export the file with commas, semicolons, tabs or bars between columns", i+1, line)
		}
	}
	if len(all) == 0 {
		return header{}, cmp.Or(fault, errors.New("the file has only empty rows"))
	}
	likeliest := slices.MinFunc(all, func(a, b header) int {
		return cmp.Or(b.filled()-a.filled(), len(b.names)-len(a.names), a.line-b.line)
	})
	if fault != nil && len(likeliest.names) == 1 {
		return header{}, fault
	}
	return header{}, &NoKeyError{Wanted: keyNames, Found: likeliest.names, Line: likeliest.line}
}

func (h header) fits() bool { return h.below <= len(h.names) }

// filled is the number of columns that have both a name and a first value.
func (h header) filled() int { return min(len(h.names), h.below) }

// firstIf orders true before false.
func firstIf(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// topRows describes the first rows, stopping at the first that cannot be read.
func topRows(r *records, keyNames []string) ([]header, error) {
	var rows []header
	for len(rows) < headerWithin {
		fields, err := r.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return rows, err
		}
		h := header{key: -1, separator: r.separator, line: r.line, last: r.lines.number, above: len(rows)}
		h.quoted, h.crlf = r.quoted, r.lines.crs > 0
		for i, field := range fields[:width(fields)] {
			h.names = append(h.names, strings.TrimSpace(field))
			h.padded = h.padded || i > 0 && strings.HasPrefix(field, " ")
			h.spaced = h.spaced || field != h.names[i]
		}
		h.named = len(h.names) == len(fields) && !slices.Contains(h.names, "")
		// Below a row as wide as this one, the key's name is a value: taking it
		// for the header would drop the rows above. Two columns may be "Exported by,Ann".
		asWide := func(above header) bool { return len(above.names) == len(h.names) }
		if len(h.names) <= 2 || !slices.ContainsFunc(rows, asWide) {
			h.key = Find(h.names, keyNames)
		}
		if n := len(rows); n > 0 {
			rows[n-1].followedBy(h.names)
		}
		rows = append(rows, h)
	}
	return rows, nil
}

func (h *header) followedBy(row []string) {
	h.below = len(row)
	// A single dash may be a value, unless it is as long as the name above it.
	text := strings.Join(row, " ")
	dashed := strings.Contains(text, "--") || len(text) == len(strings.Join(h.names, " "))
	if dashed && strings.Trim(text, "-+: ") == "" {
		// A program that underlines also pads values as it pads names.
		h.underline, h.padded = row, h.spaced
	} else {
		h.firstValue = row[0]
	}
}

func (h header) checkNames() error {
	seen := make(map[string]bool, len(h.names))
	for _, name := range h.names {
		if name != "" && seen[name] {
			return fmt.Errorf("line %d: two columns are named %.40q", h.line, name)
		}
		seen[name] = true
	}
	return nil
}
