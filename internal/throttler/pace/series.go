package pace

import (
	"cmp"
	"slices"
)

// maxPoints bounds a series: over three minutes at twenty ticks a second.
const maxPoints = 4096

type point struct{ at, value float64 }

// series is a quantity over time. Once full, its older half loses every other
// point, so it reaches ever further back at ever less detail.
type series []point

func (s *series) add(at, value float64) {
	if len(*s) == maxPoints {
		const half = maxPoints / 2
		for i := range half / 2 {
			(*s)[i] = (*s)[2*i]
		}
		*s = slices.Delete(*s, half/2, half)
	}
	*s = append(*s, point{at, value})
}

// at interpolates, and holds the first and last values beyond the ends.
func (s series) at(t float64) float64 {
	i, _ := slices.BinarySearchFunc(s, t, func(p point, t float64) int { return cmp.Compare(p.at, t) })
	switch {
	case len(s) == 0:
		return 0
	case i == 0:
		return s[0].value
	case i == len(s):
		return s[i-1].value
	}
	a, b := s[i-1], s[i]
	return a.value + (b.value-a.value)*(t-a.at)/(b.at-a.at)
}

// slope returns the mean growth a second over the span that ends at t.
func (s series) slope(t, span float64) float64 {
	return (s.at(t) - s.at(t-span)) / span
}
