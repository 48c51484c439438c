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
	l := &loader{Table: t, opts: opts}
	err := l.run(ctx, rows)
	switch stats := l.stats; {
	case err == nil:
		return stats, nil
	case stats.Loaded == 0 && !errors.Is(err, engine.ErrUnknown):
		return stats, fmt.Errorf("table %q: nothing was loaded: %w", t.name, err)
	default:
		return stats, fmt.Errorf("table %q: %d of %d rows were loaded, and it is safe to run the load again: %w",
			t.name, stats.Loaded, stats.Written, err)
	}
}

// loader is one bulk load.
type loader struct {
	*Table
	opts LoadOptions
	// versions says that the cells are packed versions, as an engine scanned them.
	versions bool

	mu    sync.Mutex // held while progress is reported
	stats LoadStats
}

func (l *loader) run(ctx context.Context, rows iter.Seq2[Row, error]) error {
	memory := cmp.Or(l.opts.Memory, defaultLoadMemory)
	if memory < minLoadMemory {
		return fmt.Errorf("a load needs at least %d bytes of memory, not %d", minLoadMemory, memory)
	}
	if err := l.engine.CanLoad(ctx); err != nil {
		return err
	}
	sorter := extsort.New(l.opts.TempDir, memory)
	defer sorter.Close()
	if err := l.sort(ctx, rows, sorter); err != nil {
		return err
	}
	return l.engine.Load(ctx, engine.Load{
		Each:     sorter.Each,
		Versions: l.versions,
		Written:  l.progress(&l.stats.Written),
		Loaded:   l.progress(&l.stats.Loaded),
	})
}

func (l *loader) sort(ctx context.Context, rows iter.Seq2[Row, error], sorter *extsort.Sorter) error {
	var (
		read       = engine.Tally{Report: l.progress(&l.stats.Read)}
		key, cells []byte
		sorted     []Cell
		schema     = l.engine.Schema()
	)
	defer read.Flush()
	for row, err := range rows {
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if l.versions { // what a table has gathered over time may be more than one write can bring
			err = checkKey(row.Key)
		} else {
			err = row.check()
			row.Cells = storedCells(schema, row.Cells, &sorted)
		}
		var bucket int
		if err == nil {
			bucket, err = l.salt.Bucket(row.Key)
		}
		if err != nil {
			return fmt.Errorf("row %d: %w", read.Rows+1, err)
		}
		key, cells = l.salt.appendKey(key[:0], bucket, row.Key), engine.AppendCells(cells[:0], row.Cells)
		if err := sorter.Add(ctx, key, cells); err != nil {
			return err
		}
		read.Add()
	}
	return sorter.Finish(ctx)
}

// progress returns a function that adds to one of the stats, and reports them.
func (l *loader) progress(count *int64) func(rows int64) {
	return func(rows int64) {
		l.mu.Lock()
		defer l.mu.Unlock()
		*count += rows
		if l.opts.Progress != nil && rows != 0 {
			l.opts.Progress(l.stats)
		}
	}
}
