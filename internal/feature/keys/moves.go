package keys

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/mover"
	"github.com/heatsink/heatsink/internal/web"
)

type abortMoveInput struct {
	web.ChangeByID
	Force bool `query:"force" doc:"End it, switched or not, even if copies are left on a shard that cannot be reached."`
}

type forgetNodeInput struct {
	web.Caller
	Name string `path:"name"`
}

// moves carries keys between standalone shards. Elsewhere its routes say what to use.
type moves struct {
	mover  *mover.Mover // nil if no key can move
	whyNot error
	record func(context.Context, apiv1.Event)
}

func newMoves(ctx context.Context, env feature.Env, cfg *config.Config, redis Redis) (*moves, error) {
	m := &moves{whyNot: cannotMove(redis.Backend), record: env.Interventions.Record}
	m.route(env.Routes)
	if redis.standalone == nil {
		return m, nil
	}
	seat, err := loadSeat(cfg.Data)
	if err != nil {
		return nil, fmt.Errorf("cannot keep the node's identity: %w", err)
	}
	m.mover = mover.New(ctx, mover.Options{
		Shards: redis.standalone, State: env.State, ID: env.ID, Seat: seat, Name: env.Name, Logger: env.Log,
		Pattern: cfg.Tenants.Key, Ended: m.recordEnd,
	})
	env.Life.Go(m.mover.Run)
	return m, nil
}

// Moves lists the moves, and the tenants that they have placed.
func (f *Feature) Moves(ctx context.Context) (apiv1.Moves, error) { return f.moves.list(ctx, nil) }

func (m *moves) list(context.Context, *web.None) (apiv1.Moves, error) {
	if m.mover == nil {
		return apiv1.Moves{Moves: []apiv1.Move{}, Placed: []apiv1.PlacedTenant{}}, nil
	}
	return m.mover.List()
}

func (m *moves) route(r *web.Router) {
	web.Route(r, web.Op("GET /v1/moves", "list-moves", "List moves, and the tenants that they have placed"), m.list)

	op := web.Op("POST /v1/moves", "start-move", "Check a move of keys between shards, and queue it")
	routeMove(m, r, op, func(ctx context.Context, in *web.Change[apiv1.MoveRequest]) (apiv1.Move, error) {
		move, err := m.mover.Start(ctx, in.Body, in.Actor())
		if err == nil && !move.DryRun {
			m.record(ctx, in.Did(apiv1.ActionStarted, nameOf(move), move.Keys))
		}
		return move, err
	})

	op = web.Op("GET /v1/moves/{id}", "get-move", "Show a move's progress")
	routeMove(m, r, op, func(_ context.Context, in *web.ByID) (apiv1.Move, error) { return m.mover.Get(in.ID) })

	op = web.Op("POST /v1/moves/{id}/abort", "abort-move", "Undo a move that has not switched")
	routeMove(m, r, op, func(ctx context.Context, in *abortMoveInput) (apiv1.Move, error) {
		move, err := m.mover.Abort(ctx, in.ID, in.Force)
		if err == nil {
			m.record(ctx, in.Did(apiv1.ActionAborted, nameOf(move), move.Copied))
		}
		return move, err
	})

	op = web.Op("DELETE /v1/moves/nodes/{name}", "forget-node", "Stop moves from waiting for a node that is gone")
	web.Action(r, op, func(ctx context.Context, in *forgetNodeInput) error {
		if m.mover == nil {
			return m.whyNot
		}
		err := m.mover.Forget(ctx, in.Name)
		if err == nil {
			m.record(ctx, in.Did(apiv1.ActionForgot, "node "+in.Name, 1))
		}
		return moveProblem(err)
	})
}

// recordEnd leaves out an abort, which was recorded when it was asked for.
func (m *moves) recordEnd(ctx context.Context, move apiv1.Move) {
	e := apiv1.Event{Actor: apiv1.SystemActor, Target: nameOf(move), Count: move.Copied, Reason: move.Error}
	switch move.State {
	case apiv1.MoveDone:
		e.Action = apiv1.ActionFinished
	case apiv1.MoveFailed:
		e.Action = apiv1.ActionFailed
	default:
		return
	}
	m.record(ctx, e)
}

// nameOf says which move the history means.
func nameOf(move apiv1.Move) string {
	what := strings.TrimSpace(move.Kind + " " + move.Tenant)
	return fmt.Sprintf("move %s: %s to %s", move.ID, what, strings.Join(move.Targets, ", "))
}

// routeMove serves an operation that needs the mover.
func routeMove[I any](m *moves, r *web.Router, op huma.Operation, do func(context.Context, *I) (apiv1.Move, error)) {
	web.Route(r, op, func(ctx context.Context, in *I) (apiv1.Move, error) {
		if m.mover == nil {
			return apiv1.Move{}, m.whyNot
		}
		move, err := do(ctx, in)
		return move, moveProblem(err)
	})
}

// loadSeat returns what is the same for each run of a node, and differs between running
// nodes. Containers may share a host name and a path, so the data directory keeps a
// random part. The host name tells copies of one directory apart.
func loadSeat(data string) (string, error) {
	path := filepath.Join(data, "seat")
	random, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(random) == 0 {
		random = []byte(rand.Text())
		err = os.WriteFile(path, random, 0o600)
	}
	host, _ := os.Hostname() // The random part alone will do.
	return fmt.Sprintf("%.12x", sha256.Sum256(append(random, host...))), err
}

func cannotMove(b *backend.Backend) error {
	why := "Sentinel has one primary; keys move only between standalone shards, under redis.shards"
	switch {
	case b == nil:
		why = noProxy
	case b.IsCluster():
		why = "Redis Cluster places keys itself: move slots with redis-cli --cluster reshard or rebalance, " +
			"and keep a tenant's keys together or apart with {tags}"
	}
	return huma.Error422UnprocessableEntity(why)
}

func moveProblem(err error) error {
	return web.Statuses{
		mover.ErrRefused:  http.StatusUnprocessableEntity,
		mover.ErrNotFound: http.StatusNotFound,
	}.Of(err)
}
