package tenants

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/directory"
	"github.com/heatsink/heatsink/internal/web"
)

func (s *site) routeDirectory() {
	web.Route(s.Routes, web.Op("GET /v1/directory", "get-directory", "List each tenant's shell and store"), s.listHomes)

	op := web.Op("POST /v1/directory", "assign-tenants", "Give tenants a shell or a store")
	op.MaxBodyBytes, op.BodyReadTimeout = 64<<20, time.Minute
	web.Route(s.Routes, op, s.assign)
}

func (s *site) listHomes(context.Context, *web.None) (apiv1.Directory, error) {
	homes, err := s.Directory.Snapshot()
	if err != nil {
		return apiv1.Directory{}, err
	}
	list := make([]apiv1.Tenant, 0, homes.Len())
	for tenant, home := range homes.All() {
		list = append(list, apiv1.Tenant{Tenant: tenant, Shell: home.Shell, Store: home.Store})
	}
	return apiv1.Directory{Tenants: list}, nil
}

func (s *site) assign(ctx context.Context, in *web.Change[apiv1.Assignments]) (apiv1.Assigned, error) {
	places := directory.Places{Shells: slices.Sorted(maps.Keys(s.cfg.Shells)), Stores: s.Stores()}
	counts, err := s.Directory.Assign(ctx, in.Body.Tenants, places)
	if errors.Is(err, directory.ErrInvalid) {
		return counts, problem(err)
	}
	if changed := counts.Added + counts.Changed + counts.Removed; changed > 0 {
		s.Interventions.Record(ctx, in.Did(apiv1.ActionAssigned, describe(in.Body.Tenants), int64(changed)))
	}
	if err == nil {
		counts.Warning = s.unserved(ctx, in.Body.Tenants)
	}
	return counts, err
}

// describe says which assignments the history means.
func describe(list []apiv1.Assignment) string {
	if len(list) > 1 {
		return fmt.Sprintf("tenant %s and %d more", list[0].Tenant, len(list)-1)
	}
	text := "tenant " + list[0].Tenant
	if shell := list[0].Shell; shell != nil {
		text += ", to shell " + cmp.Or(*shell, "none")
	}
	if store := list[0].Store; store != nil {
		text += ", to store " + cmp.Or(*store, "none")
	}
	return text
}

// unserved names the shells that these tenants' jobs now go to, and that have no
// worker. That is no refusal, since a directory is often filled before its shells start.
func (s *site) unserved(ctx context.Context, assignments []apiv1.Assignment) string {
	var warnings []string
	checked := map[string]bool{}
	for _, a := range assignments {
		if a.Shell == nil || checked[*a.Shell] || !s.hasJobs(*a.Shell) {
			continue
		}
		checked[*a.Shell] = true
		if err := s.Jobs.CheckServed(ctx, *a.Shell); err != nil {
			warnings = append(warnings, err.Error())
		}
	}
	return strings.Join(warnings, "; ")
}
