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
		feeds[i] = &feed{pages: make(chan page), width: s.salt.width()}
		readers.Go(func() { feeds[i].read(ctx, s.source.Scan(span), limit) })
	}
	keys := make([][]byte, len(feeds))
	for i, f := range feeds {
		var err error
		keys[i], _, err = f.next()
		if err != nil {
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
		row := Row{Key: key, Cells: feeds[i].cells()}
		for {
			next, head, err := feeds[i].next()
			if err != nil {
				return err
			}
			tree.Advance(next, head)
			i, next = tree.First()
			if !repeats || next == nil || !bytes.Equal(next, key) {
				break
			}
			row.Cells = engine.Normalize(slices.Concat(row.Cells, feeds[i].cells()))
		}
		if !yield(row, nil) || n == limit {
			return nil
		}
	}
}

// feed carries one bucket's pages from the goroutine that reads them to the merge.
type feed struct {
	pages chan page
	err   error // set before pages is closed
	width int   // of the salt

	page page // the merge's current row is at page.rows[at]
	at   int
}

// page has the heads of its rows' keys worked out by the reader, since the merge is the one serial step.
type page struct {
	rows  []engine.Row
	heads []tournament.Head
}

func (f *feed) read(ctx context.Context, cursor engine.Cursor, limit int) {
	defer cursor.Close()
	defer close(f.pages)
	// The merge takes a page only when done with the one before, so two can take turns.
	var p, last page
	for sent, width := 0, f.width; limit == 0 || sent < limit; p, last = last, p {
		p.rows, f.err = cursor.Next(ctx)
		if f.err != nil || len(p.rows) == 0 {
			return
		}
		p.heads = slices.Grow(p.heads[:0], len(p.rows))[:len(p.rows)]
		for i := range p.rows {
			p.heads[i] = tournament.HeadOf(p.rows[i].Key[width:])
		}
		select {
		case f.pages <- p:
			sent += len(p.rows)
		case <-ctx.Done():
			f.err = context.Cause(ctx)
			return
		}
	}
}

// next moves to the next row and returns its key without the salt, or nil at the end.
func (f *feed) next() ([]byte, tournament.Head, error) {
	f.at++
	if f.at >= len(f.page.rows) {
		f.page, f.at = <-f.pages, 0
		if f.page.rows == nil {
			return nil, tournament.Head{}, f.err
		}
	}
	return f.page.rows[f.at].Key[f.width:], f.page.heads[f.at], nil
}

func (f *feed) cells() []Cell { return f.page.rows[f.at].Cells }
