package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/control/state"
)

const (
	// silentAfter is how long a node may go without reporting before people are told.
	silentAfter = 2 * Interval
	// missedFor is for how long they are.
	missedFor = 10 * time.Minute
)

// A Roster knows which nodes have gone silent. One that stops in good order signs off, and is not missed.
type Roster struct{ board *Board[presence] }

type presence struct {
	Name    string    `json:"name"`
	Started time.Time `json:"started"`
	At      time.Time `json:"at"`
}

// NewRoster returns the roster of the node with this unique id and this name. It needs [Roster.Run].
func NewRoster(store *state.Store, node, name string) *Roster {
	started := time.Now()
	return &Roster{NewBoard(store, node, Reports[presence]{
		Name: "roster", Linger: missedFor,
		Own: func() (presence, bool) { return presence{name, started, time.Now()}, true },
	})}
}

// Run reports this node's presence until ctx ends.
func (r *Roster) Run(ctx context.Context) { r.board.Run(ctx) }

// Partial says why figures are not the whole fleet's, or returns "". Like [Board.Others], it is for when a person asks.
func (r *Roster) Partial(ctx context.Context) string {
	others, err := r.board.Others(ctx)
	if err != nil {
		return Note(err)
	}
	own, _ := r.board.reports.Own()
	return missing(own, others)
}

func missing(own presence, others []Entry[presence]) string {
	present := []presence{own}
	var silent []Entry[presence]
	for _, e := range others {
		// Its own clock is the more exact, as far as it agrees with what this node has seen.
		e.Age = min(max(own.At.Sub(e.Report.At), e.Age), e.Age+Interval)
		if e.Age < silentAfter {
			present = append(present, e.Report)
		} else {
			silent = append(silent, e)
		}
	}
	var names []string
	for _, e := range silent {
		restarted := func(p presence) bool { return p.Name == e.Report.Name && p.Started.After(e.Report.At) }
		if !slices.ContainsFunc(present, restarted) {
			names = append(names, e.Report.Name)
		}
	}
	slices.SortFunc(names, cmp.Compare)
	switch names = slices.Compact(names); {
	case len(names) == 0:
		return ""
	case len(names) == 1:
		return fmt.Sprintf("node %s has stopped reporting", names[0])
	case len(names) > 3:
		names = append(names[:3], fmt.Sprintf("%d more", len(names)-3))
	}
	last := len(names) - 1
	return fmt.Sprintf("nodes %s and %s have stopped reporting", strings.Join(names[:last], ", "), names[last])
}
