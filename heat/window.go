package heat

import (
	"cmp"
	"slices"
	"time"
)

const (
	sliceCount  = 20
	maxFollowed = 2 * maxHot
	// evictionSample is how many followed keys a newcomer is compared with.
	evictionSample = 8
)

// A series holds counts for each slice of the window, and for the slice that is
// still filling.
type series struct {
	total  counts
	slices [sliceCount + 1]counts
}

func (s *series) add(slice int64, c counts) {
	at := &s.slices[slice%int64(len(s.slices))]
	*at, s.total = at.plus(c), s.total.plus(c)
}

// expire empties the places that the slices after from, up to to, will fill.
func (s *series) expire(from, to int64) {
	n := int64(len(s.slices))
	for slice := from + 1; slice <= min(to, from+n) && s.total != (counts{}); slice++ {
		s.total, s.slices[slice%n] = s.total.minus(s.slices[slice%n]), counts{}
	}
}

// followed is a key in the window.
type followed struct {
	hash  uint64
	key   []byte
	shard string
	hot   bool
	warm  int64 // the last slice in which it had half the requests that make a key hot
	series
}

// window holds the recent history of the heaviest keys and of every shard.
type window struct {
	length time.Duration
	slice  int64 // the number of the slice that is filling

	keys   []*followed
	byHash map[uint64]*followed
	hand   int // where in keys the next search for a victim starts
	shards map[string]*series

	contenders []*followed // judge's scratch space
}

func newWindow(length time.Duration) window {
	return window{length: length, byHash: map[uint64]*followed{}, shards: map[string]*series{}}
}

func (w *window) addKey(e *entry) {
	k := w.byHash[e.hash]
	if k == nil {
		k = w.makeRoom(e.weight())
		if k == nil {
			return
		}
		k.hash, k.key = e.hash, append(k.key[:0], e.key...)
		w.byHash[e.hash] = k
	}
	k.shard = cmp.Or(e.shard, k.shard)
	k.add(w.slice, e.counts)
}

// makeRoom returns a blank place for a key that gained weight in one slice, or
// nil if the keys it would displace are busier.
func (w *window) makeRoom(weight int64) *followed {
	if len(w.keys) < maxFollowed {
		w.keys = append(w.keys, new(followed))
		return w.keys[len(w.keys)-1]
	}
	var victim *followed
	lightest := weight * sliceCount
	for range evictionSample {
		w.hand = (w.hand + 1) % maxFollowed
		if k := w.keys[w.hand]; !k.hot && k.total.weight() < lightest {
			victim, lightest = k, k.total.weight()
			if lightest <= 1 {
				break
			}
		}
	}
	if victim != nil {
		delete(w.byHash, victim.hash)
		victim.series = series{}
	}
	return victim
}

func (w *window) addShard(name string, c counts) {
	s := w.shards[name]
	if s == nil {
		if name == "" || len(w.shards) == maxShards {
			return
		}
		s = new(series)
		w.shards[name] = s
	}
	s.add(w.slice, c)
}

// slide moves the window forward to the time at, never back, and returns when
// the slice that is then filling ends.
func (w *window) slide(at time.Duration) time.Duration {
	step := w.length / sliceCount
	if to := int64(at / step); to > w.slice {
		for _, k := range w.keys {
			k.expire(w.slice, to)
		}
		for name, s := range w.shards {
			s.expire(w.slice, to)
			if s.total == (counts{}) {
				delete(w.shards, name)
			}
		}
		w.slice = to
	}
	return time.Duration(w.slice+1) * step
}

// span is how much time the counts cover at the time at.
func (w *window) span(at time.Duration) time.Duration {
	return w.length + max(0, at-time.Duration(w.slice)*(w.length/sliceCount))
}

// judge marks the keys that are hot, and reports whether any mark changed.
func (w *window) judge(hotAt int64) (changed bool) {
	mark := func(k *followed, hot bool) {
		changed = changed || k.hot != hot
		k.hot = hot
	}
	w.contenders = w.contenders[:0]
	for _, k := range w.keys {
		requests := k.total.requests()
		if 2*requests >= hotAt {
			k.warm = w.slice
		}
		if requests >= hotAt && len(k.key) <= maxKeyLen || k.hot && w.slice-k.warm <= sliceCount {
			w.contenders = append(w.contenders, k)
		} else {
			mark(k, false)
		}
	}
	if len(w.contenders) > maxHot {
		slices.SortFunc(w.contenders, func(a, b *followed) int { return cmp.Compare(b.rank(), a.rank()) })
	}
	for i, k := range w.contenders {
		mark(k, i < maxHot)
	}
	return changed
}

// rank orders keys when too many are hot. A key takes another's place only with
// more than twice its requests, so that equals do not take turns.
func (k *followed) rank() int64 {
	if k.hot {
		return 2*k.total.requests() + 1
	}
	return k.total.requests() - 1
}

func (w *window) hotSet() *Set {
	set := &Set{keys: map[string]struct{}{}}
	for _, k := range w.keys {
		if k.hot {
			set.keys[string(k.key)] = struct{}{}
		}
	}
	return set
}
