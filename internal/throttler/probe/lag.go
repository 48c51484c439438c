package probe

import (
	"context"
	"slices"
	"time"
)

// Lag measures one replica's lag by our own clock: it notes when each position
// of the stream was first known to exist, and the lag is the age of the oldest
// that the replica has not applied. That needs no writes and no agreement of
// clocks, is zero on an idle store, and is as fine as the polling.
//
// The zero value is ready to use.
type Lag struct {
	trails map[[2]string]*trail // by stream and source
}

// Reading is a replica's lag on its worst link.
type Reading struct {
	Value float64 // in seconds
	// AtLeast means that the replica was already behind when we began to watch,
	// by an amount that it cannot tell us.
	AtLeast bool
	// Blind means that the head of some link was not known, so lag in receiving is not counted.
	Blind bool
	Links []Link
}

// Measure polls the replica. HeadOf returns the latest known head of a link's
// source, if any; without it, lag in receiving goes unseen.
func (l *Lag) Measure(ctx context.Context, replica Server, headOf func(Link) (Head, bool)) (Reading, error) {
	asked := time.Now()
	links, err := replica.Links(ctx)
	if err != nil {
		l.trails = nil // or what is written meanwhile would be dated by when we next look
		return Reading{}, err
	}
	return l.update(asked, time.Now(), links, headOf), nil
}

func (l *Lag) update(asked, answered time.Time, links []Link, headOf func(Link) (Head, bool)) Reading {
	worst := Reading{Links: links}
	trails := make(map[[2]string]*trail, len(links))
	for _, link := range links {
		key := [2]string{link.Stream, link.Source}
		t := l.trails[key]
		head, ok := headOf(link)
		ok = ok && head.Stream == link.Stream
		// Start again if the stream was reset, or if we can at last see its head.
		reset := t == nil || link.Applied < t.applied || ok && head.Position < t.head
		if reset || ok && t.head == 0 && head.Position > 0 {
			t = new(trail)
		}
		trails[key] = t
		if ok {
			t.head = head.Position
			t.add(head.At, head.Position)
		} else {
			t.head, worst.Blind = 0, true
		}
		t.add(answered, link.Received)

		seconds, atLeast := t.lag(asked, link)
		worst.Value, worst.AtLeast = max(worst.Value, seconds), worst.AtLeast || atLeast
	}
	l.trails = trails
	return worst
}

// maxMarks bounds a trail: some minutes of lag at full detail.
const maxMarks = 4096

type mark struct {
	at       time.Time
	position uint64
}

// trail holds the positions that a replica has yet to apply, in order.
type trail struct {
	marks         []mark
	head, applied uint64
	// anchored is set once the replica has passed a mark. Until then, what it is
	// missing may be older than the first.
	anchored bool
}

func (t *trail) add(at time.Time, position uint64) {
	if n := len(t.marks); n > 0 && position <= t.marks[n-1].position {
		return
	}
	if len(t.marks) == maxMarks {
		// Merge pairs into the earlier time and the later position, which can only
		// overstate the lag.
		for i := range maxMarks / 2 {
			t.marks[i] = mark{t.marks[2*i].at, t.marks[2*i+1].position}
		}
		t.marks = t.marks[:maxMarks/2]
	}
	t.marks = append(t.marks, mark{at, position})
}

func (t *trail) lag(now time.Time, link Link) (seconds float64, atLeast bool) {
	t.applied = link.Applied
	next := slices.IndexFunc(t.marks, func(m mark) bool { return m.position > link.Applied })
	if next < 0 {
		t.marks, t.anchored = t.marks[:0], true
		return 0, false
	}
	t.marks, t.anchored = t.marks[next:], t.anchored || next > 0
	seconds = max(now.Sub(t.marks[0].at).Seconds(), 0)
	switch {
	case t.anchored:
		return seconds, false
	case link.Estimate < 0:
		return seconds, true
	default:
		// The estimate covers only what the replica has received.
		return max(seconds, link.Estimate), link.Received < t.marks[0].position
	}
}
