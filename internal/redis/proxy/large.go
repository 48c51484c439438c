package proxy

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
)

const (
	// largeReply is the size from which a reply noticeably delays those behind it on a link.
	largeReply = 64 << 10
	// largeFor is how long a key is taken to be large after it last showed that.
	largeFor = 10 * time.Minute
	// largeKeys is the most that are remembered.
	largeKeys = 1 << 13
)

// A largeSet remembers which commands on which keys have drawn large replies. One key
// may take another's place, which costs the other one trip on the wrong link.
type largeSet struct {
	seed    maphash.Seed
	started time.Time
	// until is the latest of the entries'. It spares ordinary traffic the hashing.
	until   atomic.Int64
	entries [largeKeys]struct {
		hash  atomic.Uint64
		until atomic.Int64 // since started
	}
}

func newLargeSet() *largeSet { return &largeSet{seed: maphash.MakeSeed(), started: time.Now()} }

// hash tells commands apart, because HGET on a huge hash is small. Those for whole strings are alike.
func (ls *largeSet) hash(e *errand, key int) uint64 {
	name := e.Cmd.Name
	switch name {
	case "mget", "getex", "getdel", "set":
		name = "get"
	}
	return maphash.Bytes(ls.seed, e.Key(key)) ^ maphash.String(ls.seed, name)>>1
}

// has reports whether the errand is likely to draw a large reply.
func (ls *largeSet) has(e *errand) bool {
	until := ls.until.Load()
	if until == 0 || e.Cmd.Name == "set" {
		return false
	}
	now := int64(e.round.began.Sub(ls.started))
	for i := 0; now < until && i < len(e.Keys); i++ {
		hash := ls.hash(e, i)
		if entry := &ls.entries[hash%largeKeys]; entry.hash.Load() == hash && now < entry.until.Load() {
			return true
		}
	}
	return false
}

// learn takes an errand that is done. A large SET tells of its value before anyone reads that.
func (ls *largeSet) learn(e *errand) {
	size := len(e.Reply)
	if len(e.Wire) >= largeReply && e.Cmd.Name == "set" {
		size = len(e.Wire)
	}
	switch {
	case size < largeReply && !e.large, len(e.Keys) == 0, e.Outcome != backend.Replied, e.block != nil:
	case size >= largeReply*len(e.Keys):
		until := int64(e.round.began.Sub(ls.started) + largeFor)
		for i := range e.Keys {
			hash := ls.hash(e, i)
			entry := &ls.entries[hash%largeKeys]
			entry.hash.Store(hash)
			entry.until.Store(until)
		}
		ls.until.Store(until)
	case len(e.Args) == 2: // With further arguments, others may still ask for more of it.
		hash := ls.hash(e, 0)
		ls.entries[hash%largeKeys].hash.CompareAndSwap(hash, 0)
	}
}
