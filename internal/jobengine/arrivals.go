package jobengine

import (
	"slices"
	"sort"
	"time"
)

// arrivals tells when the job at any position of a list was first seen there, whatever
// its payload says. Jobs are numbered as they arrive, from 1. A value never changes.
type arrivals []batch

// A batch is the jobs that had arrived by a time, up to a number.
type batch struct {
	last int
	at   time.Time
}

// maxBatches bounds what is remembered of a list. Past it, times get coarser.
const maxBatches = 1024

// number returns that of the job at a position from the left.
func (a arrivals) number(position int) int {
	if len(a) == 0 {
		return 0
	}
	return a[len(a)-1].last - position
}

// after returns the arrivals of a list that has gained some jobs, and now has this length.
func (a arrivals) after(now time.Time, gained, length int) arrivals {
	next := slices.Clone(a)
	if gained > 0 {
		next = append(next, batch{a.number(0) + gained, now})
	}
	oldest := next.number(length - 1)
	for len(next) > 1 && next[0].last < oldest {
		next = next[1:]
	}
	if len(next) <= maxBatches {
		return next
	}
	var halved arrivals
	for pair := range slices.Chunk(next, 2) {
		halved = append(halved, batch{pair[len(pair)-1].last, pair[0].at})
	}
	return halved
}

// timeOf returns when a job was first seen, or the zero time if none has been.
func (a arrivals) timeOf(number int) time.Time {
	if len(a) == 0 {
		return time.Time{}
	}
	return a[sort.Search(len(a)-1, func(i int) bool { return a[i].last >= number })].at
}
