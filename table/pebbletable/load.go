package pebbletable

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/table/internal/engine"
)

const (
	// loadDir is beside the store, so that ingesting a file links it and copies nothing.
	loadDir = ".load"
	// fileBytes keeps the files small enough for later compactions to be short.
	fileBytes = 64 << 20
)

func (h *handle) CanLoad(ctx context.Context) error {
	return h.use(ctx, func(*store) error { return nil })
}

// Load writes each region's SSTables, several regions at a time, and ingests them in one step.
func (h *handle) Load(ctx context.Context, load engine.Load) error {
	return h.use(ctx, func(s *store) error {
		if err := os.MkdirAll(filepath.Join(s.dir, loadDir), 0o750); err != nil {
			return err
		}
		dir, err := os.MkdirTemp(filepath.Join(s.dir, loadDir), "")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)

		var writers []regionWriter
		for i, region := range (engine.Span{}).Cut(s.meta.Splits) {
			writers = append(writers, regionWriter{
				region:  region,
				prefix:  filepath.Join(dir, fmt.Sprint(i)),
				options: options(s.format.schema).MakeWriterOptions(0, s.pebble.TableFormat()),
				tally:   engine.Tally{Report: load.Written},
			})
		}
		now := time.Now().UnixMilli()
		write := func(ctx context.Context, w *regionWriter) error {
			add := s.format.loading(w.add, load.Versions, now)
			return errors.Join(load.Each(ctx, w.region.From, w.region.To, add), w.finish())
		}
		if err := async.Each(ctx, writers, min(runtime.GOMAXPROCS(0), engine.MaxWriters), write); err != nil {
			return err
		}
		var paths []string
		var rows int64
		for _, w := range writers {
			paths, rows = slices.Concat(paths, w.paths), rows+w.tally.Rows
		}
		if rows == 0 {
			return nil
		}
		s.rows.RLock()
		defer s.rows.RUnlock()
		if err := s.pebble.Ingest(ctx, paths); err != nil {
			return err
		}
		load.Loaded(rows)
		return nil
	})
}

// regionWriter puts one region's rows in as many files as they need.
type regionWriter struct {
	region  engine.Span
	prefix  string
	options sstable.WriterOptions
	tally   engine.Tally
	paths   []string

	file *sstable.Writer // nil between files
	size int
}

func (w *regionWriter) add(key, cells []byte) error {
	if w.file == nil {
		path := fmt.Sprintf("%s-%d.sst", w.prefix, len(w.paths))
		f, err := vfs.Default.Create(path, vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		w.file, w.size = sstable.NewWriter(objstorageprovider.NewFileWritable(f), w.options), 0
		w.paths = append(w.paths, path)
	}
	if err := w.file.Merge(key, cells); err != nil {
		return err
	}
	w.tally.Add()
	w.size += len(key) + len(cells)
	if w.size >= fileBytes {
		return w.finish()
	}
	return nil
}

func (w *regionWriter) finish() error {
	if w.file == nil {
		return nil
	}
	err := w.file.Close()
	w.file = nil
	w.tally.Flush()
	return err
}
