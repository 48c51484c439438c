package mover

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/shardset"
)

// only is the key in the tables that have one record.
const only = "redis"

type store struct {
	placement state.Table[json.RawMessage]
	ledger    state.Table[ledger]
	beats     state.Table[progress]
	members   state.Table[member] // by seat
	excused   state.Table[string] // by seat: the names of nodes that serve without signposts
	turnover  state.Table[string] // the name of the node that last came or went
}

func newStore(s *state.Store) store {
	return store{
		placement: state.NewTable[json.RawMessage](s, shardset.PlacementTable, 1),
		ledger:    state.NewTable[ledger](s, "moves", 1),
		beats:     state.NewTable[progress](s, "live/moves", 1),
		members:   state.NewTable[member](s, "move-nodes", 1),
		excused:   state.NewTable[string](s, "move-excused", 1),
		turnover:  state.NewTable[string](s, "move-turnover", 1),
	}
}

// A ledger is the moves, the oldest first. It is one record, and is written with
// each placement, so that a single revision orders aborts, takeovers and switches.
type ledger struct {
	Moves []entry `json:"moves"`
	// Runner is the ID of the node that may work on them.
	Runner string `json:"runner"`
}

type entry struct {
	apiv1.Move
	// Checked is the placement that its checks were made under.
	Checked placement.Revision `json:"checked"`
	// Runs has each target's run_id at the switch.
	Runs map[string]string `json:"runs,omitempty"`
	// Forced lets it end with copies left on shards that cannot be cleared.
	Forced bool `json:"forced,omitempty"`
}

// progress is what the runner tells the other nodes. While it keeps coming, they let it run.
type progress struct {
	Move string `json:"move"`
	apiv1.MoveProgress
}

func (e *entry) end(how string) {
	e.State, e.Ended, e.Aborting, e.Note, e.Runs = how, time.Now().UTC(), false, "", nil
}

func (l *ledger) find(id string) *entry { return l.where(func(e entry) bool { return e.ID == id }) }

// first returns the oldest move that has not ended, or nil.
func (l *ledger) first() *entry { return l.where(func(e entry) bool { return !e.Over() }) }

func (l *ledger) where(match func(entry) bool) *entry {
	if i := slices.IndexFunc(l.Moves, match); i >= 0 {
		return &l.Moves[i]
	}
	return nil
}

// keptMoves is how many moves the ledger remembers.
const keptMoves = 3 * maxQueued

func (l *ledger) trim() {
	excess := len(l.Moves) - keptMoves
	l.Moves = slices.DeleteFunc(l.Moves, func(e entry) bool {
		excess--
		return excess >= 0 && e.Over()
	})
}

// A snapshot is the shared state, as far as this node knows it.
type snapshot struct {
	ledger ledger
	// state is the stored placement, or a later one from a shard's signpost. So a
	// shared state that was lost or rolled back learns from the shards.
	state *placement.State
}

func (m *Mover) snapshot() (snapshot, error) {
	record, err1 := m.store.ledger.Get(only)
	stored, err2 := shardset.Stored(m.opts.State) // second, so that it is no older than the ledger
	if stored != nil {
		m.backend.Adopt(stored)
	}
	return snapshot{record.Value, m.backend.Topology().Placement}, errors.Join(err1, err2)
}

func (m *Mover) editLedger(ctx context.Context, edit func(*ledger) error) error {
	return m.opts.State.Update(ctx, func() ([]state.Op, error) {
		record, err := m.store.ledger.Get(only)
		if err == nil {
			err = edit(&record.Value)
		}
		record.Value.trim()
		return []state.Op{m.store.ledger.Put(only, record.Value).IfRev(record.Rev)}, err
	})
}

var errDeposed = fleet.ErrNotLeader

// commit begins a new term, with the placement and the ledger as edit leaves
// them. The move is a spare one if the ledger lacks it.
func (m *Mover) commit(
	ctx context.Context, id string, edit func(*placement.State, *entry) error,
) (*placement.State, error) {
	var next placement.State
	var before, after apiv1.Move
	advance := func(l *ledger) error {
		now, err := m.snapshot()
		if err != nil {
			return err
		}
		move := cmp.Or(l.find(id), new(entry))
		if live := m.report(); live.Move == id {
			move.MoveProgress = live.MoveProgress
		}
		next = *now.state
		next.Revision = next.Revision.NextTerm()
		before = move.Move
		err = edit(&next, move)
		after = move.Move
		return err
	}
	err := m.opts.State.Update(ctx, func() ([]state.Op, error) {
		guard, err := m.lease().Guard(advance)
		if err != nil {
			return nil, err
		}
		return []state.Op{guard, m.store.placement.Put(only, next.Encode())}, nil
	})
	if err != nil {
		return nil, err
	}
	m.backend.Adopt(&next)
	if after.Over() && !before.Over() && after.ID != "" {
		m.opts.Logger.Info("a move ended", "move", id, "state", after.State)
		m.opts.Ended(ctx, after)
	}
	return &next, nil
}
