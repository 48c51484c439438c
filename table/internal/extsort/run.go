package extsort

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"sort"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// blockSize is how much of a run a merge holds at a time.
const blockSize = 64 << 10

// run is sorted records in a temporary file, in blocks of whole records.
type run struct {
	file     *os.File
	unlinked bool
	level    int // how many merges its records have been through
	blocks   []block
	size     int64
	pending  []byte // the block being written
}

type block struct {
	first  []byte
	offset int64
	size   int
}

func newRun(dir string, level int) (*run, error) {
	f, err := os.CreateTemp(dir, "heatsink-sort-")
	if err != nil {
		return nil, fmt.Errorf("making room to sort: %w", err)
	}
	// Where an open file can lose its name, a killed process leaves nothing behind.
	return &run{file: f, level: level, unlinked: os.Remove(f.Name()) == nil}, nil
}

// added is called after each record appended to pending.
func (r *run) added() error {
	if len(r.pending) < blockSize {
		return nil
	}
	return r.flush()
}

func (r *run) flush() error {
	if len(r.pending) == 0 {
		return nil
	}
	if _, err := r.file.Write(r.pending); err != nil {
		return fmt.Errorf("making room to sort: %w", err)
	}
	first, _, _ := engine.CutField(r.pending)
	r.blocks = append(r.blocks, block{first: bytes.Clone(first), offset: r.size, size: len(r.pending)})
	r.size += int64(len(r.pending))
	r.pending = r.pending[:0]
	return nil
}

func (r *run) finish() error {
	err := r.flush()
	r.pending = nil
	return err
}

func (r *run) close() {
	_ = r.file.Close() // its contents are no longer wanted
	if !r.unlinked {
		_ = os.Remove(r.file.Name())
	}
}

// reader walks a run. Its key is nil at the end.
type reader struct {
	file       *os.File
	blocks     []block
	buf, rest  []byte
	key, value []byte
}

// seek returns a reader at the first record with a key of at least from.
func (r *run) seek(from []byte) (*reader, error) {
	i := sort.Search(len(r.blocks), func(i int) bool { return bytes.Compare(r.blocks[i].first, from) >= 0 })
	rd := &reader{file: r.file, blocks: r.blocks[max(i-1, 0):]}
	for {
		err := rd.next()
		if err != nil || rd.key == nil || bytes.Compare(rd.key, from) >= 0 {
			return rd, err
		}
	}
}

func (r *reader) next() error {
	if len(r.rest) == 0 {
		if len(r.blocks) == 0 {
			r.key = nil
			return nil
		}
		b := r.blocks[0]
		r.buf = slices.Grow(r.buf[:0], b.size)[:b.size]
		if _, err := r.file.ReadAt(r.buf, b.offset); err != nil {
			return fmt.Errorf("reading sorted rows back: %w", err)
		}
		r.rest, r.blocks = r.buf, r.blocks[1:]
	}
	var err error
	r.key, r.value, r.rest, err = engine.NextCell(r.rest) // a record has the form of a cell
	if err != nil {
		return errors.New("a temporary file of sorted rows is corrupt")
	}
	return nil
}
