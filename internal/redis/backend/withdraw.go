package backend

import (
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

const noticeUnblock = "Redis forbids CLIENT UNBLOCK or CLIENT INFO: pops block for a few seconds at a time, " +
	"and a stopping node waits for them"

// CanWithdraw reports false once Redis has forbidden something that Withdraw needs.
func (b *Backend) CanWithdraw() bool { return !b.noUnblock.Load() }

// isForbidden reports whether Redis will never run the command that a reply is to.
func isForbidden(reply resp.Raw) bool {
	return reply.IsErrorWith("NOPERM") || reply.IsErrorWith("ERR unknown")
}

// Withdraw gives up the command that blocks the link, and returns once it has
// received from ended, which the command's Owner signals. The command then has
// Redis's reply if that came first, and otherwise the cause Withdrawn.
//
// Closing the connection would not do. Redis may pop an element for it, read its
// end in the same turn, and drop the reply. That is the last resort where Redis
// will not unblock it, after grace more for the command to end by itself.
func (l *Link) Withdraw(ended <-chan struct{}, grace time.Duration) {
	l.withdrawing.Store(true)
	defer l.withdrawing.Store(false)
	endsWithin := func(d time.Duration) bool {
		select {
		case <-ended:
			return true
		case <-time.After(d):
			return false
		}
	}
	// The command may still be on its way, or its reply on the way back.
	for pause := time.Millisecond; pause < l.shard.backend.Patience() && l.unblock(); pause *= 2 {
		if endsWithin(pause) {
			return
		}
	}
	if !endsWithin(grace) {
		l.hangUp()
		<-ended
	}
}

// unblock reports whether another try could help.
func (l *Link) unblock() bool {
	c, s := l.conn.Load(), l.shard
	if c == nil || l.Failed() {
		return true
	}
	if c.unblock == nil {
		s.backend.Notice(noticeUnblock)
		return false
	}
	done := make(Signal, 1)
	s.Send(s.Own(2, 0), Reads, &Request{Wire: c.unblock, Owner: done, Wanted: l.ctx})
	r := <-done
	switch {
	case r.Outcome != Replied:
		return r.Cause == Broken || r.Cause == Displaced
	case r.Reply.IsError() && !isOccupied(r.Reply):
		s.backend.noUnblock.Store(true)
		s.backend.Notice(noticeUnblock)
		return false
	}
	return true
}

// withdrew reports whether reply is Redis's answer to Withdraw.
func (l *Link) withdrew(reply resp.Raw) bool {
	return reply[0] == '-' && l.withdrawing.Load() && reply.IsErrorWith("UNBLOCKED client unblocked")
}

// hangUp tells Redis that nothing more will come. Unlike Close, it lets a reply
// that has been written arrive.
func (l *Link) hangUp() {
	l.mu.Lock()
	l.hungUp, l.wait = true, 0
	l.heard.Store(l.shard.backend.clock())
	l.watchIn(l.shard.backend.suspectAfter)
	l.mu.Unlock()
	l.signal()
}
