package server

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/directory"
)

// cutovers is the feature that keeps apps and jobs in step with the directory.
type cutovers struct {
	*directory.Cutovers
	node     *node
	draining chan struct{}

	// What job control was last told.
	placed         *directory.View
	shells, parked map[string]string
}

func newCutovers(ctx context.Context, n *node) (feature, error) {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	var err error
	if n.homes, err = n.tenants.directory.NewViewer(life); err != nil {
		n.log.Error("cannot read the tenant directory", "error", err)
	}
	c := &cutovers{Cutovers: directory.NewCutovers(n.homes), node: n, draining: make(chan struct{})}
	c.placeJobs()
	c.routeCutovers()
	c.routeFollowers()
	n.metrics.MustRegister(collectFunc(func(s *samples) {
		list, _ := c.List()
		s.gauge("heatsink_cutovers", "Tenants whose writes are held for a cutover.", float64(len(list)))
	}))
	return feature{run: c.run, drain: func(context.Context) { close(c.draining) }, close: end}, nil
}

func (c *cutovers) run(ctx context.Context) error {
	var viewing sync.WaitGroup
	defer viewing.Wait()
	viewing.Go(func() { c.node.homes.Run(ctx) })
	for changed, hourly := c.Watch(ctx), time.Tick(time.Hour); ; {
		c.placeJobs()
		select {
		case <-changed:
		case <-c.placed.Replaced:
		case now := <-hourly:
			_ = c.Prune(ctx, now) // the next hour will do
		case <-ctx.Done():
			return nil
		}
	}
}

// placeJobs tells job control whose jobs go to a shell, and whose are parked.
func (c *cutovers) placeJobs() {
	parked := map[string]string{}
	list, _ := c.List() // those of a later version are left out
	for _, co := range list {
		parked[co.Tenant] = co.ID
	}
	view := c.node.homes.Latest()
	if view == c.placed && maps.Equal(parked, c.parked) {
		return
	}
	if view != c.placed {
		c.shells = map[string]string{}
		for tenant, home := range view.Homes.All() {
			if !c.node.cfg.Shells[home.Shell].Redis.IsZero() {
				c.shells[tenant] = home.Shell
			}
		}
	}
	c.placed, c.parked = view, parked
	c.node.jobs.placeTenants(c.shells, parked)
}

// unparked says which jobs a cutover cannot stop. They may write during the copy.
func (c *cutovers) unparked(id string) (notices []string) {
	n := c.node
	list, _ := c.List() // Renew has the error
	i := slices.IndexFunc(list, func(co apiv1.Cutover) bool { return co.ID == id })
	if i < 0 || n.jobs.engine == nil {
		return nil
	}
	if !n.jobs.findsTenants.Load() {
		notices = append(notices, "jobs.tenant does not say where a job names its tenant, so only jobs whose middleware names it are parked")
	}
	if home, _ := n.tenants.directory.Lookup(list[i].Tenant); !n.cfg.Shells[home.Shell].Redis.IsZero() {
		notices = append(notices, "the tenant's jobs that are already in the Redis of shell "+home.Shell+" are not parked")
	}
	return notices
}

type beginCutoverInput struct {
	Caller
	Body apiv1.CutoverRequest
}

type cutoverInput struct {
	Caller
	ID string `path:"id"`
}

type renewCutoverInput struct {
	ID   string `path:"id"`
	Body apiv1.CutoverRenewal
}

func (c *cutovers) routeCutovers() {
	n := c.node
	logged := func(what string, actor string, co apiv1.Cutover, err error) (*body[apiv1.Cutover], error) {
		if err == nil {
			n.log.Info(what, "id", co.ID, "tenant", co.Tenant, "from", co.From, "to", co.To, "actor", actor)
		}
		return &body[apiv1.Cutover]{co}, cutoverProblem(err)
	}
	huma.Register(n.api, huma.Operation{
		OperationID: "list-cutovers", Method: http.MethodGet, Path: "/v1/cutovers", Summary: "List the cutovers under way",
	}, func(context.Context, *struct{}) (*body[apiv1.Cutovers], error) {
		list, err := c.List()
		return &body[apiv1.Cutovers]{apiv1.Cutovers{Cutovers: list}}, problem(err)
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "begin-cutover", Method: http.MethodPost, Path: "/v1/cutovers",
		Summary: "Park a tenant's jobs, and ask apps to hold its writes", DefaultStatus: http.StatusCreated,
	}, func(ctx context.Context, in *beginCutoverInput) (*body[apiv1.Cutover], error) {
		co, err := c.Begin(ctx, in.actor(), in.Body, n.tenants.places.Load().Stores)
		return logged("cutover begun", in.actor(), co, err)
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "renew-cutover", Method: http.MethodPost, Path: "/v1/cutovers/{id}/renew",
		Summary: "Extend a cutover's lease, and show which apps it waits for",
	}, func(ctx context.Context, in *renewCutoverInput) (*body[apiv1.CutoverStatus], error) {
		status, err := c.Renew(ctx, in.ID, in.Body)
		status.Notices = c.unparked(in.ID)
		return &body[apiv1.CutoverStatus]{status}, cutoverProblem(err)
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "finish-cutover", Method: http.MethodPost, Path: "/v1/cutovers/{id}/finish",
		Summary: "Give the tenant its new store, and release it",
	}, func(ctx context.Context, in *cutoverInput) (*body[apiv1.Cutover], error) {
		co, err := c.Finish(ctx, in.ID)
		return logged("cutover finished", in.actor(), co, err)
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "abort-cutover", Method: http.MethodDelete, Path: "/v1/cutovers/{id}",
		Summary: "Release the tenant where it was",
	}, func(ctx context.Context, in *cutoverInput) (*body[apiv1.Cutover], error) {
		co, err := c.Abort(ctx, in.ID)
		return logged("cutover aborted", in.actor(), co, err)
	})
}

type followerInput struct {
	ID string `path:"id" pattern:"^[A-Za-z0-9_-]{1,64}$" doc:"Unique to the process."`
}

type followInput struct {
	ID   string `path:"id" pattern:"^[A-Za-z0-9_-]{1,64}$" doc:"Unique to the process."`
	Body apiv1.Follower
}

func (c *cutovers) routeFollowers() {
	huma.Register(c.node.api, huma.Operation{
		OperationID: "follow-directory", Method: http.MethodPut, Path: "/v1/directory/followers/{id}",
		Summary: "Register an app, acknowledge holds, and wait up to ten seconds for news",
	}, func(ctx context.Context, in *followInput) (*body[apiv1.FollowerUpdate], error) {
		update, err := c.Follow(ctx, in.ID, in.Body, c.draining)
		return &body[apiv1.FollowerUpdate]{update}, cutoverProblem(err)
	})
	huma.Register(c.node.api, huma.Operation{
		OperationID: "unfollow-directory", Method: http.MethodDelete, Path: "/v1/directory/followers/{id}",
		Summary: "Remove an app that will write no more",
	}, func(ctx context.Context, in *followerInput) (*struct{}, error) {
		return &struct{}{}, problem(c.Unfollow(ctx, in.ID))
	})
}

func cutoverProblem(err error) error {
	switch {
	case errors.Is(err, directory.ErrInvalid):
		return huma.Error422UnprocessableEntity(err.Error())
	case errors.Is(err, directory.ErrBlocked):
		return huma.Error409Conflict(err.Error())
	case errors.Is(err, directory.ErrNoCutover):
		return huma.Error404NotFound(err.Error())
	}
	return problem(err)
}
