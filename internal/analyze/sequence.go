package analyze

import (
	"fmt"
	"slices"
)

const (
	// A log is cut into windows, four for each region so that most lie within one.
	windowsPerRegion = 4
	minWindow        = 25
	minWindows       = 4
	// testRegions keeps the verdict the same whatever number the balance is asked for.
	testRegions = 16
	// crowdShare of a window's requests, going to new keys in one region, is
	// three times that region's part.
	crowdShare = 0.2
)

// findSequence looks for new keys that crowd into one range after another.
// Asking only whether keys increase would miss reversed timestamps, unpadded
// numbers, several series at once, and writers whose clocks differ.
func (t *Trace) findSequence(requests []request, regions int) *Finding {
	if len(requests) < minWindows*minWindow {
		return nil
	}
	windows := cut(requests, min(windowsPerRegion*testRegions, len(requests)/minWindow))
	region := t.ranged(requests, testRegions)
	born := make([]int, len(t.keys)) // the first window to use a key, counted from 1

	var crowded []request
	var shares []float64
	visited := map[int]bool{}
	for w, window := range windows {
		young := make([]int, testRegions)
		for _, r := range window {
			if born[r.key] == 0 {
				born[r.key] = w + 1
			}
			if born[r.key] >= w { // in this window or the one before
				young[region[r.key]]++
			}
		}
		if most := slices.Max(young); exceeds(most, len(window), crowdShare) {
			crowded, shares = append(crowded, window...), append(shares, fraction(most, len(window)))
			visited[slices.Index(young, most)] = true
		}
	}
	// Every key is new at the start of a log, and a batch job passes: the crowd must last, and move.
	if len(shares) < max(len(windows)/4, minWindows-1) || len(visited) < 3 {
		return nil
	}

	scale := fraction(len(requests), len(t.requests))
	f := &Finding{
		Kind: Sequential, Share: median(shares) * scale,
		Remedy: fmt.Sprintf("Salt the keys (heatsink table create NAME --salt hash:%d), "+
			"or make them spreading IDs (package spreadid). "+
			"Splitting regions does not help, because the hot range moves on.", regions),
		SkewNow: t.momentarySkew(requests, crowded, regions), SkewAfter: t.hashed(crowded, regions).skew(),
		SkewMethod: "ordered regions at a typical moment, then salted by hash",
		weight:     median(shares) * fraction(len(crowded), len(t.requests)),
	}
	when := "at any moment"
	if 4*len(shares) < 3*len(windows) {
		f.During = t.during(crowded)
		when = "at times " + f.During
	}
	f.Summary = fmt.Sprintf("Keys follow time: %s, %s of requests go to new keys in one narrow range.",
		when, percent(f.Share))
	return f
}

// momentarySkew is the median skew of the moments in part, under the best fixed splits for whole.
func (t *Trace) momentarySkew(whole, part []request, regions int) float64 {
	region := t.ranged(whole, regions)
	size := max(len(whole)/(windowsPerRegion*max(regions, testRegions)), minWindow)
	var skews []float64
	for window := range slices.Chunk(part, size) {
		l := make(load, regions)
		for _, r := range window {
			l[region[r.key]]++
		}
		skews = append(skews, l.skew())
	}
	return median(skews)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
