package hotkey

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A tracker is a link of Heatsink's own to one database, with tracking on. Asking
// for a key's TTL there also makes Redis report the key's next change.
type tracker struct {
	stage *Stage
	where database
	ctx   context.Context // ends with the link
	end   context.CancelFunc

	once    sync.Once
	link    *backend.Link
	tracked bool             // false if Redis forbids it
	failure *backend.Request // why there is no link

	// fieldTTLs asks the server once whether it has them. No link outlives an upgrade.
	fieldTTLs func() bool

	checks          checks
	sweeps          atomic.Uint64            // changes that may have been to any key
	asked, answered atomic.Int64             // requests on the link
	timeout         atomic.Pointer[resp.Raw] // the error, if a check has timed out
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
		t.ctx, t.end = context.WithCancel(context.Background())
		t.fieldTTLs = sync.OnceValue(func() bool {
			return !t.ask(resp.Command("HPTTL")).Reply.IsErrorWith("ERR unknown command")
		})
		t.checks.wake, t.checks.next.keys = make(chan struct{}, 1), map[*key]struct{}{}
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
	t.stage.running.Go(t.watch)
	var r *backend.Request
	for _, protocol := range []int{3, 2} {
		link := t.where.shard.Open(t.where.shard.Own(protocol, t.where.db))
		if !t.stage.trackers.adopt(t, link) {
			link.Close()
		}
		r = t.ask(resp.Command("CLIENT", "TRACKING", "ON"))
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
	case r.Outcome != backend.Replied, unavailable(r.Reply), t.link.Failed():
		t.failure = r
		t.link.Close()
		t.End()
	case !t.tracked:
		t.stage.backend.Notice(backend.NoticeTracking)
	default:
		t.readSignpost()
		t.stage.running.Go(t.runChecks)
	}
}

// readSignpost does what every new link must before it is relied on: a mover that
// is cutting this node off may have listed its links already.
func (t *tracker) readSignpost() {
	if t.stage.backend.Topology().Placement == nil {
		return
	}
	t.asked.Add(1)
	defer t.answered.Add(1)
	_, _ = t.where.shard.ReadSignpost(t.ctx) // The links that fill the cache deal with a refusal.
}

func (ts *trackers) hangUp(t *tracker) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.link.Close()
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
		if bytes.HasPrefix(name.Bytes(), []byte(bellPrefix)) {
			t.endViews()
		}
		if k := keys[string(name.Bytes())]; k != nil {
			k.pushes.Add(1)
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
	t.end()
}

func (t *tracker) endViews() {
	t.sweeps.Add(1)
	for _, k := range t.stage.table.Load().keys {
		k.dropViews(func(v *view) bool { return v.shard == t.where.shard && v.db == t.where.db })
	}
}

// run sends r and waits for it to end. done is its owner.
func (t *tracker) run(r *backend.Request, done backend.Signal) {
	t.asked.Add(1)
	t.link.SendOrFail(r)
	<-done
	t.answered.Add(1)
}

// ask runs commands of the tracker's own.
func (t *tracker) ask(commands ...[]byte) *backend.Request {
	done := make(backend.Signal, 1)
	r := &backend.Request{Wire: slices.Concat(commands...), Replies: len(commands), Owner: done}
	t.run(r, done)
	return r
}

// silence is how long the link may owe a reply before the shard is asked on another.
const silence = 200 * time.Millisecond

// watch closes the link if it is silent while the shard is not, as when a firewall
// has forgotten it. Readers wait on this link without having chosen to, so they
// must be freed whatever redis.timeout is. A timeout alone would not do: it would
// send every reader to a shard that is only slow, when that needs the cache most.
func (t *tracker) watch() {
	for t.ctx.Err() == nil {
		answered := t.answered.Load()
		owed := t.asked.Load() > answered
		silent := func() bool { return clock.Sleep(t.ctx, silence) == nil && owed && t.answered.Load() == answered }
		if !silent() {
			continue
		}
		if t.shardAnswers() && silent() {
			t.stage.trackers.hangUp(t)
		}
	}
}

// shardAnswers reports whether a new connection is answered or refused within a few seconds.
func (t *tracker) shardAnswers() bool {
	sh := t.where.shard
	link := sh.Open(sh.Own(2, 0))
	ctx, cancel := context.WithTimeout(t.ctx, 5*time.Second)
	defer cancel()
	context.AfterFunc(ctx, link.Close)
	return link.Run(&backend.Request{Wire: ping}).Cause != backend.TimedOut && ctx.Err() == nil
}
