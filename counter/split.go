package counter

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/tally"
)

const (
	// foldsAtOnce keeps a crowd of keys that cool together from holding up the next flush.
	foldsAtOnce = 8
	// maxSplitKeys bounds splitter.split while folding fails. It is twice the keys that can be hot.
	maxSplitKeys = 2048
)

// splitter chooses the row that a flush writes for a key. A read sums whatever
// rows there are, so processes need not agree on which keys are split.
// It belongs to the flushing goroutine.
type splitter struct {
	backend tally.Backend
	name    string
	rows    int
	heat    *heat.Tracker
	split   map[string]bool // keys for which this process has written other rows than the first
}

func (s *splitter) cell(key string, n int64) tally.Cell {
	c := tally.Cell{Series: tally.Series{Name: s.name, Key: key}, Count: n}
	row := rand.IntN(s.rows)
	if row > 0 && s.heat.Hot().Has([]byte(key)) && (s.split[key] || len(s.split) < maxSplitKeys) {
		c.Value, s.split[key] = strconv.Itoa(row), true
	}
	return c
}

// fold puts keys that have cooled back into one row. Failing costs only space, and it is tried again.
func (s *splitter) fold(ctx context.Context, closing bool) {
	if len(s.split) == 0 {
		return
	}
	s.heat.Advance(time.Now())
	_ = tally.Within(ctx, func(ctx context.Context) error {
		folded := 0
		for key := range s.split {
			if !closing && (folded == foldsAtOnce || s.heat.Hot().Has([]byte(key))) {
				continue
			}
			if err := s.backend.Fold(ctx, tally.Series{Name: s.name, Key: key}); err != nil {
				return err
			}
			delete(s.split, key)
			folded++
		}
		return nil
	})
}

// buffer is the sum of the adds to each key since the last flush.
type buffer struct {
	splitter *splitter
	index    map[string]int // into sums
	sums     []Delta
	size     tally.Size
	key      []byte // for heat, which takes bytes
}

func (s *splitter) newBuffer() *buffer { return &buffer{splitter: s, index: map[string]int{}} }

// add returns the add as heat sees it: saved, unless it is the one that costs a row.
func (b *buffer) add(d Delta) heat.Access {
	b.key = append(b.key[:0], d.Key...)
	if i, ok := b.index[d.Key]; ok {
		b.sums[i].N += d.N
		return tally.Access(b.key, 1, 0)
	}
	d.Key = strings.Clone(d.Key) // it may be part of something big
	b.index[d.Key], b.sums = len(b.sums), append(b.sums, d)
	b.size.Rows++
	b.size.NameBytes += len(b.splitter.name) + len(d.Key)
	return tally.Access(b.key, 1, 1)
}

func (b *buffer) Size() tally.Size { return b.size }

func (b *buffer) Cells() []tally.Cell {
	cells := make([]tally.Cell, 0, len(b.sums))
	for _, d := range b.sums {
		if d.N != 0 {
			cells = append(cells, b.splitter.cell(d.Key, d.N))
		}
	}
	return cells
}
