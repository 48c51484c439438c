package backend

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A Link is one connection to a shard. Any number of goroutines may send on it,
// and their requests leave in order, many to a write.
//
// A link connects in the background and never reconnects. When it fails, every
// request on it ends with an error, so no reply can reach the wrong caller.
//
// Two goroutines serve it. The writer turns queued requests into bytes. The
// reader owns the writer, the connection, and the requests that were sent.
type Link struct {
	shard  *Shard
	id     Identity
	wake   chan struct{} // tells the writer that there is work
	ctx    context.Context
	cancel context.CancelCauseFunc

	conn       atomic.Pointer[conn] // nil until it has connected
	listener   atomic.Pointer[Listener]
	protocol   atomic.Int32
	subscribed atomic.Bool
	// withdrawing means that an UNBLOCKED error is of our own making.
	withdrawing atomic.Bool
	// heard is when the shard last showed progress, by Backend.clock.
	heard atomic.Int64
	// pending counts the slots that have yet to be answered.
	pending atomic.Int64

	mu      sync.Mutex
	failed  bool
	out     outgoing
	sent    []slot // written, and not yet taken by the reader
	wait    time.Duration
	watched bool // watchdog is running
	hungUp  bool
	used    bool // since the last sweep for idle links
	// For moves: whether it has read the signpost, how many slots it has written, the count
	// at the last routed one, and the epoch that is known to allow its blocked command.
	checked         bool
	written, routed int64
	cleared         uint64

	watchdog *time.Timer
}

// A Listener hears from a link, on its reader, and must not block.
type Listener interface {
	// Push receives what Redis sent unasked. The frame is only lent.
	Push(frame resp.Raw)
	// End is called when the link has failed and every request on it has ended.
	End()
}

var (
	errClosed  = errors.New("the link was closed")
	errTimeout = errors.New("timed out")
)

// Open returns a new link of the caller's own, which it must close.
func (s *Shard) Open(id Identity) *Link {
	l := &Link{shard: s, id: id, wake: make(chan struct{}, 1)}
	l.ctx, l.cancel = context.WithCancelCause(s.ctx)
	l.protocol.Store(int32(id.Protocol))
	l.watchdog = time.AfterFunc(time.Hour, l.watch)
	s.links.add(l)
	s.backend.spawn(l.run)
	return l
}

// Send queues requests, which must be from one client that has no others in
// flight on this shard. It reports false, and takes none, if the link has failed.
func (l *Link) Send(requests ...*Request) bool {
	l.mu.Lock()
	if l.failed || l.hungUp {
		l.mu.Unlock()
		return false
	}
	before := len(l.out.slots)
	l.out.add(requests)
	if added := int64(len(l.out.slots) - before); l.pending.Add(added) == added {
		l.heard.Store(l.shard.backend.clock())
	}
	l.wait, l.used = requests[len(requests)-1].Wait, true
	if !l.watched {
		l.watched = true
		l.watchdog.Reset(l.shard.backend.suspectAfter)
	}
	l.mu.Unlock()
	if before == 0 {
		l.signal()
	}
	return true
}

func (l *Link) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Do sends one request of Heatsink's own and returns the reply, which is an
// error if the link fails.
func (l *Link) Do(wire []byte) resp.Raw { return l.Run(&Request{Wire: wire}).Reply }

// Run sends r and waits for it to end.
func (l *Link) Run(r *Request) *Request {
	done := make(Signal, 1)
	r.Owner = done
	l.SendOrFail(r)
	return <-done
}

// SendOrFail is Send for a caller that has no other link to try.
func (l *Link) SendOrFail(requests ...*Request) {
	if l.Send(requests...) {
		return
	}
	why, reply := l.explain(NotSent)
	for _, r := range requests {
		r.Fail(NotSent, why, reply)
	}
}

// Listen names who hears the link's pushes and its end, until Return.
func (l *Link) Listen(to Listener) { l.listener.Store(&to) }

// Close ends the link and whatever is in flight on it.
func (l *Link) Close() { l.cancel(errClosed) }

// Failed reports whether the link takes no more requests.
func (l *Link) Failed() bool { return l.ctx.Err() != nil }

// Subscribed reports whether the link has subscriptions.
func (l *Link) Subscribed() bool { return l.subscribed.Load() }

// SetProtocol notes that a HELLO has changed the link's protocol.
func (l *Link) SetProtocol(protocol int) { l.protocol.Store(int32(protocol)) }

// watch fails the link when the shard has been silent for the timeout. Silence
// is what counts, so a long queue that keeps moving is not cut off.
func (l *Link) watch() {
	b := l.shard.backend
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watched = l.pending.Load() > 0 && !l.failed; !l.watched {
		return
	}
	late := time.Duration(b.clock()-l.heard.Load()) - l.wait
	switch {
	case late >= b.timeout:
		l.cancel(errTimeout)
	case late >= b.suspectAfter:
		l.shard.suspect()
		l.watchdog.Reset(b.timeout - late)
	default:
		// The next request may be less patient, so look again soon.
		l.watchdog.Reset(min(b.suspectAfter-late, b.timeout/2))
	}
}

// run is the reader's whole life.
func (l *Link) run() {
	var in reader
	var helpers sync.WaitGroup
	c, err := l.shard.connect(l.ctx, l.id)
	if err == nil {
		l.conn.Store(c)
		helpers.Add(1)
		context.AfterFunc(l.ctx, func() {
			defer helpers.Done()
			c.interrupt()
		})
		helpers.Go(func() { l.write(c) })
		err = in.read(l, c)
	}
	l.cancel(err)
	helpers.Wait()

	l.mu.Lock()
	l.failed = true
	sent, unsent, hungUp := slices.Concat(in.slots[in.next:], l.sent), l.out.slots, l.hungUp
	l.sent, l.out = nil, outgoing{}
	l.watchdog.Stop()
	l.mu.Unlock()

	cause := context.Cause(l.ctx)
	l.shard.linkEnded(l, cause, hungUp)
	switch {
	case c == nil:
	case hungUp && !errors.Is(cause, errTimeout):
		c.close() // Redis read our end of input and closed, so nothing can still take effect.
	case anyWrite(sent):
		// The fence must stand before any caller hears of the failure and writes again.
		l.shard.bury(c)
	default:
		c.close()
	}
	l.shard.links.remove(l)
	l.fail(sent, Unknown)
	l.fail(unsent, NotSent)
	if to := l.listener.Load(); to != nil {
		(*to).End()
	}
}

func anyWrite(slots []slot) bool {
	for i := range slots {
		if slots[i].first.Write {
			return true
		}
	}
	return false
}

func (l *Link) fail(slots []slot, o Outcome) {
	if len(slots) == 0 {
		return
	}
	why, reply := l.explain(o)
	for i := range slots {
		slots[i].each(func(r *Request) { r.Fail(o, why, reply) })
	}
}

// explain words the link's failure for a client.
func (l *Link) explain(o Outcome) (Cause, resp.Raw) {
	why, what := Broken, "lost its connection"
	cause := context.Cause(l.ctx)
	var refusal *RefusalError
	var dial *net.OpError
	switch {
	case errors.As(cause, &refusal) && isFull(refusal.Reply):
		why, what = Declined, "has reached its maxclients"
	case refusal != nil && refusal.passing():
		return Declined, refusal.Reply
	case refusal != nil:
		return Refused, refusal.Reply
	case errors.Is(cause, errTimeout):
		why, what = TimedOut, fmt.Sprintf("timed out after %v", l.shard.backend.timeout)
	case errors.As(cause, &dial) && dial.Op == "dial", errors.Is(cause, errHandshake):
		why, what = Unreachable, fmt.Sprintf("is unreachable (%v)", cause)
	}
	return why, l.shard.errorReply(what, o)
}
