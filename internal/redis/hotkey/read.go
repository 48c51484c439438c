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
		case len(c.Keys) == 1 && before != nil && n.calls[before.Index].key != nil && bytes.Equal(before.Wire, c.Wire):
			sameAs(before, c, n)
		case len(c.Keys) > 1 && c.Cmd.Name == "mget":
			s.admitValues(c, n)
		default:
			if k := n.table.keys[string(c.Key(0))]; k != nil {
				s.admitRead(c, k, n)
			}
		}
		before = c
		if c.Fate() == call.Pass && !n.calls[c.Index].hit {
			n.pass(c)
		}
	}
}

// sameAs treats a read as the identical one just before it was.
func sameAs(before, c *call.Call, n *notes) {
	was, note := &n.calls[before.Index], &n.calls[c.Index]
	note.key, note.hit, note.early = was.key, was.hit, was.early
	if was.early {
		note.reads = was.reads
	}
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
	for wait != nil && !n.committed && n.waits < maxWaits && !c.Shard.Silent() {
		n.waits++
		<-wait.done
		c.Batch.Now = time.Now()
		if wait.timeout != nil {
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
	case rd.tracker != nil && c.Index < c.Batch.ReadsFrom:
		note.early, n.early = true, true
	case rd.held():
		n.hold(k, ahead)
		fallthrough
	default:
		c.Answer(rd.reply)
	}
	n.owe(&rd)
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
// A hit that is behind calls to Redis is decided now, but must take effect after
// those calls. That is the same thing as long as the key does not change in between.
// A check shows whether it did. A hit that has none comes with a hold on the key,
// which writes through this node wait for.
func (k *key) lookup(c *call.Call, request []byte, behind bool, n *notes) (read, care, *flight) {
	b, r := c.Batch, n.table.rules
	k.mu.Lock()
	defer k.mu.Unlock()
	final := c.Index < b.ReadsFrom // It could not be repeated.
	switch {
	case k.care < cacheChecked, len(c.Keys) > 1 && c.Cmd.Name != "mget":
		return read{}, k.care, nil
	case b.Repeats > 0: // A pipeline that kept losing the race with a writer would never end.
		return read{}, k.care, nil
	case k.care == cacheChecked && behind && final:
		return read{}, k.care, nil
	case k.care == cacheChecked && c.Shard.Silent(): // Unlike a check, a link lets go of a client that leaves.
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
		e = &entry{identity: b.Identity, filling: newFlight(), prompt: b.ReadsFrom == 0, next: first}
		v.entries[string(request)] = e
		v.bytes += size
		n.committed = true
		return read{key: k, view: v, call: c.Index, fill: e}, k.care, nil
	case v.shadow && (e.filling != nil || e.reply != nil):
		v.use()
		return read{reply: placeholder}, k.care, nil
	case e.filling != nil && e.prompt:
		return read{}, k.care, e.filling
	case e.reply == nil: // It is still to come, or was not fit to keep.
		return read{}, k.care, nil
	case behind && final && !v.expires.IsZero() && v.expires.Sub(b.Now) < r.MaxStale:
		return read{}, k.care, nil // The key might expire before the calls ahead are done.
	}
	rd := read{key: k, view: v, call: c.Index, reply: e.reply, tracker: v.tracker, behind: behind}
	if !v.checked {
		v.use()
	}
	if rd.held() {
		k.holds++
	}
	return rd, k.care, nil
}

// held reports whether a hit came with a hold.
func (rd *read) held() bool { return rd.behind && rd.tracker == nil }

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
	v := &view{
		db: b.Identity.DB, shard: c.Shard, shadow: r.Observe, checked: k.care == cacheChecked,
		since: b.Now, entries: map[string]*entry{},
	}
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
		next++
		if reads[i].reply == nil {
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
		v.bytes += size
		if v.shadow {
			e.reply = placeholder
		} else {
			e.reply = slices.Clone(reply)
		}
	}
	e.filling.land(&c.Request)
	e.filling = nil
}
