package autopilot

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	// memory is how many seconds make a baseline, and how many recent ones are kept besides.
	memory = 300
	// warmUp is the fewest that will do.
	warmUp = 10
	// maxListed bounds the subjects that a frame tells apart.
	maxListed = 128
)

// A subject is a source of load. An empty field stands for any, so the zero subject is everyone.
type subject struct{ class, tenant string }

// apart reports whether nothing can belong to both.
func (s subject) apart(t subject) bool {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	return differ(s.class, t.class) || differ(s.tenant, t.tenant)
}

// A measure is one figure of a load.
type measure int

const (
	started measure = iota
	enqueued
	running
	measures

	// What tenants have in their place.
	requests   = started
	busyMillis = running // of a shard's time, each second
)

type load [measures]float64

func (l load) plus(m load) load {
	for i := range l {
		l[i] += m[i]
	}
	return l
}

func (l load) size() float64 { return l[started] + l[enqueued] + l[running] }

// A frame is one second.
type frame struct {
	at    time.Time
	loads map[subject]load
	// unlisted is the most that a subject missing from loads may have had.
	unlisted load
	// taints say, by incident, whose load was not its usual one, and must not become so.
	taints map[string]subject

	shards  []Shard
	signals []Signal
}

func (f frame) clean() bool { return len(f.taints) == 0 }

func (f frame) taintedFor(s subject) bool {
	for _, t := range f.taints {
		if !t.apart(s) {
			return true
		}
	}
	return false
}

// troubled reports whether the frame is from trouble that nothing held down.
func (f frame) troubled() bool {
	return slices.Contains(slices.Collect(maps.Values(f.taints)), subject{})
}

// newFrame keeps the largest loads.
func newFrame(at time.Time, loads map[subject]load) frame {
	f := frame{at: at, loads: loads}
	if len(loads) <= maxListed {
		return f
	}
	largest := slices.SortedFunc(maps.Values(loads), func(a, b load) int { return cmp.Compare(b.size(), a.size()) })
	tooSmall := largest[maxListed].size()
	f.loads = make(map[subject]load, maxListed)
	for s, l := range loads {
		if l.size() > tooSmall {
			f.loads[s] = l
			continue
		}
		for m := range measures {
			f.unlisted[m] = max(f.unlisted[m], l[m])
		}
	}
	return f
}

func (s subject) compare(t subject) int {
	return cmp.Or(cmp.Compare(s.class, t.class), cmp.Compare(s.tenant, t.tenant))
}

// tally adds l to a subject, and to each wider one that it is part of.
func tally(loads map[subject]load, s subject, l load) {
	wider := []subject{s, {class: s.class}, {tenant: s.tenant}, {}}
	for i, w := range wider {
		if !slices.Contains(wider[:i], w) {
			loads[w] = loads[w].plus(l)
		}
	}
}

// A history is frames, oldest first: all the recent ones, and enough clean ones for a baseline.
type history []frame

func (h *history) add(f frame) {
	*h = append(*h, f)
	if old := len(*h) - 1 - memory; old >= 0 && !(*h)[old].clean() {
		*h = slices.Delete(*h, old, old+1)
	}
	spare := -memory
	for _, f := range *h {
		if f.clean() {
			spare++
		}
	}
	if spare > 0 && len(*h) > memory {
		*h = slices.Delete(*h, 0, 1)
	}
}

func (h history) last() frame { return h[len(h)-1] }

// taint marks those frames of an incident that it has not marked yet.
func (h history) taint(incident string, since time.Time, s subject) {
	for i := len(h) - 1; i >= 0 && h[i].at.After(since); i-- {
		if _, marked := h[i].taints[incident]; marked {
			return
		}
		if h[i].taints == nil {
			h[i].taints = map[string]subject{}
		}
		h[i].taints[incident] = s
	}
}

// learned reports whether what a subject has done of late is all that its baseline holds.
func (h history) learned(s subject) bool {
	return !slices.ContainsFunc(h[max(0, len(h)-memory):], func(f frame) bool { return f.taintedFor(s) })
}

// until returns the frames that are no later than t.
func (h history) until(t time.Time) history {
	for len(h) > 0 && h.last().at.After(t) {
		h = h[:len(h)-1]
	}
	return h
}

// without returns the history as if some tenants had no jobs.
func (h history) without(tenants map[string]bool) history {
	if len(tenants) == 0 {
		return h
	}
	h = slices.Clone(h)
	for i, f := range h {
		rest := maps.Clone(f.loads)
		for s, l := range f.loads {
			if tenants[s.tenant] && s.narrow() {
				tally(rest, s, load{-l[started], -l[enqueued], -l[running]})
			}
		}
		maps.DeleteFunc(rest, func(s subject, _ load) bool { return tenants[s.tenant] })
		h[i].loads = rest
	}
	return h
}

// split divides the history into the past and what came after it. The past
// ends at early if that leaves enough of it, and by late in any case.
func (h history) split(early, late time.Time) (past, recent history, ok bool) {
	n := min(max(len(h.until(early)), warmUp, len(h)/2), len(h.until(late)))
	return h[:n], h[n:], n >= warmUp && n < len(h)
}

// baseline returns the frames that show what is usual for a subject. A node that started
// during an incident has none, and makes do with the next best rather than be blind.
func (h history) baseline(s subject) history {
	for _, unfit := range []func(frame) bool{func(f frame) bool { return f.taintedFor(s) }, frame.troubled} {
		if fit := slices.DeleteFunc(slices.Clone(h), unfit); len(fit) >= warmUp {
			return fit[max(0, len(fit)-memory):]
		}
	}
	return h
}

// doubt says why a baseline may not show what is usual, or is empty.
func (h history) doubt() string {
	if slices.ContainsFunc(h, frame.troubled) {
		return "This node has seen only times of trouble, so it may be wrong about what is usual."
	}
	return ""
}

func (h history) mean(figure func(frame) float64) float64 {
	var sum float64
	for _, f := range h {
		sum += figure(f)
	}
	return sum / float64(len(h))
}

// peak returns the highest mean over as many frames as it takes to open an incident.
func (h history) peak(figure func(frame) float64) float64 {
	var highest float64
	for i := sustained; i <= len(h); i++ {
		highest = max(highest, h[i-sustained:i].mean(figure))
	}
	return highest
}

// own reads a subject's figure.
func own(s subject, m measure) func(frame) float64 {
	return func(f frame) float64 { return f.loads[s][m] }
}

// atMost is own, with the benefit of the doubt where the subject was too small to list.
func atMost(s subject, m measure) func(frame) float64 {
	return func(f frame) float64 {
		if l, ok := f.loads[s]; ok {
			return l[m]
		}
		return f.unlisted[m]
	}
}

// others reads the figure of everyone else.
func others(s subject, m measure) func(frame) float64 {
	return func(f frame) float64 { return max(0, f.loads[subject{}][m]-f.loads[s][m]) }
}
