package table

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/table/internal/engine"
)

// A scan holds two pages for each bucket: one being merged and one read ahead.
const (
	maxPageBytes = 1 << 20
	scanBytes    = 16 << 20 // one page of every bucket
)

// Query selects rows. The zero Query selects all, and its conditions combine.
type Query struct {
	// Prefix keeps the keys that start with it.
	Prefix []byte
	// From and To keep the keys with From <= key < To, in either direction. An empty bound is open.
	From, To []byte
	// Reverse starts from the highest key.
	Reverse bool
	// Limit ends the scan after this many rows. Zero means no limit.
	Limit int
	// Families and Columns keep only those cells: every column of each family, and
	// each column named. Rows with none of them are left out. With neither, all cells are kept.
	Families, Columns []string
}

// Work is given one part of a parallel scan.
type Work = func(ctx context.Context, rows iter.Seq2[Row, error]) error

// Scan returns the rows that q selects, in key order. It reads the buckets
// concurrently, and carries on by itself if a server loses its place or a region
// splits. A failure is the last thing yielded.
//
// The caller may keep the rows. Neighbours share memory, so copy a few that are
// to outlive many.
func (t *Table) Scan(ctx context.Context, q Query) iter.Seq2[Row, error] {
	return t.scanner().scan(ctx, q)
}

// ScanParallel calls work once for each bucket, with its rows in key order, on
// up to workers goroutines (one for each CPU if 0). Under [HashPrefix] all rows
// with one prefix reach one call, one after another, so totals by prefix need no
// reduce step. A table with no salt is a single bucket, which
// [Table.ScanRegions] can divide. q can have no limit.
//
// The first error, from work or from reading, stops the scan and is returned.
func (t *Table) ScanParallel(ctx context.Context, q Query, workers int, work Work) error {
	return t.scanner().parallel(ctx, q, nil, workers, work)
}

// ScanRegions is [Table.ScanParallel] with a call of work for each region, so a
// table with no salt can use many workers too. A region may end between two rows
// with one prefix.
func (t *Table) ScanRegions(ctx context.Context, q Query, workers int, work Work) error {
	return t.scanner().byRegion(ctx, q, workers, work)
}

func (t *Table) scanner() scanner {
	return scanner{source: t.engine, salt: t.salt, label: fmt.Sprintf("table %q", t.name)}
}

// scanner is the scanning that tables and snapshots have in common.
type scanner struct {
	source engine.Source
	salt   Salt
	label  string
	// versionsAt makes it a scan of versions; see engine.Span.
	versionsAt time.Time
}

func (s scanner) scan(ctx context.Context, q Query) iter.Seq2[Row, error] {
	spans, invalid := s.spans(q)
	return func(yield func(Row, error) bool) {
		err := invalid
		if err == nil {
			err = s.merge(ctx, spans, q.Limit, yield)
		}
		if err != nil {
			yield(Row{}, fmt.Errorf("%s: %w", s.label, err))
		}
	}
}

// spans checks q, and returns what to read for it in each bucket.
func (s scanner) spans(q Query) ([]engine.Span, error) {
	only, err := q.selection(s.source.Schema())
	spans := s.salt.spans(q)
	for i := range spans {
		spans[i].Only, spans[i].VersionsAt = only, s.versionsAt
	}
	return spans, errors.Join(q.check(), err)
}

func (s scanner) byRegion(ctx context.Context, q Query, workers int, work Work) error {
	splits, err := s.source.Splits(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", s.label, err)
	}
	return s.parallel(ctx, q, splits, workers, work)
}

// parallel gives work each bucket, or each part of one if there are splits.
func (s scanner) parallel(ctx context.Context, q Query, splits [][]byte, workers int, work Work) error {
	buckets, err := s.spans(q)
	if q.Limit > 0 {
		err = errors.Join(err, errors.New("a parallel scan takes no limit"))
	}
	if workers < 0 {
		err = errors.Join(err, fmt.Errorf("a parallel scan cannot have %d workers", workers))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.label, err)
	}
	var parts []engine.Span
	for _, bucket := range buckets {
		parts = append(parts, bucket.Cut(splits)...)
	}
	workers = cmp.Or(workers, runtime.GOMAXPROCS(0))
	return async.Each(ctx, parts, workers, func(ctx context.Context, part *engine.Span) error {
		var failed error // returned even if work overlooks it
		err := work(ctx, func(yield func(Row, error) bool) {
			if err := s.merge(ctx, []engine.Span{*part}, 0, yield); err != nil {
				failed = fmt.Errorf("%s: %w", s.label, err)
				yield(Row{}, failed)
			}
		})
		if err != nil {
			return err
		}
		return failed
	})
}

func (q Query) check() error {
	if q.Limit < 0 {
		return fmt.Errorf("a scan's limit cannot be %d", q.Limit)
	}
	if n := max(len(q.Prefix), len(q.From), len(q.To)); n > maxKey {
		return fmt.Errorf("a scan's bound has %d bytes; the limit is %d", n, maxKey)
	}
	if len(q.To) > 0 && bytes.Compare(q.From, q.To) > 0 {
		return fmt.Errorf("a scan's from (%.64q) is above its to (%.64q); from is the lower bound, in reverse too",
			q.From, q.To)
	}
	return nil
}

// spans returns the stored keys that q covers in each bucket that can hold any.
func (s Salt) spans(q Query) []engine.Span {
	keys := engine.Span{From: q.From, To: q.To, Reverse: q.Reverse, PageRows: math.MaxInt32}.
		Clip(q.Prefix, prefixEnd(q.Prefix))
	if keys.Empty() {
		return nil
	}
	first, last := 0, s.Buckets()-1
	if s.hasPrefix && len(keys.From) >= s.prefix {
		prefix := keys.From[:s.prefix]
		if end := prefixEnd(prefix); end == nil || len(keys.To) > 0 && bytes.Compare(keys.To, end) <= 0 {
			first, _ = s.Bucket(prefix) // a hash cannot fail
			last = first
		}
	}
	keys.PageBytes = min(scanBytes/(last-first+1), maxPageBytes)
	if q.Limit > 0 {
		keys.PageRows = min(q.Limit, keys.PageRows)
	}
	var spans []engine.Span
	for bucket := first; bucket <= last; bucket++ {
		span := keys
		span.From, span.To = s.appendKey(nil, bucket, keys.From), s.appendKey(nil, bucket, keys.To)
		if len(keys.To) == 0 {
			span.To = prefixEnd(span.To)
		}
		spans = append(spans, span)
	}
	return spans
}

// prefixEnd returns the first key above all that start with prefix, or nil if there is none.
func prefixEnd(prefix []byte) []byte {
	for i, b := range slices.Backward(prefix) {
		if b != 0xff {
			return append(bytes.Clone(prefix[:i]), b+1)
		}
	}
	return nil
}
