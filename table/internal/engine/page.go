package engine

import "bytes"

// Page gathers the rows of one Cursor.Next in a few allocations.
type Page struct {
	span  Span
	rows  []Row
	cells []Cell // the block that rows' cells are cut from
	bytes int
	// The size of the page before, which predicts this one's.
	lastRows, lastCells int
	cellCount           int
}

// What a row and a cell take in memory, apart from their bytes.
const rowOverhead, cellOverhead = 48, 40

// NewPage returns an empty page with the limits of span.
func NewPage(span Span) *Page { return &Page{span: span} }

// Add appends a row. It copies the slice cells, but no key or value.
func (p *Page) Add(key []byte, cells []Cell) {
	if p.rows == nil {
		p.rows = make([]Row, 0, p.lastRows+p.lastRows/16)
	}
	if cap(p.cells)-len(p.cells) < len(cells) {
		p.cells = make([]Cell, 0, max(len(cells), p.lastCells-p.cellCount, p.cellCount/4))
	}
	start := len(p.cells)
	p.cells = append(p.cells, cells...)
	p.rows = append(p.rows, Row{Key: key[:len(key):len(key)], Cells: p.cells[start:len(p.cells):len(p.cells)]})
	p.cellCount += len(cells)
	p.bytes += rowOverhead + len(key)
	for i := range cells {
		p.bytes += cellOverhead + len(cells[i].Column) + len(cells[i].Value)
	}
}

// Full reports whether the page has reached a limit.
func (p *Page) Full() bool { return len(p.rows) >= p.span.PageRows || p.bytes >= p.span.PageBytes }

// Take returns the rows and starts the next page.
func (p *Page) Take() []Row {
	rows := p.rows
	*p = Page{span: p.span, lastRows: len(rows), lastCells: p.cellCount}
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

// Empty reports whether no key can lie in the span.
func (s Span) Empty() bool { return len(s.To) > 0 && bytes.Compare(s.From, s.To) >= 0 }
