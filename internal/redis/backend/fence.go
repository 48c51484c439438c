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

// GraceWait is how long writes stay held after a lost link could be neither
// drained nor killed, counted from when the shard answers again.
const GraceWait = 5 * time.Second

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
	if f.ghosts.Add(1) == 1 {
		f.lifted = make(chan struct{})
	}
}

func (f *fence) lower() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ghosts.Add(-1) == 0 {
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
		case timeout > 0 && waited >= timeout, timeout == 0 && waited >= patience && !s.Up():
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
		ctx, cancel := context.WithCancel(s.ctx)
		drained := make(chan struct{})
		go func() {
			defer close(drained)
			// Redis closes a connection once it has read to its end.
			_ = c.tcp.SetDeadline(time.Time{})
			c.closeWrite()
			_, _ = io.Copy(io.Discard, c.tcp)
		}()
		if !s.kill(ctx, c) {
			select {
			case <-drained:
			case <-ctx.Done():
			case <-time.After(GraceWait):
				s.backend.log.Warn("writes resume, although an old connection could be neither drained nor killed",
					"shard", s.name, "waited", GraceWait)
			}
		}
		cancel()
		c.abort()
		<-drained
	})
}

// kill waits until the shard answers, and reports whether c is then known to be gone.
//
// It is tried even if c has ended, because something on the way may have closed
// our half while Redis still holds requests from it.
func (s *Shard) kill(ctx context.Context, c *conn) bool {
	for ctx.Err() == nil {
		request := c.kill
		if request == nil {
			request = ping
		}
		replies, err := s.backend.ask(ctx, s.endpoint, request)
		var refusal *RefusalError
		switch {
		case errors.Is(err, syscall.ECONNREFUSED):
			return true // The server is gone, and its connections with it.
		case err == nil && c.kill != nil && replies[0].Kind() == ':':
			return true
		case err == nil && isOccupied(replies[0]):
		case errors.As(err, &refusal) && isFull(refusal.Reply):
			return false
		case err == nil, refusal != nil:
			s.backend.Notice(noticeKill)
			return false
		}
		_ = clock.Sleep(ctx, retryPause)
	}
	return true
}

const noticeKill = "Redis forbids CLIENT KILL or CLIENT INFO: after a lost connection, writes wait for it " +
	"to close, for at most 5s"
