package jobs

import (
	"cmp"
	"context"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/web"
)

const maxJobOffer = 32 << 20

func (j *Feature) routeMiddleware() {
	op := web.Op("POST /v1/jobs/admit", "admit-job", "Judge a job for middleware, and take it if a rule says so")
	op.MaxBodyBytes = maxJobOffer
	route(j, op, j.admit)
	route(j, web.Op("POST /v1/jobs/leases/renew", "renew-job-leases", "Keep the slots of jobs that still run"), j.renew)
	op = web.Op("POST /v1/jobs/leases/release", "release-job-leases", "Free the slots of jobs that have ended")
	huma.Register(j.env.Routes.API, op, needsEngine(j, j.release))
}

func (j *Feature) renew(ctx context.Context, in *web.Body[apiv1.JobLeases]) (apiv1.LostJobLeases, error) {
	out := apiv1.LostJobLeases{Lost: []string{}}
	for _, lease := range in.Body.Leases {
		kept, err := j.engine.Renew(ctx, lease, in.Body.LeaseSeconds)
		if err != nil {
			return out, err
		}
		if !kept {
			out.Lost = append(out.Lost, lease)
		}
	}
	return out, nil
}

func (j *Feature) release(ctx context.Context, in *web.Body[apiv1.JobLeases]) (*web.None, error) {
	for _, lease := range in.Body.Leases {
		if err := j.engine.Free(ctx, lease); err != nil {
			return nil, err
		}
	}
	return &web.None{}, nil
}

func (j *Feature) admit(ctx context.Context, in *web.Body[apiv1.JobOffer]) (apiv1.JobVerdict, error) {
	// A job of another system could be held, but never given back.
	if cmp.Or(in.Body.System, config.DefaultJobSystem) != j.cfg.System {
		refusal := "this server controls only " + j.cfg.System + " jobs, as jobs.system says"
		return apiv1.JobVerdict{}, huma.Error422UnprocessableEntity(refusal)
	}
	return j.engine.Admit(ctx, in.Body)
}
