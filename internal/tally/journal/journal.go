// Package journal applies flushes exactly once to a table that has no
// transactions, only a conditional put of one row.
//
// A flush is committed by putting its cells, as a journal, in the writer's row.
// From then on anyone may settle it, and several may at once: add each cell to its
// row along with a mark that names the flush, skip rows that have the mark, and
// then clear the journal. No step depends on a clock.
//
// One absolute cell for each writer would need no marks, but a row would then grow
// with every process that ever wrote to it. A mark can go once its journal is cleared.
package journal

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/fields"
	"github.com/heatsink/heatsink/internal/tally"
	"github.com/heatsink/heatsink/table"
)

// Table is the part of a [table.Table] that this package uses.
type Table interface {
	Get(ctx context.Context, key []byte) (table.Row, error)
	PutIf(ctx context.Context, row table.Row, column string, want []byte) (bool, error)
	Delete(ctx context.Context, keys ...[]byte) error
	Scan(ctx context.Context, q table.Query) iter.Seq2[table.Row, error]
}

// New returns a backend that keeps everything in t.
func New(t Table) tally.Backend { return &backend{t} }

type backend struct{ table Table }

// get returns a row, with no cells if it is missing.
func (b *backend) get(ctx context.Context, key []byte) (table.Row, error) {
	row, err := b.table.Get(ctx, key)
	if errors.Is(err, table.ErrNotFound) {
		return table.Row{Key: key}, nil
	}
	return row, err
}

func (b *backend) writer(ctx context.Context, name string) (writer, error) {
	row, err := b.get(ctx, writerKey(name))
	if err != nil {
		return writer{}, err
	}
	return decodeWriter(row)
}

// swap replaces a writer's row if it has not changed since it was read as old.
func (b *backend) swap(ctx context.Context, old, next writer) (bool, error) {
	return b.table.PutIf(ctx, next.row(), columnState, old.state())
}

func (b *backend) Claim(ctx context.Context, r tally.Record) (int64, error) {
	for {
		w, err := b.writer(ctx, r.Name)
		switch {
		case err != nil || w.Owner == r.Owner:
			return w.Next, err
		case w.pending():
			err = b.settle(ctx, w)
		default:
			r.Next = w.Next
			_, err = b.swap(ctx, w, writer{Record: r})
		}
		if err != nil {
			return 0, err
		}
	}
}

func (b *backend) Apply(ctx context.Context, r tally.Record, cells []tally.Cell) error {
	for {
		w, err := b.writer(ctx, r.Name)
		switch {
		case err != nil:
			return err
		case w.Owner == r.Owner && w.Seq == r.Seq:
			return b.settle(ctx, w)
		case w.Owner != r.Owner || w.Seq != r.Seq-1:
			return tally.ErrFenced
		}
		// Sketches stay out of the journal, which has to fit a row. Merging one twice changes nothing.
		if err := async.Each(ctx, cells, callsAtOnce, b.mergeVisitors); err != nil {
			return err
		}
		next := writer{Record: r, journal: encodeJournal(cells)}
		committed, err := b.swap(ctx, w, next)
		if err != nil {
			return err
		}
		if committed {
			return b.settle(ctx, next)
		}
	}
}

func (b *backend) Release(ctx context.Context, name string) error {
	return b.table.Delete(ctx, writerKey(name))
}

func (b *backend) Sweep(ctx context.Context, now time.Time) error {
	var errs []error
	for row, err := range b.table.Scan(ctx, table.Query{Prefix: writerKey("")}) {
		if err == nil {
			err = b.sweep(ctx, row, now)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (b *backend) sweep(ctx context.Context, row table.Row, now time.Time) error {
	w, err := decodeWriter(row)
	switch {
	case err != nil:
		return err
	case w.pending():
		return b.settle(ctx, w)
	case w.Expires == 0 || w.Expires >= now.Unix():
		return nil
	}
	// A delete takes no condition, so first make sure that the writer cannot commit again.
	retired, err := b.swap(ctx, w, writer{Record: tally.Record{Name: w.Name, Owner: -1, Expires: w.Expires}})
	if !retired {
		return err
	}
	return b.Release(ctx, w.Name)
}

// Fold does nothing. A scan is not atomic, so it could see a count in both rows or in neither.
func (*backend) Fold(context.Context, tally.Series) error { return nil }

func (b *backend) Trim(ctx context.Context, name string, last int64) error {
	prefix := appendStrings([]byte(cellPrefix), name)
	var old [][]byte
	for row, err := range b.table.Scan(ctx, table.Query{Prefix: prefix}) {
		if err != nil {
			return err
		}
		key := fields.Reader{Rest: row.Key[len(prefix):]}
		_, _ = text(&key), text(&key) // the key and the dimension
		bucket := key.Int(8)
		if 0 < bucket && bucket <= last {
			old = append(old, bytes.Clone(row.Key))
		}
		if len(old) == rowsAtOnce {
			if err := b.table.Delete(ctx, old...); err != nil {
				return err
			}
			old = nil
		}
	}
	return b.table.Delete(ctx, old...)
}

func (b *backend) Read(ctx context.Context, s tally.Series, first, last int64, visit func(tally.Cell) error) error {
	q := table.Query{From: bucketKey(s, uint64(first)), To: bucketKey(s, uint64(last)+1)}
	if bytes.Compare(q.From, q.To) >= 0 {
		return nil
	}
	for row, err := range b.table.Scan(ctx, q) {
		if err != nil {
			return err
		}
		if row.Value(columnMarks) == nil {
			continue // only a sketch so far
		}
		c, err := decodeCell(s, row)
		if err == nil {
			err = visit(c)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
