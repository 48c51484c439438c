package mover

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/placement"
)

const (
	beatEvery = 250 * time.Millisecond
	// A failed step is tried again after a pause that doubles up to maxBackoff.
	maxBackoff = 2 * time.Second
)

var errAborted = errors.New("the move was aborted")

// lease is the ledger, as the record that says who runs the moves. The runner's progress shows that it lives.
func (m *Mover) lease() fleet.Lease[ledger] {
	return fleet.Lease[ledger]{
		Store: m.opts.State, Table: m.store.ledger, Key: only, Node: m.opts.ID,
		Leader: func(l *ledger) *string { return &l.Runner },
		Heard: func() time.Time {
			beat, _ := m.store.beats.Get(only)
			return beat.Seen
		},
	}
}

// lead works on moves whenever there are some and nobody else does.
func (m *Mover) lead(ctx context.Context) {
	for changed := m.store.ledger.Watch(ctx); ctx.Err() == nil; {
		record, err := m.store.ledger.Get(only)
		if err == nil && m.hasWork(&record.Value, m.backend.Topology().Placement) {
			m.work(ctx)
		}
		_ = clock.SleepOr(ctx, beatEvery, changed)
	}
}

// hasWork reports whether there is a step that this node could take.
func (m *Mover) hasWork(l *ledger, s *placement.State) bool {
	if s.Phase == placement.Settled {
		return l.first() != nil
	}
	return !l.stranded(s) && m.cannotClear(l, s) == nil
}

// cannotClear says why this node must leave a move's copies to another. Before the switch
// it does take a move whose shards it lacks, and fails it, so that no hold is left standing.
func (m *Mover) cannotClear(l *ledger, s *placement.State) error {
	if move := l.find(s.Move); s.Phase != placement.Clearing || move != nil && move.Forced {
		return nil
	}
	return m.lacks(s.Change().Shards())
}

// work makes this node the runner, unless another is. It takes steps until none are left for it.
func (m *Mover) work(ctx context.Context) {
	if err := m.lease().Take(ctx, fleet.LeaseLife); err != nil {
		return
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop() // It closes the steps' links.
	defer async.Beside(ctx, m.beat)()
	defer m.endVigil()
	for backoff := beatEvery / 4; ctx.Err() == nil; {
		now, err := m.snapshot()
		if err != nil || now.ledger.Runner != m.opts.ID || !m.hasWork(&now.ledger, now.state) {
			return
		}
		err = m.step(ctx, now)
		if err == nil || errors.Is(err, errAborted) || ctx.Err() != nil {
			continue
		}
		m.opts.Logger.Warn("a move was interrupted, and will go on", "move", m.report().Move, "error", err)
		m.note("trying again: " + err.Error())
		_ = clock.Sleep(ctx, backoff)
		backoff = min(2*backoff, maxBackoff)
	}
}

// beat tells the other nodes how far the runner is, and so that it lives.
func (m *Mover) beat(ctx context.Context) {
	for m.opts.State.Shared() && clock.Sleep(ctx, beatEvery) == nil {
		if record, _ := m.store.ledger.Get(only); record.Value.Runner == m.opts.ID {
			beat := m.store.beats.Put(only, m.report()).WithTTL(fleet.LeaseLife)
			_ = m.opts.State.Commit(ctx, beat) // The next may pass.
		}
	}
}

// step takes a move to its next phase. After a crash it can be taken again.
func (m *Mover) step(ctx context.Context, now snapshot) error {
	move := now.ledger.find(now.state.Move)
	if now.state.Phase == placement.Settled {
		move = now.ledger.first()
	}
	if move == nil { // The shards know of a move that the shared state has lost.
		move = &entry{Move: apiv1.Move{ID: now.state.Move, Aborting: true}}
	}
	m.update(func(p *progress) {
		if p.Move != move.ID {
			*p = progress{move.ID, move.MoveProgress}
		}
		p.Node = m.opts.Name
	})
	switch {
	case now.state.Phase == placement.Settled:
		return m.begin(ctx, now.state, move)
	case now.state.Phase == placement.Clearing:
		return m.clear(ctx, now.state, move)
	case move.Aborting:
		return m.undo(ctx, move.ID, nil)
	}
	err := m.attempt(ctx, now.state, move)
	if isRefusal(err) {
		return m.undo(ctx, move.ID, err)
	}
	return err
}

// begin starts a queued move, and checks it again if another has come between.
func (m *Mover) begin(ctx context.Context, now *placement.State, move *entry) error {
	change, failure := m.plan(now.Layout, move.MoveRequest)
	if failure == nil && move.Checked != now.Revision {
		failure = m.check(ctx, change, &move.Move)
	}
	if failure != nil && !isRefusal(failure) {
		return failure
	}
	_, err := m.commit(ctx, move.ID, func(s *placement.State, e *entry) error {
		if e.Over() {
			return errAborted
		}
		if s.Revision != now.Revision.NextTerm() {
			return errDeposed
		}
		e.Move = move.Move
		switch {
		case failure != nil:
			e.Error = failure.Error()
			e.end(apiv1.MoveFailed)
		case change.Tenant == "" && change.Slots() == 0:
			e.end(apiv1.MoveDone)
		default:
			e.State = apiv1.MoveCopying
			s.Phase, s.Move, s.Tenant, s.Copies = placement.Copying, e.ID, change.Tenant, change.To
		}
		return nil
	})
	if err == nil {
		m.opts.Logger.Info("a move began", "move", move.ID, "kind", move.Kind,
			"tenant", move.Tenant, "keys", move.Keys, "actor", move.Actor)
	}
	return err
}

// undo gives a move up before its switch. why is nil if it was aborted.
func (m *Mover) undo(ctx context.Context, id string, why error) error {
	_, err := m.commit(ctx, id, func(s *placement.State, e *entry) error {
		if !s.BeforeSwitch() || s.Move != id {
			return errDeposed
		}
		s.Phase, s.Journal, e.State = placement.Clearing, false, apiv1.MoveUndoing
		if why != nil {
			e.Error = why.Error()
		}
		return nil
	})
	return err
}

// raise puts a placement in the shards' signposts.
func raise(ctx context.Context, conns map[string]*conn, s *placement.State) error {
	return cmp.Or(async.Map(slices.Collect(maps.Values(conns)), func(c *conn) error {
		err := c.bounded(ctx, func(ctx context.Context) error { return c.shard.RaiseSignpost(ctx, s) })
		if refusal, ok := errors.AsType[*backend.RefusalError](err); ok {
			return c.verdict("to keep the signpost", refusal.Reply)
		}
		return err
	})...)
}

func (m *Mover) update(edit func(*progress)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	edit(&m.progress)
}

func (m *Mover) note(text string) { m.update(func(p *progress) { p.Note = text }) }

func (m *Mover) report() progress {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.progress
}
