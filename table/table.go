package table

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/table/internal/engine"
)

// Table is an open table. It needs no closing of its own.
type Table struct {
	name   string
	engine engine.Table
	salt   Salt
	// dealt gives Random its next bucket. Taking turns is more even than drawing
	// lots, and the random start spreads programs that write only once.
	dealt atomic.Uint64
}

func newTable(name string, e engine.Table, salt Salt) *Table {
	t := &Table{name: name, engine: e, salt: salt}
	t.dealt.Store(rand.Uint64N(uint64(salt.Buckets())))
	return t
}

// Put sets the given cells of each row and leaves its other cells alone. Many
// rows in one call are much faster than one at a time. If any row is invalid,
// none is written; after another error, some may have been.
func (t *Table) Put(ctx context.Context, rows ...Row) error {
	stored := make([]engine.Row, len(rows))
	for i, row := range rows {
		bucket, err := t.place(row)
		if err != nil {
			return tableError(t.name, err)
		}
		if t.salt.kind == kindRandom {
			bucket = int(t.dealt.Add(1) % uint64(t.salt.buckets))
		}
		stored[i] = engine.Row{Key: t.storedKey(bucket, row.Key), Cells: t.cells(row)}
	}
	return tableError(t.name, t.engine.Write(ctx, stored))
}

func (t *Table) cells(row Row) []Cell { return storedCells(t.engine.Schema(), row.Cells, new([]Cell)) }

// place checks a row and returns its bucket.
func (t *Table) place(row Row) (int, error) {
	if err := row.check(); err != nil {
		return 0, err
	}
	return t.salt.Bucket(row.Key)
}

func (t *Table) storedKey(bucket int, key []byte) []byte {
	return t.salt.appendKey(make([]byte, 0, 1+len(key)), bucket, key)
}

// places returns a row with no cells for every stored key under which a key may be found.
func (t *Table) places(key []byte) ([]engine.Row, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	if t.salt.locates() {
		bucket, err := t.salt.Bucket(key)
		return []engine.Row{{Key: t.storedKey(bucket, key)}}, err
	}
	rows := make([]engine.Row, t.salt.buckets)
	for bucket := range rows {
		rows[bucket].Key = t.storedKey(bucket, key)
	}
	return rows, nil
}

// Get returns the row with a key, or an error that wraps [ErrNotFound].
func (t *Table) Get(ctx context.Context, key []byte) (Row, error) {
	places, err := t.places(key)
	if err != nil {
		return Row{}, tableError(t.name, err)
	}
	var cells []Cell
	if len(places) == 1 {
		cells, err = t.engine.Get(ctx, places[0].Key)
	} else {
		cells, err = t.getAll(ctx, places)
	}
	if err == nil && len(cells) == 0 {
		err = fmt.Errorf("row %.64q: %w", key, ErrNotFound)
	}
	if err != nil {
		return Row{}, tableError(t.name, err)
	}
	return Row{Key: places[0].Key[t.salt.width():], Cells: cells}, nil
}

// getAll joins the cells under several keys as a scan does: the last bucket wins.
func (t *Table) getAll(ctx context.Context, places []engine.Row) (cells []Cell, err error) {
	err = async.Each(ctx, places, 16, func(ctx context.Context, row *engine.Row) (err error) {
		row.Cells, err = t.engine.Get(ctx, row.Key)
		return err
	})
	for _, row := range places {
		cells = append(cells, row.Cells...)
	}
	return engine.Normalize(cells), err
}

// Delete removes the rows with these keys. A missing row is no error.
func (t *Table) Delete(ctx context.Context, keys ...[]byte) error {
	var stored []engine.Row
	for _, key := range keys {
		places, err := t.places(key)
		if err != nil {
			return tableError(t.name, err)
		}
		stored = append(stored, places...)
	}
	return tableError(t.name, t.engine.Write(ctx, stored))
}

// Increment adds delta to a counter and returns the sum. A counter is a cell of
// eight bytes, a big-endian int64 as in HBase, and a missing one counts as 0.
// A call adds at most once, even if a connection breaks; after an error it may
// or may not have.
func (t *Table) Increment(ctx context.Context, key []byte, column string, delta int64) (int64, error) {
	stored, err := t.onePlace("increment", Row{Key: key, Cells: []Cell{{Column: column}}})
	if err != nil {
		return 0, tableError(t.name, err)
	}
	sum, err := t.engine.Increment(ctx, stored, t.engine.Schema().Shortest(column), delta)
	return sum, tableError(t.name, err)
}

// PutIf puts row only if its column now holds want, and reports whether it did.
// An empty want matches a missing or empty cell. It is never sent twice, so
// after an error read the row to learn what happened.
func (t *Table) PutIf(ctx context.Context, row Row, column string, want []byte) (bool, error) {
	stored, err := t.onePlace("a conditional put", row)
	if err != nil {
		return false, tableError(t.name, err)
	}
	column = t.engine.Schema().Shortest(column)
	done, err := t.engine.PutIf(ctx, engine.Row{Key: stored, Cells: t.cells(row)}, column, want)
	return done, tableError(t.name, err)
}

// onePlace returns the stored key for a write that depends on what the row holds.
func (t *Table) onePlace(operation string, row Row) ([]byte, error) {
	if t.salt.kind == kindRandom {
		return nil, fmt.Errorf("salt %s is for keys written once and cannot do %s; use a hash salt", t.salt, operation)
	}
	bucket, err := t.place(row)
	return t.storedKey(bucket, row.Key), err
}
