package rowfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/heatsink/heatsink/internal/apiv1"
)

const (
	// maxJSONLine has room for the largest write to a table, at six characters a byte.
	maxJSONLine = 64 << 20
	// Columns are learned from the first objects, down to paths of longestPath bytes.
	columnsWithin = 1000
	longestPath   = 200
)

type jsonReader struct {
	lines *lines
	names []string // scratch, for finding repeats
}

func jsonRows(f *File, keyNames []string) (*Rows, error) {
	f.lines.limit = maxJSONLine
	j := &jsonReader{lines: f.lines}
	var first Row
	if err := j.object(&first); err != nil {
		return nil, err
	}
	rows := &Rows{Format: "jsonl", line: first.Line, escapedKeys: f.EscapedKeys}
	rows.learnColumns(first, f.headLines(), keyNames)
	if rows.KeyColumn == "" {
		return nil, rows.Lacks(keyNames...)
	}
	rows.read = func(row *Row) error {
		if first.Line != 0 {
			*row, first = first, Row{}
		} else if err := j.object(row); err != nil {
			return err
		}
		i := slices.IndexFunc(row.Fields, func(f Field) bool { return f.Name == rows.KeyColumn })
		if i >= 0 {
			row.Key = row.Fields[i].Value
			row.Fields = slices.Delete(row.Fields, i, i+1)
		} else {
			row.Key = row.Value(rows.KeyColumn)
		}
		row.Scanned = row.Scanned && i == 0
		return nil
	}
	return rows, nil
}

// learnColumns lists the members of the first objects, since any one may lack
// some. The first object to have one of keyNames decides the key column.
func (r *Rows) learnColumns(row Row, head *lines, keyNames []string) {
	seen := map[string]bool{}
	var add func(prefix string, fields []Field)
	add = func(prefix string, fields []Field) {
		for _, field := range fields {
			if prefix != "" && len(r.Columns) >= maxColumns {
				return
			}
			path := prefix + field.Name
			if !seen[path] {
				seen[path], r.Columns = true, append(r.Columns, path)
			}
			if len(path) < longestPath {
				add(path+".", field.members())
			}
		}
	}
	ahead := &jsonReader{lines: head}
	for range columnsWithin {
		known := len(r.Columns)
		add("", row.Fields)
		if i := Find(r.Columns[known:], keyNames); i >= 0 && r.KeyColumn == "" {
			r.KeyColumn = r.Columns[known+i]
		}
		row = Row{}
		if err := ahead.object(&row); err != nil {
			return // the head has ended, or the fault is reported in its turn
		}
	}
}

// object reads the members of the next line's object into row.Fields.
func (j *jsonReader) object(row *Row) error {
	var text string
	for text == "" {
		line, err := j.lines.nextText()
		if err != nil {
			return err
		}
		text = strings.TrimSpace(line)
	}
	row.Line = j.lines.number
	// gjson's check is the faster, but it does not limit how deep a long line nests.
	valid := len(text) < 10_000 && gjson.Valid(text)
	if !valid && !json.Valid([]byte(text)) {
		return fmt.Errorf("line %d is not one whole JSON object: %w", row.Line, json.Unmarshal([]byte(text), new(any)))
	}
	if text[0] != '{' {
		return fmt.Errorf("line %d is not a JSON object", row.Line)
	}
	if err := j.members(row, text); err != nil {
		return fmt.Errorf("line %d: %w", row.Line, err)
	}
	return nil
}

func (j *jsonReader) members(row *Row, object string) (err error) {
	row.Fields, err = appendMembers(row.Fields, object)
	if err != nil {
		return err
	}
	if err := j.checkNames(row.Fields); err != nil {
		return err
	}
	// A line that "table scan --json" printed keeps its columns under "cells", and one may be named "key".
	escaped := slices.Equal(j.names, []string{"cells", "escaped", "key"}) && gjson.Get(object, "escaped").IsBool()
	if !escaped && !slices.Equal(j.names, []string{"cells", "key"}) {
		return nil
	}
	cells := gjson.Get(object, "cells")
	if !cells.IsObject() {
		return nil
	}
	row.Scanned, row.Escaped = true, row.Value("escaped") == "true"
	row.Fields, err = appendMembers(append(row.Fields[:0], Field{"key", row.Value("key")}), cells.Raw)
	if row.Escaped {
		for i, field := range row.Fields {
			row.Fields[i] = Field{apiv1.UnescapeKey(field.Name), apiv1.UnescapeKey(field.Value)}
		}
	}
	return errors.Join(err, j.checkNames(row.Fields[1:]))
}

// checkNames leaves the names, sorted, in j.names.
func (j *jsonReader) checkNames(fields []Field) error {
	j.names = j.names[:0]
	for _, field := range fields {
		j.names = append(j.names, field.Name)
	}
	slices.Sort(j.names)
	for i := 1; i < len(j.names); i++ {
		if j.names[i] == j.names[i-1] {
			return fmt.Errorf("two members are named %.40q", j.names[i])
		}
	}
	return nil
}

// appendMembers leaves out nulls. Anything else but a string keeps its JSON
// text, so a long number loses no digit. An array's members are named 0, 1 and so on.
func appendMembers(fields []Field, object string) (_ []Field, err error) {
	gjson.Parse(object).ForEach(func(name, value gjson.Result) bool {
		if name.Type == gjson.Number {
			name.Str = name.String()
		}
		switch {
		case value.Type == gjson.Null:
		case value.Type != gjson.String:
			fields = append(fields, Field{name.Str, value.Raw})
		case len(value.Raw) != len(value.Str)+len(`""`) && halfCharacter(value.Raw, value.Str):
			err = fmt.Errorf(`%.40q has a \u escape that is half of a character`, name.Str)
		default:
			fields = append(fields, Field{name.Str, value.Str})
		}
		return err == nil
	})
	return fields, err
}

// halfCharacter reports whether decoding put U+FFFD for a lone surrogate, which would make different keys equal.
func halfCharacter(raw, decoded string) bool {
	const mark = string(utf8.RuneError)
	meant := strings.Contains(raw, mark) || strings.Contains(raw, `\ufffd`) || strings.Contains(raw, `\uFFFD`)
	return !meant && strings.Contains(decoded, mark)
}

// members returns what a field holds, if it is a JSON object or array.
func (f Field) members() []Field {
	if !strings.HasPrefix(f.Value, "{") && !strings.HasPrefix(f.Value, "[") {
		return nil
	}
	fields, _ := appendMembers(nil, f.Value) // a member that cannot be read is missing
	return fields
}
