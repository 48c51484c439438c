package tenants

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/directory"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/web"
)

// cutovers keeps apps and jobs in step with the directory.
type cutovers struct {
	*site
	draining chan struct{}

	// What job control was last told.
	placed         *directory.View
	shells, parked map[string]string
}

func serveCutovers(s *site) {
	c := &cutovers{site: s, draining: make(chan struct{})}
	c.placeJobs()
	c.routeCutovers(s.Routes)
	c.routeFollowers(s.Routes)
	s.Metrics.Add(func(out feature.Scrape) {
		list, _ := c.Directory.Cutovers()
		out.Gauge("cutovers", "Tenants whose writes are held for a cutover.", float64(len(list)))
	})
	s.Life.Go(c.run)
	s.Life.OnDrain(func(context.Context) { close(c.draining) })
}

func (c *cutovers) run(ctx context.Context) {
	for changed, hourly := c.Directory.WatchCutovers(ctx), time.Tick(time.Hour); ; {
		c.placeJobs()
		select {
		case <-changed:
		case <-c.placed.Replaced:
		case now := <-hourly:
			_ = c.Directory.Prune(ctx, now) // the next hour will do
		case <-ctx.Done():
			return
		}
	}
}

// placeJobs tells job control whose jobs go to a shell, and whose are parked.
func (c *cutovers) placeJobs() {
	parked := map[string]string{}
	list, _ := c.Directory.Cutovers() // those of a later version are left out
	for _, co := range list {
		parked[co.Tenant] = co.ID
	}
	view := c.Directory.Latest()
	if view == c.placed && maps.Equal(parked, c.parked) {
		return
	}
	if view != c.placed {
		c.shells = map[string]string{}
		for tenant, home := range view.Homes.All() {
			if c.hasJobs(home.Shell) {
				c.shells[tenant] = home.Shell
			}
		}
	}
	c.placed, c.parked = view, parked
	c.Jobs.Place(c.shells, parked)
}

// unparked says which jobs a cutover cannot stop. They may write during the copy.
func (c *cutovers) unparked(id string) (notices []string) {
	list, _ := c.Directory.Cutovers() // Renew has the error
	i := slices.IndexFunc(list, func(co apiv1.Cutover) bool { return co.ID == id })
	if i < 0 || !c.Jobs.Controlled() {
		return nil
	}
	if !c.Jobs.FindsTenants() {
		notices = append(notices,
			"jobs.tenant does not say where a job names its tenant, so only jobs whose middleware names it are parked")
	}
	if home, _ := c.Directory.Lookup(list[i].Tenant); c.hasJobs(home.Shell) {
		notices = append(notices,
			"the tenant's jobs that are already in the Redis of shell "+home.Shell+" are not parked")
	}
	return notices
}

type renewCutoverInput struct {
	ID   string `path:"id"`
	Body apiv1.CutoverRenewal
}

func (c *cutovers) routeCutovers(r *web.Router) {
	record := func(ctx context.Context, did string, by web.Caller, co apiv1.Cutover, err error) (apiv1.Cutover, error) {
		if err == nil {
			target := fmt.Sprintf("cutover %s: tenant %s from %s to %s", co.ID, co.Tenant, co.From, co.To)
			c.Interventions.Record(ctx, by.Did(did, target, 1))
		}
		return co, problem(err)
	}
	op := web.Op("GET /v1/cutovers", "list-cutovers", "List the cutovers under way")
	web.Route(r, op, func(context.Context, *web.None) (apiv1.Cutovers, error) {
		list, err := c.Directory.Cutovers()
		return apiv1.Cutovers{Cutovers: list}, err
	})

	op = web.Op("POST /v1/cutovers", "begin-cutover", "Park a tenant's jobs, and ask apps to hold its writes")
	op.DefaultStatus = http.StatusCreated
	web.Route(r, op, func(ctx context.Context, in *web.Change[apiv1.CutoverRequest]) (apiv1.Cutover, error) {
		co, err := c.Directory.Begin(ctx, in.Actor(), in.Body, c.Stores())
		return record(ctx, apiv1.ActionStarted, in.Caller, co, err)
	})

	op = web.Op("POST /v1/cutovers/{id}/renew", "renew-cutover",
		"Extend a cutover's lease, and show which apps it waits for")
	web.Route(r, op, func(ctx context.Context, in *renewCutoverInput) (apiv1.CutoverStatus, error) {
		status, err := c.Directory.Renew(ctx, in.ID, in.Body)
		status.Notices = c.unparked(in.ID)
		return status, problem(err)
	})

	op = web.Op("POST /v1/cutovers/{id}/finish", "finish-cutover", "Give the tenant its new store, and release it")
	web.Route(r, op, func(ctx context.Context, in *web.ChangeByID) (apiv1.Cutover, error) {
		co, err := c.Directory.Finish(ctx, in.ID)
		return record(ctx, apiv1.ActionFinished, in.Caller, co, err)
	})

	op = web.Op("DELETE /v1/cutovers/{id}", "abort-cutover", "Release the tenant where it was")
	web.Route(r, op, func(ctx context.Context, in *web.ChangeByID) (apiv1.Cutover, error) {
		co, err := c.Directory.Abort(ctx, in.ID)
		return record(ctx, apiv1.ActionAborted, in.Caller, co, err)
	})
}

type followerInput struct {
	ID string `path:"id" pattern:"^[A-Za-z0-9_-]{1,64}$" doc:"Unique to the process."`
}

type followInput struct {
	ID   string `path:"id" pattern:"^[A-Za-z0-9_-]{1,64}$" doc:"Unique to the process."`
	Body apiv1.Follower
}

func (c *cutovers) routeFollowers(r *web.Router) {
	op := web.Op("PUT /v1/directory/followers/{id}", "follow-directory",
		"Register an app, acknowledge holds, and wait up to ten seconds for news")
	web.Route(r, op, func(ctx context.Context, in *followInput) (apiv1.FollowerUpdate, error) {
		update, err := c.Directory.Follow(ctx, in.ID, in.Body, c.draining)
		return update, problem(err)
	})

	op = web.Op("DELETE /v1/directory/followers/{id}", "unfollow-directory", "Remove an app that will write no more")
	web.Action(r, op, func(ctx context.Context, in *followerInput) error { return c.Directory.Unfollow(ctx, in.ID) })
}
