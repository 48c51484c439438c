package shield

import (
	"errors"
	"maps"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/heatsink/heatsink/heat"
)

const (
	// maxSlots is the hot keys, and as many that have cooled but are not yet too old.
	maxSlots  = 2048
	tidyEvery = 100 * time.Millisecond
	// countEvery is for reports. Hits are dated when they are counted, so the rate
	// over a second takes in up to this much more.
	countEvery = 10 * time.Millisecond
)

// An answer is how a load ended.
type answer[V any] struct {
	value V
	err   error
	lifetime
	loaded bool // a loader ran for it, here or on a peer
}

// kept is an answer in a slot.
type kept[V any] struct {
	answer[V]
	renewing atomic.Bool
}

// A slot belongs to a key that is hot, or was when its answer came.
type slot[V any] struct {
	kept atomic.Pointer[kept[V]] // changed under Shield.mu; may be nil
	_    [56]byte
	hits tally
}

// A tally is a counter that many processors can add to without sharing a cache line.
type tally [8]struct {
	n atomic.Uint64
	_ [56]byte
}

func (t *tally) add() {
	// The address of its stack tells one goroutine from another, at no cost.
	var local byte
	t[uint64(uintptr(unsafe.Pointer(&local))>>11)*0x9e3779b97f4a7c15>>61].n.Add(1)
}

func (t *tally) take() (sum uint64) {
	for i := range t {
		if t[i].n.Load() > 0 {
			sum += t[i].n.Swap(0)
		}
	}
	return sum
}

func (s *Shield[V]) isHot(key string) bool { return s.demand.Hot().Has([]byte(key)) }

// lookup returns key's last answer, if it can at least stand in for a failure.
func (s *Shield[V]) lookup(key string) (answer[V], bool) {
	if slot := (*s.slots.Load())[key]; slot != nil {
		if k := slot.kept.Load(); k != nil && s.now() < k.staleUntil {
			return k.answer, true
		}
	}
	return answer[V]{}, false
}

// settle keeps a, if key is hot, and returns what its callers get. The caller holds s.mu.
func (s *Shield[V]) settle(key string, a answer[V]) answer[V] {
	slots := *s.slots.Load()
	switch {
	case a.err != nil && !errors.Is(a.err, ErrNotFound):
		if old, ok := s.lookup(key); ok {
			old.lifetime, old.loaded = old.afterFailure(s.now(), s.opts.TTL, s.opts.Timeout), a.loaded
			slots[key].kept.Store(&kept[V]{answer: old})
			return old
		}
	case s.opts.TTL > 0 && s.isHot(key) && s.life.Err() == nil:
		if slots[key] == nil {
			slots = s.withSlotFor(key)
		}
		slots[key].kept.Store(&kept[V]{answer: a})
	case slots[key] != nil:
		slots[key].kept.Store(nil)
	}
	return a
}

// withSlotFor publishes the slots with one more. The caller holds s.mu.
func (s *Shield[V]) withSlotFor(key string) map[string]*slot[V] {
	slots := map[string]*slot[V]{strings.Clone(key): {}} // a copy, lest it pin a larger string
	old := *s.slots.Load()
	for other, slot := range old {
		if len(old) < maxSlots || s.isHot(other) {
			slots[other] = slot
		}
	}
	s.slots.Store(&slots)
	return slots
}

// forget drops key's answer, and disowns its loads: their callers are answered,
// but nobody joins them and their answers are not kept. Otherwise:
//
//	a load reads the row | a writer commits | Invalidate | the load keeps the old row
func (s *Shield[V]) forget(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.flights, flightID{key, false})
	delete(s.flights, flightID{key, true})
	if slot := (*s.slots.Load())[key]; slot != nil {
		slot.kept.Store(nil)
	}
}

// keepTidy counts hits and frees old answers, until the Shield is closed.
func (s *Shield[V]) keepTidy() {
	var count <-chan time.Time
	if s.reported != nil {
		count = time.Tick(countEvery)
	}
	for tick := time.Tick(tidyEvery); ; {
		select {
		case <-count:
			s.countHits()
		case <-s.life.Done():
			return
		case <-tick:
			s.countHits()
			s.demand.Advance(time.Now())
			s.dropUnused()
		}
	}
}

// dropUnused spares a cooled key while its answer can be served stale: a source
// that hangs blocks the callers, which cools the key just when that answer is needed.
func (s *Shield[V]) dropUnused() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	unused := func(key string, slot *slot[V]) bool {
		k := slot.kept.Load()
		return (k == nil || now >= k.staleUntil) && !s.isHot(key)
	}
	for key, slot := range *s.slots.Load() {
		if unused(key, slot) {
			slots := maps.Clone(*s.slots.Load())
			maps.DeleteFunc(slots, unused)
			s.slots.Store(&slots)
			return
		}
	}
}

// countHits passes hits to the trackers in bulk, which is what keeps a hit cheap.
func (s *Shield[V]) countHits() {
	s.counting.Lock()
	defer s.counting.Unlock()
	for key, slot := range *s.slots.Load() {
		hits := slot.hits.take()
		if hits > 0 {
			s.gets.Add(hits)
			s.count(key, int(hits), int(hits))
		}
	}
}

// count records Gets, of which saved ran no loader.
func (s *Shield[V]) count(key string, gets, saved int) {
	record(s.demand, key, gets, saved)
	if s.reported != nil {
		record(s.reported, key, gets, saved)
	}
}

func record(t *heat.Tracker, key string, reads, saved int) {
	batch := t.Begin(time.Now())
	batch.Record(heat.Access{Key: []byte(key), Shard: "source", Reads: reads, Saved: saved})
	batch.End()
}

func (s *Shield[V]) summary(now time.Time) heat.Summary {
	s.countHits()
	return s.reported.Summary(now)
}
