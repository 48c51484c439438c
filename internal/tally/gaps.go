package tally

import "sort"

// maxGaps is how many of its latest gaps a writer remembers.
const maxGaps = 4096

// gaps are the offsets that a writer has passed over, in rising order. A message
// that has one of them is no repeat: it has never been counted.
type gaps []gap

type gap struct{ from, to int64 } // to is not in it

func (g *gaps) add(from, to int64) {
	if from < to {
		*g = append((*g)[max(0, len(*g)+1-maxGaps):], gap{from, to})
	}
}

func (g gaps) has(offset int64) bool {
	i := sort.Search(len(g), func(i int) bool { return g[i].to > offset })
	return i < len(g) && g[i].from <= offset
}
