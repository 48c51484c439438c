package throttle

import (
	"context"
	"errors"
	"net"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/throttler"
	"github.com/heatsink/heatsink/internal/throttler/freno"
	"github.com/heatsink/heatsink/internal/web"
)

func (f *Feature) routeFreno(env feature.Env, cfg *config.Config) {
	toRead, toChange := web.Reads, web.Changes
	if cfg.Freno.OpenAdmin {
		toRead, toChange = web.Open, web.ChangesOpenly
		env.Log.Warn("whoever can reach this node may deny apps and skip hosts, as Freno's routes are open")
	}
	if len(cfg.FrenoStores) > 0 && cfg.HTTP.Loopback() {
		_, port, _ := net.SplitHostPort(string(cfg.HTTP))
		env.Log.Warn("unlike Freno, this node listens on loopback only; for remote clients, add --http 0.0.0.0:" +
			port + " and set a token in HEATSINK_TOKEN, which checks do not need to send")
	}
	env.Routes.Intercept(func(next http.Handler) http.Handler {
		return freno.NewHandler(freno.Options{
			Throttler: f.Throttler, Interventions: env.Interventions, Sync: env.State.Sync, Node: env.Name, Next: next,
			TokenName:    func(r *http.Request) string { return web.HolderOf(r.Context()).Name },
			GuardReads:   func(h http.Handler) http.Handler { return env.Routes.Protect(toRead, h) },
			GuardChanges: func(h http.Handler) http.Handler { return env.Routes.Protect(toChange, h) },
		})
	})
}

func (f *Feature) route(r *web.Router) {
	op := web.Op("GET /v1/stores", "list-stores", "List the stores that the throttler watches, and who waits for them")
	web.Route(r, op, func(ctx context.Context, _ *web.None) (apiv1.Stores, error) {
		stores, err := f.Stores(ctx)
		return apiv1.Stores{Stores: stores}, err
	})

	op = web.Op("GET /v1/stores/{store}/check", "check-store",
		"Ask whether an app may write to a store now; a refusal is a 200 with ok false")
	op.Security = web.NoToken()
	web.Route(r, op, f.check)
}

type checkInput struct {
	Store string `path:"store"`
	App   string `query:"app" required:"true"`
	Low   bool   `query:"low" doc:"Check at low priority."`
	Read  bool   `query:"read" doc:"Only ask how the store is: the check is not paced, and counts as no work."`

	from string
}

func (in *checkInput) Resolve(ctx huma.Context) []error {
	in.from = freno.CallerAddress(ctx.Header("X-Forwarded-For"), ctx.RemoteAddr())
	return nil
}

func (f *Feature) check(_ context.Context, in *checkInput) (apiv1.Verdict, error) {
	v, err := f.Check(throttler.Request{
		App: in.App, Store: in.Store, From: in.from, Low: in.Low, Read: in.Read,
	})
	switch {
	case errors.Is(err, throttler.ErrNoStore):
		return apiv1.Verdict{}, huma.Error404NotFound(err.Error())
	case err != nil:
		return apiv1.Verdict{}, huma.Error422UnprocessableEntity(err.Error())
	}
	return apiv1.Verdict{
		OK: v.Outcome == throttler.OK, Outcome: v.Outcome.String(), Reason: v.Reason(),
		Signal: v.Signal, Host: v.Host, Value: v.Value, Threshold: v.Threshold, WaitSeconds: v.Wait.Seconds(),
	}, nil
}
