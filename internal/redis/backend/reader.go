package backend

import (
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A reader matches a link's replies to its requests.
type reader struct {
	// mu is held except while the reader waits for Redis, when the watchdog may look at slots.
	mu    sync.Mutex
	slots []slot
	next  int // slots[next] is owed the next reply

	scanner resp.Scanner
	// The replies that slots[next] has so far, if it draws several.
	partial resp.Raw
	seen    int

	listening listening
	took      time.Duration // the silence before the replies in the buffer
}

var errUnasked = errors.New("a reply came that nothing had asked for")

// maxPartial is the largest buffer for several replies that is kept for reuse.
const maxPartial = 64 << 10

// yieldAfter is the bytes of replies after which their clients run before more are read. They
// then write them while the processor still has them, and the same few buffers go round.
const yieldAfter = 32 << 10

func (in *reader) read(l *Link, c *conn) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	for {
		carried := in.took // while a reply is incomplete
		passed := 0
		for {
			n, err := in.scanner.Scan(c.in.Bytes())
			if err != nil {
				return err
			}
			if n == 0 {
				break
			}
			frame, given := c.in.Take(n)
			if err := in.take(l, frame, given); err != nil {
				return err
			}
			carried, passed = 0, passed+n
		}
		in.mu.Unlock()
		if passed > yieldAfter {
			runtime.Gosched()
		}
		err := c.in.FillTo(c, in.scanner.Needs(c.in.Bytes()))
		in.mu.Lock()
		if err != nil {
			return err
		}
		in.took = max(carried, l.hear())
	}
}

// take passes a frame on. Unless that is given, it is only lent.
func (in *reader) take(l *Link, frame resp.Raw, given bool) error {
	if in.next == len(in.slots) {
		clear(in.slots)
		l.mu.Lock()
		in.slots, l.sent, in.next = l.sent, in.slots[:0], 0
		l.mu.Unlock()
	}
	var s *slot
	var sub Subscription
	if in.next < len(in.slots) {
		s = &in.slots[in.next]
		sub = s.first.Subscription
	}
	if (frame[0] == '>' || in.listening.any()) && in.listening.isPush(frame, int(l.protocol.Load()), sub.Command) {
		l.subscribed.Store(in.listening.subscribed())
		if to := l.listener.Load(); to != nil {
			(*to).Push(frame)
		}
		return nil
	}
	if s == nil {
		return errUnasked
	}

	in.seen++
	last := in.seen == s.replies()
	if sub.Command != "" {
		last = in.listening.ends(sub, frame, in.seen)
		l.subscribed.Store(in.listening.subscribed())
	}
	if frame[0] == '-' && IsDemotion(frame) {
		l.foundReplica()
	}
	withdrawn := l.withdrew(frame)
	if !last || in.seen > 1 {
		in.partial = append(in.partial, frame...)
		frame, given = in.partial, false
	}
	if !last {
		return nil
	}
	in.next++
	l.pending.Add(-1)
	if withdrawn {
		s.first.Fail(NotSent, Withdrawn, l.shard.errorReply("was told to give up waiting", NotSent))
	} else {
		s.first.Took = in.took
		s.share(frame, given)
	}
	in.partial, in.seen = in.partial[:0], 0
	if cap(in.partial) > maxPartial {
		in.partial = nil
	}
	return nil
}
