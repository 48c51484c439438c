package rowfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/human"
)

// indexName is what pandas calls a first column that has no name.
const indexName = "index"

type csvReader struct {
	header   header
	records  records
	dialects []dialect // those that the file may be in
	chosen   bool      // the user named the dialect

	cells []cell
	rows  int // how many have been read
	// likeR counts the rows that are as R writes them under a header with no name for the row names.
	likeR int
}

func csvRows(f *File, h header) (*Rows, error) {
	rows := &Rows{Format: "csv", line: h.line, escapedKeys: f.EscapedKeys}
	if h.above > 0 {
		rows.Notes = append(rows.Notes, "skipped "+human.Plural(int64(h.above), "row")+" above the header")
	}
	h.written = slices.Clone(h.names)
	// pandas and R write each row's number, or else its label, in a first column with no name.
	switch {
	case h.names[0] != "" || h.firstValue == "":
	case h.key != 0 && isRowNumber(h.firstValue):
		rows.Notes = append(rows.Notes, "left out the first column, which has no name and numbers the rows")
	default:
		h.names[0] = indexName
		rows.Notes = append(rows.Notes, fmt.Sprintf("the first column has no name, so it is called %q", indexName))
	}
	rows.KeyColumn = h.names[h.key]
	if err := h.checkNames(); err != nil {
		return nil, err
	}
	c := &csvReader{header: h, chosen: f.Dialect != ""}
	possible := c.named(f.Dialect)
	if !c.chosen {
		possible = c.possibleDialects(f)
	} else if len(possible) == 0 {
		return nil, fmt.Errorf("there is no dialect %q", f.Dialect)
	}
	rows.Columns = slices.DeleteFunc(slices.Clone(h.names), func(name string) bool { return name == "" })
	rows.read = c.read
	return rows, c.start(f.lines, possible)
}

// start moves past the header.
func (c *csvReader) start(lines *lines, possible []dialect) error {
	h, only := c.header, ""
	if len(possible) == 1 {
		only = possible[0].name
	}
	c.dialects = possible
	c.records = records{
		lines: lines, separator: h.separator, trim: h.padded,
		quotes: only == "csv", escapes: only == "postgres", keepCR: !h.crlf, bareCR: only == "mysql",
	}
	for lines.number < h.last {
		if _, err := lines.next(); err != nil {
			return err
		}
	}
	return nil
}

// rowCount is the line with which psql and sqlcmd end a result.
var rowCount = regexp.MustCompile(`^\(\d+ rows?(\(s\))?( affected)?\)\s*$`)

// next returns the next record that is data. The header comes again where one export was joined to another.
func (c *csvReader) next() ([]string, error) {
	for {
		fields, err := c.records.next()
		switch {
		case err != nil:
			return nil, err
		case len(c.header.names) > 1 && repeats(fields, c.header.written), repeats(fields, c.header.underline):
		case len(fields) == 1 && strings.HasPrefix(fields[0], "(") && rowCount.MatchString(fields[0]):
		default:
			return fields, nil
		}
	}
}

func repeats(fields, names []string) bool {
	same := func(field, name string) bool { return strings.TrimSpace(field) == name }
	return names != nil && slices.EqualFunc(fields[:width(fields)], names, same)
}

func (c *csvReader) read(row *Row) error {
	fields, err := c.next()
	if errors.Is(err, io.EOF) && c.rows > 0 && c.likeR == c.rows && !c.chosen {
		return fmt.Errorf("every row ends in an empty column that the header on line %d lacks; %s; "+
			"otherwise end the header with %q too, or choose a --dialect",
			c.header.line, shortHeader, c.header.separator)
	} else if err != nil {
		return err
	}
	row.Line = c.records.line
	if c.records.null && !c.chosen {
		return fmt.Errorf(`line %d: \N is text to a spreadsheet and null to a database; choose with --dialect: `+
			"csv to keep it, or postgres for null, if no value in the file is enclosed in quotes", row.Line)
	}
	// A doubt about quotes comes first, since it can explain a wrong width.
	c.cells = c.cells[:0]
	for _, field := range fields {
		if c.records.simple {
			c.cells = append(c.cells, cell{text: field})
			continue
		}
		meaning, err := c.decode(field)
		if err != nil {
			return fmt.Errorf("line %d: %w", row.Line, err)
		}
		c.cells = append(c.cells, meaning)
	}
	if err := c.checkWidth(fields); err != nil {
		return err
	}
	for i, name := range c.header.names {
		switch text := c.cells[i].text; {
		case c.cells[i].null:
		case i == c.header.key:
			row.Key = text
		case name != "":
			row.Fields = append(row.Fields, Field{name, text})
		case i == 0 && c.header.firstValue != "" && isRowNumber(text):
		case strings.TrimSpace(text) != "":
			return fmt.Errorf("line %d has a value in column %d, which has no name in the header on line %d",
				row.Line, i+1, c.header.line)
		}
	}
	return nil
}

const shortHeader = "if the header is one name short, as R's write.table leaves it for row names, " +
	"write with row.names=FALSE or add a first name"

func (c *csvReader) checkWidth(fields []string) error {
	h, line, n := &c.header, c.records.line, width(fields)
	c.rows++
	// R names every other column, and puts quotes in the header and all rows or in none.
	if len(fields) == len(h.names)+1 && h.named && c.records.quoted == h.quoted {
		c.likeR++
	}
	if len(fields) < len(h.names) {
		return fmt.Errorf("line %d has %d of the %d columns that the header on line %d names",
			line, len(fields), len(h.names), h.line)
	}
	if n <= len(h.names) {
		return nil
	}
	remedy := fmt.Sprintf("put quotes around a value that holds %q", h.separator)
	if c.likeR == c.rows {
		remedy = shortHeader + "; otherwise " + remedy
	}
	return fmt.Errorf("line %d has %d columns, and the header on line %d names %d; %s",
		line, n, h.line, len(h.names), remedy)
}

func isRowNumber(text string) bool { return strings.Trim(text, " 0123456789") == "" }
