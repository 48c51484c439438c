package heat

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	sliceCount  = 20
	maxFollowed = 2 * maxHot
	// evictionSample is how many followed keys a newcomer is compared with.
	evictionSample = 8
)

// A series is what one key or shard has had within the window.
type series struct {
	total counts
	// life tells a series' gains from those of the key that had its place before.
	life int
	// latest is where its gain is among those of the slice that is filling, if it has one.
	latest int
}

// A gain is what a series got in one slice. They are kept by slice, so that
// to expire one slice touches only the series that gained in it.
type gain struct {
	to   *series
	life int
	counts
}

func (w *window) add(s *series, c counts) {
	gains := &w.gains[w.slice%int64(len(w.gains))]
	if s.latest >= len(*gains) || (*gains)[s.latest].to != s {
		s.latest = len(*gains)
		*gains = append(*gains, gain{to: s, life: s.life})
	}
	g := &(*gains)[s.latest]
	if g.life != s.life {
		*g = gain{to: s, life: s.life}
	}
	g.counts, s.total = g.plus(c), s.total.plus(c)
}

// expire empties the place that a slice will fill.
func (w *window) expire(slice int64) {
	gains := &w.gains[slice%int64(len(w.gains))]
	for _, g := range *gains {
		if g.life == g.to.life {
			g.to.total = g.to.total.minus(g.counts)
		}
	}
	*gains = (*gains)[:0]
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
	gains  [sliceCount + 1][]gain

	keys   []*followed
	byHash map[uint64]*followed
	hand   int // where in keys the next search for a victim starts
	shards map[string]*series

	contenders []*followed // judge's scratch space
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
	w.add(&k.series, e.counts)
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
		victim.total = counts{}
		victim.life++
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
	w.add(s, c)
}

// slide moves the window forward to the time at, never back, and returns when
// the slice that is then filling ends.
func (w *window) slide(at time.Duration) time.Duration {
	step := w.length / sliceCount
	if to := int64(at / step); to > w.slice {
		for slice := w.slice + 1; slice <= min(to, w.slice+int64(len(w.gains))); slice++ {
			w.expire(slice)
		}
		maps.DeleteFunc(w.shards, func(_ string, s *series) bool { return s.total == counts{} })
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
