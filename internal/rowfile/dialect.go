package rowfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// A dialect is one family of programs' way to write a value between separators.
type dialect struct {
	name    string
	quotes  bool   // a value may be in quotes
	escapes string // the letters that may follow a backslash, if that is special
	null    string
}

func dialects(separator byte) []dialect {
	return []dialect{
		{name: "csv", quotes: true},
		{name: "plain"},
		{name: "postgres", escapes: `\tnrbfv` + string(separator), null: `\N`},
		{name: "mysql", escapes: `\tn0`, null: "NULL"},
		{name: "sqlcmd", null: "NULL"},
	}
}

func (c *csvReader) named(names ...string) []dialect {
	other := func(d dialect) bool { return !slices.Contains(names, d.name) }
	return slices.DeleteFunc(dialects(c.header.separator), other)
}

// A cell is what a field stands for.
type cell struct {
	text string
	null bool
}

// decode reads a field that is not in quotes. It fails on a backslash that d would not have written.
func (d dialect) decode(field string) (c cell, ok bool) {
	const letters, meanings = `\tnrbfv0` + separators, "\\\t\n\r\b\f\v\x00" + separators
	if d.null != "" && field == d.null {
		return cell{null: true}, true
	}
	if d.escapes == "" {
		return cell{text: field}, true
	}
	var text strings.Builder
	for {
		before, after, found := strings.Cut(field, `\`)
		text.WriteString(before)
		if !found {
			return cell{text: text.String()}, true
		}
		if after == "" || strings.IndexByte(d.escapes, after[0]) < 0 {
			return cell{}, false
		}
		text.WriteByte(meanings[strings.IndexByte(letters, after[0])])
		field = after[1:]
	}
}

// doubledQuotes matches a value that has been quoted for CSV, and holds a quote.
var doubledQuotes = regexp.MustCompile(`^"[^"]*(""[^"]*)+"$`)

// writes reports whether a file with this field can be in d.
func (d dialect) writes(field string) bool {
	if field == `\N` {
		return d.null == field
	}
	_, ok := d.decode(field)
	return ok && (d.quotes || !doubledQuotes.MatchString(field))
}

// special reports whether dialects can differ on a field.
func special(field string) bool {
	return field == "NULL" || strings.IndexByte(field, '\\') >= 0 || opensQuote(field)
}

func opensQuote(field string) bool { return strings.HasPrefix(strings.TrimLeft(field, " "), `"`) }

// possibleDialects returns those that the top of the file does not rule out.
// Tabs, bars and underlined headers are what databases print, each in its own way.
func (c *csvReader) possibleDialects(f *File) []dialect {
	var all []dialect
	switch {
	case c.header.quoted:
		return c.named("csv")
	case c.header.underline != nil:
		all = c.named("csv", "plain", "sqlcmd")
	case c.header.separator == '\t':
		all = c.named("csv", "plain", "postgres", "mysql")
	case c.header.separator == '|':
		all = c.named("csv", "plain", "postgres")
	default:
		return c.named("csv")
	}
	if !bytes.ContainsAny(f.head, `"\`) {
		return all
	}
	possible := slices.DeleteFunc(slices.Clone(all), func(d dialect) bool { return !c.fitsHead(f, d) })
	if len(possible) == 0 {
		return all // reading will name the line at fault
	}
	return possible
}

func (c *csvReader) fitsHead(f *File, d dialect) bool {
	trial := csvReader{header: c.header}
	err := trial.start(f.headLines(), []dialect{d})
	for fits := err == nil; fits; {
		fields, err := trial.next()
		if errors.Is(err, io.EOF) {
			return true
		}
		foreign := slices.ContainsFunc(fields, func(field string) bool { return special(field) && !d.writes(field) })
		fits = err == nil && !foreign && trial.checkWidth(fields) == nil
	}
	// The head may end in the middle of a row.
	_, err = trial.records.lines.next()
	return len(f.head) == headSize && errors.Is(err, io.EOF)
}

// decode gives a field's meaning, if every dialect that is still possible agrees on it.
func (c *csvReader) decode(field string) (cell, error) {
	if !special(field) {
		return cell{text: field}, nil
	}
	if c.chosen {
		d := c.dialects[0]
		meaning, ok := d.decode(field)
		if !ok {
			return cell{}, fmt.Errorf("%.40q has a backslash that --dialect %s does not explain", field, d.name)
		}
		return meaning, nil
	}
	c.dialects = slices.DeleteFunc(c.dialects, func(d dialect) bool { return !d.writes(field) })
	if len(c.dialects) > 0 {
		meaning, _ := c.dialects[0].decode(field)
		differs := func(d dialect) bool {
			other, _ := d.decode(field)
			return other != meaning || d.quotes && opensQuote(field)
		}
		if !slices.ContainsFunc(c.dialects, differs) {
			return meaning, nil
		}
	}
	return cell{}, fmt.Errorf("the meaning of %#.40q depends on what wrote the file; choose with --dialect: "+
		"csv (spreadsheets, pandas), postgres (COPY), mysql (mysql -B), sqlcmd, or plain (all is text)", field)
}
