package pace

import "math"

const (
	// blur is how long a grant may take to show in a sample, and the memories
	// are the time constants of the capacity estimate, all in time scales.
	blur                    = 0.3
	queueMemory, loadMemory = 2, 4
	// ramp is the growth of capacity a second while the store has room.
	ramp = 0.4
	// overshoot takes back what a ramp added before its effect could be seen.
	overshoot = 0.8
	// handover is the seconds in which capacity follows callers between nodes.
	handover = 8
)

// estimate updates capacity, and for lag the backlog, after dt more seconds in
// which this node had mine of the fleet's capacity. Held says whether callers
// have just been refused.
func (l *law) estimate(now, dt, mine float64, held bool) {
	if l.lost {
		return
	}
	switch {
	case l.kind == Load && l.level() < busy:
		l.capacity = max(l.capacity, l.work.slope(now, 2*l.scale()))
	case l.kind == Load:
		// With capacity a moving average of the rate, the law is a PI controller
		// on the rate's logarithm.
		l.capacity += (l.work.slope(now, dt) - l.capacity) * dt / (dt + loadMemory*l.scale())
	default:
		l.estimateQueue(now, dt, mine)
	}
	l.rampUp(now, dt, held)
	l.capacity = max(l.capacity, minCapacity)
}

// rampUp raises capacity while callers want more and the store takes all that it
// is given.
func (l *law) rampUp(now, dt float64, held bool) {
	// A long threshold allows a long delay in the loop, so its ramp is gentler and
	// ends sooner; not in proportion, or it would take minutes.
	caution := math.Sqrt(max(timeScale(l.kind, l.threshold), 1))
	switch {
	case l.level() >= busy/caution:
		if l.ramping {
			l.capacity *= overshoot
		}
		l.ramping, l.busyAt = false, now
	case held && now-l.busyAt > l.patience*caution:
		l.ramping = true
		l.capacity *= math.Exp(ramp * min(dt, 1) / l.patience / caution)
	}
}

// estimateQueue runs a model of the replica, a queue that drains at capacity,
// and corrects it by the samples.
//
// A replica that is L seconds behind has applied what was admitted until L
// seconds ago, give or take the blur between a check and its commit being seen.
// That bounds the backlog from both sides. When the model leaves the bounds, it
// has drained too fast or too slowly, and capacity moves by the error.
//
// The samples alone will not do: clients that sleep in step write in bursts, and
// a sample cannot say how much of a burst is left.
func (l *law) estimateQueue(now, dt, mine float64) {
	admitted, applied := l.work.at(now), l.last.at-l.lag()
	least := admitted - l.work.at(applied) - l.capacity*(now-l.last.at)
	most := admitted - l.work.at(applied-blur*l.scale())
	if l.last.value > l.threshold {
		// After a flood the blur spans too much work to tell anything.
		most = max(least, 0)
	}
	modelled := max(l.backlog+admitted-l.work.at(now-dt)-mine*dt, 0)
	l.backlog = min(max(modelled, least), most)

	l.capacity += (modelled - l.backlog) / (dt + queueMemory*l.scale())

	// Drifting towards mine leaves each node with the right figure should it lose
	// touch with the others. It is slow, since what one node gains counts twice
	// until it hears that another has given it up.
	l.capacity += (mine - l.capacity) * dt / (dt + handover)
}
