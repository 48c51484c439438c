package hfile

import (
	"bytes"
	"encoding/binary"

	"github.com/heatsink/heatsink/internal/fields"
)

// The numbers that start an encoded block.
const (
	encodingNone     = 0
	encodingFastDiff = 4
	encodingRowIndex = 7
)

// Scanner reads cells in order. Their slices are never overwritten, so callers may keep them.
type Scanner struct {
	r      *Reader
	from   []byte // nil once it has been reached
	offset int64  // of the next block
	header []byte // of the next block, if it has been read
	whole  bool   // whether the scan began at the first block
	count  uint64

	rest []byte // the current block's cells that are still to come
	diff diffDecoder
}

// Scan returns a scanner at the first cell whose row is at least from.
func (r *Reader) Scan(from []byte) (*Scanner, error) {
	s := &Scanner{r: r}
	if len(from) > 0 {
		entries, err := r.before(from)
		if err != nil {
			return nil, err
		}
		s.from = from
		if len(entries) > 0 {
			s.offset = entries[len(entries)-1].offset
		}
	}
	s.whole = s.offset == 0
	return s, nil
}

// Next reads a cell into c. It returns false at the end of the file or with an error.
func (s *Scanner) Next(c *Cell) (bool, error) {
	for {
		for len(s.rest) == 0 {
			if s.offset == s.r.dataEnd {
				if s.whole && s.count != s.r.cells {
					return false, corrupt("it has %d cells, and its trailer says %d", s.count, s.r.cells)
				}
				return false, nil
			}
			if err := s.nextBlock(); err != nil {
				return false, err
			}
		}
		var err error
		if s.r.layout.encoding == encodingFastDiff {
			s.rest, err = s.diff.next(c, s.rest, s.r.layout)
		} else {
			s.rest, err = nextPlain(c, s.rest, s.r.layout)
		}
		if err != nil {
			return false, err
		}
		s.count++
		if s.from == nil || bytes.Compare(c.Row, s.from) >= 0 {
			s.from = nil
			return true, nil
		}
	}
}

func (s *Scanner) nextBlock() error {
	at := s.offset
	b, err := s.r.readBlock(at, s.header)
	if err != nil {
		return err
	}
	s.offset, s.header = b.next, b.nextHeader
	encoding := s.r.layout.encoding
	switch {
	case b.magic == magicLeafIndex, b.magic == magicMiddleIndex, b.magic == magicBloom, b.magic == magicMeta:
		return nil
	case encoding == encodingNone && b.magic != magicData, encoding != encodingNone && b.magic != magicEncodedData:
		return corrupt("the block at offset %d is %q, where cells should be", at, b.magic)
	}
	payload, err := s.r.payload(b)
	if err != nil || encoding == encodingNone {
		s.rest = payload
		return err
	}
	if len(payload) < 6 || binary.BigEndian.Uint16(payload) != encoding {
		return corrupt("the block at offset %d does not have the file's encoding", at)
	}
	if encoding == encodingFastDiff {
		s.rest, s.diff = payload[6:], diffDecoder{} // after the encoding comes the decoded size
		return nil
	}
	// ROW_INDEX_V1 is plain cells, an index of rows, and last the size of the cells.
	size := uint64(binary.BigEndian.Uint32(payload[len(payload)-4:]))
	if size > uint64(len(payload)-6) {
		return errBadCell
	}
	s.rest = payload[2 : 2+size]
	return nil
}

func nextPlain(c *Cell, b []byte, l layout) (rest []byte, err error) {
	b, err = c.Parse(b)
	if err != nil {
		return nil, err
	}
	in := fields.Reader{Rest: b}
	c.Tags = nil
	if l.tags {
		c.Tags = in.Sized(2)
	}
	return endCell(c, &in, l)
}

// endCell reads the sequence, which is last in any encoding, and returns the cells that follow.
func endCell(c *Cell, in *fields.Reader, l layout) (rest []byte, err error) {
	c.Sequence = 0
	if l.sequence {
		c.Sequence = vlong(in)
	}
	if in.Short {
		return nil, errBadCell
	}
	return in.Rest, nil
}
