// Package ids leases machine IDs to programs that make spreading IDs.
package ids

import (
	"context"
	"net/http"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/idlease"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/web"
)

// Serve adds the feature to a node.
func Serve(env feature.Env) {
	pools := idlease.New(env.State, time.Now)
	statuses := web.Statuses{
		idlease.ErrFull:       http.StatusConflict,
		idlease.ErrClockAhead: http.StatusUnprocessableEntity,
	}

	op := web.Op("POST /v1/machine-ids/acquire", "acquire-machine-id",
		"Lease a machine ID for spreading IDs, or extend a lease")
	type request = web.Body[apiv1.MachineLeaseRequest]
	web.Route(env.Routes, op, func(ctx context.Context, in *request) (apiv1.MachineLease, error) {
		lease, err := pools.Acquire(ctx, in.Body)
		return lease, statuses.Of(err)
	})

	op = web.Op("POST /v1/machine-ids/release", "release-machine-id",
		"Give back a machine ID, and the time that was not used")
	web.Action(env.Routes, op, func(ctx context.Context, in *web.Body[apiv1.MachineLease]) error {
		return pools.Release(ctx, in.Body)
	})
}
