package backend

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
)

// A fence holds back a shard's writes while those of a lost link could still
// take effect. Without it:
//
//	old link: SET k 1 sits in a stalled server's socket, and times out
//	new link: SET k 2 is sent
//	          the server resumes, reads the new link first, and says OK
//	          it then reads the old link, and k is 1
type fence struct {
	ghosts atomic.Int32 // lost links; changed under mu

	mu     sync.Mutex
	lifted chan struct{}
}

func (f *fence) raise() {
	f.mu.Lock()
	defer f.mu.Unlock()
	ghosts := f.ghosts.Add(1)
	if ghosts == 1 {
		f.lifted = make(chan struct{})
	}
}

func (f *fence) lower() {
	f.mu.Lock()
	defer f.mu.Unlock()
	ghosts := f.ghosts.Add(-1)
	if ghosts == 0 {
		close(f.lifted)
	}
}

// Fenced reports whether a write of unknown outcome could still take effect.
func (s *Shard) Fenced() bool { return s.fence.ghosts.Load() > 0 }

// AwaitUnfenced waits until the shard may be written to. If the shard is down, the
// timeout has passed since began, or the requests are no longer wanted, it fails
// them instead and reports false.
func (s *Shard) AwaitUnfenced(began time.Time, requests []*Request) bool {
	for {
		s.fence.mu.Lock()
		lifted := s.fence.lifted
		s.fence.mu.Unlock()
		if !s.Fenced() {
			return true
		}
		select {
		case <-lifted:
			return true
		case <-time.After(s.backend.suspectAfter / 2):
		}
		waited, timeout := time.Since(began), s.backend.replyTimeout()
		var why Cause
		switch {
		case timeout > 0 && waited >= timeout, timeout == 0 && waited >= patience && s.down.Load():
			why = TimedOut
		case !slices.ContainsFunc(requests, (*Request).wanted):
			why = Abandoned
		default:
			continue
		}
		const what = "timed out: it takes no writes until an earlier connection is known to be closed"
		for _, r := range requests {
			r.Fail(NotSent, why, s.errorReply(what, NotSent))
		}
		return false
	}
}

// bury raises the fence, and lowers it once c can do no more.
func (s *Shard) bury(c *conn) {
	s.fence.raise()
	s.backend.spawn(func() {
		defer s.fence.lower()
		drained := make(chan struct{})
		go func() {
			defer close(drained)
			// Redis closes a connection once it has read to its end.
			_ = c.raw.SetDeadline(time.Time{})
			c.closeWrite()
			_, _ = io.Copy(io.Discard, c.raw)
		}()
		s.awaitEnd(c, drained)
		c.abort()
		<-drained
	})
}

// awaitEnd returns once the shard answers and c is known to be gone. No length of
// time would show that, since the network may be holding its requests.
//
// A kill is tried even if c has ended, because something on the way may have closed
// our half while Redis still holds requests from it.
func (s *Shard) awaitEnd(c *conn, drained <-chan struct{}) {
	for s.ctx.Err() == nil {
		switch s.kill(c) {
		case killed:
			return
		case untried:
			_ = clock.Sleep(s.ctx, retryPause)
		case spared:
			select {
			case <-drained:
				return
			case <-s.ctx.Done():
			case <-time.After(time.Second):
			}
		}
	}
}

type killResult uint8

const (
	untried killResult = iota // Redis is away or occupied
	spared                    // it is there, and would not
	killed
)

func (s *Shard) kill(c *conn) killResult {
	ctx, cancel := context.WithTimeout(s.ctx, s.backend.Patience())
	defer cancel()
	other, err := s.endpoint.dial(ctx)
	refusal, refused := errors.AsType[*RefusalError](err)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENOENT):
		return killed // The server is gone, and its connections with it.
	case refused && !isOccupied(refusal.Reply):
		return spared
	case err != nil:
		return untried
	}
	defer other.close()
	if c.run != "" && other.run != "" && c.run != other.run {
		return killed // Whatever it does, it does to another server.
	}
	request := c.kill
	if request == nil {
		request = ping
	}
	replies, err := other.exchange(ctx, request)
	switch {
	case err != nil, isOccupied(replies[0]):
		return untried
	case replies[0].Kind() == ':':
		return killed
	}
	s.backend.Notice(noticeKill)
	return spared
}

const noticeKill = "Redis forbids CLIENT KILL or CLIENT INFO: after a write is lost on its way, " +
	"the shard takes no others until that connection has closed"
