// Package heat finds the keys that are hot right now, in fixed memory.
//
// Use it to learn which keys and shards carry the load, and to switch a remedy
// on for just those keys. A [Tracker] counts reads, writes and bytes over a
// sliding window. It publishes the hot keys as a [Set], and rates as a
// [Summary] that can be merged with those of other processes.
//
// A key is hot once it has had Threshold × Window requests within a window, and
// a twentieth of a window later at most: with the defaults, a key at 50,000 a
// second is hot within 70 ms. It cools after a whole window below half of that.
//
// Rates of shards are exact. So are those of keys while a few hundred are in
// use; among more, rare keys are missed and the least busy are undercounted.
//
// Recording does not allocate, and goroutines that record at once do not share
// a lock. The package starts no goroutine and reads no clock: callers pass the
// time, from a clock that does not step back, such as [time.Now].
package heat

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxKeyLen  = 1024 // longer keys are reported by their start, and are never hot
	maxHot     = 1024
	maxShards  = 1024
	maxStripes = 32
)

// Options configure a [Tracker]. The zero value gives the defaults.
type Options struct {
	// Threshold is the reads and writes a second that make a key hot. The
	// default is 1,000. At one a window or less, a key is hot after its first request.
	Threshold float64
	// Window is the time over which rates are taken. The default is one second.
	Window time.Duration
}

// Access is one or more requests for a key. No count may be negative.
type Access struct {
	Key   []byte // not kept after Record returns
	Shard string // where the key lives; may be empty

	Reads, Writes int
	Bytes         int // moved by all of them, in either direction
	Saved         int // how many of them never reached the shard
}

// Tracker measures heat. It is safe for concurrent use.
//
// Requests are counted in stripes, each used by one goroutine at a time. Twenty
// times a window, whoever notices first empties the stripes into the window and
// judges the keys.
type Tracker struct {
	seed    maphash.Seed
	stripes []stripe
	// nearby remembers the stripe that each processor used last, which is
	// probably free and in its cache.
	nearby sync.Pool

	hot   atomic.Pointer[Set]
	hotAt atomic.Int64 // requests in a window that make a key hot

	started sync.Once
	origin  time.Time    // the first time passed in
	due     atomic.Int64 // when, since origin, the window's current slice ends

	mu     sync.Mutex // taken before a stripe's
	window window
}

// New returns a Tracker, or an error that names each invalid option.
func New(opts Options) (*Tracker, error) {
	length := cmp.Or(opts.Window, time.Second)
	t := &Tracker{
		seed: maphash.MakeSeed(),
		// The spare ones stand in for stripes whose holders were preempted.
		stripes: make([]stripe, min(runtime.GOMAXPROCS(0)+2, maxStripes)),
		window:  window{length: length, byHash: map[uint64]*followed{}, shards: map[string]*series{}},
	}
	t.hot.Store(new(Set))
	err := t.SetThreshold(cmp.Or(opts.Threshold, 1000))
	if length < time.Millisecond {
		err = errors.Join(err, fmt.Errorf("heat: the window must be at least 1ms, not %v", opts.Window))
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

// SetThreshold replaces [Options.Threshold]. Keys that are hot cool as usual.
func (t *Tracker) SetThreshold(perSecond float64) error {
	if !(perSecond > 0) {
		return fmt.Errorf("heat: the threshold must be above 0, not %v", perSecond)
	}
	t.hotAt.Store(int64(min(math.Ceil(perSecond*t.window.length.Seconds()), 1<<60)))
	return nil
}

// Hot returns the keys that are hot, at the cost of one atomic load. The
// pointer changes when the keys do, and only then.
func (t *Tracker) Hot() *Set { return t.hot.Load() }

// Advance lets time pass. Recording does that too, so it is needed only for
// keys to cool while there is no traffic at all.
func (t *Tracker) Advance(now time.Time) {
	if at := t.since(now); int64(at) >= t.due.Load() && t.mu.TryLock() {
		defer t.mu.Unlock()
		t.update(at)
	}
}

func (t *Tracker) since(now time.Time) time.Duration {
	t.started.Do(func() { t.origin = now })
	return now.Sub(t.origin)
}

// update brings the window and the hot set up to date. The caller holds t.mu.
func (t *Tracker) update(at time.Duration) {
	for i := range t.stripes {
		t.stripes[i].drain(&t.window)
	}
	t.due.Store(int64(t.window.slide(at)))
	if t.window.judge(t.hotAt.Load()) {
		t.hot.Store(t.window.hotSet())
	}
}

// Batch records requests that happened at one time. It belongs to one goroutine,
// which must call [Batch.End] once, without waiting for anything or calling the
// Tracker's Begin, Advance or Summary in between.
type Batch struct {
	tracker *Tracker
	stripe  *stripe
}

// Begin starts a batch.
func (t *Tracker) Begin(now time.Time) Batch {
	t.Advance(now)
	return Batch{t, t.lockStripe()}
}

func (t *Tracker) lockStripe() *stripe {
	if s, ok := t.nearby.Get().(*stripe); ok && s.mu.TryLock() {
		return s
	}
	for i := range t.stripes {
		if s := &t.stripes[i]; s.mu.TryLock() {
			return s
		}
	}
	t.stripes[0].mu.Lock()
	return &t.stripes[0]
}

// Record counts a.
func (b Batch) Record(a Access) {
	s := b.stripe
	c := counts{reads: int64(a.Reads), writes: int64(a.Writes), bytes: int64(a.Bytes), saved: int64(a.Saved)}
	s.addShard(a.Shard, c)
	s.queue.add(maphash.Bytes(b.tracker.seed, a.Key), a.Key, a.Shard, c)
	if s.queue.n == len(s.queue.entries) {
		b.count()
	}
}

// count empties the stripe's queue, and notes whether that makes a key hot.
func (b Batch) count() {
	hotAt, hot, s := b.tracker.hotAt.Load(), b.tracker.Hot(), b.stripe
	for _, e := range s.queue.take(s.buckets) {
		requests := s.addKey(e.hash, e.key, e.shard, e.counts)
		if requests >= hotAt && requests-e.requests() < hotAt {
			s.urgent = s.urgent || hot.Len() < maxHot && len(e.key) <= maxKeyLen && !hot.Has(e.key)
		}
	}
}

// End finishes the batch.
func (b Batch) End() {
	t, s := b.tracker, b.stripe
	if s.queue.n > 0 && s.queue.requests*maxLag >= t.hotAt.Load() {
		b.count()
	}
	urgent := s.urgent
	s.mu.Unlock()
	t.nearby.Put(s)
	if urgent {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.update(0)
	}
}
