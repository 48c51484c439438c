package backend

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/socket"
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
	in     reader

	socket     atomic.Pointer[socket.Socket] // nil until the host has accepted it
	conn       atomic.Pointer[conn]          // nil until it has signed in
	listener   atomic.Pointer[Listener]
	protocol   atomic.Int32
	subscribed atomic.Bool
	// withdrawing means that an UNBLOCKED error is of our own making.
	withdrawing atomic.Bool
	// heard is when the shard last showed progress, by Backend.clock.
	heard atomic.Int64
	// pending counts the slots that have yet to be answered.
	pending atomic.Int64
	// stalled means that a reply is late.
	stalled atomic.Bool
	// lostSince is what heard was when the link last seemed lost.
	lostSince atomic.Int64
	// toReplica means that the server has said that it is one, and outdated that
	// the address leads to another. An outdated link takes no more requests.
	toReplica, outdated atomic.Bool

	mu        sync.Mutex
	failed    bool
	out       outgoing
	sent      []slot // written, and not yet taken by the reader
	wait      time.Duration
	watched   bool  // watchdog is running
	watchAt   int64 // when it is due, by Backend.clock
	overslept bool  // it last ran long after that
	hungUp    bool
	used      bool // since the last sweep for idle links
	// For moves: the signpostDue that it has met, how many slots it has written, the count
	// at the last routed one, and the epoch that is known to allow its blocked command.
	checked         int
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

var errClosed = errors.New("the link was closed")

// Open returns a new link of the caller's own, which it must close.
func (s *Shard) Open(id Identity) *Link {
	l := &Link{shard: s, id: id, wake: make(chan struct{}, 1)}
	l.ctx, l.cancel = context.WithCancelCause(s.ctx)
	l.protocol.Store(int32(id.Protocol))
	l.watchdog = time.AfterFunc(time.Hour, l.watch)
	s.links.Store(l, nil)
	s.backend.spawn(l.run)
	return l
}

// Send queues requests, which must be from one client that has no others in
// flight on this shard. It reports false, and takes none, if the link has failed.
func (l *Link) Send(requests ...*Request) bool {
	l.mu.Lock()
	if l.failed || l.hungUp || l.outdated.Load() {
		l.mu.Unlock()
		return false
	}
	if l.stalled.Load() && l.silence() > deadAfter && anySum(requests) {
		l.out.open = l.out.open[:0] // A sum is kept when its clients leave, so it must not grow for ever.
	}
	before := len(l.out.slots)
	l.out.add(requests)
	added := int64(len(l.out.slots) - before)
	pending := l.pending.Add(added)
	if pending == added {
		l.heard.Store(l.shard.backend.clock())
		l.stalled.Store(false)
	}
	l.wait, l.used = requests[len(requests)-1].Wait, true
	if !l.watched {
		l.watched = true
		l.watchIn(l.shard.backend.suspectAfter)
	}
	l.mu.Unlock()
	if before == 0 {
		l.signal()
	}
	return true
}

func anySum(requests []*Request) bool {
	return slices.ContainsFunc(requests, func(r *Request) bool { return r.Merge.Kind > MergeRead })
}

func (l *Link) signal() { clock.Nudge(l.wake) }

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
func (l *Link) Failed() bool { return l.ctx.Err() != nil || l.outdated.Load() }

// Subscribed reports whether the link has subscriptions.
func (l *Link) Subscribed() bool { return l.subscribed.Load() }

// SetProtocol notes that a HELLO has changed the link's protocol.
func (l *Link) SetProtocol(protocol int) { l.protocol.Store(int32(protocol)) }

// run is the reader's whole life.
func (l *Link) run() {
	var helpers sync.WaitGroup
	c, err := l.connect()
	if err == nil {
		helpers.Add(1)
		context.AfterFunc(l.ctx, func() {
			defer helpers.Done()
			c.interrupt()
		})
		helpers.Go(func() { l.write(c) })
		err = l.in.read(l, c)
	}
	l.cancel(err)
	helpers.Wait()

	l.in.mu.Lock() // for good: the requests are about to be their owners' again
	l.mu.Lock()
	l.failed = true
	sent, unsent, hungUp := l.unanswered(), l.out.slots, l.hungUp
	l.in.slots, l.sent, l.out = nil, nil, outgoing{}
	l.watchdog.Stop()
	l.mu.Unlock()

	cause := context.Cause(l.ctx)
	l.shard.linkEnded(l, cause, hungUp)
	switch {
	case c == nil:
	case hungUp && errors.Is(cause, io.EOF):
		c.close() // Redis read our end of input and closed, so nothing can still take effect.
	case anyWrite(sent):
		// The fence must stand before any caller hears of the failure and writes again.
		l.shard.bury(c)
	default:
		c.close()
	}
	l.shard.links.Delete(l)
	l.fail(sent, Unknown)
	l.fail(unsent, NotSent)
	if to := l.listener.Load(); to != nil {
		(*to).End()
	}
}

// unanswered returns the slots that were sent and have no reply. It needs l.in.mu and l.mu.
func (l *Link) unanswered() []slot { return slices.Concat(l.in.slots[l.in.next:], l.sent) }

func anyWrite(slots []slot) bool {
	return slices.ContainsFunc(slots, func(s slot) bool { return s.first.Write })
}

// connect gives the link its connection.
func (l *Link) connect() (*conn, error) {
	s := l.shard
	if pause := time.Duration(s.redialAt.Load() - s.backend.clock()); pause > 0 {
		_ = clock.Sleep(l.ctx, pause)
	}
	ctx, cancel := s.backend.withReplyTimeout(l.ctx)
	defer cancel()
	renewedAt := s.renewal.at.Load()
	sock, err := reach(ctx, s.endpoint)
	// Once a frozen server's backlog is full, its host ignores new connections.
	for isTimeout(err) && ctx.Err() == nil && l.pending.Load() > 0 && s.hostIsAlive() {
		sock, err = reach(ctx, s.endpoint)
	}
	if err != nil {
		return nil, err
	}
	l.socket.Store(sock)
	c, err := signIn(ctx, sock, s.endpoint, l.id.handshake())
	if err == nil {
		err = s.backend.label(ctx, c, l.id)
	}
	if err != nil {
		return nil, err
	}
	if c.anonymous {
		s.backend.noUnblock.Store(true)
	}
	s.meet(ctx, c)
	l.conn.Store(c)
	if s.renewal.at.Load() != renewedAt && *s.renewal.run.Load() != c.run {
		l.cancel(errReplaced) // It may have been dialled before the address changed.
	}
	return c, nil
}

func isTimeout(err error) bool {
	failure, ok := errors.AsType[net.Error](err)
	return ok && failure.Timeout()
}
