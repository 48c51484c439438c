package pace

import "math"

// baseline is the part of a signal that holding work back does not remove.
type baseline struct {
	value float64

	// The signal's mean is taken over consecutive blocks of healthy time.
	start, sum float64
	samples    int
	previous   float64
}

func (b *baseline) restart() { *b = baseline{value: b.value} }

// observe raises the baseline when the signal sits above the target for two
// blocks and does not fall: something else keeps it there, and callers would
// otherwise starve on a healthy store. While work keeps the signal up, the
// baseline sinks, so that a wrong guess is put right.
func (b *baseline) observe(at, value, block, room float64) {
	const above, flat, sink = 0.1, 0.05, 0.99
	if b.samples == 0 {
		b.start = at
	}
	b.sum += value
	b.samples++
	if at-b.start < block {
		return
	}
	mean := b.sum / float64(b.samples)
	switch {
	case min(mean, b.previous) > b.value+(target+above)*room && math.Abs(mean-b.previous) < flat*room:
		b.value = mean
	case mean > b.value+busy*room:
		b.value *= sink
	default:
		b.value = min(b.value, mean)
	}
	b.sum, b.samples, b.previous = 0, 0, mean
}
