package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/extsort"
)

const (
	defaultLoadMemory = 64 << 20
	minLoadMemory     = 64 << 10
	progressRows      = 4096 // between reports while reading
)

// LoadOptions tunes a bulk load. The zero value is a good choice.
type LoadOptions struct {
	// Memory is about how many bytes of rows are held while sorting: 64 MiB by
	// default, and at least 64 KiB.
	Memory int
	// TempDir holds the rows while they are sorted, and needs room for all of
	// them. The default is the system's.
	TempDir string
	// Progress, if set, is called as the load advances, one call at a time. It must be quick.
	Progress func(LoadStats)
}

// LoadStats counts the rows that have passed each step of a bulk load. Rows that
// share a key count as one once they are written.
type LoadStats struct {
	Read    int64 // taken from the input
	Written int64 // sorted and written to the engine's files
	Loaded  int64 // visible in the table
}

// Load writes rows as Put would, in any order and number, but bypasses the
// engine's write path: it sorts them, writes the engine's own files, and hands
// those over. It copies each row before asking for the next.
//
// All input is read first, so an error from rows or an invalid row loads
// nothing. Pebble takes the files all at once. HBase takes them region by
// region, so an interrupted load may be partly visible: the stats and the error
// say how much, and running it again is safe.
func (t *Table) Load(ctx context.Context, rows iter.Seq2[Row, error], opts LoadOptions) (LoadStats, error) {
	progress := &loadProgress{report: opts.Progress}
	err := t.load(ctx, loadInput{rows: rows}, opts, progress)
	switch stats := progress.stats; {
	case err == nil:
		return stats, nil
	case stats.Loaded == 0 && !errors.Is(err, engine.ErrUnknown):
		return stats, fmt.Errorf("table %q: nothing was loaded: %w", t.name, err)
	default:
		return stats, fmt.Errorf("table %q: %d of %d rows were loaded, and it is safe to run the load again: %w",
			t.name, stats.Loaded, stats.Written, err)
	}
}

type loadInput struct {
	rows iter.Seq2[Row, error]
	// versions says that the cells are packed versions, as an engine scanned them.
	versions bool
}

func (t *Table) load(ctx context.Context, in loadInput, opts LoadOptions, progress *loadProgress) error {
	memory := cmp.Or(opts.Memory, defaultLoadMemory)
	if memory < minLoadMemory {
		return fmt.Errorf("a load needs at least %d bytes of memory, not %d", minLoadMemory, memory)
	}
	if err := t.engine.CanLoad(ctx); err != nil {
		return err
	}
	sorter := extsort.New(opts.TempDir, memory)
	defer sorter.Close()
	if err := t.sortRows(ctx, in, sorter, progress); err != nil {
		return err
	}
	return t.engine.Load(ctx, engine.Load{
		Each:     sorter.Each,
		Versions: in.versions,
		Written:  func(n int64) { progress.add(&progress.stats.Written, n) },
		Loaded:   func(n int64) { progress.add(&progress.stats.Loaded, n) },
	})
}

func (t *Table) sortRows(ctx context.Context, in loadInput, sorter *extsort.Sorter, progress *loadProgress) error {
	var (
		read       int64
		key, cells []byte
		sorted     []Cell
		schema     = t.engine.Schema()
	)
	defer func() { progress.add(&progress.stats.Read, read%progressRows) }()
	for row, err := range in.rows {
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if in.versions { // what a table has gathered over time may be more than one write can bring
			err = checkKey(row.Key)
		} else {
			err = row.check()
			row.Cells = storedCells(schema, row.Cells, &sorted)
		}
		var bucket int
		if err == nil {
			bucket, err = t.salt.Bucket(row.Key)
		}
		if err != nil {
			return fmt.Errorf("row %d: %w", read+1, err)
		}
		key, cells = t.salt.appendKey(key[:0], bucket, row.Key), engine.AppendCells(cells[:0], row.Cells)
		if err := sorter.Add(ctx, key, cells); err != nil {
			return err
		}
		read++
		if read%progressRows == 0 {
			progress.add(&progress.stats.Read, progressRows)
		}
	}
	return sorter.Finish(ctx)
}

type loadProgress struct {
	mu     sync.Mutex // held during report
	stats  LoadStats
	report func(LoadStats)
}

func (p *loadProgress) add(count *int64, n int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	*count += n
	if p.report != nil && n != 0 {
		p.report(p.stats)
	}
}
