package server

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/idlease"
)

func newMachineIDs(_ context.Context, n *node) (feature, error) {
	pools := idlease.New(n.state, time.Now)
	huma.Register(n.api, huma.Operation{
		OperationID: "acquire-machine-id", Method: http.MethodPost, Path: "/v1/machine-ids/acquire",
		Summary: "Lease a machine ID for spreading IDs, or extend a lease",
	}, func(ctx context.Context, in *body[apiv1.MachineLeaseRequest]) (*body[apiv1.MachineLease], error) {
		lease, err := pools.Acquire(ctx, in.Body)
		switch {
		case errors.Is(err, idlease.ErrFull):
			return nil, huma.Error409Conflict(err.Error())
		case errors.Is(err, idlease.ErrClockAhead):
			return nil, huma.Error422UnprocessableEntity(err.Error())
		}
		return &body[apiv1.MachineLease]{lease}, problem(err)
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "release-machine-id", Method: http.MethodPost, Path: "/v1/machine-ids/release",
		Summary: "Give back a machine ID, and the time that was not used",
	}, func(ctx context.Context, in *body[apiv1.MachineLease]) (*struct{}, error) {
		return &struct{}{}, problem(pools.Release(ctx, in.Body))
	})
	return feature{}, nil
}
