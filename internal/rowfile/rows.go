package rowfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// A Row is one record. Its Fields are overwritten by the next read.
type Row struct {
	Line   int // where the row begins
	Key    string
	Fields []Field // every column but the key, and those that are null
	// Scanned says that the key is a table's own, as "table scan --json" printed it.
	Scanned bool
	// Escaped says that the row had \xNN escapes, which have been read.
	Escaped bool
}

// Value returns the field of that name or, for a path such as request.path, a
// member nested in one. It is empty if there is none.
func (r Row) Value(column string) string {
	for _, field := range r.Fields {
		if field.Name == column {
			return field.Value
		}
	}
	for _, field := range r.Fields {
		rest, ok := strings.CutPrefix(column, field.Name)
		if !ok || !strings.HasPrefix(rest, ".") {
			continue
		}
		if value := (Row{Fields: field.members()}).Value(rest[1:]); value != "" {
			return value
		}
	}
	return ""
}

// A Field is one named value of a row.
type Field struct{ Name, Value string }

// Rows reads the rows of a CSV or JSON Lines file.
type Rows struct {
	// Format is "csv" or "jsonl".
	Format string
	// KeyColumn is the key column's name, as the file spells it.
	KeyColumn string
	// Columns are the names in the header, or the members of the first objects with their nested ones.
	Columns []string
	// Notes tell the user what was left out.
	Notes []string

	line        int // of the header, or the first object
	read        func(*Row) error
	row         Row
	escapedKeys bool
}

// Rows starts reading by row. The key column is the first of keyNames that the
// file has. Names that differ only in case, spaces and punctuation match too.
func (f *File) Rows(keyNames ...string) (*Rows, error) {
	start := bytes.TrimSpace(f.head)
	switch {
	case bytes.HasPrefix(start, []byte("{")):
		return jsonRows(f, keyNames)
	case jsonArray.Match(start):
		return nil, errors.New("this is one JSON array; write an object a line, as jq -c '.[]' does")
	}
	h, err := findHeader(f, keyNames)
	if err == nil {
		return csvRows(f, h)
	}
	if slices.Contains(keyNames, indexName) {
		if h, err := findHeader(f, []string{""}); err == nil && h.key == 0 {
			return csvRows(f, h)
		}
	}
	// JSON Lines under a stray line should have that line blamed, not its own quotes.
	isObject := func(line string) bool { return strings.HasPrefix(line, `{"`) && json.Valid([]byte(line)) }
	if slices.ContainsFunc(f.Head(5), isObject) {
		return jsonRows(f, keyNames)
	}
	return nil, err
}

var jsonArray = regexp.MustCompile(`^\[\s*[{\]]`)

// Next returns the next row, or io.EOF. Its key may be empty.
func (r *Rows) Next() (Row, error) {
	r.row = Row{Fields: r.row.Fields[:0]}
	err := r.read(&r.row)
	if r.escapedKeys && !r.row.Escaped && strings.Contains(r.row.Key, `\x`) {
		r.row.Key, r.row.Escaped = apiv1.UnescapeKey(r.row.Key), true
	}
	return r.row, err
}

// Lacks returns the error for a file that has none of the columns wanted.
func (r *Rows) Lacks(wanted ...string) error {
	return &NoKeyError{Wanted: wanted, Found: r.Columns, Line: r.line}
}

// A NoKeyError says that the file has no column with any of the names wanted.
type NoKeyError struct {
	Wanted, Found []string
	Line          int // where Found was read
}

func (e *NoKeyError) Error() string {
	wanted, found := quoted(e.Wanted, " or "), quoted(e.Found, ", ")
	return fmt.Sprintf("no column is named %s; line %d has %s", wanted, e.Line, found)
}

func quoted(names []string, separator string) string {
	const most = 12
	var list []string
	for _, name := range names[:min(len(names), most)] {
		list = append(list, fmt.Sprintf("%.40q", name))
	}
	if len(names) > most {
		list = append(list, "...")
	}
	return strings.Join(list, separator)
}

// Find returns the index in columns of the first of wanted that is there, or -1.
// An exact match beats one that differs in case, spaces or punctuation.
func Find(columns, wanted []string) int {
	for _, name := range wanted {
		if i := slices.Index(columns, name); i >= 0 {
			return i
		}
		if plain := fold(name); plain != "" {
			if i := slices.IndexFunc(columns, func(c string) bool { return fold(c) == plain }); i >= 0 {
				return i
			}
		}
	}
	return -1
}

func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || strings.ContainsRune("_-.@", r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// nextText is next for formats that must be text.
func (l *lines) nextText() (string, error) {
	text, err := l.next()
	switch {
	case !utf8.ValidString(text):
		return "", fmt.Errorf("line %d is not UTF-8 text; save the file with the encoding UTF-8", l.number)
	case strings.IndexByte(text, 0) >= 0:
		return "", fmt.Errorf("line %d has a NUL byte; remove it, or if the file is UTF-16, save it as UTF-8", l.number)
	}
	return text, err
}
