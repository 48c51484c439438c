package engine

import (
	"bytes"
	"slices"
)

// Page gathers the rows of one Cursor.Next in a few allocations.
type Page struct {
	span      Span
	rows      []Row
	cells     []Cell // the block that rows' cells are cut from
	bytes     int
	cellCount int

	// The page before: its slice takes turns with rows, and its size predicts this one's.
	last      []Row
	lastCells int
}

// What a row and a cell take in memory, apart from their bytes.
const rowOverhead, cellOverhead = 48, 40

// NewPage returns an empty page with the limits of span.
func NewPage(span Span) *Page { return &Page{span: span} }

// Add appends a row. It copies the slice cells, but no key or value.
func (p *Page) Add(key []byte, cells []Cell) {
	if len(p.rows) == 0 {
		clear(p.rows[:cap(p.rows)]) // so that the page before last can be collected
	}
	if cap(p.cells)-len(p.cells) < len(cells) {
		p.cells = make([]Cell, 0, max(len(cells), p.lastCells-p.cellCount, p.cellCount/4))
	}
	start := len(p.cells)
	for _, c := range cells {
		p.cells = append(p.cells, c)
		p.bytes += cellOverhead + len(c.Column) + len(c.Value)
	}
	p.rows = append(p.rows, Row{Key: slices.Clip(key), Cells: slices.Clip(p.cells[start:])})
	p.cellCount += len(cells)
	p.bytes += rowOverhead + len(key)
}

// Full reports whether the page has reached a limit.
func (p *Page) Full() bool { return len(p.rows) >= p.span.PageRows || p.bytes >= p.span.PageBytes }

// Take returns the rows and starts the next page.
func (p *Page) Take() []Row {
	rows := p.rows
	if len(rows) > 0 {
		*p = Page{span: p.span, rows: p.last[:0], last: rows, lastCells: p.cellCount}
	}
	return rows
}

// After narrows the span to the keys that a scan meets after key.
func (s *Span) After(key []byte) {
	if s.Reverse {
		s.To = bytes.Clone(key)
	} else {
		s.From = append(bytes.Clone(key), 0)
	}
}

// Clip narrows the span to [from, to).
func (s Span) Clip(from, to []byte) Span {
	if bytes.Compare(from, s.From) > 0 {
		s.From = from
	}
	if len(to) > 0 && (len(s.To) == 0 || bytes.Compare(to, s.To) < 0) {
		s.To = to
	}
	return s
}

// Cut divides the span at splits, which are in order, and leaves out the parts that are empty.
func (s Span) Cut(splits [][]byte) []Span {
	var parts []Span
	for _, split := range splits {
		parts = append(parts, s.Clip(nil, split))
		s = s.Clip(split, nil)
	}
	return slices.DeleteFunc(append(parts, s), Span.Empty)
}

// Empty reports whether no key can lie in the span.
func (s Span) Empty() bool { return len(s.To) > 0 && bytes.Compare(s.From, s.To) >= 0 }
