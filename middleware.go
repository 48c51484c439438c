package heatsink

import (
	"context"
	"net/http"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// JobOffer is a job that middleware is about to "enqueue" or "run", as its Phase
// says: its System, Payload, Queue, Class, Tenant and JID. LeaseSeconds is how
// long a slot lasts unless renewed. Offers with one Token hold the job once.
type JobOffer = apiv1.JobOffer

// JobVerdict has the Verdict on an offer, "run", "held" or "dropped", and the Rule
// and Action behind it. Under a concurrency limit, "run" comes with a Lease.
type JobVerdict = apiv1.JobVerdict

// AdmitJob has the server judge a job, for middleware. Unless the verdict is
// "run", the server has taken the job, and the caller must neither run nor retry it.
func (c *Client) AdmitJob(ctx context.Context, offer JobOffer) (JobVerdict, error) {
	return call[JobVerdict](ctx, c, http.MethodPost, "/v1/jobs/admit", offer)
}

// RenewJobLeases makes slots last for ttl from now, and returns those that had run out.
func (c *Client) RenewJobLeases(ctx context.Context, ttl time.Duration, leases ...string) (lost []string, err error) {
	req := apiv1.JobLeases{Leases: leases, LeaseSeconds: ttl.Seconds()}
	reply, err := call[apiv1.LostJobLeases](ctx, c, http.MethodPost, "/v1/jobs/leases/renew", req)
	return reply.Lost, err
}

// ReleaseJobLeases frees the slots of jobs that have ended.
func (c *Client) ReleaseJobLeases(ctx context.Context, leases ...string) error {
	return c.do(ctx, http.MethodPost, "/v1/jobs/leases/release", apiv1.JobLeases{Leases: leases}, nil)
}
