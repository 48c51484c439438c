package jobs

import (
	"cmp"
	"context"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/web"
	"github.com/heatsink/heatsink/jobs"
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
		kept, err := j.engine.Renew(ctx, lease, leaseTime(in.Body.LeaseSeconds))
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
	offer := in.Body
	// A job of another system could be held, but never given back.
	if cmp.Or(offer.System, config.DefaultJobSystem) != j.cfg.System {
		refusal := "this server controls only " + j.cfg.System + " jobs, as jobs.system says"
		return apiv1.JobVerdict{}, huma.Error422UnprocessableEntity(refusal)
	}
	decision, err := j.engine.Admit(ctx, jobengine.Offer{
		Job:     jobs.Job{ID: offer.JID, Class: offer.Class, Tenant: offer.Tenant, Queue: offer.Queue},
		Payload: []byte(offer.Payload), Starting: offer.Phase == apiv1.PhaseRun, Lease: leaseTime(offer.LeaseSeconds),
		Token: offer.Token, Worker: offer.Worker,
	})
	verdict := apiv1.JobVerdict{
		Verdict: apiv1.VerdictHeld, Rule: decision.Rule, Action: string(decision.Action), Lease: decision.Lease,
	}
	if decision.Run {
		verdict.Verdict = apiv1.VerdictRun
	} else if decision.Dropped {
		verdict.Verdict = apiv1.VerdictDropped
	}
	return verdict, err
}

func leaseTime(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }
