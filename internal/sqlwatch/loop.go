package sqlwatch

import (
	"cmp"
	"context"
	"time"
)

// A job that runs one quick statement after another is seldom caught in one, and none of them grows old. So its
// session is followed from sample to sample. It is in a loop once it has worked for that job for loopsAfter, and was
// never seen to rest for loopPause.
const (
	loopsAfter = 700 * time.Millisecond
	loopPause  = 100 * time.Millisecond
)

// A streak is a series of samples that showed a session in a statement, or just out of one.
type streak struct {
	since       time.Time
	interrupted bool
}

func (s *seen) followLoop(before *seen, now time.Time) {
	if s.State != Running && !s.justRan {
		return
	}
	s.streak = before.streak
	if before.knownBusy() && (s.Job != before.Job || s.Tenant != before.Tenant) {
		s.streak = streak{}
	}
	s.streak.since = cmp.Or(s.streak.since, now)
	quick := s.justRan || s.Age < loopPause && (s.began != before.began || s.hash != before.hash)
	if lasted := now.Sub(s.streak.since); lasted >= loopsAfter && quick && s.knownBusy() && s.Job != "" {
		s.Loop = lasted
	}
}

// Overall returns the session with its loop, if it is in one, in place of what it does at this moment.
func (s Session) Overall() Session {
	if s.Loop > 0 {
		s.State, s.Age = InLoop, s.Loop
	}
	return s
}

// knownBusy reports whether a session is in a streak, and it is known for whom.
// MariaDB shows that only during a statement, and one from before the streak may have been another job's.
func (s *seen) knownBusy() bool {
	return !s.streak.since.IsZero() && !s.statementAt.Before(s.streak.since)
}

// interrupt tries for a moment to catch loops in a statement, and to cancel that. It may end before its cancel arrives,
// so this is repeated after each sample until the loop is gone. It returns those caught for the first time.
func (s *Server) interrupt(ctx context.Context, loops map[int64]*seen) (first []int64, err error) {
	const moment = 100 * time.Millisecond
	for start := time.Now(); len(loops) > 0 && err == nil && time.Since(start) < moment; {
		var caught []int64
		caught, err = s.engine.interrupt(ctx, loops)
		for _, id := range caught {
			if !loops[id].streak.interrupted {
				first, loops[id].streak.interrupted = append(first, id), true
			}
		}
	}
	return first, err
}
