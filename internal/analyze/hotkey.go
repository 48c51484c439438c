package analyze

import (
	"fmt"
	"math"
	"slices"
)

const (
	// hotKeyShare is more than a whole region's part of sixteen, and more than
	// the favourite of an ordinary web site gets.
	hotKeyShare = 0.08
	// burstKeyShare is higher, because some key is always lucky for a while.
	burstKeyShare = 0.3
)

// exceeds reports whether count of n is over share by more than chance would explain.
func exceeds(count, n int, share float64) bool {
	expected := share * float64(n)
	return count >= 5 && float64(count) >= expected+2*math.Sqrt(expected*(1-share))
}

// perRegion lowers a share that overloads one of 16 regions to the share that
// does the same to one of more, as far as n requests can tell it from chance.
func perRegion(share float64, regions, n int) float64 {
	const fewest = 75 // so that 8% is at least six requests
	return share * min(1, max(fraction(16, regions), fraction(fewest, n)))
}

// findHotKey also returns the requests for all other keys.
func (t *Trace) findHotKey(regions int) (*Finding, []request) {
	part, hot := t.requests, keysOver(t.requests, hotKeyShare, regions)
	if len(hot) == 0 {
		for _, burst := range bursts(t.requests) {
			found := keysOver(burst, burstKeyShare, regions)
			if len(found) > 0 && (len(hot) == 0 || found[0].count > hot[0].count) {
				part, hot = burst, found
			}
		}
	}
	if len(hot) == 0 {
		return nil, t.requests
	}
	marked := make([]bool, len(t.keys))
	for _, key := range hot {
		marked[key.id] = true
	}
	isHot := func(r request) bool { return marked[r.key] }
	cool := slices.DeleteFunc(slices.Clone(part), isHot)
	rest := slices.DeleteFunc(slices.Clone(t.requests), isHot)

	after := t.hashed(cool, regions)
	for i := range after {
		after[i] += fraction(len(part)-len(cool), regions)
	}
	f := &Finding{
		Kind: HotKey, Subject: t.keyText(hot[0].id), Share: fraction(hot[0].count, len(part)),
		Remedy:  hotKeyRemedy(part, hot[0].id),
		SkewNow: t.hashed(part, regions).skew(), SkewAfter: after.skew(),
		SkewMethod: "keys placed by hash, then the hot key's load shared by all",
		weight:     1 - fraction(len(rest), len(t.requests)),
	}
	f.Summary = fmt.Sprintf("One key is hot: %s takes %s of requests", f.Subject, percent(f.Share))
	if len(part) < len(t.requests) {
		f.During = t.during(part)
		f.Summary += " " + f.During
	}
	if len(hot) > 1 {
		f.Summary += fmt.Sprintf("; the hottest %d take %s", len(hot), percent(1-fraction(len(cool), len(part))))
	}
	f.Summary += "."
	return f, rest
}

func keysOver(requests []request, share float64, regions int) []tally {
	share = perRegion(share, regions, len(requests))
	cool := func(k tally) bool { return !exceeds(k.count, len(requests), share) }
	return slices.DeleteFunc(topKeys(requests, int(1/share)), cool)
}

func hotKeyRemedy(requests []request, key int32) string {
	const (
		cache   = "cache it near its readers, as heatsink serve does in front of Redis"
		combine = "combine the writes, as heatsink serve does with increments, or split the key into several"
		noSalt  = " More shards or a salt cannot divide one key."
	)
	var counts [write + 1]int
	for _, r := range requests {
		if r.key == key {
			counts[r.access]++
		}
	}
	known := counts[read] + counts[write]
	reads, writes := percent(fraction(counts[read], known)), percent(fraction(counts[write], known))
	switch {
	case known <= counts[unknown]:
		return "If it is mostly read, " + cache + ". If it is written, " + combine + "." + noSalt
	case counts[write]*4 < known: // more writes than this keep a cache empty
		return reads + " of its requests are reads, so " + cache + "." + noSalt
	}
	return writes + " of its requests are writes, so " + combine + "." + noSalt
}
