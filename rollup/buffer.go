package rollup

import (
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/hll"
	"github.com/heatsink/heatsink/internal/tally"
)

// other is the stored value of the row for what overflows. A real value that
// starts with this byte is stored behind one more.
const other = "\x00"

func storedValue(value string) string {
	if strings.HasPrefix(value, other) {
		return other + value
	}
	return value
}

// buffer is the events since the last flush.
type buffer struct {
	rollup *Rollup
	groups map[groupKey]*group
	latest *group // which is likely to be next as well
	size   tally.Size
}

type groupKey struct {
	key    string
	bucket int64
}

// group is the rows of one key in one bucket.
type group struct {
	groupKey
	total row
	by    []map[string]*row // for each dimension, by stored value
}

type row struct {
	count, sum int64
	visitors   hll.Sketch
}

func (r *Rollup) newBuffer() *buffer { return &buffer{rollup: r, groups: map[groupKey]*group{}} }

func (b *buffer) add(e *Event, now time.Time) {
	at := e.Time
	if at.IsZero() {
		at = now
	}
	var visitor hll.Mark // 0 for none
	if e.Visitor != "" {
		visitor = hll.Hash(e.Visitor)
	}
	g := b.group(groupKey{e.Key, b.rollup.bucket(at)})
	b.count(&g.total, e.Amount, visitor)
	for dimension, value := range e.Values {
		r := g.by[dimension][storedValue(value)]
		if r == nil {
			r = b.admit(g, dimension, value, now)
		}
		b.count(r, e.Amount, visitor)
	}
}

func (b *buffer) count(r *row, amount int64, visitor hll.Mark) {
	r.count++
	r.sum += amount
	if visitor != 0 {
		before := r.visitors.Size()
		r.visitors.Add(visitor)
		b.size.SketchBytes += r.visitors.Size() - before
	}
}

func (b *buffer) group(k groupKey) *group {
	if b.latest != nil && b.latest.groupKey == k {
		return b.latest
	}
	g := b.groups[k]
	if g == nil {
		k.key = strings.Clone(k.key) // it may be part of something big
		g = &group{groupKey: k, by: make([]map[string]*row, len(b.rollup.options.Dimensions))}
		for i := range g.by {
			g.by[i] = map[string]*row{}
		}
		b.groups[g.groupKey] = g
		b.grow(g, 0)
	}
	b.latest = g
	return g
}

// admit returns the row for a value that has none in this buffer: a new one, or the one for overflow.
func (b *buffer) admit(g *group, dimension int, value string, now time.Time) *row {
	stored := storedValue(value)
	if len(value) > tally.MaxValue || !b.rollup.quota.admit(g.groupKey, dimension, value, now) {
		b.rollup.overflowed.Add(1)
		stored = other
		if g.by[dimension][other] != nil {
			return g.by[dimension][other]
		}
	}
	r := new(row)
	g.by[dimension][strings.Clone(stored)] = r
	b.grow(g, len(b.rollup.options.Dimensions[dimension])+len(stored))
	return r
}

func (b *buffer) grow(g *group, nameBytes int) {
	b.size.Rows++
	b.size.NameBytes += len(b.rollup.config.Name) + len(g.key) + nameBytes
}

func (b *buffer) Size() tally.Size { return b.size }

func (b *buffer) Cells() []tally.Cell {
	cells := make([]tally.Cell, 0, b.size.Rows)
	for _, g := range b.groups {
		add := func(dimension, value string, r *row) {
			c := tally.Cell{
				Series: tally.Series{Name: b.rollup.config.Name, Key: g.key, Dimension: dimension},
				Bucket: g.bucket, Value: value, Count: r.count, Sum: r.sum,
			}
			if !r.visitors.Empty() {
				c.Visitors = &r.visitors
			}
			cells = append(cells, c)
		}
		add("", "", &g.total)
		for i, dimension := range b.rollup.options.Dimensions {
			for value, r := range g.by[i] {
				add(dimension, value, r)
			}
		}
	}
	return cells
}
