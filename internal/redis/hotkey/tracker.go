package hotkey

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A tracker is a link of Heatsink's own to one database, with tracking on. Asking
// for a key's TTL there also makes Redis report the key's next change.
type tracker struct {
	stage *Stage
	where database

	once    sync.Once
	link    *backend.Link
	tracked bool             // false if Redis forbids it
	failure *backend.Request // why there is no link
}

type database struct {
	shard *backend.Shard
	db    int
}

type trackers struct {
	mu     sync.Mutex
	all    map[database]*tracker
	closed bool
}

func (s *Stage) tracker(where database) *tracker {
	ts := &s.trackers
	ts.mu.Lock()
	t := ts.all[where]
	if t == nil {
		t = &tracker{stage: s, where: where}
		if ts.all == nil {
			ts.all = map[database]*tracker{}
		}
		ts.all[where] = t
	}
	ts.mu.Unlock()
	t.once.Do(t.connect)
	return t
}

func (t *tracker) connect() {
	var r *backend.Request
	for _, protocol := range []int{3, 2} {
		link := t.where.shard.Open(t.where.shard.Own(protocol, t.where.db))
		if !t.stage.trackers.adopt(t, link) {
			link.Close()
		}
		r = link.Run(&backend.Request{Wire: resp.Command("CLIENT", "TRACKING", "ON")})
		if r.Outcome == backend.Replied {
			link.Listen(t)
			// RESP2 accepts tracking, and then delivers nothing.
			t.tracked = protocol == 3 && !r.Reply.IsError()
		}
		if r.Cause != backend.Refused {
			break
		}
	}
	switch {
	case r.Outcome != backend.Replied, r.Reply.IsErrorWith("BUSY"), r.Reply.IsErrorWith("LOADING"), t.link.Failed():
		t.failure = r
		t.link.Close()
		t.End()
	case !t.tracked:
		t.stage.backend.Notice(backend.NoticeTracking)
	}
}

func (ts *trackers) adopt(t *tracker, link *backend.Link) bool {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.link = link
	return !ts.closed
}

func (ts *trackers) close() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.closed = true
	for _, t := range ts.all {
		if t.link != nil {
			t.link.Close()
		}
	}
}

// Push implements backend.Listener.
func (t *tracker) Push(frame resp.Raw) {
	if string(frame.At(0).Bytes()) != "invalidate" {
		return
	}
	names, keys := frame.At(1), t.stage.table.Load().keys
	if names.IsNull() {
		t.endViews()
	}
	for name := range names.Values() {
		if k := keys[string(name.Bytes())]; k != nil {
			k.dropViews(nil)
			t.stage.totals.invalidations.Add(1)
		}
	}
}

// End implements backend.Listener. What was tracked on the link no longer is.
func (t *tracker) End() {
	ts := &t.stage.trackers
	ts.mu.Lock()
	if ts.all[t.where] == t {
		delete(ts.all, t.where)
	}
	ts.mu.Unlock()
	t.endViews()
}

func (t *tracker) endViews() {
	for _, k := range t.stage.table.Load().keys {
		k.dropViews(func(v *view) bool { return v.shard == t.where.shard && v.db == t.where.db })
	}
}

// A barrier is a PING that a batch keeps for reuse.
type barrier struct {
	request backend.Request
	done    backend.Signal
}

var ping = resp.Command("PING")

// sync returns true once every invalidation that Redis has sent so far is handled.
func (t *tracker) sync(n *notes) bool {
	if n.barrier == nil {
		n.barrier = &barrier{done: make(backend.Signal, 1)}
		n.barrier.request = backend.Request{Wire: ping, Owner: n.barrier.done, Merge: backend.Merge{Kind: backend.MergeRead}}
	}
	t.link.SendOrFail(&n.barrier.request)
	return (<-n.barrier.done).Outcome == backend.Replied
}

const noticeTTL = "Redis will not tell Heatsink's user the TTL of a hot key, so that key is not cached; " +
	"the user needs PTTL, and for hashes TYPE, HLEN, HKEYS and HPTTL"

// open asks Redis what a view needs to know, and lets its readers go on.
func (s *Stage) open(k *key, v *view) {
	t := s.tracker(database{v.shard, v.db})
	failure := t.failure
	var ttl time.Duration
	var fields int
	if failure == nil {
		ttl, fields, failure = t.timeToLive(k.name)
	}
	if failure != nil && failure.Reply.IsErrorWith("NOPERM") {
		s.backend.Notice(noticeTTL)
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	k.spacing = time.Duration(fields) * spacingPerField
	if next := v.since.Add(k.spacing); next.After(k.restUntil) {
		k.restUntil = next
	}
	if failure != nil {
		k.endViews(func(other *view) bool { return other == v })
	}
	if ttl >= 0 {
		v.expires = v.since.Add(ttl)
	}
	if t.tracked {
		v.tracker = t
	}
	v.opening.land(failure)
	v.opening = nil
}

// maxFields is the size of the largest hash whose fields' TTLs are looked at.
// A larger one is not cached on a server that has such TTLs.
const maxFields = 10_000

// spacingPerField keeps the look at a busy hash's fields to a small share of
// Redis's time, which spends about half a microsecond on each.
const spacingPerField = 50 * time.Microsecond

// timeToLive returns how long the key can stay as it is, negative for ever, and how
// many fields that took a look at.
// Redis reports an expiry only when it gets round to deleting, which can be minutes late.
func (t *tracker) timeToLive(name string) (ttl time.Duration, looked int, failure *backend.Request) {
	ask := func(args ...string) resp.Raw {
		if failure != nil {
			return nil
		}
		r := t.link.Run(&backend.Request{Wire: resp.Command(args...)})
		if r.Reply.IsError() {
			failure = r
		}
		return r.Reply
	}
	ms, _ := ask("PTTL", name).Int()
	const missing = -2
	fieldTTLs := !t.stage.backend.Commands().Lookup([][]byte{[]byte("hpttl")}).Is(command.Unknown)
	if ms != missing && fieldTTLs && string(ask("TYPE", name).Bytes()) == "hash" {
		if n, _ := ask("HLEN", name).Int(); n > maxFields {
			return 0, 0, &backend.Request{}
		}
		var fields []string
		for field := range ask("HKEYS", name).Values() {
			fields = append(fields, string(field.Bytes()))
		}
		looked = len(fields)
		for v := range ask(slices.Concat([]string{"HPTTL", name, "FIELDS", strconv.Itoa(len(fields))}, fields)...).Values() {
			if left, _ := v.Int(); left == missing {
				ms = 0 // It expired just now.
			} else if left >= 0 && (ms < 0 || left < ms) {
				ms = left
			}
		}
	}
	return time.Duration(min(ms, int64(command.Forever/time.Millisecond))) * time.Millisecond, looked, failure
}
