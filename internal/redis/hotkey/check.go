package hotkey

import (
	"runtime"
	"slices"
	"sync"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A check is a round trip on a tracking link. Redis queues an invalidation there
// before it answers the writer. So a view that outlasts a check was current when
// the check was asked for, whoever writes.
//
// One check is in flight at a time, and serves every batch that asked before it
// left. Waiting for more company would save commands, and costs far more throughput.
type checks struct {
	wake chan struct{}

	mu     sync.Mutex
	next   audience
	closed bool
}

// An audience is those whom one check serves.
type audience struct {
	batches []call.Work
	// keys is the keys that they have read, in a Cluster.
	keys map[*key]struct{}
}

func (a *audience) dismiss() {
	for _, batch := range a.batches {
		batch.Done()
	}
	clear(a.batches)
	clear(a.keys)
	a.batches = a.batches[:0]
}

// check has a batch wait for a check that has yet to be sent.
func (t *tracker) check(n *notes, waiting call.Work) {
	c := &t.checks
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	waiting.Add(1)
	c.next.batches = append(c.next.batches, waiting)
	if t.stage.backend.IsCluster() {
		for i := range n.reads {
			if n.reads[i].tracker == t {
				c.next.keys[n.reads[i].key] = struct{}{}
			}
		}
	}
	if len(c.next.batches) == 1 {
		c.wake <- struct{}{}
	}
}

// runChecks lasts as long as the link.
func (t *tracker) runChecks() {
	c := &t.checks
	done := make(backend.Signal, 1)
	r := &backend.Request{Owner: done}
	now := audience{keys: map[*key]struct{}{}}
	for open := true; open; {
		open = clock.Wait(t.ctx, c.wake) == nil
		runtime.Gosched() // Clients that are ready to run join in.
		c.mu.Lock()
		now, c.next = c.next, now
		c.closed = !open
		c.mu.Unlock()

		if open {
			now.word(r)
			t.run(r, done)
			t.judge(r)
		}
		now.dismiss()
	}
}

var ping = resp.Command("PING")

// word writes the check. A Cluster node answers PING after its slots have gone,
// and has no change to report for a missing key. So there the check names the keys.
func (a *audience) word(r *backend.Request) {
	r.Wire, r.Replies = r.Wire[:0], len(a.keys)
	for k := range a.keys {
		r.Wire = append(r.Wire, k.pttl...)
	}
	if len(a.keys) == 0 {
		r.Wire = append(r.Wire, ping...)
	}
}

// judge ends the views if Redis would not have served their reads. Any other
// error, such as NOPERM, has still come after the invalidations.
func (t *tracker) judge(r *backend.Request) {
	if r.Cause == backend.TimedOut || r.Cause == backend.Unreachable {
		timeout := slices.Clone(r.Reply)
		t.timeout.Store(&timeout)
	}
	serving := r.Outcome == backend.Replied
	for rest := r.Reply; serving && len(rest) > 0; {
		var reply resp.Raw
		reply, rest = rest.Cut()
		serving = !backend.IsRedirect(reply) && !unavailable(reply)
	}
	if !serving {
		t.endViews()
	}
}

func unavailable(reply resp.Raw) bool {
	return reply.IsErrorWith("BUSY") || reply.IsErrorWith("LOADING") || reply.IsErrorWith("MASTERDOWN")
}
