package server

import (
	"context"
	"net/http"
	"net/url"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// Caller is embedded in the input of an operation that records who called it.
type Caller struct {
	Actor string `header:"Heatsink-Actor" default:"api" doc:"Who is acting, percent-encoded, for the history."`
}

func (c Caller) actor() string {
	if name, err := url.PathUnescape(c.Actor); err == nil {
		return name
	}
	return c.Actor
}

type createInterventionInput struct {
	Caller
	Body apiv1.InterventionRequest
}

type undoInterventionInput struct {
	Caller
	ID string `path:"id"`
}

func newInterventions(_ context.Context, n *node) (feature, error) {
	registry := n.interventions
	huma.Register(n.api, huma.Operation{
		OperationID: "list-interventions", Method: http.MethodGet, Path: "/v1/interventions",
		Summary: "List the interventions in force",
	}, func(context.Context, *struct{}) (*body[apiv1.Interventions], error) {
		return &body[apiv1.Interventions]{apiv1.Interventions{Interventions: registry.Active()}}, nil
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "create-intervention", Method: http.MethodPost, Path: "/v1/interventions",
		Summary: "Create an intervention, in place of any with the same kind and target", DefaultStatus: http.StatusCreated,
	}, func(ctx context.Context, in *createInterventionInput) (*body[apiv1.Intervention], error) {
		made, err := registry.Create(ctx, in.actor(), in.Body)
		return &body[apiv1.Intervention]{made}, problem(err)
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "undo-intervention", Method: http.MethodDelete, Path: "/v1/interventions/{id}",
		Summary: "Undo an intervention",
	}, func(ctx context.Context, in *undoInterventionInput) (*body[apiv1.Intervention], error) {
		undone, err := registry.Undo(ctx, in.actor(), in.ID)
		return &body[apiv1.Intervention]{undone}, problem(err)
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "list-history", Method: http.MethodGet, Path: "/v1/history",
		Summary: "List who lately did what, newest first",
	}, func(context.Context, *struct{}) (*body[apiv1.History], error) {
		return &body[apiv1.History]{apiv1.History{Events: registry.History()}}, nil
	})

	n.metrics.MustRegister(collectFunc(func(s *samples) {
		for kind, count := range registry.Counts() {
			s.gauge("heatsink_interventions", "Interventions in force.", float64(count), "kind", kind)
		}
	}))
	return feature{run: func(ctx context.Context) error {
		registry.Run(ctx)
		return nil
	}}, nil
}
