package pebbletable

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// handle is a table as it was when opened. It takes the store's lock only on
// first use, so that heat can be read while another process holds it.
type handle struct {
	db     *db
	name   string
	meta   tableMeta
	schema *engine.Schema
}

func (h *handle) Salt() string           { return h.meta.Salt }
func (h *handle) Schema() *engine.Schema { return h.schema }

func (h *handle) Splits(context.Context) ([][]byte, error) { return h.meta.Splits, nil }

func (h *handle) use(ctx context.Context, f func(*store) error) error {
	s, err := h.db.store(h.name)
	if err != nil {
		return err
	}
	return s.use(ctx, func(s *store) error {
		if s.meta.Salt != h.meta.Salt {
			return engine.SaltChanged(h.meta.Salt, s.meta.Salt)
		}
		return f(s)
	})
}

func (h *handle) SetSalt(_ context.Context, salt string) error {
	s, err := h.db.store(h.name)
	if err != nil {
		return err
	}
	s.life.Lock()
	defer s.life.Unlock()
	meta := s.meta
	meta.Salt = salt
	if err := writeJSON(s.dir, tableFile, meta); err != nil {
		return err
	}
	s.meta = meta
	return nil
}

// batchBytes is the size at which a long write is cut, well under a memtable.
const batchBytes = 8 << 20

func (h *handle) Write(ctx context.Context, rows []engine.Row) error {
	return h.use(ctx, func(s *store) error {
		s.rows.RLock()
		defer s.rows.RUnlock()
		batch := s.pebble.NewBatch()
		defer batch.Close()
		var cells []byte
		now := time.Now().UnixMilli()
		for i, row := range rows {
			var err error
			if len(row.Cells) == 0 {
				err = batch.Delete(row.Key, nil)
			} else {
				cells = s.format.appendCells(cells[:0], row.Cells, now)
				err = batch.Merge(row.Key, cells, nil)
			}
			if err != nil {
				return err
			}
			s.heat.at(row.Key).writes.Add(1)
			if i == len(rows)-1 || batch.Len() >= batchBytes {
				if err := batch.Commit(pebble.Sync); err != nil {
					return err
				}
				batch.Reset()
			}
		}
		return nil
	})
}

func (h *handle) Get(ctx context.Context, key []byte) (cells []engine.Cell, err error) {
	err = h.use(ctx, func(s *store) error {
		s.heat.at(key).reads.Add(1)
		cells, err = s.get(key)
		cells = s.format.visible(cells, engine.Span{}, time.Now().UnixMilli())
		return err
	})
	return cells, err
}

// get returns a row's cells as they are stored.
func (s *store) get(key []byte) ([]engine.Cell, error) {
	value, closer, err := s.pebble.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer closer.Close()
	return engine.DecodeCells(nil, bytes.Clone(value), new(engine.Names))
}

func (h *handle) Increment(ctx context.Context, key []byte, column string, delta int64) (sum int64, err error) {
	err = h.update(ctx, key, func(cells []engine.Cell) ([]engine.Cell, error) {
		sum = delta
		if value, ok := engine.Find(cells, column); ok {
			if len(value) != 8 {
				return nil, engine.NotACounter(column)
			}
			sum += int64(binary.BigEndian.Uint64(value))
		}
		return []engine.Cell{{Column: column, Value: binary.BigEndian.AppendUint64(nil, uint64(sum))}}, nil
	})
	return sum, err
}

func (h *handle) PutIf(ctx context.Context, row engine.Row, column string, want []byte) (done bool, err error) {
	err = h.update(ctx, row.Key, func(cells []engine.Cell) ([]engine.Cell, error) {
		value, _ := engine.Find(cells, column)
		done = bytes.Equal(value, want)
		if !done {
			return nil, nil
		}
		return row.Cells, nil
	})
	return done && err == nil, err
}

// update sets the cells that change returns, with no other write since those it was given.
func (h *handle) update(ctx context.Context, key []byte, change func([]engine.Cell) ([]engine.Cell, error)) error {
	return h.use(ctx, func(s *store) error {
		s.heat.at(key).writes.Add(1)
		if err := s.update(key, change); err != nil {
			return err
		}
		// Syncing outside the lock lets concurrent updates share one sync.
		return s.pebble.LogData(nil, pebble.Sync)
	})
}

func (s *store) update(key []byte, change func([]engine.Cell) ([]engine.Cell, error)) error {
	s.rows.Lock()
	defer s.rows.Unlock()
	cells, err := s.get(key)
	if err != nil {
		return err
	}
	now := time.Now().UnixMilli()
	changed, err := change(s.format.visible(slices.Clone(cells), engine.Span{}, now))
	if err != nil || len(changed) == 0 {
		return err
	}
	// Setting the whole row spares the next read from merging every earlier update.
	row, err := engine.Flatten(s.format.appendCells(engine.AppendCells(nil, cells), changed, now))
	if err != nil {
		return err
	}
	return s.pebble.Set(key, row, pebble.NoSync)
}

func (h *handle) Scan(span engine.Span) engine.Cursor { return newCursor(h.use, span) }

func (h *handle) Regions(context.Context) ([]engine.Region, error) {
	h.db.mu.Lock()
	defer h.db.mu.Unlock()
	if s := h.db.stores[h.name]; s != nil {
		return s.heat.regions(), nil
	}
	return loadHeat(h.db.tableDir(h.name), h.meta.Splits).regions(), nil
}
