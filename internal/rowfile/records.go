package rowfile

import (
	"errors"
	"fmt"
	"io"
	"strings"
)

// records cuts lines into CSV fields. encoding/csv does not serve here: it either
// refuses 5" in a bare field or lets an unclosed quote swallow the file, and it
// has no limit on a record's size.
type records struct {
	lines     *lines
	separator byte
	trim      bool // drop the spaces around bare fields
	quotes    bool // a field may be in quotes
	escapes   bool // a separator after a backslash is data
	keepCR    bool // the file's rows end in LF alone, so a CR before one is data if it is in quotes
	bareCR    bool // or even if it is not

	fields []string
	line   int  // where the last record began
	quoted bool // some field of that record was in quotes
	null   bool // some field was \N with no quotes, where there could have been
	simple bool // its fields need no decoding
}

// next returns the next record that has anything in it. The slice is reused.
func (r *records) next() ([]string, error) {
	for {
		text, err := r.lines.nextText()
		if err != nil {
			return nil, err
		}
		r.line = r.lines.number
		if r.bareCR {
			text += r.endingCRs()
		}
		if err := r.split(text); err != nil {
			return nil, err
		}
		if width(r.fields) > 0 {
			return r.fields, nil
		}
	}
}

func (r *records) endingCRs() string {
	if !r.keepCR {
		return ""
	}
	return strings.Repeat("\r", r.lines.crs)
}

func (r *records) split(text string) (err error) {
	hasQuote := strings.Contains(text, `"`)
	r.fields, r.quoted, r.null = r.fields[:0], false, false
	r.simple = r.quotes || !hasQuote && !strings.Contains(text, `\`) && !strings.Contains(text, "NULL")
	for room := MaxRow; ; {
		var field string
		if r.quotes && hasQuote && opensQuote(text) {
			r.quoted = true
			field, text, err = r.unquote(strings.TrimLeft(text, " ")[1:], room)
			if err != nil {
				return err
			}
		} else {
			var end int
			if r.escapes {
				end = unescapedIndex(text, r.separator)
			} else {
				end = strings.IndexByte(text, r.separator)
			}
			if end < 0 {
				end = len(text)
			}
			field, text = text[:end], text[end:]
			if r.trim {
				field = strings.Trim(field, " ")
			}
			r.null = r.null || r.quotes && field == `\N`
		}
		room -= len(field) + 1
		r.fields = append(r.fields, field)
		if len(r.fields) > maxColumns {
			return fmt.Errorf("line %d has more than the limit of %d columns", r.line, maxColumns)
		}
		if text == "" {
			return nil
		}
		text = text[1:]
	}
}

// unescapedIndex returns the index of the first separator that no backslash escapes, or -1.
func unescapedIndex(text string, separator byte) int {
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case separator:
			return i
		case '\\':
			i++
		}
	}
	return -1
}

// unquote reads a field whose opening quote came just before text. What it
// leaves in rest is empty or begins with the separator.
func (r *records) unquote(text string, room int) (field, rest string, err error) {
	const orPlain = "if quotes in this file are text, add --dialect plain"
	var b strings.Builder
	for {
		part, after, closed := strings.Cut(text, `"`)
		b.WriteString(part)
		switch {
		case b.Len() > room:
			return "", "", fmt.Errorf("line %d: the row runs past the limit of %d MiB; is a quote left open?",
				r.line, MaxRow>>20)
		case !closed:
			b.WriteString(r.endingCRs() + "\n")
			text, err = r.lines.nextText()
			if errors.Is(err, io.EOF) {
				return "", "", fmt.Errorf("line %d: a quote is opened and never closed; %s", r.line, orPlain)
			} else if err != nil {
				return "", "", err
			}
		case strings.HasPrefix(after, `"`):
			b.WriteByte('"')
			text = after[1:]
		default:
			rest = strings.TrimLeft(after, " ")
			if rest != "" && rest[0] != r.separator {
				return "", "", fmt.Errorf(`line %d: %.20q follows a closing quote; `+
					`write a quote inside a quoted value as "", or %s`, r.line, rest, orPlain)
			}
			return b.String(), rest, nil
		}
	}
}

// width returns the number of fields, leaving out blank ones at the end.
func width(fields []string) int {
	n := len(fields)
	for n > 0 && strings.TrimSpace(fields[n-1]) == "" {
		n--
	}
	return n
}
