package pace

import "math"

const (
	// A rise counts once it has taken riseShare of the room between the signal's
	// earlier high and the threshold, and at least minRise of the threshold.
	riseShare = 0.35
	minRise   = 0.15
	// riseRun is how many samples in a row must not have fallen.
	riseRun = 3
	// memorySpans is how far back, in spans, the earlier high is taken from.
	memorySpans = 30
)

// onset tells a signal that is climbing from one that is steady, however high
// or noisy. It need only catch fast rises: a slow one crosses the threshold with
// little queued behind it, and the crossing starts pacing too.
type onset struct {
	kind      Kind
	threshold float64
	span      float64 // samples older than this are "earlier"
	samples   []point
	run       int
}

// observe adds a sample and reports whether the signal is climbing.
func (o *onset) observe(at, value float64) bool {
	o.run++
	if n := len(o.samples); n == 0 || value < o.samples[n-1].value {
		o.run = 0
	}
	o.samples = append(o.samples, point{at, value})
	for len(o.samples) > maxPoints || o.samples[0].at < at-memorySpans*o.span {
		o.samples = o.samples[1:]
	}

	earlier := o.earlier()
	if len(earlier) == 0 {
		// Just after start, only true lag can be judged by its first sample: any
		// other signal may be in the first tooth of its usual saw.
		if o.kind != Lag {
			return false
		}
		earlier = o.samples[:1]
	}
	high := 0.0
	for _, p := range earlier {
		// The peak of an earlier incident must not hide the next one.
		if p.value <= o.threshold {
			high = max(high, p.value)
		}
	}
	return o.run >= riseRun && value-high >= max(riseShare*(o.threshold-high), minRise*o.threshold)
}

func (o *onset) earlier() []point {
	n := len(o.samples)
	for n > 0 && o.samples[n-1].at > o.samples[len(o.samples)-1].at-o.span {
		n--
	}
	return o.samples[:n]
}

// baseline returns the lowest that the signal has been in memory, or zero if it
// has not been healthy. Signals that saw are first averaged over a span.
func (o *onset) baseline() float64 {
	low := math.Inf(1)
	sum, first := 0.0, 0
	for i, p := range o.samples {
		sum += p.value
		if o.kind == Lag || p.at-o.samples[first].at >= o.span {
			low = min(low, sum/float64(i+1-first))
			sum, first = 0, i+1
		}
	}
	if low > o.threshold {
		return 0
	}
	return low
}
