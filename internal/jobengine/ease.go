package jobengine

import "time"

// An easing paces the return of parked jobs to one queue, once nothing holds them. It keeps
// about as many waiting there as the workers take between two looks, so that the workers
// stay busy and a job of another kind finds few ahead of it. It does no I/O.
type easing struct {
	window int       // how many jobs the queue is filled to
	peak   int       // the longest that the queue has been since jobs were last let in
	moved  time.Time // when that was
	slot   time.Time // the last look that has been promised to a bin
}

const (
	minWindow = 2
	lookEvery = 20 * time.Millisecond
	// strainedPace is the time between two jobs while their store is unhealthy.
	strainedPace = time.Second
)

// room returns how many jobs may join a queue that has so many.
func (e *easing) room(now time.Time, backlog int, strained bool) int {
	switch {
	case backlog == 0:
		e.window = min(2*e.window, stepJobs)
	case 2*backlog > e.window:
		e.window /= 2
	}
	e.window, e.peak = max(e.window, minWindow), max(e.peak, backlog)
	// A queue that others keep long gives up half of what it has shrunk by.
	room := min(max(e.window-backlog, (e.peak-backlog)/2), stepJobs)
	switch {
	case !strained:
		return room
	case now.Sub(e.moved) < strainedPace:
		return 0
	}
	e.window = minWindow
	return min(room, 1)
}

// record notes how many jobs have joined a queue that had so many.
func (e *easing) record(now time.Time, backlog, moved int) {
	if moved > 0 {
		e.peak, e.moved = backlog+moved, now
	}
}

// pause returns how long a bin waits for its next look. Bins take turns, so that Redis
// does as little for a thousand as for a few, and less while nothing moves.
func (e *easing) pause(now time.Time) time.Duration {
	least := lookEvery
	if now.Sub(e.moved) > time.Second {
		least = alert
	}
	pause := max(least, e.slot.Sub(now)+least/4)
	e.slot = now.Add(pause)
	return pause
}
