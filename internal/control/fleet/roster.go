package fleet

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/heatsink/heatsink/internal/control/state"
)

const (
	// silentAfter is how long a node may go without reporting before people are told.
	silentAfter = 2 * Interval
	// missedFor is for how long they are.
	missedFor = 10 * time.Minute
)

// A Roster knows which nodes have gone silent. One that stops in good order signs off, and is not missed.
// Each node reports the time under its name, so one that starts again takes its own place.
type Roster struct{ *Board[time.Time] }

// NewRoster returns the roster of the node with this name. It needs [Board.Run].
func NewRoster(store *state.Store, name string) *Roster {
	return &Roster{NewBoard(store, name, Reports[time.Time]{
		Name: "roster", Linger: missedFor, Own: func() (time.Time, bool) { return time.Now(), true },
	})}
}

// Partial says why figures are not the whole fleet's, or returns "". Like [Board.Others], it is for when a person asks.
func (r *Roster) Partial(ctx context.Context) string {
	others, err := r.Others(ctx)
	if err != nil {
		return Note(err)
	}
	return missing(time.Now(), others)
}

func missing(now time.Time, others []Entry[time.Time]) string {
	var names []string
	for _, e := range others {
		// Its own clock is the more exact, as far as it agrees with what this node has seen.
		if age := min(max(now.Sub(e.Report), e.Age), e.Age+Interval); age >= silentAfter {
			names = append(names, e.node)
		}
	}
	slices.Sort(names)
	switch {
	case len(names) == 0:
		return ""
	case len(names) == 1:
		return fmt.Sprintf("node %s has stopped reporting", names[0])
	case len(names) > 3:
		names = append(names[:3], fmt.Sprintf("%d more", len(names)-3))
	}
	return fmt.Sprintf("nodes %s have stopped reporting", english.WordSeries(names, "and"))
}
