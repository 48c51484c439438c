// Package extsort sorts more rows than fit in memory. The result can be read
// by key range, many times and concurrently, so that each region's file can be
// written on its own, and written again if the region splits.
package extsort

import (
	"bytes"
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/tournament"
)

// fanIn is how many runs of one level are merged into one of the next. It
// bounds the open files, and the blocks that a reader holds.
const fanIn = 128

// Sorter takes rows through Add, then Finish, and gives them back through Each.
type Sorter struct {
	dir       string
	chunkSize int

	// One chunk fills while the other is sorted and written.
	filling, spilling *chunk
	spill             errgroup.Group
	runs              []*run // oldest first; the spill owns them until it is waited for
}

// New returns a sorter that holds about memory bytes of rows and puts the rest in dir.
func New(dir string, memory int) *Sorter {
	return &Sorter{dir: dir, chunkSize: min(memory/2, 1<<30), filling: new(chunk), spilling: new(chunk)}
}

// Add copies in a row whose cells engine.AppendCells encoded.
func (s *Sorter) Add(ctx context.Context, key, cells []byte) error {
	c := s.filling
	if len(c.data) > s.chunkSize/16 && cap(c.data) < s.chunkSize {
		// The input is not small, so stop growing in steps, each of which copies.
		c.data = append(make([]byte, 0, s.chunkSize), c.data...)
	}
	c.add(key, cells)
	if c.size() < s.chunkSize {
		return nil
	}
	return s.startSpill(ctx)
}

func (s *Sorter) startSpill(ctx context.Context) error {
	if err := s.spill.Wait(); err != nil {
		return err
	}
	full := s.filling
	s.filling, s.spilling = s.spilling, full
	s.spill.Go(func() error {
		if err := s.write(full); err != nil {
			return err
		}
		return s.compact(ctx)
	})
	return nil
}

// write empties c into a new run.
func (s *Sorter) write(c *chunk) error {
	r, err := newRun(s.dir, 0)
	if err != nil {
		return err
	}
	s.runs = append(s.runs, r)
	c.sort()
	for _, e := range c.entries {
		r.pending = append(r.pending, c.data[e.start:e.end]...)
		if err := r.added(); err != nil {
			return err
		}
	}
	c.data, c.entries = c.data[:0], c.entries[:0]
	return r.finish()
}

func (s *Sorter) compact(ctx context.Context) error {
	for n := len(s.runs); n >= fanIn && s.runs[n-fanIn].level == s.runs[n-1].level; n = len(s.runs) {
		old := s.runs[n-fanIn:]
		r, err := newRun(s.dir, old[0].level+1)
		if err != nil {
			return err
		}
		s.runs = append(s.runs, r)
		err = merge(ctx, old, nil, nil, func(key, cells []byte) error {
			r.pending = appendRecord(r.pending, key, cells)
			return r.added()
		})
		if err != nil {
			return err
		}
		for _, o := range old {
			o.close()
		}
		s.runs = append(s.runs[:n-fanIn], r)
		if err := r.finish(); err != nil {
			return err
		}
	}
	return nil
}

// Finish ends the input and frees the memory that held it.
func (s *Sorter) Finish(ctx context.Context) error {
	if err := s.startSpill(ctx); err != nil {
		return err
	}
	s.filling, s.spilling = nil, nil
	return s.spill.Wait()
}

// Each calls f for each key in [from, to), in order; an empty bound is open.
// Rows that share a key arrive as one, with the last value added for each column.
func (s *Sorter) Each(ctx context.Context, from, to []byte, f func(key, cells []byte) error) error {
	return merge(ctx, s.runs, from, to, f)
}

// Close removes the temporary files.
func (s *Sorter) Close() {
	_ = s.spill.Wait() // Add or Finish reports a failure, if the caller got that far
	for _, r := range s.runs {
		r.close()
	}
}

func merge(ctx context.Context, runs []*run, from, to []byte, f func(key, cells []byte) error) (err error) {
	readers, keys := make([]*reader, len(runs)), make([][]byte, len(runs))
	for i, r := range runs {
		readers[i], err = r.seek(from)
		if err != nil {
			return err
		}
		keys[i] = readers[i].key
	}
	tree := tournament.New(keys, false)
	var key, cells []byte
	for n := 0; ; n++ {
		i, next := tree.First()
		if next == nil || len(to) > 0 && bytes.Compare(next, to) >= 0 {
			return nil
		}
		if n%1024 == 0 && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		key, cells = append(key[:0], next...), cells[:0]
		flat := len(readers[i].value) // the length of cells when it last had no repeats
		for ; next != nil && bytes.Equal(next, key); i, next = tree.First() {
			cells = append(cells, readers[i].value...)
			if err := readers[i].next(); err != nil {
				return err
			}
			tree.Advance(readers[i].key, tournament.HeadOf(readers[i].key))
			// Flattening at each doubling keeps a much repeated key small and its cost linear.
			_, next = tree.First()
			if len(cells) > flat && (len(cells) > 2*flat || !bytes.Equal(next, key)) {
				cells, err = engine.Flatten(cells)
				if err != nil {
					return err
				}
				flat = len(cells)
			}
		}
		if err := f(key, cells); err != nil {
			return err
		}
	}
}
