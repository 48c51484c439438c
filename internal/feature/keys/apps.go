package keys

import (
	"context"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/web"
)

// serveApps takes the reports of programs that use the Go packages.
func (f *Feature) serveApps() {
	op := web.Op("POST /v1/reports", "report", "Report a program's hot keys and savings, for /v1/top")
	op.MaxBodyBytes = 4 << 20
	web.Action(f.env.Routes, op, func(_ context.Context, in *web.Body[apiv1.AppReport]) error {
		if err := f.apps.Add(time.Now(), in.Body); err != nil {
			return huma.Error429TooManyRequests(err.Error())
		}
		return nil
	})
	f.env.Life.Go(func(ctx context.Context) {
		for range clock.Ticks(ctx, fleet.Interval) {
			// The state logs a loss of etcd, and the next reports take these ones' place.
			if err := f.apps.Share(ctx, time.Now()); err != nil {
				f.env.Log.Debug("cannot pass on programs' reports", "error", err)
			}
		}
	})
}
