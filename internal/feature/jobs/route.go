package jobs

import (
	"context"
	"errors"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/web"
)

// withEngine runs what needs the engine, and gives its errors their status.
func withEngine[O any](j *Feature, do func() (O, error)) (out O, err error) {
	if !j.Controlled() {
		return out, huma.Error404NotFound("this node does not control jobs; add a jobs section to its configuration")
	}
	out, err = do()
	if err != nil {
		return out, problem(err)
	}
	return out, nil
}

// needsEngine is withEngine for a route's handler.
func needsEngine[I, O any](
	j *Feature, handler func(context.Context, *I) (O, error),
) func(context.Context, *I) (O, error) {
	return func(ctx context.Context, in *I) (O, error) {
		return withEngine(j, func() (O, error) { return handler(ctx, in) })
	}
}

var errSilent = errors.New("the jobs' Redis does not answer")

// routeReading is route for a handler that only reads. It may take long over many jobs, but
// unlike a worker, whoever asks is better off knowing that Redis is silent.
func routeReading[I, O any](j *Feature, op huma.Operation, handler func(context.Context, *I) (O, error)) {
	route(j, op, func(ctx context.Context, in *I) (O, error) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		go func() {
			for clock.Sleep(ctx, j.backend.Patience()) == nil {
				if !j.backend.Topology().Home().Up() {
					cancel(errSilent)
				}
			}
		}()
		out, err := handler(ctx, in)
		if err != nil && errors.Is(context.Cause(ctx), errSilent) {
			err = errSilent
		}
		return out, err
	})
}

func route[I, O any](j *Feature, op huma.Operation, handler func(context.Context, *I) (O, error)) {
	web.Route(j.env.Routes, op, needsEngine(j, handler))
}

func problem(err error) huma.StatusError {
	if known, ok := errors.AsType[huma.StatusError](err); ok {
		return known
	}
	if errors.Is(err, jobengine.ErrRefused) || errors.Is(err, intervention.ErrInvalid) {
		return huma.Error422UnprocessableEntity(err.Error())
	}
	return huma.Error503ServiceUnavailable(err.Error()) // the rest come from Redis or etcd
}
