package table

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/tournament"
)

// merge yields the rows of spans in the order of the callers' keys. It returns
// nil at the end, at the limit, or when yield wants no more.
func (s scanner) merge(ctx context.Context, spans []engine.Span, limit int, yield func(Row, error) bool) error {
	if len(spans) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	var readers sync.WaitGroup
	defer readers.Wait()
	defer cancel()

	feeds := make([]*feed, len(spans))
	for i, span := range spans {
		feeds[i] = &feed{pages: make(chan []engine.Row), width: s.salt.width()}
		readers.Go(func() { feeds[i].read(ctx, s.source.Scan(span), limit) })
	}
	keys := make([][]byte, len(feeds))
	for i, f := range feeds {
		var err error
		if keys[i], err = f.next(); err != nil {
			return err
		}
	}
	tree := tournament.New(keys, spans[0].Reverse)
	repeats := s.salt.kind == kindRandom // a key put twice may be in two buckets
	for n := 1; ; n++ {
		i, key := tree.First()
		if key == nil {
			return nil
		}
		if n%256 == 0 && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		row := Row{Key: key, Cells: feeds[i].rows[0].Cells}
		for {
			next, err := feeds[i].next()
			if err != nil {
				return err
			}
			tree.Advance(next)
			if i, next = tree.First(); !repeats || next == nil || !bytes.Equal(next, key) {
				break
			}
			row.Cells = engine.Normalize(slices.Concat(row.Cells, feeds[i].rows[0].Cells))
		}
		if !yield(row, nil) || n == limit {
			return nil
		}
	}
}

// feed carries one bucket's pages from the goroutine that reads them to the merge.
type feed struct {
	pages chan []engine.Row
	err   error // set before pages is closed

	width int          // of the salt
	rows  []engine.Row // the merge's place: the current row and the rest of its page
}

func (f *feed) read(ctx context.Context, cursor engine.Cursor, limit int) {
	defer cursor.Close()
	defer close(f.pages)
	for sent := 0; limit == 0 || sent < limit; {
		var rows []engine.Row
		if rows, f.err = cursor.Next(ctx); f.err != nil || len(rows) == 0 {
			return
		}
		select {
		case f.pages <- rows:
			sent += len(rows)
		case <-ctx.Done():
			f.err = context.Cause(ctx)
			return
		}
	}
}

// next moves to the next row and returns its key without the salt, or nil at the end.
func (f *feed) next() ([]byte, error) {
	if len(f.rows) > 1 {
		f.rows = f.rows[1:]
	} else if f.rows = <-f.pages; f.rows == nil {
		return nil, f.err
	}
	return f.rows[0].Key[f.width:], nil
}
