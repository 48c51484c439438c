package cli

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/rowfile"
	"github.com/heatsink/heatsink/table"
)

// A rowSource turns a file's rows into a table's.
type rowSource struct {
	in     *input
	idKeys bool
	key    func(text string) (string, error)
	rows   *rowfile.Rows

	refused     int   // the line at which the load stopped taking rows, or 0
	escapesLine int   // the first line whose key is text that looks escaped, or 0
	skipped     int64 // rows with no cell to store
	extraPieces int64 // rows handed over beyond one for each of the file's
	row         table.Row
	bytes       []byte // holds row's key and values
}

func (s *rowSource) open(keyColumn string, flags keyFileFlags) error {
	file, err := rowfile.Open(s.in)
	if err != nil {
		return err
	}
	file.Dialect, file.EscapedKeys = flags.Dialect, flags.EscapedKeys
	s.rows, err = file.Rows(keyColumn)
	if err == nil && s.rows.Format == "csv" && len(s.rows.Columns) == 1 {
		return errors.New("the key is the only column, and a row needs a cell")
	}
	return err
}

func (s *rowSource) all(yield func(table.Row, error) bool) {
	var last rowfile.Row
	for {
		next, err := s.rows.Next()
		switch {
		case err == nil:
			err = s.convert(next)
		case !errors.Is(err, io.EOF):
		case s.rows.Format == "csv" && sheetTotal.MatchString(last.Key):
			err = fmt.Errorf("line %d: the last row, %q, looks like a sheet's totals; "+
				"delete it, or move it up if it is data", last.Line, last.Key)
		default:
			return
		}
		last = next
		switch {
		case err != nil:
			yield(table.Row{}, s.in.blame(err))
			return
		case len(s.row.Cells) == 0:
			s.skipped++
		case !s.handOver(next.Scanned, yield):
			s.refused = next.Line
			return
		}
	}
}

// handOver yields the row. One that was scanned may have grown past the limit
// of one write, so it goes in pieces, which the load joins again.
func (s *rowSource) handOver(scanned bool, yield func(table.Row, error) bool) bool {
	const pieceBytes = 4 << 20
	rest, size := s.row, 0
	for i := len(rest.Cells) - 1; scanned && i >= 0; i-- {
		cellSize := len(rest.Cells[i].Column) + len(rest.Cells[i].Value)
		if size > 0 && size+cellSize > pieceBytes {
			if !yield(table.Row{Key: rest.Key, Cells: rest.Cells[i+1:]}, nil) {
				return false
			}
			s.extraPieces++
			rest.Cells, size = rest.Cells[:i+1], 0
		}
		size += cellSize
	}
	return yield(rest, nil)
}

var (
	// roundedID is how a spreadsheet saves a long number. Many IDs round to the same one.
	roundedID  = regexp.MustCompile(`^\d([.,]\d+)?E\+[1-9]\d$`)
	sheetTotal = regexp.MustCompile(`^(Totals?|TOTALS?|(?i:grand total)):?$`)
)

func (s *rowSource) convert(from rowfile.Row) error {
	key, err := s.keyOf(from)
	if err != nil {
		return fmt.Errorf("line %d: %w", from.Line, err)
	}
	if s.escapesLine == 0 && !from.Escaped && strings.Contains(key, `\x`) && apiv1.UnescapeKey(from.Key) != from.Key {
		s.escapesLine = from.Line
	}
	s.bytes = append(s.bytes[:0], key...)
	s.row = table.Row{Key: s.bytes, Cells: s.row.Cells[:0]}
	for _, field := range from.Fields {
		start := len(s.bytes)
		s.bytes = append(s.bytes, field.Value...)
		s.row.Cells = append(s.row.Cells, table.Cell{Column: field.Name, Value: s.bytes[start:]})
	}
	return nil
}

func (s *rowSource) keyOf(row rowfile.Row) (string, error) {
	switch key := row.Key; {
	case (row.Scanned || row.Escaped) && !s.idKeys: // it is meant byte for byte
		return key, nil
	case strings.TrimSpace(key) == "":
		return "", fmt.Errorf("the key, %q, is empty or missing", s.rows.KeyColumn)
	case strings.Contains(key, "E+") && roundedID.MatchString(key):
		return "", fmt.Errorf("key %s looks like a long ID that a spreadsheet has rounded; "+
			"format the column as text and export it again", key)
	}
	return s.key(row.Key)
}
