package server

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/directory"
	"github.com/heatsink/heatsink/internal/throttler"
	"github.com/heatsink/heatsink/jobs"
)

// tenants serves the directory, and knows the places that it may name.
type tenants struct {
	node      *node
	directory *directory.Directory
	places    atomic.Pointer[directory.Places]
}

func newTenants(n *node, d *directory.Directory) *tenants {
	t := &tenants{node: n, directory: d}
	t.setStores(n.cfg)
	huma.Register(n.api, huma.Operation{
		OperationID: "get-directory", Method: http.MethodGet, Path: "/v1/directory",
		Summary: "List each tenant's shell and store",
	}, t.list)
	huma.Register(n.api, huma.Operation{
		OperationID: "assign-tenants", Method: http.MethodPost, Path: "/v1/directory",
		Summary: "Give tenants a shell or a store", MaxBodyBytes: 64 << 20, BodyReadTimeout: time.Minute,
	}, t.assign)
	return t
}

// setStores follows a reload. Shells change only at a restart.
func (t *tenants) setStores(cfg *config.Config) {
	t.places.Store(&directory.Places{Shells: slices.Sorted(maps.Keys(t.node.cfg.Shells)), Stores: slices.Sorted(maps.Keys(storesOf(cfg)))})
}

func (t *tenants) list(context.Context, *struct{}) (*body[apiv1.Directory], error) {
	homes, err := t.directory.Snapshot()
	if err != nil {
		return nil, problem(err)
	}
	list := make([]apiv1.Tenant, 0, homes.Len())
	for tenant, home := range homes.All() {
		list = append(list, apiv1.Tenant{Tenant: tenant, Shell: home.Shell, Store: home.Store})
	}
	return &body[apiv1.Directory]{apiv1.Directory{Tenants: list}}, nil
}

type assignInput struct {
	Caller
	Body apiv1.Assignments
}

func (t *tenants) assign(ctx context.Context, in *assignInput) (*body[apiv1.Assigned], error) {
	counts, err := t.directory.Assign(ctx, in.Body.Tenants, *t.places.Load())
	if errors.Is(err, directory.ErrInvalid) {
		return nil, huma.Error422UnprocessableEntity(err.Error())
	}
	t.node.log.Info("tenants assigned", "added", counts.Added, "changed", counts.Changed, "removed", counts.Removed, "actor", in.actor())
	if err == nil {
		counts.Warning = t.unserved(ctx, in.Body.Tenants)
	}
	return &body[apiv1.Assigned]{counts}, problem(err)
}

// unserved names the shells that these tenants' jobs now go to, and that have no
// worker. That is no refusal, since a directory is often filled before its shells start.
func (t *tenants) unserved(ctx context.Context, assignments []apiv1.Assignment) string {
	var warnings []string
	checked, engine := map[string]bool{}, t.node.jobs.engine
	for _, a := range assignments {
		if engine == nil || a.Shell == nil || checked[*a.Shell] || t.node.cfg.Shells[*a.Shell].Redis.IsZero() {
			continue
		}
		checked[*a.Shell] = true
		if err := engine.CheckServed(ctx, *a.Shell, ""); err != nil {
			warnings = append(warnings, err.Error())
		}
	}
	return strings.Join(warnings, "; ")
}

// health is the [jobs.Health] of postpone rules. A tenant whose store is not
// known may be in any, so its jobs wait for all of them.
func (t *tenants) health(store, tenant string) (lag time.Duration, healthy bool) {
	stores := []string{store}
	if store == jobs.AutoStore {
		home, err := t.directory.Lookup(tenant)
		if stores[0] = home.Store; err != nil || home.Store == "" {
			stores = t.places.Load().Stores
		}
	}
	healthy = len(stores) > 0
	for _, name := range stores {
		if verdict, behind, err := t.node.throttler.Health(name); err != nil || verdict.Outcome != throttler.OK {
			lag, healthy = max(lag, behind), false
		}
	}
	return lag, healthy
}
