package analyze

import (
	"slices"

	"github.com/cespare/xxhash/v2"
)

// load is the requests that each region gets.
type load []float64

// place adds a request to the region that a table's hash salt gives name.
func (l load) place(name string) { l[xxhash.Sum64String(name)%uint64(len(l))]++ }

// skew is the busiest region's requests over the mean.
func (l load) skew() float64 {
	total := 0.0
	for _, n := range l {
		total += n
	}
	return slices.Max(l) * float64(len(l)) / total
}

// hashed places each request by the hash of its key.
func (t *Trace) hashed(requests []request, regions int) load {
	l := make(load, regions)
	for _, r := range requests {
		l.place(t.keys[r.key])
	}
	return l
}

// ranged gives each key its region in an ordered store, split so that over the
// whole log every region gets the same requests: the best that fixed splits can do.
func (t *Trace) ranged(requests []request, regions int) []int {
	region := make([]int, len(t.keys))
	for _, r := range requests {
		region[r.key]++
	}
	before := 0
	for key, count := range region {
		region[key] = min(before*regions/len(requests), regions-1)
		before += count
	}
	return region
}
