// Package interventions lists, creates and undoes interventions of every kind.
package interventions

import (
	"cmp"
	"context"
	"net/http"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/web"
)

// Serve adds the feature to a node.
func Serve(env feature.Env) {
	registry := env.Interventions
	env.Life.Go(registry.Run)
	env.Metrics.Add(func(s feature.Scrape) {
		for kind, count := range registry.Counts() {
			s.Gauge("interventions", "Interventions in force.", float64(count), "kind", kind)
		}
	})

	op := web.Op("GET /v1/interventions", "list-interventions", "List the interventions in force")
	web.Route(env.Routes, op, func(context.Context, *web.None) (apiv1.Interventions, error) {
		return apiv1.Interventions{Interventions: registry.Active()}, nil
	})

	op = web.Op("POST /v1/interventions", "create-intervention",
		"Create an intervention, in place of any with the same kind and target")
	op.DefaultStatus = http.StatusCreated
	type request = web.Change[apiv1.InterventionRequest]
	web.Route(env.Routes, op, func(ctx context.Context, in *request) (apiv1.Intervention, error) {
		in.Body.Reason = cmp.Or(in.Body.Reason, in.Reason())
		return registry.Create(ctx, in.Actor(), in.Body)
	})

	op = web.Op("DELETE /v1/interventions/{id}", "undo-intervention", "Undo an intervention")
	web.Route(env.Routes, op, func(ctx context.Context, in *undoInput) (apiv1.Intervention, error) {
		return registry.End(ctx, intervention.Ending{
			ID: in.ID, Actor: in.Actor(), Reason: in.Reason(), Restore: in.Restore,
		})
	})

	op = web.Op("GET /v1/history", "list-history", "List who did what, newest first")
	web.Route(env.Routes, op, func(_ context.Context, in *apiv1.HistoryQuery) (apiv1.History, error) {
		return registry.Search(*in), nil
	})
}

type undoInput struct {
	web.ChangeByID
	Restore bool `query:"restore" doc:"Bring back what it replaced. That also works after a plain undo."`
}
