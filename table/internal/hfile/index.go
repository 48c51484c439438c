package hfile

import (
	"bytes"
	"encoding/binary"
	"sort"

	"github.com/heatsink/heatsink/internal/fields"
)

// maxLevels is far more than any index needs: each level multiplies the blocks by hundreds.
const maxLevels = 16

// indexEntry points to a block. Its row is at most that of the block's first
// cell, and at least that of the cell before.
type indexEntry struct {
	offset int64
	row    []byte
}

var errBadIndex = corrupt("its index does not parse")

// readRoot reads entries of an offset (8), a size (4), and a key behind its length.
func (r *Reader) readRoot(count uint64) error {
	b, err := r.readPayload(r.dataEnd, magicRootIndex)
	if err != nil {
		return err
	}
	in := fields.Reader{Rest: b}
	for range count {
		offset, _ := in.Int(8), in.Take(4)
		row, err := KeyRow(in.Take(int(vlong(&in))))
		if err != nil {
			return errBadIndex
		}
		r.root = append(r.root, indexEntry{offset, row})
	}
	const midKeySize = 16 // follows the entries when there are levels below
	flat, deep := r.levels == 1 && len(in.Rest) == 0, r.levels > 1 && len(in.Rest) == midKeySize
	if !flat && !deep || r.levels > maxLevels {
		return errBadIndex
	}
	return nil
}

// readIndex reads a block below the root: a count, where each entry starts and
// the last ends, then entries of an offset (8), a size (4) and a key.
func (r *Reader) readIndex(offset int64, magic string) ([]indexEntry, error) {
	b, err := r.readPayload(offset, magic)
	if err != nil {
		return nil, err
	}
	in := fields.Reader{Rest: b}
	count := uint64(in.Int(4))
	if count == 0 || 4*(count+2) > uint64(len(b)) {
		return nil, errBadIndex
	}
	starts, body := in.Rest, b[4*(count+2):]
	entries := make([]indexEntry, count)
	for i := range entries {
		start, end := uint64(binary.BigEndian.Uint32(starts[4*i:])), uint64(binary.BigEndian.Uint32(starts[4*i+4:]))
		if start+12 > end || end > uint64(len(body)) {
			return nil, errBadIndex
		}
		entries[i].offset = int64(binary.BigEndian.Uint64(body[start:]))
		entries[i].row, err = KeyRow(body[start+12 : end])
		if err != nil {
			return nil, errBadIndex
		}
	}
	return entries, nil
}

// before returns the last data block whose entry is below row, with those that
// precede it in the same index block. An empty row is above all others.
func (r *Reader) before(row []byte) (entries []indexEntry, err error) {
	entries = r.root
	for level := r.levels; ; level-- {
		if len(row) > 0 {
			n := sort.Search(len(entries), func(i int) bool { return bytes.Compare(entries[i].row, row) >= 0 })
			entries = entries[:n]
		}
		if level == 1 || len(entries) == 0 {
			return entries, nil
		}
		magic := magicMiddleIndex
		if level == 2 {
			magic = magicLeafIndex
		}
		entries, err = r.readIndex(entries[len(entries)-1].offset, magic)
		if err != nil {
			return nil, err
		}
	}
}

// RowBefore returns a row up to the given number of blocks below row, or below
// the end if row is empty. It returns nil if the file has nothing below row.
// Blocks can only be decoded forwards, so a reverse scan steps back with this.
func (r *Reader) RowBefore(row []byte, blocks int) ([]byte, error) {
	entries, err := r.before(row)
	if len(entries) == 0 {
		return nil, err
	}
	found := entries[max(len(entries)-blocks, 0)].row
	if len(row) > 0 && bytes.Compare(found, row) >= 0 {
		return nil, corrupt("its index is out of order")
	}
	return found, nil
}
