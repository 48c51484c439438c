package cost

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

type someone struct{ call.Client }

func (someone) ID() int64                { return 1 }
func (someone) Who() (addr, name string) { return "10.0.0.1:1", "" }

// batchOf returns n calls that have their replies. A %d in the command stands for each one's number.
func batchOf(shard *backend.Shard, n int, text, reply string, took time.Duration) *call.Batch {
	b := &call.Batch{Client: someone{}}
	for i := range n {
		c := &call.Call{Batch: b, Index: i, Shard: shard}
		for word := range strings.FieldsSeq(strings.ReplaceAll(text, "%d", fmt.Sprint(i))) {
			c.Args = append(c.Args, []byte(word))
		}
		c.Encode()
		c.Cmd = commands.Lookup(c.Args)
		c.Keys, c.Reply, c.Took = c.Cmd.AppendKeys(nil, c.Args), resp.Raw(reply), took
		b.Calls = append(b.Calls, c)
	}
	return b
}

func array(n int) string { return fmt.Sprintf("*%d\r\n", n) + strings.Repeat("$5\r\nvalue\r\n", n) }

func TestAStormOfKeysCrowdsOutNeitherACostlyOneNorItsOwnCost(t *testing.T) {
	m, shard := NewMeter(Options{}), new(backend.Shard)
	m.Settle(t.Context(), batchOf(shard, 1000, "GET k%d", "$1\r\nv\r\n", time.Second))
	if len(m.books) > 0 {
		t.Error("a GET was noted for having waited")
	}
	m.Settle(t.Context(), batchOf(shard, 1500, "HGETALL k%d", array(100), 0))
	m.Settle(t.Context(), batchOf(shard, 1, "HGETALL big", array(50_000), 0))
	shapes := m.books[shard].page.shapes
	estimate(shapes, nil, nil, time.Now())
	r := Sum(reportOf("a", shapes, nil, time.Second, time.Now()))
	if len(shapes) > shapesEach+2 || r.Keys[0].Name != "big" || r.Commands[0].TracedCalls != 1501 {
		t.Errorf("%d shapes gave %+v and %+v", len(shapes), r.Keys, r.Commands)
	}
}

func TestManyMinorCallsAreSampledAndStillAddUp(t *testing.T) {
	m, shard := NewMeter(Options{}), new(backend.Shard)
	batch := batchOf(shard, 100, "HGETALL k", array(100), 0)
	for range 2 {
		m.adapt()
		clear(m.books)
		for i := range 500 {
			batch.Now = time.Unix(0, int64(i)*1_234_000)
			m.Settle(t.Context(), batch)
		}
	}
	for _, sh := range m.books[shard].page.shapes {
		if m.halvings.Load() == 0 || sh.sent < 37_000 || sh.sent > 63_000 { // seven deviations
			t.Errorf("50,000 calls came to %d, with %d halvings", sh.sent, m.halvings.Load())
		}
	}
}

// BenchmarkMeter gives what the meter adds to a request, in batches of 16.
func BenchmarkMeter(b *testing.B) {
	for _, c := range []struct {
		name, command, reply string
		took                 time.Duration
	}{
		{"GET", "GET k%d", "$5\r\nvalue\r\n", time.Millisecond},
		{"GET of 120 KB", "GET k%d", "$120000\r\n" + strings.Repeat("v", 120_000) + "\r\n", time.Millisecond},
		{"HGETALL of 50 fields", "HGETALL k%d", array(100), time.Millisecond},
		{"EVALSHA", "EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 k%d", ":1\r\n", time.Microsecond},
		{"EVALSHA, late", "EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 k%d", ":1\r\n", time.Millisecond},
	} {
		b.Run(c.name, func(b *testing.B) {
			const depth = 16
			m, batch := NewMeter(Options{}), batchOf(new(backend.Shard), depth, c.command, c.reply, c.took)
			const perSecond = 10_000
			for i := 1; b.Loop(); i++ {
				if i%perSecond == 0 {
					m.adapt()
				}
				batch.Now = batch.Now.Add(time.Second / perSecond)
				m.Settle(b.Context(), batch)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*depth), "ns/request")
		})
	}
}
