package table_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/heatsink/heatsink/table"
)

// model is the dull version of a table.
type model map[string]map[string]string

func (m model) put(rows ...table.Row) {
	for _, r := range rows {
		cells := maps.Clone(m[string(r.Key)]) // so that a copy of the model is a snapshot
		if cells == nil {
			cells = map[string]string{}
		}
		for _, c := range r.Cells {
			cells[c.Column] = string(c.Value)
		}
		m[string(r.Key)] = cells
	}
}

func (m model) row(key string) table.Row {
	r := table.Row{Key: []byte(key)}
	for _, column := range slices.Sorted(maps.Keys(m[key])) {
		r.Cells = append(r.Cells, table.Cell{Column: column, Value: []byte(m[key][column])})
	}
	return r
}

func (m model) scan(q table.Query) []string {
	var rows []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if strings.HasPrefix(key, string(q.Prefix)) && key >= string(q.From) && (len(q.To) == 0 || key < string(q.To)) {
			rows = append(rows, text(m.row(key)))
		}
	}
	if q.Reverse {
		slices.Reverse(rows)
	}
	if q.Limit > 0 {
		rows = rows[:min(len(rows), q.Limit)]
	}
	return rows
}

// dice makes keys from few bytes, so that they collide and are prefixes of each
// other, and from the bytes at which ranges go wrong.
type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 6))} }

func (d dice) bytes(n int) []byte {
	const alphabet = "\x00\x01a7\xff"
	b := make([]byte, n)
	for i := range b {
		b[i] = alphabet[d.IntN(len(alphabet))]
	}
	return b
}

func (d dice) key() []byte {
	if d.IntN(20) == 0 {
		return append(d.bytes(1), bytes.Repeat([]byte{0xff}, 12)...)
	}
	return d.bytes(1 + d.IntN(3))
}

func (d dice) row() table.Row {
	columns := []string{"\x00", "a", "b", "d:a", "größe"}
	r := table.Row{Key: d.key()}
	for range 1 + d.IntN(3) {
		r.Cells = append(r.Cells, table.Cell{Column: columns[d.IntN(len(columns))], Value: d.bytes(d.IntN(7))})
	}
	return r
}

func (d dice) query() table.Query {
	q := table.Query{Reverse: d.IntN(2) == 0}
	for _, bound := range []*[]byte{&q.Prefix, &q.From, &q.To} {
		if d.IntN(3) == 0 {
			*bound = d.key()
		}
	}
	if len(q.To) > 0 && bytes.Compare(q.From, q.To) > 0 {
		q.From, q.To = q.To, q.From
	}
	if d.IntN(3) == 0 {
		q.Limit = 1 + d.IntN(12)
	}
	return q
}

func TestTablesBehaveLikeASortedMap(t *testing.T) {
	onBothWithEachSalt(t, 3, func(e *env, salt table.Salt) {
		var splits [][]byte
		if salt.Buckets() == 1 {
			splits = [][]byte{[]byte("a"), {0, 0}, []byte("a\x00"), {0xff}}
		}
		tab, name := e.create(salt, splits...)
		run := modelRun{env: e, dice: newDice(1), table: tab, model: model{}, once: isRandom(salt)}
		for range 150 {
			run.step()
		}
		snapshot, then := e.snapshot(name), maps.Clone(run.model)
		for range 150 {
			run.step()
		}
		for range 40 {
			q := run.query()
			e.same(fmt.Sprintf("snapshot %+v", q), e.read(snapshot.Scan(e.Context(), q)), then.scan(q))
		}
		e.same("parallel", e.readParallel(tab.ScanParallel), slices.Sorted(slices.Values(run.model.scan(table.Query{}))))
		e.same("parallel snapshot", e.readParallel(snapshot.ScanParallel), slices.Sorted(slices.Values(then.scan(table.Query{}))))
	})
}

type modelRun struct {
	*env
	dice
	table *table.Table
	model model
	once  bool // whether a key may be written only once
}

func (r *modelRun) rows(n int) (rows []table.Row) {
	for range n {
		if row := r.row(); !r.once || r.model[string(row.Key)] == nil {
			r.model.put(row)
			rows = append(rows, row)
		}
	}
	return rows
}

func (r *modelRun) step() {
	ctx := r.Context()
	switch n := r.IntN(100); {
	case n < 25:
		r.ok(r.table.Put(ctx, r.rows(r.IntN(8))...))
	case n < 27:
		r.load(r.table, r.rows(30)...)
	case n < 42:
		a, b := r.key(), r.key()
		r.ok(r.table.Delete(ctx, a, b))
		delete(r.model, string(a))
		delete(r.model, string(b))
	case n < 50 && !r.once:
		row, want := r.row(), r.bytes(r.IntN(2))
		done, err := r.table.PutIf(ctx, row, "a", want)
		if r.ok(err); done != (r.model[string(row.Key)]["a"] == string(want)) {
			r.Fatalf("PutIf wanting %q gave %v on %s", want, done, text(r.model.row(string(row.Key))))
		}
		if done {
			r.model.put(row)
		}
	case n < 58 && !r.once:
		r.increment(r.key(), r.Int64N(100)-50)
	case n < 75:
		key := r.key()
		got, err := r.table.Get(ctx, key)
		if r.model[string(key)] == nil && errors.Is(err, table.ErrNotFound) {
			return
		}
		r.ok(err)
		r.same("get", []string{text(got)}, []string{text(r.model.row(string(key)))})
	default:
		q := r.query()
		r.same(fmt.Sprintf("scan %+v", q), r.read(r.table.Scan(ctx, q)), r.model.scan(q))
	}
}

func (r *modelRun) increment(key []byte, delta int64) {
	want := delta + counter([]byte(r.model[string(key)]["n"]))
	got, err := r.table.Increment(r.Context(), key, "n", delta)
	if r.ok(err); got != want {
		r.Fatalf("incrementing %q gave %d, want %d", key, got, want)
	}
	r.model.put(table.Row{Key: key, Cells: []table.Cell{{Column: "n", Value: bigEndian(uint64(want))}}})
}

type work = func(context.Context, iter.Seq2[table.Row, error]) error

// readParallel collects a parallel scan as sorted text.
func (e *env) readParallel(scan func(context.Context, table.Query, int, work) error) (all []string) {
	e.Helper()
	var mu sync.Mutex
	e.ok(scan(e.Context(), table.Query{}, 3, func(_ context.Context, bucket iter.Seq2[table.Row, error]) error {
		rows, err := collect(bucket)
		mu.Lock()
		defer mu.Unlock()
		all = append(all, texts(rows)...)
		return err
	}))
	slices.Sort(all)
	return all
}
