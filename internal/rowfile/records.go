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

	fields []string
	line   int // where the last record began
}

// next returns the next record that has anything in it. The slice is reused.
func (r *records) next() ([]string, error) {
	for {
		text, err := r.lines.nextText()
		if err != nil {
			return nil, err
		}
		r.line = r.lines.number
		if err := r.split(text); err != nil {
			return nil, err
		}
		if width(r.fields) > 0 {
			return r.fields, nil
		}
	}
}

func (r *records) split(text string) (err error) {
	r.fields = r.fields[:0]
	for room := MaxRow; ; {
		var field string
		if start := strings.TrimLeft(text, " "); strings.HasPrefix(start, `"`) {
			if field, text, err = r.quoted(start[1:], room); err != nil {
				return err
			}
		} else {
			end := strings.IndexByte(text, r.separator)
			if end < 0 {
				end = len(text)
			}
			if field, text = text[:end], text[end:]; r.trim {
				field = strings.Trim(field, " ")
			}
		}
		room -= len(field) + 1
		if r.fields = append(r.fields, field); len(r.fields) > maxColumns {
			return fmt.Errorf("line %d has more than the limit of %d columns", r.line, maxColumns)
		}
		if text == "" {
			return nil
		}
		text = text[1:]
	}
}

// quoted reads a field whose opening quote came just before text. What it
// leaves in rest is empty or begins with the separator.
func (r *records) quoted(text string, room int) (field, rest string, err error) {
	var b strings.Builder
	for {
		part, after, closed := strings.Cut(text, `"`)
		b.WriteString(part)
		switch {
		case b.Len() > room:
			return "", "", fmt.Errorf("line %d: the row runs past the limit of %d MiB; is a quote left open?", r.line, MaxRow>>20)
		case !closed:
			b.WriteByte('\n')
			if text, err = r.lines.nextText(); errors.Is(err, io.EOF) {
				return "", "", fmt.Errorf("line %d: a quote is opened and never closed", r.line)
			} else if err != nil {
				return "", "", err
			}
		case strings.HasPrefix(after, `"`):
			b.WriteByte('"')
			text = after[1:]
		default:
			if rest = strings.TrimLeft(after, " "); rest != "" && rest[0] != r.separator {
				return "", "", fmt.Errorf(`line %d: %.20q follows a closing quote; close each quoted value, and write a quote inside one as ""`, r.line, rest)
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
