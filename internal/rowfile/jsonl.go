package rowfile

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

type jsonReader struct {
	lines *lines
	key   string
	names []string // scratch, for finding repeats
}

func jsonRows(f *File, keyNames []string) (*Rows, error) {
	j := &jsonReader{lines: f.lines}
	first := Row{}
	if err := j.object(&first); err != nil {
		return nil, err
	}
	var names []string
	for _, field := range first.Fields {
		names = append(names, field.Name)
	}
	i := Find(names, keyNames)
	if i < 0 {
		return nil, &NoKeyError{Wanted: keyNames, Found: names, Line: first.Line}
	}
	j.key = names[i]

	return &Rows{Format: "jsonl", KeyColumn: j.key, read: func(row *Row) error {
		if first.Line != 0 {
			*row, first = first, Row{}
		} else if err := j.object(row); err != nil {
			return err
		}
		if i := slices.IndexFunc(row.Fields, func(f Field) bool { return f.Name == j.key }); i >= 0 {
			row.Key = row.Fields[i].Value
			row.Fields = slices.Delete(row.Fields, i, i+1)
		}
		return nil
	}}, nil
}

// object reads the members of the next line's object into row.Fields.
func (j *jsonReader) object(row *Row) (err error) {
	var text string
	for text == "" {
		if text, err = j.lines.nextText(); err != nil {
			return err
		}
		text = strings.TrimSpace(text)
	}
	row.Line = j.lines.number
	// Unlike gjson's own check, this one limits how deep values nest.
	if !json.Valid([]byte(text)) {
		return fmt.Errorf("line %d is not one whole JSON object: %w", row.Line, json.Unmarshal([]byte(text), new(any)))
	}
	if text[0] != '{' {
		return fmt.Errorf("line %d is not a JSON object", row.Line)
	}
	row.Fields = appendMembers(row.Fields, text)

	// A line that "table scan --json" printed keeps its columns under "cells", and one may be named "key".
	columns := row.Fields
	if len(row.Fields) == 2 && row.Fields[0].Name == "key" && row.Fields[1].Name == "cells" {
		if cells := gjson.Get(text, "cells"); cells.IsObject() {
			row.Fields = appendMembers(row.Fields[:1], cells.Raw)
			columns = row.Fields[1:]
		}
	}

	j.names = j.names[:0]
	for _, field := range columns {
		j.names = append(j.names, field.Name)
	}
	slices.Sort(j.names)
	for i := 1; i < len(j.names); i++ {
		if j.names[i] == j.names[i-1] {
			return fmt.Errorf("line %d: two members are named %.40q", row.Line, j.names[i])
		}
	}
	return nil
}

// appendMembers leaves out nulls. Anything else but a string keeps its JSON
// text, so a long number loses no digit.
func appendMembers(fields []Field, object string) []Field {
	gjson.Parse(object).ForEach(func(name, value gjson.Result) bool {
		if value.Type == gjson.String {
			fields = append(fields, Field{name.Str, value.Str})
		} else if value.Type != gjson.Null {
			fields = append(fields, Field{name.Str, value.Raw})
		}
		return true
	})
	return fields
}
