package table

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// clockSlack is how far HBase lets its servers' clocks differ.
const clockSlack = 30 * time.Second

// CopyTo creates a table with the snapshot's rows under another salt, by a bulk
// load. The new table has the old one's families and settings. Every version that
// can be read keeps its timestamp, and so expires when it would have.
//
// CopyTo then reads the new table back and compares it with the snapshot, so
// nothing else may write to it meanwhile. After any failure it drops the new table.
func (s *Snapshot) CopyTo(ctx context.Context, name string, salt Salt, opts LoadOptions) (LoadStats, error) {
	splits, err := regionSplits(salt, nil)
	if err := errors.Join(checkTableName(name), salt.check(), err); err != nil {
		return LoadStats{}, err
	}
	if err := s.engine.CreateLike(ctx, name, salt.String(), splits); err != nil {
		return LoadStats{}, tableError(name, err)
	}
	stats, err := s.fill(ctx, name, salt, opts)
	if err == nil {
		return stats, nil
	}
	outcome := "was not made"
	dropErr := s.db.Drop(context.WithoutCancel(ctx), name)
	if dropErr != nil {
		outcome, err = "is incomplete and must be dropped", errors.Join(err, dropErr)
	}
	return stats, fmt.Errorf("table %q %s: %w", name, outcome, err)
}

func (s *Snapshot) fill(ctx context.Context, name string, salt Salt, opts LoadOptions) (LoadStats, error) {
	t, err := s.db.Open(ctx, name, salt)
	if err != nil {
		return LoadStats{}, err
	}
	// Both passes judge TTLs at one moment, and so see the same cells.
	source, copied := s.scanner, t.scanner()
	source.versionsAt = time.Now()
	copied.versionsAt = source.versionsAt
	rows := source.scan(ctx, Query{})
	l := &loader{Table: t, opts: opts, versions: true}
	if err := l.run(ctx, rows); err != nil {
		return l.stats, err
	}
	return l.stats, compareCopy(t.engine.Schema(), rows, copied.scan(ctx, Query{}))
}

// compareCopy walks two scans of versions side by side.
func compareCopy(schema *engine.Schema, source, copied iter.Seq2[Row, error]) error {
	next, stop := iter.Pull2(copied)
	defer stop()
	got, gotErr, more := next()
	for want, err := range source {
		if err := errors.Join(err, gotErr); err != nil {
			return err
		}
		order := 1
		if more {
			order = bytes.Compare(got.Key, want.Key)
		}
		if order < 0 {
			break
		}
		var cells []Cell
		if order == 0 {
			cells = got.Cells
			got, gotErr, more = next()
		}
		if err := compareCells(schema, want.Cells, cells); err != nil {
			return fmt.Errorf("the copy differs from the snapshot in row %.64q: %w", want.Key, err)
		}
	}
	if more && gotErr == nil {
		return fmt.Errorf("the copy has row %.64q, which the snapshot lacks", got.Key)
	}
	return gotErr
}

func compareCells(schema *engine.Schema, want, got []Cell) error {
	rest := got
	for _, cell := range want {
		v := engine.Unpack(cell)
		if len(rest) > 0 && rest[0].Column == cell.Column {
			if !bytes.Equal(engine.Unpack(rest[0]).Value, v.Value) {
				return fmt.Errorf("column %.64q has another value", v.Column)
			}
			rest = rest[1:]
		} else if !mayBeGone(schema, v, got) {
			return fmt.Errorf("column %.64q lacks its value of time %d", v.Column, v.Time)
		}
	}
	if len(rest) > 0 {
		return fmt.Errorf("column %.64q has a value too many", engine.Unpack(rest[0]).Column)
	}
	return nil
}

// mayBeGone reports whether a version has expired since it was copied, or is
// older than those that its family keeps. Under [Random] a key that was in two
// buckets can bring more than that.
func mayBeGone(schema *engine.Schema, v engine.Version, kept []Cell) bool {
	if v.Expires <= time.Now().Add(clockSlack).UnixMilli() {
		return true
	}
	newer := slices.DeleteFunc(slices.Clone(kept), func(c Cell) bool {
		other := engine.Unpack(c)
		return other.Column != v.Column || other.Time <= v.Time
	})
	return len(newer) >= schema.FamilyOf(v.Column).Versions
}
