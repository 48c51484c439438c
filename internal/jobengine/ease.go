package jobengine

import "time"

// An easing paces the return of parked jobs to one queue, once nothing holds them. It keeps
// about as many waiting there as the workers take between two looks, so that the workers
// stay busy and a job of another kind finds few ahead of it. It does no I/O.
type easing struct {
	fills map[string]fill // by lane; a queue that is not fair has one, with no name
	moved time.Time       // when jobs were last let in
	slot  time.Time       // the last look that has been promised to a bin
}

// A fill is what is known of one line of waiting jobs.
type fill struct {
	window int // how many jobs it is filled to
	peak   int // the longest that it has been since jobs were last let in
}

const (
	minWindow = 2
	lookEvery = 20 * time.Millisecond
	// strainedPace is the time between two jobs while their store is unhealthy.
	strainedPace = time.Second
)

// room returns how many jobs may join a lane that has so many.
func (e *easing) room(now time.Time, lane string, backlog int, strained bool) int {
	f := e.fills[lane]
	switch {
	case backlog == 0:
		f.window = min(2*f.window, stepJobs)
	case 2*backlog > f.window:
		f.window /= 2
	}
	f.window, f.peak = max(f.window, minWindow), max(f.peak, backlog)
	// A queue that others keep long gives up half of what it has shrunk by.
	room := min(max(f.window-backlog, (f.peak-backlog)/2), stepJobs)
	switch {
	case !strained:
	case now.Sub(e.moved) < strainedPace:
		room = 0
	default:
		f.window, room = minWindow, min(room, 1)
	}
	e.fills[lane] = f
	return room
}

// record notes how many jobs have joined a lane that had so many.
func (e *easing) record(now time.Time, lane string, backlog, moved int) {
	if moved > 0 {
		e.fills[lane], e.moved = fill{e.fills[lane].window, backlog + moved}, now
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
