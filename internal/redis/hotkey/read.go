package hotkey

import (
	"bytes"
	"hash/maphash"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

func (s *Stage) admitReads(b *call.Batch, n *notes) {
	var before *call.Call
	for _, c := range b.Calls {
		switch {
		case c.Fate() == call.TakenOver:
			return // The rest come again.
		case c.Fate() == call.Answered:
		case !c.Cmd.Is(command.Cacheable) || c.InTx || b.Fresh || len(c.Keys) == 0:
		case before != nil && n.calls[before.Index].key != nil && len(c.Keys) == 1 && bytes.Equal(before.Wire, c.Wire):
			sameAs(before, c, n)
		case len(c.Keys) > 1 && c.Cmd.Name == "mget":
			s.admitValues(c, n)
		default:
			if k := n.table.keys[string(c.Key(0))]; k != nil {
				s.admitRead(c, k, n)
			}
		}
		if before = c; c.Fate() == call.Pass {
			n.pass(c)
		}
	}
}

// sameAs treats a read as the identical one just before it was.
func sameAs(before, c *call.Call, n *notes) {
	was, note := &n.calls[before.Index], &n.calls[c.Index]
	note.key, note.hit = was.key, was.hit
	if before.Fate() == call.Answered {
		c.Answer(before.Reply)
	} else {
		c.Merge = before.Merge
	}
}

// maxWaits lets a batch wait for a view to open, and then for its fill.
const maxWaits = 2

func (s *Stage) admitRead(c *call.Call, k *key, n *notes) {
	note := &n.calls[c.Index]
	ahead := n.ahead(c.Shard)
	rd, care, wait := k.lookup(c, c.Wire, ahead != nil, n)
	for wait != nil && !n.committed && n.waits < maxWaits {
		n.waits++
		<-wait.done
		if c.Batch.Now = time.Now(); wait.timeout != nil {
			c.Answer(wait.timeout)
			return
		}
		rd, care, wait = k.lookup(c, c.Wire, ahead != nil, n)
	}
	if care == retired {
		return
	}
	note.key, note.hit = k, rd.reply != nil
	if rd.view != nil {
		note.reads = span{int32(len(n.reads)), int32(len(n.reads) + 1)}
		n.reads = append(n.reads, rd)
	}
	switch {
	case !note.hit || n.table.Observe:
		s.mergeable(c, n)
	case rd.behind:
		n.hold(k, ahead)
		fallthrough
	default:
		c.Answer(rd.reply)
	}
}

func (s *Stage) mergeable(c *call.Call, n *notes) {
	c.Merge = backend.Merge{Kind: backend.MergeRead, Hash: maphash.Bytes(s.seed, c.Wire), DryRun: n.table.Observe}
}

// entryOverhead is about what an entry costs besides its request and reply.
const entryOverhead = 256

// placeholder stands for a reply in observe mode.
var placeholder = resp.Raw(resp.OK)

// lookup asks the cache for one request of c's. It returns a hit, or an entry for
// c to fill, or a flight after which it is worth asking again, or nothing.
//
// A hit that is behind calls to Redis comes with a hold on the key. It is decided
// now, but must take effect after those calls, and that is the same thing as long
// as the key does not change in between. So writes through this node wait for the
// hold. Other writes cannot be made to, and confirm looks for them afterwards.
func (k *key) lookup(c *call.Call, request []byte, behind bool, n *notes) (read, care, *flight) {
	b, r := c.Batch, n.table.rules
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.care != cacheAndMerge || len(c.Keys) > 1 && c.Cmd.Name != "mget" {
		return read{}, k.care, nil
	}
	v := k.viewFor(c, r)
	switch {
	case v == nil:
		return read{}, k.care, nil
	case v.opening != nil:
		return read{}, k.care, v.opening
	}

	first := v.entries[string(request)]
	e := first
	for e != nil && e.identity != b.Identity {
		e = e.next
	}
	switch {
	case e == nil:
		size := int64(len(request) + entryOverhead)
		if !k.stage.reserve(size, r) {
			return read{}, k.care, nil
		}
		e = &entry{identity: b.Identity, filling: newFlight(), next: first}
		v.entries[string(request)] = e
		v.bytes += size
		n.committed = true
		return read{key: k, view: v, fill: e}, k.care, nil
	case e.filling != nil && !v.shadow:
		return read{}, k.care, e.filling
	case e.filling == nil && e.reply == nil: // Redis's reply was not fit to keep.
		return read{}, k.care, nil
	case v.shadow:
		v.used = true
		return read{reply: placeholder}, k.care, nil
	case behind && c.Index < b.ReadsFrom && !v.expires.IsZero() && v.expires.Sub(b.Now) < k.stage.backend.Timeout():
		// The key might expire before the calls ahead are done, and this one could not be repeated.
		return read{}, k.care, nil
	}
	v.used = true
	if behind {
		k.holds++
	}
	return read{key: k, view: v, reply: e.reply, behind: behind}, k.care, nil
}

// viewFor returns the view for c's database, and opens one if it can. It needs k.mu.
func (k *key) viewFor(c *call.Call, r *rules) *view {
	s, b := k.stage, c.Batch
	for _, v := range k.views {
		if v.db != b.Identity.DB {
			continue
		}
		if v.shard == c.Shard && v.fresh(b.Now, r) {
			return v
		}
		k.endViews(func(other *view) bool { return other == v })
		break
	}
	if b.Now.Before(k.restUntil) || s.writes.touch(k) || c.Shard.Fenced() {
		return nil
	}
	v := &view{db: b.Identity.DB, shard: c.Shard, shadow: r.Observe, since: b.Now, entries: map[string]*entry{}}
	k.views = append(k.views, v)
	if !v.shadow {
		v.opening = newFlight()
		s.running.Go(func() { s.open(k, v) })
	}
	return v
}

// reserve takes room in the cache. Nothing is evicted to make it: every entry
// leaves within max_stale anyway.
func (s *Stage) reserve(size int64, r *rules) bool {
	if s.cacheBytes.Add(size) > r.CacheBytes {
		s.cacheBytes.Add(-size)
		return false
	}
	return true
}

// fill keeps the reply, or its parts, for the entries that c was to fill.
func (s *Stage) fill(c *call.Call, n *notes) {
	reads := n.readsOf(c)
	if len(reads) == 1 && reads[0].at == 0 {
		s.store(&reads[0], c, c.Reply, n)
		return
	}
	// An MGET's reply has a value for each key that was not a hit.
	_, values := c.Reply.Body()
	next := 1
	for i := range reads {
		for ; next < reads[i].at; next++ {
			_, values = values.Cut()
		}
		if next++; reads[i].reply == nil {
			var v resp.Raw
			v, values = values.Cut()
			s.store(&reads[i], c, v, n)
		}
	}
}

func (s *Stage) store(rd *read, c *call.Call, reply resp.Raw, n *notes) {
	e, v := rd.fill, rd.view
	if e == nil {
		return
	}
	rd.key.mu.Lock()
	defer rd.key.mu.Unlock()
	size := int64(len(reply))
	fit := c.Outcome == backend.Replied && c.Shard == v.shard && size > 0 && !reply.IsError() && !v.ended.Load()
	if fit && s.reserve(size, n.table.rules) {
		if v.bytes += size; v.shadow {
			e.reply = placeholder
		} else {
			e.reply = slices.Clone(reply)
		}
	}
	e.filling.land(&c.Request)
	e.filling = nil
}

// confirm repeats the batch from the first hit that calls to Redis have made
// doubtful, if only reads follow it:
//
//	reader: sends GET flag, and has a hit for GET data
//	writer: sets data and then flag, not through this node
//	reader: gets the new flag, and must not get the old data
//
// The invalidation travels on another connection than the flag. A round trip on
// that one makes sure that it has arrived.
func (s *Stage) confirm(b *call.Batch, n *notes) {
	now := time.Now()
	for _, c := range b.Calls[b.ReadsFrom:] {
		reads := n.readsOf(c)
		for i := range reads {
			v := reads[i].view
			if !reads[i].behind {
				continue
			}
			if t := v.tracker; t != nil && !v.ended.Load() && !slices.Contains(n.synced, t) && n.ahead(v.shard) != nil {
				n.synced = append(n.synced, t)
				if !t.sync(n) {
					b.Repeat(c)
				}
			}
			if v.ended.Load() || !v.expires.IsZero() && !now.Before(v.expires) {
				b.Repeat(c)
			}
		}
		if b.Repeated() != nil {
			break
		}
	}
}
