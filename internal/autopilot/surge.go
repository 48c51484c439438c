package autopilot

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// What makes a surge.
const (
	timesUsual = 4  // its own mean
	timesPeak  = 2  // the most that it did before, without harm
	minExtra   = 10 // jobs or requests beyond those expected
	deviations = 5  // of a Poisson count, so that chance does not make one
)

// A surge is one subject's rise, against its own past and against everyone else's rise.
// Size alone counts for nothing: a tenant that is always the biggest has no surge.
type surge struct {
	subject subject
	measure measure
	frames  history // from its start until now

	usual, peak, now       float64
	othersUsual, othersNow float64
	bar                    float64 // what it must exceed while the others are as usual
	extra                  float64 // over all its frames
}

// findSurge looks for a surge that lasts to the end of recent.
func findSurge(s subject, m measure, baseline, recent history) (surge, bool) {
	u := surge{
		subject: s, measure: m,
		usual: baseline.mean(atMost(s, m)), peak: baseline.peak(atMost(s, m)), othersUsual: baseline.mean(others(s, m)),
	}
	// Something that never showed in n seconds may still come once in n.
	expected := max(u.usual, 1/float64(len(baseline)))
	u.bar = max(timesUsual*expected, timesPeak*u.peak)

	// The surge starts where the sum of what lies over the bar, back from now, is greatest.
	var sum, best float64
	for i, f := range slices.Backward(recent) {
		sum += u.excess(f)
		if sum > best {
			best, u.frames = sum, recent[i:]
		}
	}
	if u.frames == nil {
		return u, false
	}
	u.now, u.othersNow = u.frames.mean(own(s, m)), u.frames.mean(others(s, m))
	seconds := float64(len(u.frames))
	due := expected * u.growth(u.othersNow) * seconds
	u.extra = u.now*seconds - due
	return u, u.extra >= max(minExtra, deviations*math.Sqrt(due))
}

// excess is how far a frame is over the bar.
func (u surge) excess(f frame) float64 {
	return own(u.subject, u.measure)(f) - u.bar*u.growth(others(u.subject, u.measure)(f))
}

// showsAtEndOf reports whether the surge was there already in the last of some earlier frames.
func (u surge) showsAtEndOf(h history) bool {
	return len(h) >= sustained && h[len(h)-sustained:].mean(u.excess) > 0
}

// growth is how far everyone else has risen. The ones steady a ratio of small counts.
func (u surge) growth(othersNow float64) float64 { return max(1, (othersNow+1)/(u.othersUsual+1)) }

// began is the start of the first second that shows it.
func (u surge) began() time.Time { return u.frames[0].at.Add(-time.Second) }

// doubt says why the surge may be no more than a rise in all traffic, or is empty.
func (u surge) doubt() string {
	switch {
	case u.growth(u.othersNow) >= 2:
		return "The rest of the traffic rose too."
	case u.othersUsual < u.usual/20:
		return "It is nearly all the traffic, so there is little to compare it with."
	}
	return ""
}

// evidence describes the surge. Unit is what was counted, and rest who else there is.
func (u surge) evidence(unit, rest string) []string {
	return []string{
		fmt.Sprintf("%s a second: %s, against %s usually and %s at most before.",
			unit, figure(u.now), figure(u.usual), figure(u.peak)),
		fmt.Sprintf("%s: %s, against %s usually.", rest, figure(u.othersNow), figure(u.othersUsual)),
	}
}
