package heat

import (
	"math"
	"sync"
)

const (
	bucketCount = 4096

	// A stripe lists every key at first. Each time its list grows by
	// levelBytes, the weight that a key needs to be listed doubles. So the list
	// stays short with no eviction, and still has room for a heavy latecomer.
	levelBytes = 48 << 10
	entryBytes = 80 // the size of an entry, without its key
	maxLevel   = 15 // keeps the counts of unlisted keys within a cell's fields
)

// counts are what is measured of a key or shard.
type counts struct {
	reads, writes, bytes, saved int64
}

func (c counts) requests() int64 { return c.reads + c.writes }

// weight decides which keys are worth following. A KiB weighs as much as a
// request, so that a large value is noticed at a low rate.
func (c counts) weight() int64 { return c.requests() + c.bytes>>10 }

func (c counts) plus(d counts) counts {
	return counts{c.reads + d.reads, c.writes + d.writes, c.bytes + d.bytes, c.saved + d.saved}
}

func (c counts) minus(d counts) counts {
	return counts{c.reads - d.reads, c.writes - d.writes, c.bytes - d.bytes, c.saved - d.saved}
}

// A cell follows one key by part of its hash.
type cell struct {
	tag    uint16
	credit uint16 // rises with its key's weight and falls with its rivals'
	entry  uint16 // 1 + an index into stripe.entries; 0 while the key is unlisted

	reads, writes, saved uint16 // while the key is unlisted
	bytes                uint32
}

func (c *cell) unlisted() counts {
	return counts{int64(c.reads), int64(c.writes), int64(c.bytes), int64(c.saved)}
}

// A bucket fills one cache line, the only one that a cold key touches.
type bucket [4]cell

// An entry is a listed key.
type entry struct {
	counts
	hash  uint64
	shard string
	key   []byte // in stripe.names; one byte past maxKeyLen marks a longer key
}

type shardCounts struct {
	counts
	name string
}

// A stripe counts requests from one drain to the next. Its buckets are a
// Misra-Gries summary that sifts out rare keys before their names are copied.
type stripe struct {
	mu      sync.Mutex
	buckets *[bucketCount]bucket // nil until the stripe is first used
	queue   queue
	entries []entry
	names   []byte
	level   int

	shards     []shardCounts
	shardIndex map[string]int
	shardHints [32]uint16 // by a name's last byte, its likely index; saves the map lookup

	urgent bool // a key has become hot on this stripe's counts alone

	_ [64]byte // keeps the next stripe off this one's cache lines
}

// addKey counts c, and returns the key's requests so far, or 0 if it is unlisted.
func (s *stripe) addKey(hash uint64, key []byte, shard string, c counts) int64 {
	if s.buckets == nil {
		s.buckets = new([bucketCount]bucket)
	}
	cell := s.buckets[hash%bucketCount].claim(uint16(hash>>48), c.weight())
	if cell == nil {
		return 0
	}
	if cell.entry != 0 {
		e := &s.entries[cell.entry-1]
		if e.hash != hash {
			return 0
		}
		e.counts = e.plus(c)
		return e.requests()
	}
	c = c.plus(cell.unlisted())
	if c.weight() < 1<<s.level || s.level > maxLevel {
		cell.reads, cell.writes = uint16(c.reads), uint16(c.writes)
		cell.bytes, cell.saved = uint32(c.bytes), uint16(c.saved)
		return 0
	}
	start := len(s.names)
	s.names = append(s.names, key[:min(len(key), maxKeyLen+1)]...)
	s.entries = append(s.entries, entry{counts: c, hash: hash, shard: shard, key: s.names[start:]})
	s.level = (len(s.entries)*entryBytes + len(s.names)) / levelBytes
	cell.entry = uint16(len(s.entries))
	return c.requests()
}

// claim returns the cell for tag. A key that has none takes the weakest if it
// weighs as much, and otherwise wears it down and gets nil.
func (b *bucket) claim(tag uint16, weight int64) *cell {
	// Credit above index, so that min finds the weakest without a branch to mispredict.
	weakest := uint32(math.MaxUint32)
	for i := range b {
		c := &b[i]
		if c.tag == tag {
			c.credit = uint16(min(int64(c.credit)+weight, math.MaxUint16))
			return c
		}
		weakest = min(weakest, uint32(c.credit)<<2|uint32(i))
	}
	c := &b[weakest&3]
	if weight < int64(c.credit) {
		c.credit -= uint16(weight)
		return nil
	}
	*c = cell{tag: tag, credit: uint16(min(weight, math.MaxUint16))}
	return c
}

func (s *stripe) addShard(name string, c counts) {
	hint := &s.shardHints[0]
	if name != "" {
		hint = &s.shardHints[int(name[len(name)-1])%len(s.shardHints)]
	}
	if int(*hint) >= len(s.shards) || s.shards[*hint].name != name {
		i, ok := s.shardIndex[name]
		if !ok {
			i = len(s.shards)
			if i == maxShards {
				return
			}
			if s.shardIndex == nil {
				s.shardIndex = map[string]int{}
			}
			s.shards, s.shardIndex[name] = append(s.shards, shardCounts{name: name}), i
		}
		*hint = uint16(i)
	}
	shard := &s.shards[*hint]
	shard.counts = shard.plus(c)
}

// drain moves all counts to w, and keeps the memory for reuse.
func (s *stripe) drain(w *window) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.shards) == 0 {
		return
	}
	for _, e := range s.queue.take(s.buckets) {
		s.addKey(e.hash, e.key, e.shard, e.counts)
	}
	for i := range s.entries {
		// A light key is listed only for having come early, and is not worth another's place.
		if e := &s.entries[i]; e.weight() >= 1<<s.level || len(w.keys) < maxFollowed || w.byHash[e.hash] != nil {
			w.addKey(e)
		}
	}
	if s.level > 0 {
		// A key that the window follows counts even when too light to be listed.
		for _, k := range w.keys {
			for _, c := range &s.buckets[k.hash%bucketCount] {
				if c.tag == uint16(k.hash>>48) && c.entry == 0 {
					w.add(&k.series, c.unlisted())
				}
			}
		}
	}
	for _, shard := range s.shards {
		w.addShard(shard.name, shard.counts)
	}
	clear(s.buckets[:])
	clear(s.shardIndex)
	s.entries, s.names, s.shards = s.entries[:0], s.names[:0], s.shards[:0]
	s.level, s.urgent = 0, false
}
