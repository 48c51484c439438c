package server

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/mover"
)

type startMoveInput struct {
	Caller
	Body apiv1.MoveRequest
}

type moveInput struct {
	ID string `path:"id"`
}

type abortMoveInput struct {
	ID    string `path:"id"`
	Force bool   `query:"force" doc:"End it, switched or not, even if copies are left on a shard that cannot be reached."`
}

type forgetNodeInput struct {
	Name string `path:"name"`
}

// newMover moves keys between standalone shards. Elsewhere its routes say what to use.
func newMover(ctx context.Context, n *node) (feature, error) {
	var m *mover.Mover
	var f feature
	if n.backend != nil && n.backend.Topology().Placement != nil {
		seat, err := loadSeat(n.cfg.Data)
		if err != nil {
			return f, fmt.Errorf("cannot keep the node's identity: %w", err)
		}
		m = mover.New(ctx, mover.Options{
			Backend: n.backend, State: n.state, ID: n.id, Seat: seat, Name: n.name,
			Pattern: n.cfg.Tenants.Key, Dedicated: slices.Collect(maps.Keys(n.cfg.Redis.Dedicated)), Logger: n.log,
		})
		f.run = func(ctx context.Context) error {
			m.Run(ctx)
			return nil
		}
	}
	oneMove := func(do func() (apiv1.Move, error)) (*body[apiv1.Move], error) {
		if m == nil {
			return nil, cannotMove(n)
		}
		move, err := do()
		return &body[apiv1.Move]{move}, moveProblem(err)
	}
	huma.Register(n.api, huma.Operation{
		OperationID: "start-move", Method: http.MethodPost, Path: "/v1/moves",
		Summary: "Check a move of keys between shards, and queue it",
	}, func(ctx context.Context, in *startMoveInput) (*body[apiv1.Move], error) {
		return oneMove(func() (apiv1.Move, error) { return m.Start(ctx, in.Body, in.actor()) })
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "get-move", Method: http.MethodGet, Path: "/v1/moves/{id}", Summary: "Show a move's progress",
	}, func(_ context.Context, in *moveInput) (*body[apiv1.Move], error) {
		return oneMove(func() (apiv1.Move, error) { return m.Get(in.ID) })
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "abort-move", Method: http.MethodPost, Path: "/v1/moves/{id}/abort", Summary: "Undo a move that has not switched",
	}, func(ctx context.Context, in *abortMoveInput) (*body[apiv1.Move], error) {
		return oneMove(func() (apiv1.Move, error) { return m.Abort(ctx, in.ID, in.Force) })
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "list-moves", Method: http.MethodGet, Path: "/v1/moves", Summary: "List moves, and the tenants that they have placed",
	}, func(context.Context, *struct{}) (*body[apiv1.Moves], error) {
		if m == nil {
			return &body[apiv1.Moves]{apiv1.Moves{Moves: []apiv1.Move{}, Placed: []apiv1.PlacedTenant{}}}, nil
		}
		list, err := m.List()
		return &body[apiv1.Moves]{list}, problem(err)
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "forget-node", Method: http.MethodDelete, Path: "/v1/moves/nodes/{name}", Summary: "Stop moves from waiting for a node that is gone",
	}, func(ctx context.Context, in *forgetNodeInput) (*struct{}, error) {
		if m == nil {
			return nil, cannotMove(n)
		}
		return &struct{}{}, moveProblem(m.Forget(ctx, in.Name))
	})
	return f, nil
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

func cannotMove(n *node) error {
	why := "there is only one shard; add another under redis.shards or redis.dedicated, and restart the node"
	switch {
	case n.backend == nil:
		why = "this node runs no Redis proxy: start it with --redis, or give its configuration a redis section"
	case n.backend.IsCluster():
		why = "Redis Cluster places keys itself: move slots with redis-cli --cluster reshard or rebalance, " +
			"and keep a tenant's keys together or apart with {tags}"
	case n.cfg.Redis.Sentinel != nil:
		why = "Sentinel has one primary; keys move only between standalone shards, under redis.shards"
	}
	return huma.Error422UnprocessableEntity(why)
}

func moveProblem(err error) error {
	if _, refused := errors.AsType[*mover.RefusalError](err); refused {
		return huma.Error422UnprocessableEntity(err.Error())
	}
	if errors.Is(err, mover.ErrNotFound) {
		return huma.Error404NotFound(err.Error())
	}
	return problem(err)
}
