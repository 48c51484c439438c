// Package mover moves keys between standalone shards while clients use them.
//
// Keys are served where they are while they are copied, and copied again when
// they change. Then requests for them are held for a moment, the last changes
// are copied, and the placement switches. Last, the old copies are deleted.
//
// The shared state decides whether a move has switched. The shards enforce it:
// each keeps the placement in a signpost key, which a node reads before it uses a new
// link, and the links of a node that does not acknowledge a hold are closed.
// Leases only say who should do the work; nothing is safe because of a clock.
//
// Moving key by key, as Redis Cluster does, lost: without its ASK, each command
// would need a script around it, and an abort would have to move keys back.
package mover

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/shardset"
	"github.com/heatsink/heatsink/internal/redis/tenantkey"
	"github.com/heatsink/heatsink/internal/refusal"
)

// Options configure a Mover.
type Options struct {
	// Shards must have been opened with ID as their Node.
	Shards *shardset.Set
	State  *state.Store
	// ID is unique to the process, Seat outlasts its restarts, and Name is for people.
	ID, Seat, Name string
	// Pattern finds tenants. It is zero if none is configured.
	Pattern tenantkey.Pattern
	Logger  *slog.Logger
	// Ended hears of each move that this node takes to its end.
	Ended func(context.Context, apiv1.Move)
}

// A Mover is one node's part in moves: it follows them, and may run them.
type Mover struct {
	opts    Options
	backend *backend.Backend
	store   store
	// enrolled means that the shared state has had this process among its members.
	enrolled atomic.Bool

	// Only the steps of a move use these.
	secured string // names the switch whose targets are known to be safe
	vigil   vigil

	mu       sync.Mutex
	progress progress // of the move that this node runs
}

// ErrNotFound means that no move or node has the given name.
var ErrNotFound = errors.New("not found")

// ErrRefused is matched by a reason not to move that trying again will not cure.
const ErrRefused = refusal.Kind("cannot move the keys")

func refusef(format string, args ...any) error { return ErrRefused.Errorf(format, args...) }

func isRefusal(err error) bool { return errors.Is(err, ErrRefused) }

// New returns a Mover, having made the node known to the fleet if it could.
func New(ctx context.Context, opts Options) *Mover {
	m := &Mover{opts: opts, backend: opts.Shards.Backend(), store: newStore(opts.State)}
	m.enrol(ctx)
	if opts.State.Shared() {
		m.backend.Join(m)
	}
	return m
}

// Run follows moves and runs them until ctx ends, which must be after the proxy has drained.
func (m *Mover) Run(ctx context.Context) {
	defer m.resign(ctx)
	defer async.Beside(ctx, m.followSignposts, m.followState)()
	m.lead(ctx)
}

// maxQueued bounds the moves that have not ended.
const maxQueued = 16

// Start checks a move and, unless it is a dry run, queues it.
func (m *Mover) Start(ctx context.Context, req apiv1.MoveRequest, actor string) (apiv1.Move, error) {
	if !req.DryRun {
		if err := m.opts.State.Sync(ctx); err != nil {
			return apiv1.Move{}, err
		}
	}
	for _, sh := range m.backend.Topology().Shards {
		if sh.Up() {
			// It may know more than the shared state. The check reports a shard that matters.
			briefly, cancel := context.WithTimeout(ctx, m.backend.Patience())
			_, _ = sh.ReadSignpost(briefly)
			cancel()
		}
	}
	now, err := m.snapshot()
	if err != nil {
		return apiv1.Move{}, err
	}
	move := entry{Move: apiv1.Move{MoveRequest: req, State: apiv1.MovePlanned, Actor: actor, Started: time.Now().UTC()}}
	if err := now.ledger.admits(req); err != nil {
		return apiv1.Move{}, err
	}
	if now.ledger.stranded(now.state) {
		return apiv1.Move{}, refusef("move %s has left keys that give errors; run heatsink move abort %[1]s",
			now.state.Move)
	}
	if why := m.backend.Doubted(); why != "" {
		return apiv1.Move{}, refusef("%s", why)
	}
	change, err := m.plan(now.state.Layout, req)
	if err == nil {
		err = m.check(ctx, change, &move.Move)
	}
	if err != nil || req.DryRun {
		return move.Move, err
	}
	move.ID, move.State, move.Checked = strings.ToLower(rand.Text()[:8]), apiv1.MoveQueued, now.state.Revision
	return move.Move, m.editLedger(ctx, func(l *ledger) error {
		if err := l.admits(req); err != nil {
			return err
		}
		if l.first() == nil {
			l.Runner = m.opts.ID
		}
		l.Moves = append(l.Moves, move)
		return nil
	})
}

// admits refuses a move of keys that another move has yet to finish with.
func (l *ledger) admits(req apiv1.MoveRequest) error {
	queued := 0
	for _, other := range l.Moves {
		if other.Over() {
			continue
		}
		queued++
		if other.Tenant == req.Tenant || other.Tenant == "" || req.Tenant == "" {
			return refusef("move %s is under way, and covers some of the same keys: "+
				"wait for it, or run heatsink move abort %[1]s", other.ID)
		}
	}
	if queued >= maxQueued {
		return refusef("%d moves are waiting, which is the limit", queued)
	}
	return nil
}

// Abort asks for a move to be undone, which after its switch needs a target that has lost the keys.
// With force, it asks for the move to end on whichever side of its switch it is, even if a shard
// cannot be rid of its copies.
func (m *Mover) Abort(ctx context.Context, id string, force bool) (apiv1.Move, error) {
	if err := m.opts.State.Sync(ctx); err != nil {
		return apiv1.Move{}, err
	}
	now, err := m.snapshot()
	if err != nil {
		return apiv1.Move{}, err
	}
	lost := false // The nodes may find that out before the mover does.
	if move := now.ledger.find(id); move != nil && move.State == apiv1.MoveDeleting && !force {
		ctx, cancel := context.WithTimeout(ctx, m.backend.Patience())
		defer cancel()
		lost = errors.As(m.kept(ctx, now.state, move), new(*lostError))
	}
	err = m.editLedger(ctx, func(l *ledger) error {
		s := m.backend.Topology().Placement
		switch move := l.find(id); {
		case move == nil:
			return errNoMove(id)
		case s.Move == id && s.Switched && (lost && !move.Over() || l.stranded(s)):
			move.State, move.Ended, move.Error = apiv1.MoveDeleting, time.Time{}, ""
			move.Aborting, move.Forced = !force, force
		case move.State == apiv1.MoveDeleting && force:
			move.Forced = true
		case move.State == apiv1.MoveDeleting || move.State == apiv1.MoveDone:
			return refusef("move %s has switched, so it cannot be aborted; move the keys back once it is done", id)
		case move.State == apiv1.MoveQueued:
			move.end(apiv1.MoveAborted)
		case !move.Over():
			move.Aborting, move.Forced = true, move.Forced || force
		}
		return nil
	})
	if err != nil {
		return apiv1.Move{}, err
	}
	return m.Get(id)
}

func errNoMove(id string) error {
	return fmt.Errorf("move %q was %w; heatsink move list shows them", id, ErrNotFound)
}

// Get returns one move.
func (m *Mover) Get(id string) (apiv1.Move, error) {
	list, err := m.List()
	if i := slices.IndexFunc(list.Moves, func(move apiv1.Move) bool { return move.ID == id }); i >= 0 {
		return list.Moves[i], nil
	}
	return apiv1.Move{}, cmp.Or(err, errNoMove(id))
}

// List returns the moves, the newest first, and the tenants that they have placed.
func (m *Mover) List() (apiv1.Moves, error) {
	list := apiv1.Moves{Moves: []apiv1.Move{}, Placed: []apiv1.PlacedTenant{}}
	now, err := m.snapshot()
	if err != nil {
		return list, err
	}
	live := m.report()
	if now.ledger.Runner != m.opts.ID {
		beat, _ := m.store.beats.Get(only) // Without it, the ledger's figures will do.
		live = beat.Value
	}
	for _, move := range slices.Backward(now.ledger.Moves) {
		if !move.Over() && move.ID == live.Move {
			move.MoveProgress = live.MoveProgress
		}
		if !move.Over() && move.ID == now.state.Move && move.Note == "" {
			if why := m.cannotClear(&now.ledger, now.state); why != nil {
				move.Note = "it is left to other nodes, since " + why.Error()
			}
		}
		if move.State == apiv1.MoveCopying && now.state.Closing() {
			move.State = apiv1.MoveSwitching
		}
		list.Moves = append(list.Moves, move.Move)
	}
	for tenant, home := range now.state.Layout.Tenants {
		list.Placed = append(list.Placed, apiv1.PlacedTenant{Tenant: tenant, Shard: home})
	}
	slices.SortFunc(list.Placed, func(a, b apiv1.PlacedTenant) int { return strings.Compare(a.Tenant, b.Tenant) })
	return list, nil
}
