package server

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
)

const (
	defaultJobLease = 30 * time.Second
	maxJobOffer     = 32 << 20
)

func (j *jobControl) routeMiddleware() {
	jobRoute(j, huma.Operation{
		OperationID: "admit-job", Method: http.MethodPost, Path: "/v1/jobs/admit", MaxBodyBytes: maxJobOffer,
		Summary: "Judge a job for middleware, and take it if a rule says so",
	}, j.admit)
	jobRoute(j, huma.Operation{
		OperationID: "renew-job-leases", Method: http.MethodPost, Path: "/v1/jobs/leases/renew",
		Summary: "Keep the slots of jobs that still run",
	}, func(ctx context.Context, in *body[apiv1.JobLeases]) (*body[apiv1.LostJobLeases], error) {
		lost := []string{}
		for _, lease := range in.Body.Leases {
			if kept, err := j.engine.Renew(ctx, lease, leaseTime(in.Body.LeaseSeconds)); err != nil {
				return nil, err
			} else if !kept {
				lost = append(lost, lease)
			}
		}
		return &body[apiv1.LostJobLeases]{apiv1.LostJobLeases{Lost: lost}}, nil
	})
	jobRoute(j, huma.Operation{
		OperationID: "release-job-leases", Method: http.MethodPost, Path: "/v1/jobs/leases/release",
		Summary: "Free the slots of jobs that have ended",
	}, func(ctx context.Context, in *body[apiv1.JobLeases]) (*struct{}, error) {
		for _, lease := range in.Body.Leases {
			if err := j.engine.Free(ctx, lease); err != nil {
				return nil, err
			}
		}
		return &struct{}{}, nil
	})
}

func (j *jobControl) admit(ctx context.Context, in *body[apiv1.JobOffer]) (*body[apiv1.JobVerdict], error) {
	offer := in.Body
	// A job of another system could be held, but never given back.
	if system := j.node.cfg.Jobs.System; cmp.Or(offer.System, config.SystemSidekiq) != system {
		return nil, huma.Error422UnprocessableEntity("this server controls only " + system + " jobs, as jobs.system says")
	}
	rules := j.rules.Load()
	decision, err := j.engine.Admit(ctx, jobengine.Offer{
		System: offer.System, Job: jobs.Job{ID: offer.JID, Class: offer.Class, Tenant: offer.Tenant, Queue: offer.Queue},
		Payload: []byte(offer.Payload), Starting: offer.Phase == apiv1.PhaseRun, Lease: leaseTime(offer.LeaseSeconds),
		Token: offer.Token, Worker: offer.Worker,
	})
	verdict := apiv1.JobVerdict{Verdict: apiv1.VerdictHeld, Rule: decision.Rule, Action: string(decision.Action), Lease: decision.Lease}
	if decision.Run {
		verdict.Verdict = apiv1.VerdictRun
	} else if rule := cmp.Or(rules.Rule(decision.Rule), j.rules.Load().Rule(decision.Rule)); rule != nil && rule.Drop {
		verdict.Verdict = apiv1.VerdictDropped
	}
	return &body[apiv1.JobVerdict]{verdict}, err
}

func leaseTime(seconds float64) time.Duration {
	return cmp.Or(time.Duration(seconds*float64(time.Second)), defaultJobLease)
}
