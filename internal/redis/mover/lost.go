package mover

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/placement"
)

// A target can crash between the switch and the end of a move, and come back without its
// keys. Each node finds that out for itself, and gives errors for them. The move is then
// stranded: it has failed, but stays in the placement until a person has it go back.

// arrival returns how the targets of a move that has switched were left.
func arrival(now *placement.State, move *entry) *placement.Arrival {
	return cmp.Or(now.Arrival, &placement.Arrival{Mark: move.ID, Runs: move.Runs}) // as the first release left them
}

// A lostError names the targets that have come back without the keys that they were given.
type lostError struct{ shards []string }

func (e *lostError) Error() string {
	return "shard " + strings.Join(e.shards, " and ") + " restarted without its keys after the switch"
}

// kept makes sure that the old copies are not the only ones.
func (m *Mover) kept(ctx context.Context, now *placement.State, move *entry) error {
	a := arrival(now, move)
	names := slices.Sorted(maps.Keys(a.Runs))
	if err := m.lacks(names); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, replyPatience)
	defer cancel()
	var lost []string
	for _, name := range names {
		arrived, err := m.backend.Topology().Named(name).HasArrived(ctx, a)
		if err != nil {
			return fmt.Errorf("asking shard %s for its keys: %w", name, err)
		}
		if !arrived {
			lost = append(lost, name)
		}
	}
	if lost != nil {
		return &lostError{lost}
	}
	return nil
}

// stranded reports whether the move waits for a person. One that has truly ended has no runs.
func (l *ledger) stranded(s *placement.State) bool {
	move := l.find(s.Move)
	return s.Phase == placement.Clearing && move != nil && move.Over() && move.Runs != nil
}

// recover deals with targets that have lost their keys.
func (m *Mover) recover(ctx context.Context, now *placement.State, move *entry, lost []string) error {
	if move.Aborting && len(lost) < len(arrival(now, move).Runs) {
		return m.refill(ctx, move, lost)
	}
	_, err := m.commitClearing(ctx, move.ID, func(s *placement.State, e *entry) {
		if !move.Aborting && e.Aborting {
			return // The next step goes back.
		}
		if !move.Aborting {
			// The runs stay in the ledger, where they keep a node of the first release from deleting.
			e.State, e.Ended, e.Note = apiv1.MoveFailed, time.Now().UTC(), ""
			e.Error = fmt.Sprintf("%v, so they give errors; heatsink move abort %s goes back to the old copies",
				&lostError{lost}, e.ID)
			return
		}
		s.Layout, s.Copies, s.Switches = s.Copies, s.Layout, s.Switches+1
		s.Switched, s.Arrival = false, nil
		e.State, e.Runs, e.Error = apiv1.MoveUndoing, nil, shortfall(e)
	})
	return err
}

// shortfall words what going back cannot restore, or returns "".
func shortfall(move *entry) string {
	if move.Deleted == 0 {
		return ""
	}
	return fmt.Sprintf("it went back to the old copies, of which %d had been deleted already", move.Deleted)
}

// refill gives the emptied targets the old copies again. Going back
// would undo what clients have written on the other targets since the switch.
func (m *Mover) refill(ctx context.Context, move *entry, lost []string) error {
	now, err := m.commitClearing(ctx, move.ID, func(*placement.State, *entry) {}) // to shut out any earlier mover
	if err != nil {
		return err
	}
	before := *now
	before.Layout, before.Copies, before.Phase = now.Copies, now.Layout, placement.Copying
	a := &attempt{Mover: m, move: move, state: &before, change: before.Change()}
	a.conns, err = m.dial(ctx, a.change.Shards())
	if err != nil {
		return err
	}
	if err := raise(ctx, a.conns, now); err != nil {
		return err
	}
	for _, target := range pick(a.conns, lost) { // It may have loaded a snapshot from the middle of the copy.
		if err := m.purge(target, &before, func() error { return nil }); err != nil {
			return err
		}
	}
	for _, c := range pick(a.conns, a.change.Sources()) {
		s, err := newSource(c, a.change)
		if err != nil {
			return err
		}
		err = s.leaving(a.change, func(db int, keys []string) error {
			return a.copy(s, db, slices.DeleteFunc(keys, func(key string) bool {
				return !slices.Contains(lost, a.change.To.Owner([]byte(key)))
			}))
		})
		if err := cmp.Or(a.writing.Wait(), err); err != nil {
			return err
		}
	}
	a.before, err = a.vitals()
	if err != nil {
		return err
	}
	arrived, err := a.mark(arrival(now, move).Mark, lost)
	if err != nil {
		return err
	}
	_, err = m.commitClearing(ctx, move.ID, func(s *placement.State, e *entry) {
		s.Arrival, s.Switches = arrived, s.Switches+1 // so that the nodes look again
		e.Runs, e.Aborting, e.Error = arrived.Runs, false, shortfall(e)
	})
	return err
}
