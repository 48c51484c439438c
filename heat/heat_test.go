package heat_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/heat"
)

// rig is a Tracker with a clock that the test moves.
type rig struct {
	*heat.Tracker
	now    time.Time
	random *rand.Rand
}

func newRig(tb testing.TB, opts heat.Options) *rig {
	tb.Helper()
	tracker, err := heat.New(opts)
	if err != nil {
		tb.Fatal(err)
	}
	return &rig{Tracker: tracker, random: rand.New(rand.NewPCG(1, 2))}
}

func (r *rig) record(accesses ...heat.Access) {
	b := r.Begin(r.now)
	for _, a := range accesses {
		b.Record(a)
	}
	b.End()
}

// millisecond reads the key "k" n times among cold reads of others.
func (r *rig) millisecond(n, cold int) {
	b := r.Begin(r.now)
	var key []byte
	for range cold {
		key = fmt.Appendf(key[:0], "cold:%d", r.random.IntN(100_000))
		b.Record(heat.Access{Key: key, Reads: 1})
	}
	for range n {
		b.Record(read("k", 1))
	}
	b.End()
	r.now = r.now.Add(time.Millisecond)
}

func read(key string, n int) heat.Access { return heat.Access{Key: []byte(key), Reads: n} }

func TestViralKeyIsHotWithin100ms(t *testing.T) {
	for _, lead := range []int{0, 17, 49, 1025} {
		r := newRig(t, heat.Options{})
		for range lead {
			r.millisecond(0, 200)
		}
		for range 70 {
			r.millisecond(50, 200)
		}
		if got := r.Hot().Keys(); !slices.Equal(got, []string{"k"}) {
			t.Errorf("after %d ms of cold traffic and 70 ms of heat, hot: %q", lead, got)
		}
	}
}

func TestThresholdSeparatesKeysInHeavyTraffic(t *testing.T) {
	for threshold, want := range map[float64]bool{900: true, 1100: false} {
		r := newRig(t, heat.Options{Threshold: threshold})
		for range 1200 {
			r.millisecond(1, 300)
		}
		if got := r.Hot().Has([]byte("k")); got != want {
			t.Errorf("1,000/s against %v/s: hot is %v", threshold, got)
		}
	}
}

func TestCoolsWithoutFlapping(t *testing.T) {
	r := newRig(t, heat.Options{})
	r.record(read("k", 1000))
	hot := r.Hot()
	for second := range 20 {
		for range 100 {
			r.now = r.now.Add(10 * time.Millisecond)
			r.record(read("k", []int{6, 12, 0, 11}[second%4]))
			if r.Hot() != hot || hot.Len() != 1 {
				t.Fatalf("the set changed in second %d, to %q", second, r.Hot().Keys())
			}
		}
	}
	for range 21 {
		r.now = r.now.Add(100 * time.Millisecond)
		r.Advance(r.now)
	}
	if r.Hot().Len() != 0 || !hot.Has([]byte("k")) {
		t.Errorf("after silence: %q; the old snapshot: %q", r.Hot().Keys(), hot.Keys())
	}
}

func TestTrafficBeforeALongSilenceIsForgotten(t *testing.T) {
	r := newRig(t, heat.Options{})
	r.record(heat.Access{Key: []byte("k"), Shard: "a", Reads: 999})
	r.now = r.now.Add(time.Hour)
	r.record(read("k", 1))
	if s := r.Summary(r.now); r.Hot().Len() != 0 || s.Keys[0].Reads != 1 || len(s.Shards) != 0 {
		t.Errorf("hot %q, %+v", r.Hot().Keys(), s)
	}
}

func TestLowThresholdIsHotAtOnce(t *testing.T) {
	r := newRig(t, heat.Options{})
	if err := r.SetThreshold(0.001); err != nil {
		t.Fatal(err)
	}
	for _, key := range []string{"a", "", "\x00\xff"} {
		if r.record(read(key, 1)); !r.Hot().Has([]byte(key)) {
			t.Errorf("%q is not hot", key)
		}
	}
}

func TestFullSetKeepsTheHottest(t *testing.T) {
	r := newRig(t, heat.Options{Threshold: 10})
	round := func() {
		for i := range 1500 {
			r.record(read(fmt.Sprint("warm:", i), 10))
		}
		r.now = r.now.Add(100 * time.Millisecond)
	}
	round()
	round()
	r.record(read("k", 5000))
	round()
	round()
	if hot := r.Hot(); hot.Len() != 1024 || !hot.Has([]byte("k")) {
		t.Errorf("%d keys are hot; the hottest: %v", hot.Len(), hot.Has([]byte("k")))
	}
}

func TestRatesSlideWithTheWindow(t *testing.T) {
	r := newRig(t, heat.Options{Window: 2 * time.Second})
	for _, n := range []int{7, 2} {
		for range 2525 {
			r.record(heat.Access{Key: []byte("k"), Shard: "a", Reads: 3 * n, Writes: n, Bytes: 100 * n, Saved: 2 * n})
			r.now = r.now.Add(time.Millisecond)
		}
		s, rate := r.Summary(r.now), 1000*float64(n)
		for _, got := range []heat.Load{s.Keys[0].Load, s.Shards[0].Load} {
			if math.Abs(got.Reads-3*rate)+math.Abs(got.Writes-rate)+math.Abs(got.Bytes-100*rate)+math.Abs(got.Saved-2*rate) > 0.01 {
				t.Errorf("at %v writes a second: %+v", rate, got)
			}
		}
	}
}

func TestLeadersByWritesAndBytesAreListed(t *testing.T) {
	r := newRig(t, heat.Options{})
	for i := range 400 {
		r.record(read(fmt.Sprint("read:", i), 50))
	}
	r.record(heat.Access{Key: []byte("written"), Writes: 20})
	r.millisecond(0, 20_000)
	r.record(heat.Access{Key: []byte("large"), Reads: 1, Bytes: 1 << 20})
	keys := r.Summary(r.now).Keys
	for _, want := range []string{"written", "large"} {
		if !slices.ContainsFunc(keys, func(k heat.KeyLoad) bool { return k.Key == want }) {
			t.Errorf("%q is not among the %d keys", want, len(keys))
		}
	}
}

func TestSkewCountsWhatReachesShards(t *testing.T) {
	r := newRig(t, heat.Options{})
	if got := r.Summary(r.now, "a").Skew(); got != 0 {
		t.Errorf("idle: %v", got)
	}
	r.record(heat.Access{Shard: "a", Reads: 1000, Saved: 990}, heat.Access{Shard: "b", Writes: 10})
	s := r.Summary(r.now)
	if got := s.Skew(); got != 1 {
		t.Errorf("with the hot shard's reads saved: %v", got)
	}
	other := heat.Summary{Shards: []heat.ShardLoad{{Name: "b", Load: heat.Load{Reads: 20}}}}
	if got := heat.Merge(s, other).Skew(); got != 1.5 {
		t.Errorf("merged: %v", got)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := heap()
	r := newRig(t, heat.Options{Threshold: 1})
	key := bytes.Repeat([]byte("x"), 16<<10)
	for i := range 20_000 {
		copy(key, fmt.Sprint(i))
		r.record(heat.Access{Key: key, Shard: fmt.Sprint(i), Reads: i})
		r.now = r.now.Add(20 * time.Microsecond)
	}
	if grown := heap() - before; grown > 16<<20 {
		t.Errorf("320 MB of keys left %d bytes", grown)
	}
	s := r.Summary(r.now)
	if k := s.Keys[0]; !k.Truncated || len(k.Key) != 1024 || r.Hot().Len() != 0 || len(s.Shards) > 1024 {
		t.Errorf("truncated: %v, to %d bytes; %d hot; %d shards", k.Truncated, len(k.Key), r.Hot().Len(), len(s.Shards))
	}
}

func TestConcurrentCountsAddUp(t *testing.T) {
	r := newRig(t, heat.Options{})
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			for i := range 400 {
				r.record(heat.Access{Key: []byte("k"), Shard: "a", Reads: 1})
				if i%100 == 0 {
					r.Summary(r.now)
				}
			}
		})
	}
	wg.Wait()
	if s := r.Summary(r.now); s.Keys[0].Reads != 20_000 || s.Shards[0].Reads != 20_000 || !s.Keys[0].Hot {
		t.Errorf("%+v", s)
	}
}

func TestInvalidOptionsAreAllNamed(t *testing.T) {
	_, err := heat.New(heat.Options{Threshold: math.NaN(), Window: -time.Second})
	if err == nil || !strings.Contains(err.Error(), "threshold") || !strings.Contains(err.Error(), "window") {
		t.Errorf("got %v", err)
	}
}

// recorder returns a function that records a batch of 16 random keys out of n,
// at a million keys a second.
func recorder(tb testing.TB, n int, shards ...string) func() {
	tb.Helper()
	const keyLen, total = 16, 1 << 18
	r := newRig(tb, heat.Options{})
	keys, homes := []byte{}, make([]uint8, total)
	for i := range homes {
		id := r.random.IntN(n)
		keys, homes[i] = fmt.Appendf(keys, "key:%012d", id), uint8(id%len(shards))
	}
	next := 0
	return func() {
		r.now = r.now.Add(16 * time.Microsecond)
		b := r.Begin(r.now)
		for range 16 {
			b.Record(heat.Access{Key: keys[next*keyLen:][:keyLen], Shard: shards[homes[next]], Reads: 1, Bytes: 64})
			next = (next + 1) % total
		}
		b.End()
	}
}

func TestRecordingDoesNotAllocate(t *testing.T) {
	batch := recorder(t, 100_000, "a", "b", "c")
	for range 20_000 {
		batch()
	}
	if n := testing.AllocsPerRun(10_000, batch); n != 0 {
		t.Errorf("%v allocations a batch", n)
	}
}

func TestSummaryDoesNotAllocateForEachKey(t *testing.T) {
	r := newRig(t, heat.Options{})
	for range 300 {
		r.millisecond(0, 50)
	}
	if n := testing.AllocsPerRun(3, func() { r.Summary(r.now) }); n > 200 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkRecord(b *testing.B) {
	for name, batch := range map[string]func(){
		"hot":           recorder(b, 1, "a"),
		"cold":          recorder(b, 100_000, "a"),
		"cold-3-shards": recorder(b, 100_000, "a", "b", "c"),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				batch()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(16*b.N), "ns/key")
		})
	}
}
