package backend

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"
)

// This file is about a link whose replies are late. Redis may be frozen, running a
// script or holding writes, and will answer in the end, so the link waits while
// anyone wants it to. Only a host that has gone ends the wait.

// deadAfter is how long a host may fail to acknowledge packets. Its kernel does
// that however busy Redis is.
const deadAfter = 5 * time.Second

// keepAlive makes a quiet host acknowledge something well within deadAfter.
func keepAlive() net.KeepAliveConfig {
	return net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 4}
}

var (
	errTimeout  = errors.New("timed out")
	errDeadHost = errors.New("its host does not answer")
	errDeserted = errors.New("every client that waited on the link has left")
)

// watch runs again and again while the link is owed a reply. Silence is what
// counts, so a long queue that keeps moving is not late.
func (l *Link) watch() {
	s, b := l.shard, l.shard.backend
	l.mu.Lock()
	l.watched = l.pending.Load() > 0 && !l.failed
	if !l.watched {
		l.mu.Unlock()
		return
	}
	silence := l.silence()
	late, timeout := silence, b.replyTimeout()
	if l.owed() {
		late -= l.wait
	}
	stalled := late >= b.suspectAfter
	l.stalled.Store(stalled)
	// If it is this process that was frozen, the replies may be waiting to be read.
	l.overslept = !l.overslept && time.Duration(b.clock()-l.watchAt) > b.suspectAfter
	overslept := l.overslept
	l.watchIn(min(max(-late, b.suspectAfter), time.Second)) // Blocked commands are many, and need no close watch.
	l.mu.Unlock()

	switch {
	case overslept:
		l.signal()
	case timeout > 0 && late >= timeout:
		l.cancel(errTimeout)
	case silence >= deadAfter && l.hostIsDead():
		l.cancel(errDeadHost)
	case stalled:
		s.suspect()
		l.dropUnwanted()
		if s.answeredAt.Load() > l.heard.Load()+int64(b.suspectAfter) {
			b.pausedAt.Store(b.clock())
		}
		if late >= lookAfter {
			s.look(lookAfter)
		}
	default:
		l.signal() // The writer may have been held just as a reply came.
	}
}

// watchIn needs l.mu.
func (l *Link) watchIn(d time.Duration) {
	l.watchAt = l.shard.backend.clock() + int64(d)
	l.watchdog.Reset(d)
}

func (l *Link) silence() time.Duration {
	return time.Duration(l.shard.backend.clock() - l.heard.Load())
}

// holding reports whether the writer should leave requests in the queue. From there
// they can still be dropped, or sent to another primary. It needs l.mu.
func (l *Link) holding() bool {
	return l.stalled.Load() && !l.hungUp && l.owed()
}

// owed reports whether something has been sent and not answered. It needs l.mu.
func (l *Link) owed() bool { return l.pending.Load() > int64(len(l.out.slots)) }

// hear notes that the shard has sent something, and returns how long the link had waited for that.
func (l *Link) hear() (silence time.Duration) {
	now := l.shard.backend.clock()
	silence = time.Duration(now - l.heard.Swap(now))
	if l.stalled.Load() {
		l.stalled.Store(false)
		l.signal()
	}
	l.shard.trust()
	return silence
}

func (l *Link) hostIsDead() bool {
	sock := l.socket.Load()
	if sock == nil {
		return false
	}
	silence, full := sock.Silence()
	return silence >= deadAfter && (!full || !l.shard.hostIsAlive())
}

// hostIsAlive reports whether any link has heard from the host's kernel of late.
// The link that probes the shard sends too little ever to fill its buffer.
func (s *Shard) hostIsAlive() bool {
	return slices.ContainsFunc(s.allLinks(), func(l *Link) bool {
		sock := l.socket.Load()
		if sock == nil || l.Failed() {
			return false
		}
		silence, _ := sock.Silence()
		return silence < deadAfter/2
	})
}

// Paused reports whether a shard is holding some requests back while it answers
// others, as under CLIENT PAUSE WRITE.
func (b *Backend) Paused() bool {
	at := b.pausedAt.Load()
	return at > 0 && time.Duration(b.clock()-at) < 2*b.suspectAfter
}

// dropUnwanted lets go of the requests whose senders have given up.
func (l *Link) dropUnwanted() {
	// The reader is not waiting for Redis, so the stall is over.
	if !l.in.mu.TryLock() {
		return
	}
	l.mu.Lock()
	dropped, slots := l.out.dropUnwanted()
	l.pending.Add(-int64(slots))
	sent := l.unanswered()
	deserted := len(sent) > 0 && !slices.ContainsFunc(sent, slot.awaited)
	// A paused Redis discards the commands of a connection that closes.
	if deserted && (anyWrite(sent) || len(l.out.slots) == 0) {
		l.cancel(errDeserted)
	}
	l.mu.Unlock()
	l.in.mu.Unlock()

	if len(dropped) > 0 {
		reply := l.shard.errorReply("was not waited for", NotSent)
		for _, r := range dropped {
			r.Fail(NotSent, Abandoned, reply)
		}
	}
}

// dropUnwanted takes out the requests that nobody wants, and counts the slots that go with them.
func (o *outgoing) dropUnwanted() (dropped []*Request, slots int) {
	// A sum cannot be taken apart. Its members keep their other requests too, so that
	// what runs of a pipeline has no gap.
	summed := map[context.Context]bool{}
	for _, s := range o.slots {
		if s.shared() && s.kind() != MergeRead {
			s.each(func(r *Request) { summed[r.Wanted] = true })
		}
	}
	kept := o.slots[:0]
	for _, s := range o.slots {
		rest := slot{delta: s.delta, expirer: s.expirer}
		s.each(func(r *Request) {
			if r.wanted() || summed[r.Wanted] {
				rest.add(r)
			} else {
				dropped = append(dropped, r)
			}
		})
		if rest.first != nil {
			kept = append(kept, rest)
		}
	}
	slots = len(o.slots) - len(kept)
	clear(o.slots[len(kept):])
	o.slots = kept
	if slots > 0 {
		o.open = o.open[:0]
	}
	return dropped, slots
}

func (r *Request) wanted() bool { return r.Wanted == nil || r.Wanted.Err() == nil }

// awaited reports whether anyone needs the reply to a slot that has been sent.
func (s slot) awaited() (awaited bool) {
	s.each(func(r *Request) { awaited = awaited || r.Insists || r.wanted() })
	return awaited
}
