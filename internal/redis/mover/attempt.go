package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/placement"
)

// An attempt is one try at copying a move's keys and switching. What changed
// while nobody was looking cannot be known, so each starts with an empty target.
type attempt struct {
	*Mover
	move    *entry
	state   *placement.State
	change  placement.Change
	conns   map[string]*conn
	sources []*source
	// before has each shard's INFO from before the first copy.
	before map[string]client.Info
	// turnover is that record's revision when the nodes were asked to report their writes.
	turnover int64
	// ejected has the nodes whose links were closed, by source.
	ejected map[string][]string
	// writing is the last batch on its way to the targets, while the next is read.
	writing errgroup.Group
}

func (m *Mover) attempt(ctx context.Context, now *placement.State, move *entry) (err error) {
	ctx, stop := context.WithCancelCause(ctx)
	a := &attempt{Mover: m, move: move, change: now.Change(), ejected: map[string][]string{}}
	stopListening := async.Beside(ctx, func(listening context.Context) {
		if why := m.interruption(listening, move.ID); why != nil {
			stop(why)
		}
	})
	defer func() {
		stopListening()
		if err == nil { // It has switched.
			m.beginVigil(a.sources, func() { stop(nil) })
			return
		}
		err = cmp.Or(context.Cause(ctx), err)
		stop(nil)
		_ = a.writing.Wait() // Only an attempt that has failed leaves any.
	}()

	if err := a.prepare(ctx); err != nil {
		return err
	}
	if err := a.copyAll(ctx); err != nil {
		return err
	}
	if err := a.converge(ctx); err != nil {
		return err
	}
	if err := a.announce(ctx, placement.Ready, m.backend.Patience()/2); err != nil {
		return err
	}
	if err := a.converge(ctx); err != nil {
		return err
	}
	for _, s := range a.sources {
		if err := cmp.Or(s.lookout.look(), s.lookout.checkTwemproxy(&move.Move)); err != nil {
			return err
		}
	}
	return a.switchOver(ctx, stop)
}

// interruption waits for a reason to give an attempt up.
func (m *Mover) interruption(ctx context.Context, id string) error {
	for changed := m.store.ledger.Watch(ctx); ctx.Err() == nil; {
		record, _ := m.store.ledger.Get(only)
		if record.Value.Runner != m.opts.ID {
			return errDeposed
		}
		if move := record.Value.find(id); move != nil && move.Aborting {
			return errAborted
		}
		_ = clock.Wait(ctx, changed)
	}
	return nil
}

// prepare begins a term, which ends any hold and shuts out any earlier mover.
func (a *attempt) prepare(ctx context.Context) (err error) {
	// The term comes first, so that a hold does not wait for a shard that is down.
	journal := false
	begin := func(s *placement.State, _ *entry) error {
		if !s.BeforeSwitch() || s.Move != a.move.ID {
			return errDeposed
		}
		s.Phase, s.Journal = placement.Copying, journal
		return nil
	}
	a.state, err = a.commit(ctx, a.move.ID, begin)
	if err != nil {
		return err
	}
	if err := a.awaitExcused(ctx); err != nil {
		return err
	}
	a.conns, err = a.dial(ctx, a.change.Shards())
	if err != nil {
		return err
	}
	for _, name := range a.change.Sources() {
		s, err := newSource(a.conns[name], a.change)
		if err != nil {
			return err
		}
		if err := a.watch(ctx, s); err != nil {
			return err
		}
		a.sources, journal = append(a.sources, s), journal || !s.tracked
	}
	if journal {
		a.state, err = a.commit(ctx, a.move.ID, begin)
		if err != nil {
			return err
		}
		last, _ := a.store.turnover.Get(only) // If it is behind, the roll call starts another attempt.
		a.turnover = last.Rev
	}
	if err := raise(ctx, a.conns, a.state); err != nil {
		return err
	}
	if err := a.rollCall(ctx, a.backend.Patience()/2); err != nil {
		return err
	}
	a.before, err = a.vitals()
	if err != nil {
		return err
	}
	a.update(func(p *progress) { p.Copied = 0 })
	for _, name := range a.change.Targets() {
		if err := a.purge(a.conns[name], a.state, func() error { return nil }); err != nil {
			return err
		}
	}
	if a.move.DeleteStrays {
		return a.deleteStrays()
	}
	return nil
}

func (a *attempt) deleteStrays() error {
	for _, c := range a.conns {
		err := a.strays(c, a.change, func(db int, keys []string) error { return c.unlink(a.state.Revision, db, keys) })
		if err != nil {
			return err
		}
	}
	return nil
}

// announce takes a step, and waits until no node can be unaware of it.
func (a *attempt) announce(ctx context.Context, phase placement.Phase, patience time.Duration) error {
	if err := a.takeStep(ctx, phase); err != nil {
		return err
	}
	return a.rollCall(ctx, patience)
}

func (a *attempt) takeStep(ctx context.Context, phase placement.Phase) error {
	next := *a.state
	next.Revision, next.Phase = next.Revision+1, phase
	a.state = &next
	a.backend.Adopt(a.state)
	return raise(ctx, a.conns, a.state)
}

var errSlowSwitch = errors.New("the switch took too long, so the requests were let go; " +
	"a higher redis.timeout allows it longer")

// switchOver holds the keys' requests, copies the last changes, and switches.
func (a *attempt) switchOver(ctx context.Context, stop context.CancelCauseFunc) error {
	if err := a.opts.State.Trouble(); err != nil {
		return err
	}
	began, timeout := time.Now(), a.backend.Patience()
	// A held request fails after the timeout, so the hold ends before that.
	limit := time.AfterFunc(timeout*3/4, func() { stop(errSlowSwitch) })
	arrived, err := a.hold(ctx)
	if !limit.Stop() {
		err = errSlowSwitch
	}
	if err := cmp.Or(err, a.opts.State.Trouble()); err != nil {
		// No switch was asked for, so the hold can end without the shared state.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
		_ = a.takeStep(ctx, placement.Copying) // If not, the next term ends it.
		return err
	}

	// If this fails, the switch may yet take effect. Only a later term can tell.
	switched, err := a.commit(ctx, a.move.ID, func(s *placement.State, e *entry) error {
		if e.Aborting {
			return errAborted
		}
		if s.Revision != a.state.Revision.NextTerm() {
			return errDeposed
		}
		s.Layout, s.Copies, s.Switches = s.Copies, s.Layout, s.Switches+1
		s.Phase, s.Switched, s.Journal, s.Arrival = placement.Clearing, true, false, arrived
		e.State, e.Runs, e.HeldSeconds = apiv1.MoveDeleting, arrived.Runs, time.Since(began).Seconds()
		return nil
	})
	if err != nil {
		return err
	}
	_ = raise(ctx, a.conns, switched) // Clearing insists on it.
	a.update(func(p *progress) { p.HeldSeconds = time.Since(began).Seconds() })
	return nil
}

// hold leaves the targets with exact copies.
func (a *attempt) hold(ctx context.Context) (*placement.Arrival, error) {
	if err := a.announce(ctx, placement.Holding, a.backend.Patience()/4); err != nil {
		return nil, err
	}
	if err := a.catchUp(); err != nil {
		return nil, err
	}
	// The term tells this attempt's copies from those of an earlier one, which a snapshot may have kept.
	arrived, err := a.mark(fmt.Sprint(a.move.ID, "/", a.state.Revision.Term()), a.change.Targets())
	if err != nil {
		return nil, err
	}
	return arrived, a.undisturbed()
}

// mark notes on some targets that all their keys have reached them.
func (a *attempt) mark(mark string, targets []string) (*placement.Arrival, error) {
	for _, name := range targets {
		set := client.NewPipeline("HSET", placement.SignpostKey, backend.ArrivalField, mark)
		if err := a.conns[name].write(a.state.Revision.Term(), 0, set); err != nil {
			return nil, err
		}
	}
	arrived := &placement.Arrival{Mark: mark, Runs: map[string]string{}}
	for _, name := range a.change.Targets() {
		arrived.Runs[name] = a.before[name]["run_id"]
	}
	return arrived, nil
}

func (a *attempt) vitals() (map[string]client.Info, error) {
	all := map[string]client.Info{}
	for name, c := range a.conns {
		about, err := c.info("server", "stats", "commandstats")
		if err != nil {
			return nil, err
		}
		all[name] = about
	}
	return all, nil
}

// undisturbed looks for what changes keys without naming them.
func (a *attempt) undisturbed() error {
	after, err := a.vitals()
	if err != nil {
		return err
	}
	sweeping := []string{"flushall", "flushdb", "swapdb"}
	for name, was := range a.before {
		if after[name].Calls(sweeping...) != was.Calls(sweeping...) {
			return fmt.Errorf("a database of shard %s was flushed or swapped", name)
		}
	}
	for _, name := range a.change.Targets() {
		if after[name]["evicted_keys"] != a.before[name]["evicted_keys"] {
			return refusef("shard %s evicted keys while it was given copies; it needs more memory", name)
		}
	}
	return nil
}
