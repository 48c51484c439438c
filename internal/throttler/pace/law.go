package pace

import "math"

// A level is a fraction of the room between a signal's baseline and its threshold.
const (
	target = 0.7
	// ceiling is the level that saved-up tokens may take the backlog to.
	ceiling = 0.85
	// Below busy, the store has capacity to spare.
	busy = 0.2
	// gain is the share of capacity added for each level below the target.
	gain = 1.3
)

const (
	// startCapacity is where a ramp begins when nothing better is known.
	startCapacity = 5.0
	// minCapacity keeps a trickle flowing, since only work reveals capacity.
	minCapacity = 0.2
	// maxPatience allows for load that is scraped and averaged over a minute.
	maxPatience = 16.0
)

// law turns samples into a rate:
//
//	rate = capacity × (1 + gain × (target − level))
//
// For lag, the level is that of the lag that a write admitted now will see, not
// of the lag read now. That takes the delay out of the loop; a PID controller on
// the reading needs other gains for every threshold, and overshoots a flood by
// the size of the flood. See estimate.go for where capacity comes from.
type law struct {
	kind      Kind
	threshold float64

	work series // grants, cumulative
	done series // grants whose work the samples show to be done, cumulative
	last point  // the latest sample
	lost bool   // the signal has failed since that sample

	capacity float64 // this node's grants a second that the store can bear
	backlog  float64 // this node's grants that are yet to be applied
	baseline baseline
	busyAt   float64 // when the store last had nothing to spare
	ramping  bool

	// patience stretches every time constant. It doubles when load soon trips again
	// and for long, which means that work shows in it late.
	patience             float64
	tripped              bool
	trippedAt, calmSince float64
}

// timeScale returns the seconds over which a signal can move through its range.
func timeScale(kind Kind, threshold float64) float64 {
	if kind == Load {
		return 1
	}
	return max(0.5, threshold)
}

func (l *law) scale() float64 { return l.patience * timeScale(l.kind, l.threshold) }

func (l *law) room() float64 { return max(l.threshold-l.baseline.value, l.threshold/20) }

func (l *law) level() float64 { return max(l.last.value-l.baseline.value, 0) / l.room() }

// lag returns how long admitted work now takes to be done.
func (l *law) lag() float64 {
	if l.kind == Load {
		return 0
	}
	return l.level() * l.room()
}

// outstanding returns the grants that the latest sample shows not to be done.
func (l *law) outstanding() float64 { return l.work.at(math.Inf(1)) - l.done.at(l.last.at) }

// recentWork reports whether work was admitted lately enough to explain a rise.
func (l *law) recentWork(now float64) bool { return l.work.slope(now, 2*l.scale()) > 0 }

// begin forgets what was learned in an earlier spell of pacing.
func (l *law) begin(base float64) {
	l.baseline, l.patience, l.tripped = baseline{value: base}, 1, false
	l.backlog, l.capacity, l.ramping = 0, 0, false
	if len(l.done) > 0 {
		l.capacity = l.done.slope(l.last.at, 2*l.scale())
		l.backlog = l.outstanding()
	}
}

// observe takes in a new sample.
func (l *law) observe(at, value float64, nodes int) {
	over, wasOver := value > l.threshold, l.last.value > l.threshold
	l.last = point{at, value}
	l.done.add(at, l.work.at(at-l.lag()))

	start := startCapacity / l.patience / float64(nodes)
	if l.lost {
		// What came back may be a colder or a smaller server.
		l.lost, l.capacity = false, max(l.capacity/3, start)
	}
	switch {
	case over && !wasOver:
		l.trippedAt = at
	case wasOver && !over:
		l.recover(at, start)
	case at-l.calmSince > calmSpell*l.scale():
		l.patience, l.calmSince = max(l.patience/2, 1), at
	}
	if !over {
		l.baseline.observe(at, value, 3*l.scale(), l.room())
	}
}

// recover draws the lessons of a spell over the threshold.
func (l *law) recover(at, start float64) {
	spell := at - l.trippedAt
	withRise := spell + l.threshold + blur*l.scale()
	switch done := l.done.slope(at, spell); {
	case l.kind == Load || l.work.slope(at, withRise) == 0:
		l.capacity = max(l.capacity, start)
	case done*spell < 1:
		// A grant or two, too close to tell apart, were enough to trip it.
		l.capacity = l.work.slope(at, withRise)
	case spell > 2*l.scale():
		// A flood seems to drain in fits, since one sample spans much of it. The
		// whole spell tells better than its last moments.
		l.capacity = done
	}
	l.backlog = l.outstanding()

	if l.kind == Load && l.tripped && l.trippedAt-l.calmSince < calmSpell*l.scale() && spell > l.scale()/2 {
		l.patience = min(2*l.patience, maxPatience)
	}
	l.tripped, l.calmSince = true, at
	l.baseline.restart()
}

// allow returns this node's grants a second, and how many may be saved up. The
// fleet has measured the capacity total, of which mine is this node's to use.
func (l *law) allow(mine, total float64) (rate, saved float64) {
	if l.lost || l.last.value > l.threshold || mine == 0 {
		return 0, 0
	}
	level, saved := l.level(), math.Inf(1)
	if l.kind != Load {
		everyone := (l.backlog + (total-mine)*l.lag()) / total
		level = max(l.backlog/mine, everyone) / l.room()
		saved = max(ceiling-level, 0) * l.room() * mine
	}
	return mine * max(1+gain*(target-level), 0), saved
}
