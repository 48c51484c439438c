package proxy

import (
	"context"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/socket"
)

// A session that waits for Redis is not reading, and so would not see its client
// leave. While Redis is frozen, clients time out and connect again without end, and
// each would leave a session behind. So one goroutine looks out for them all, which
// costs a request that is answered promptly next to nothing.

const (
	lookoutEvery = 100 * time.Millisecond
	// lingerTicks is how many looks a client that has finished sending is still waited for.
	// It may have closed only its half, as `nc -N` does, and Redis would answer that.
	lingerTicks = 50
	// pollTicks spaces out the looks at a client that blocks for long.
	pollTicks = 10
)

// A vigil is what the lookout knows of one session's wait.
type vigil struct {
	wait  uint64 // the session's count when it was last looked at
	ticks int    // how often it has been found in that wait
}

// lookOut runs until ctx ends.
func (s *Server) lookOut(ctx context.Context) {
	var due []*session
	for clock.Sleep(ctx, lookoutEvery) == nil {
		// Redis, too, drops a paused command as soon as its client stops sending.
		paused := s.backend.Paused()
		s.each(func(c *session) {
			ticks := c.vigil.note(c.waits.Load())
			if paused && ticks > 0 || ticks >= lingerTicks && ticks%pollTicks == 0 {
				due = append(due, c)
			}
		})
		for _, c := range due {
			if socket.Ended(c.conn) {
				c.conn.cut()
				s.forget(c) // The session may still be owed replies that were sent for.
			}
		}
		clear(due)
		due = due[:0]
	}
}

// note returns how many looks in a row have found the session in the same wait.
func (v *vigil) note(wait uint64) int {
	v.ticks++
	if wait != v.wait || wait%2 == 0 {
		*v = vigil{wait: wait}
	}
	return v.ticks
}
