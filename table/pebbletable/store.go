package pebbletable

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// store is an open Pebble database. Each row is one entry.
type store struct {
	dir    string
	heat   *heat // nil for a snapshot
	format rowFormat
	purge  purge

	// life is held for reading by every operation, because Pebble panics if used once closed.
	life   sync.RWMutex
	pebble *pebble.DB // nil once closed
	meta   tableMeta

	// rows is held by a write that depends on a read, and for reading by every other write.
	rows sync.RWMutex
}

// use calls f unless ctx has ended or the store has been closed.
func (s *store) use(ctx context.Context, f func(*store) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	s.life.RLock()
	defer s.life.RUnlock()
	if s.pebble == nil {
		return engine.ErrClosed
	}
	return f(s)
}

func (s *store) close() error {
	s.life.Lock()
	defer s.life.Unlock()
	if s.pebble == nil {
		return nil
	}
	err := errors.Join(s.heat.save(), s.pebble.Close())
	s.pebble = nil
	return err
}

type mode int

const (
	create mode = iota
	readWrite
	readOnly
)

func openStore(dir string, meta tableMeta, m mode) (*store, error) {
	opts := options(meta.schema())
	opts.ErrorIfNotExists = m != create
	if m == readOnly {
		opts.ReadOnly, opts.FS = true, unlocked{vfs.Default}
	}
	p, err := pebble.Open(filepath.Join(dir, dataDir), opts)
	// Pebble has no error value for a lock that this process holds.
	if errors.Is(err, syscall.EAGAIN) || err != nil && err.Error() == "lock held by current process" {
		return nil, fmt.Errorf("another program has it open, and a Pebble table has one user at a time; "+
			"its snapshots can still be read: %w", err)
	} else if err != nil {
		return nil, err
	}
	return &store{dir: dir, format: newRowFormat(meta.schema()), pebble: p, meta: meta}, nil
}

func options(schema *engine.Schema) *pebble.Options {
	opts := &pebble.Options{
		FormatMajorVersion: pebble.FormatTableFormatV6,
		MemTableSize:       64 << 20,
		CacheSize:          256 << 20, // memtables are charged to it
		Merger:             &pebble.Merger{Name: "heatsink.cells.v1", Merge: newRowMerger},
		Logger:             quiet{pebble.DefaultLogger},
		// The default ends the process. The read that met the damage returns an error.
		EventListener: &pebble.EventListener{DataCorruption: func(pebble.DataCorruptionInfo) {}},
	}
	opts.Levels[0] = pebble.LevelOptions{BlockSize: 32 << 10, FilterPolicy: bloom.FilterPolicy(10)}
	for _, f := range schema.Families {
		if f.Compression == "zstd" || f.Compression == "gz" {
			opts.Levels[0].Compression = func() *sstable.CompressionProfile { return sstable.ZstdCompression }
		}
	}
	opts.EnsureDefaults()
	return opts
}

// quiet keeps Pebble's routine messages out of the program's log.
type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}

// unlocked lets many readers open a checkpoint, which nothing ever writes.
type unlocked struct{ vfs.FS }

func (unlocked) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// rowMerger joins the writes to a row, so that a put or a load can add cells without reading.
type rowMerger struct {
	older, newer [][]byte // outwards from first
	first        []byte
}

func newRowMerger(_, value []byte) (pebble.ValueMerger, error) {
	return &rowMerger{first: bytes.Clone(value)}, nil
}

func (m *rowMerger) MergeNewer(value []byte) error {
	m.newer = append(m.newer, bytes.Clone(value))
	return nil
}

func (m *rowMerger) MergeOlder(value []byte) error {
	m.older = append(m.older, bytes.Clone(value))
	return nil
}

func (m *rowMerger) Finish(bool) ([]byte, io.Closer, error) {
	if len(m.older)+len(m.newer) == 0 {
		return m.first, nil, nil
	}
	slices.Reverse(m.older)
	row, err := engine.Flatten(bytes.Join(append(append(m.older, m.first), m.newer...), nil))
	return row, nil, err
}
