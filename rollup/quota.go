package rollup

import (
	"hash/maphash"
	"time"
)

// maxRemembered bounds a quota at some tens of megabytes.
const maxRemembered = 1_000_000

// quota remembers, from flush to flush, which values have rows of their own.
// It keeps only their hashes.
type quota struct {
	perDimension, capacity int
	idle                   time.Duration // a bucket is forgotten after this long unused

	seed    maphash.Seed
	buckets map[int64]*admitted
	values  int       // in all buckets
	pruned  time.Time // when idle buckets were last looked for
}

// admitted is one bucket's part of a quota.
type admitted struct {
	values map[uint64]struct{} // of key, dimension and value
	counts map[uint64]int      // of key and dimension
	used   time.Time
}

func newQuota(perDimension, capacity int, idle time.Duration) *quota {
	return &quota{
		perDimension: perDimension, capacity: capacity, idle: idle,
		seed: maphash.MakeSeed(), buckets: map[int64]*admitted{},
	}
}

// admit reports whether a value has a row of its own, and gives it one if there is room.
func (q *quota) admit(g groupKey, dimension int, value string, now time.Time) bool {
	if now.Sub(q.pruned) > q.idle/2 {
		q.pruned = now
		q.forget(func(_ int64, a *admitted) bool { return now.Sub(a.used) > q.idle })
	}
	series := maphash.String(q.seed, g.key) + uint64(dimension)
	id := maphash.Comparable(q.seed, [2]uint64{series, maphash.String(q.seed, value)})
	a := q.buckets[g.bucket]
	if a != nil {
		a.used = now
		if _, ok := a.values[id]; ok || a.counts[series] >= q.perDimension {
			return ok
		}
	}
	if q.values >= q.capacity || a == nil && len(q.buckets) >= q.capacity/100 {
		// A bucket that is forgotten can get more rows, which is better than none for this one.
		q.forget(func(bucket int64, _ *admitted) bool { return bucket != g.bucket })
	}
	if q.values >= q.capacity {
		return false
	}
	if a == nil {
		a = &admitted{values: map[uint64]struct{}{}, counts: map[uint64]int{}, used: now}
		q.buckets[g.bucket] = a
	}
	a.values[id] = struct{}{}
	a.counts[series]++
	q.values++
	return true
}

func (q *quota) forget(which func(bucket int64, a *admitted) bool) {
	kept := map[int64]*admitted{} // a new map, so that looking through it stays quick
	for bucket, a := range q.buckets {
		if which(bucket, a) {
			q.values -= len(a.values)
		} else {
			kept[bucket] = a
		}
	}
	q.buckets = kept
}
