package governor

import "math/bits"

// A look is what the process did in the last tenth of a second or so.
type look struct {
	used float64 // cores' worth of time
	work float64 // requests a second
	// late means that the look itself had to wait for a core, as requests do behind a long computation.
	late bool
}

const (
	// busy is the share of its cores' time from which the process tries twice as many. It is well
	// under 1, because clients that wait for their replies leave gaps even in a core that holds them up.
	busy = 0.7
	// worthwhile is how many times the work, or the time, shows that further cores are of use.
	worthwhile = 1.2

	// These count looks.
	busyLooks  = 2  // in a row before a rise, so that one of them saw the whole load
	slackLooks = 3  // in a row before a fall, so that a pause between bursts causes none
	restLooks  = 20 // after a rise that was of no use
	proofLooks = 50 // for which the work before a rise is worth comparing with
)

// cores decides how many the process may use. More are of no use if other programs keep them
// busy, or if it is Redis that clients wait for. Only a try shows that.
type cores struct {
	most, inUse int

	age                        int // looks since inUse changed
	busyFor, lateFor, slackFor int
	rest                       int     // the age that allows a rise
	lastWork                   float64 // at the last look
	rose                       bool    // the last change was a rise
	workBefore                 float64 // that rise
	relieved                   bool    // that rise ended a wait, which is gain enough
}

func (c *cores) adapt(l look) {
	c.age++
	c.busyFor = inARow(c.busyFor, l.used >= busy*float64(c.inUse))
	c.lateFor = inARow(c.lateFor, l.late && c.busyFor > 0) // Otherwise it is the host that is crowded.
	c.slackFor = inARow(c.slackFor, c.inUse > 1 && c.halfWouldDo(l))
	switch {
	case c.rose && c.age == 1 && c.slackFor > 0:
		*c = cores{most: c.most, inUse: c.half(), rest: restLooks}
	case c.slackFor >= slackLooks:
		*c = cores{most: c.most, inUse: c.half()}
	case c.lateFor >= busyLooks && c.inUse < c.most:
		*c = cores{most: c.most, inUse: min(2*c.inUse, c.most), relieved: true}
	case c.busyFor >= busyLooks && c.inUse < c.most && c.age >= c.rest:
		*c = cores{most: c.most, inUse: min(2*c.inUse, c.most), rose: true, workBefore: max(l.work, c.lastWork)}
	}
	c.lastWork = l.work
}

// half is the number before the last doubling, which most may have cut short.
func (c *cores) half() int { return 1 << (bits.Len(uint(c.inUse-1)) - 1) }

func (c *cores) halfWouldDo(l look) bool {
	share := l.used / float64(c.half())
	gained := c.rose && c.age <= proofLooks && l.work > worthwhile*c.workBefore
	return share < busy || share < worthwhile && !gained && !c.relieved
}

func inARow(count int, again bool) int {
	if again {
		return count + 1
	}
	return 0
}
