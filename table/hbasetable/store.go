package hbasetable

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hfile"
)

// store merges the files of one family in one region, as a region server would.
type store struct {
	policy  policy
	files   []*openFile
	sources []*source // those with cells left, sorted by their current one
}

// source is a place in a file.
type source struct {
	file    *openFile
	scanner *hfile.Scanner
	to      []byte
	cell    hfile.Cell
}

func (s *source) next() (bool, error) {
	ok, err := s.scanner.Next(&s.cell)
	if !ok {
		return false, s.file.wrap(err)
	}
	if s.file.loadedAs >= 0 {
		s.cell.Sequence = s.file.loadedAs
	}
	return len(s.to) == 0 || bytes.Compare(s.cell.Row, s.to) < 0, nil
}

// compareSources puts the later write first among cells with one key.
func compareSources(a, b *source) int {
	if c := hfile.Compare(&a.cell, &b.cell); c != 0 {
		return c
	}
	return cmp.Or(cmp.Compare(b.cell.Sequence, a.cell.Sequence), cmp.Compare(b.file.sequence(), a.file.sequence()))
}

func (o *openFile) sequence() int64 {
	if o.loadedAs >= 0 {
		return o.loadedAs
	}
	return o.MaxSequence()
}

// seek starts reading span.
func (s *store) seek(span engine.Span) error {
	s.sources = s.sources[:0]
	for _, f := range s.files {
		half := span.Clip(f.from, f.to)
		if half.Empty() {
			continue
		}
		scanner, err := f.Scan(half.From)
		if err != nil {
			return f.wrap(err)
		}
		src := &source{file: f, scanner: scanner, to: half.To}
		ok, err := src.next()
		if err != nil {
			return err
		}
		if ok {
			s.sources = append(s.sources, src)
		}
	}
	slices.SortFunc(s.sources, compareSources)
	return nil
}

// row returns the key of the next row, or nil if there is none.
func (s *store) row() []byte {
	if len(s.sources) == 0 {
		return nil
	}
	return s.sources[0].cell.Row
}

// advance moves on from the first cell.
func (s *store) advance() error {
	first := s.sources[0]
	ok, err := first.next()
	if !ok {
		s.sources = s.sources[1:]
		return err
	}
	if len(s.sources) > 1 && compareSources(first, s.sources[1]) > 0 {
		i, _ := slices.BinarySearchFunc(s.sources[2:], first, compareSources)
		copy(s.sources, s.sources[1:i+2])
		s.sources[i+1] = first
	}
	return nil
}

// readRow adds to row the visible values of each column under key.
//
// A column's cells come newest first, with a marker ahead of a value of the same
// age. Markers for the family have no qualifier, so they come before all they hide.
func (s *store) readRow(key []byte, row *rowBuilder) error {
	const none = math.MinInt64
	var (
		familyDeletedTo int64 = none
		familyDeletedAt []int64

		column    []byte
		settled   bool         // whether the column's older cells no longer matter
		kept      int          // how many of its values have been added
		deletedAt int64 = none // also the time of the last one added, so that it hides its twins
	)
	for len(s.sources) > 0 && bytes.Equal(s.sources[0].cell.Row, key) {
		c := &s.sources[0].cell
		if !bytes.Equal(c.Qualifier, column) {
			column, settled, kept, deletedAt = c.Qualifier, false, 0, none
		}
		expires, err := ownExpiry(c)
		switch {
		case err != nil:
			return s.sources[0].file.wrap(err)
		case expires < s.policy.now:
		case c.Type == hfile.Put:
			t := c.Timestamp
			if settled || t <= familyDeletedTo || t == deletedAt || slices.Contains(familyDeletedAt, t) {
				break
			}
			expires = min(expires, s.policy.familyExpiry(c, kept))
			if expires >= s.policy.now {
				row.add(c, expires)
			}
			kept, deletedAt = kept+1, t
			settled = !row.versions || kept >= s.policy.versions
		case c.Type == hfile.Delete:
			deletedAt = c.Timestamp
		case c.Type == hfile.DeleteColumn:
			settled = true
		case c.Type == hfile.DeleteFamily:
			familyDeletedTo = max(familyDeletedTo, c.Timestamp)
		case c.Type == hfile.DeleteFamilyVersion:
			familyDeletedAt = append(familyDeletedAt, c.Timestamp)
		default:
			return s.sources[0].file.wrap(fmt.Errorf("cells of type %d are not supported", c.Type))
		}
		if err := s.advance(); err != nil {
			return err
		}
	}
	return nil
}
