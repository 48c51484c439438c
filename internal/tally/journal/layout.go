package journal

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/heatsink/heatsink/internal/fields"
	"github.com/heatsink/heatsink/internal/tally"
	"github.com/heatsink/heatsink/table"
)

// A key starts with its kind and the version of its layout. Numbers are big-endian
// and of eight bytes, and a string follows its length, of two.
const (
	// Then the name.
	writerPrefix  = "w1"
	columnState   = "state"   // owner, seq, next offset, expiry, and the journal's length
	columnJournal = "journal" // for each cell: name, key, dimension, bucket, value, count and sum

	// Then the name, key, dimension and bucket, and the value with no length.
	cellPrefix     = "c1"
	columnCount    = "n"
	columnSum      = "sum"
	columnMarks    = "marks" // a version that rises with each put, and for each flush: writer, owner and seq
	columnVisitors = "visitors"
)

var errCorrupt = errors.New("it is corrupt, or not a row of this store")

func appendInts(b []byte, ns ...int64) []byte {
	for _, n := range ns {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	return b
}

func appendStrings(b []byte, ss ...string) []byte {
	for _, s := range ss {
		b = append(binary.BigEndian.AppendUint16(b, uint16(len(s))), s...)
	}
	return b
}

func text(r *fields.Reader) string { return string(r.Sized(2)) }

// writer is a writer's row. One that is missing has no Owner.
type writer struct {
	tally.Record
	journal []byte
}

func writerKey(name string) []byte { return []byte(writerPrefix + name) }

func (w writer) pending() bool { return len(w.journal) > 0 }
func (w writer) mark() mark    { return mark{w.Name, w.Owner, w.Seq} }

func (w writer) state() []byte {
	if w.Owner == 0 {
		return nil
	}
	return appendInts(nil, w.Owner, w.Seq, w.Next, w.Expires, int64(len(w.journal)))
}

func (w writer) row() table.Row {
	cells := []table.Cell{{Column: columnJournal, Value: w.journal}, {Column: columnState, Value: w.state()}}
	return table.Row{Key: writerKey(w.Name), Cells: cells}
}

func decodeWriter(row table.Row) (writer, error) {
	r := fields.Reader{Rest: row.Value(columnState)}
	w := writer{
		Record: tally.Record{
			Name:  string(row.Key[len(writerPrefix):]),
			Owner: r.Int(8), Seq: r.Int(8), Next: r.Int(8), Expires: r.Int(8),
		},
		journal: row.Value(columnJournal),
	}
	if string(w.state()) != string(row.Value(columnState)) {
		return writer{}, fmt.Errorf("the row of writer %q: %w", w.Name, errCorrupt)
	}
	return w, nil
}

func encodeJournal(cells []tally.Cell) (b []byte) {
	for _, c := range cells {
		b = appendInts(appendStrings(b, c.Name, c.Key, c.Dimension), c.Bucket)
		b = appendInts(appendStrings(b, c.Value), c.Count, c.Sum)
	}
	return b
}

func decodeJournal(w writer) (changes []change, err error) {
	r := fields.Reader{Rest: w.journal}
	for len(r.Rest) > 0 {
		s := tally.Series{Name: text(&r), Key: text(&r), Dimension: text(&r)}
		cell := tally.Cell{Series: s, Bucket: r.Int(8), Value: text(&r), Count: r.Int(8), Sum: r.Int(8)}
		changes = append(changes, change{Cell: cell})
	}
	if r.Short {
		return nil, fmt.Errorf("the journal of writer %q: %w", w.Name, errCorrupt)
	}
	return changes, nil
}

func bucketKey(s tally.Series, bucket uint64) []byte {
	return binary.BigEndian.AppendUint64(appendStrings([]byte(cellPrefix), s.Name, s.Key, s.Dimension), bucket)
}

func cellKey(c tally.Cell) []byte { return append(bucketKey(c.Series, uint64(c.Bucket)), c.Value...) }

// mark names a flush.
type mark struct {
	writer     string
	owner, seq int64
}

// totals is a cell's row, but for its sketch. One that is missing has version 0.
type totals struct {
	version, count, sum int64
	marks               []mark
}

func (t totals) encodeMarks() []byte {
	if t.version == 0 {
		return nil
	}
	b := appendInts(nil, t.version)
	for _, m := range t.marks {
		b = appendInts(appendStrings(b, m.writer), m.owner, m.seq)
	}
	return b
}

func (t totals) row(key []byte) table.Row {
	return table.Row{Key: key, Cells: []table.Cell{
		{Column: columnMarks, Value: t.encodeMarks()},
		{Column: columnCount, Value: appendInts(nil, t.count)},
		{Column: columnSum, Value: appendInts(nil, t.sum)},
	}}
}

func decodeTotals(row table.Row) (totals, error) {
	marks := fields.Reader{Rest: row.Value(columnMarks)}
	count, sum := fields.Reader{Rest: row.Value(columnCount)}, fields.Reader{Rest: row.Value(columnSum)}
	if len(marks.Rest) == 0 {
		return totals{}, nil
	}
	t := totals{version: marks.Int(8), count: count.Int(8), sum: sum.Int(8)}
	for len(marks.Rest) > 0 {
		t.marks = append(t.marks, mark{text(&marks), marks.Int(8), marks.Int(8)})
	}
	if marks.Short || count.Short || sum.Short || t.version == 0 {
		return totals{}, errCorrupt
	}
	return t, nil
}

func decodeCell(s tally.Series, row table.Row) (tally.Cell, error) {
	key := fields.Reader{Rest: row.Key}
	key.Take(len(bucketKey(s, 0)) - 8)
	c := tally.Cell{Series: s, Bucket: key.Int(8)}
	c.Value = string(key.Rest)
	t, err := decodeTotals(row)
	if err != nil {
		return c, c.Blame(err)
	}
	c.Count, c.Sum = t.count, t.sum
	err = c.SetVisitors(row.Value(columnVisitors))
	return c, err
}
