package heatsink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

type (
	// JobRule matches jobs by Class, Tenant and Queue, and takes an Action on
	// them. Its fields are those of package jobs' Rule, which describes them.
	JobRule = apiv1.JobRule
	// ActiveJobRule is a JobRule in force, with its ID and the count of jobs Matched.
	ActiveJobRule = apiv1.ActiveJobRule
	// JobLoad is the jobs of one Class and Tenant: their Rate a second, how many
	// were Enqueued and the Failures in the last minute, the Backlog, and those Held.
	JobLoad = apiv1.JobLoad
	// JobRulePreview has the Jobs that a rule would match, and Caveats about those that it would not reach.
	JobRulePreview = apiv1.JobRulePreview
	// JobFilter picks held jobs by Class, which may be a pattern, Tenant, Queue,
	// Rule and State: "quarantined", "parked" or "outbound". An empty field picks any.
	JobFilter = apiv1.JobFilter
	// HeldJobs has a Total, the Groups that make it up, and a Warning if some may be missing.
	HeldJobs = apiv1.HeldJobs
	// JobLocations has the Locations of a job, and a Warning if some may be missing.
	JobLocations = apiv1.JobLocations
	// JobProgress counts the jobs that are Done and Skipped, of a Total.
	JobProgress = apiv1.JobProgress
)

// AddJobRule creates a rule, in place of any with the same action, class, tenant,
// queue and store. It is an intervention, which ends after lasts or, if that is
// zero, at [Client.Undo].
func (c *Client) AddJobRule(
	ctx context.Context, rule JobRule, reason string, lasts time.Duration,
) (Intervention, error) {
	req := apiv1.JobRuleRequest{JobRule: rule, Reason: reason, ForSeconds: lasts.Seconds()}
	return call[Intervention](ctx, c, http.MethodPost, "/v1/jobs/rules", req)
}

// TryJobRule returns what a rule would match, in the queues and in recent traffic. It changes nothing.
func (c *Client) TryJobRule(ctx context.Context, rule JobRule) ([]JobLoad, error) {
	preview, err := c.PreviewJobRule(ctx, rule)
	return preview.Jobs, err
}

// PreviewJobRule is [Client.TryJobRule], and also says which jobs the rule would not reach.
func (c *Client) PreviewJobRule(ctx context.Context, rule JobRule) (JobRulePreview, error) {
	return call[JobRulePreview](ctx, c, http.MethodPost, "/v1/jobs/rules/dry-run", rule)
}

// JobRules lists the rules in force, oldest first, without their counts. It is cheap enough to poll.
func (c *Client) JobRules(ctx context.Context) ([]ActiveJobRule, error) {
	list, err := call[apiv1.JobRules](ctx, c, http.MethodGet, "/v1/jobs/rules", nil)
	return list.Rules, err
}

// CountedJobRules is [Client.JobRules] with the counts, which the server reads from Redis.
func (c *Client) CountedJobRules(ctx context.Context) ([]ActiveJobRule, error) {
	list, err := call[apiv1.JobRules](ctx, c, http.MethodGet, "/v1/jobs/rules?matched=true", nil)
	return list.Rules, err
}

// TopJobs ranks classes and tenants, the heaviest first.
func (c *Client) TopJobs(ctx context.Context) ([]JobLoad, error) {
	list, err := call[apiv1.JobLoads](ctx, c, http.MethodGet, "/v1/jobs/top", nil)
	return list.Jobs, err
}

// HeldJobs counts the jobs that rules hold.
func (c *Client) HeldJobs(ctx context.Context, f JobFilter) (HeldJobs, error) {
	query := url.Values{
		"class": {f.Class}, "tenant": {f.Tenant}, "queue": {f.Queue}, "rule": {f.Rule}, "state": {f.State},
		"no_tenant": {strconv.FormatBool(f.NoTenant)},
	}
	return call[HeldJobs](ctx, c, http.MethodGet, "/v1/jobs/held?"+query.Encode(), nil)
}

// FindJob says where the job with an ID is, and which rule put it there.
func (c *Client) FindJob(ctx context.Context, jid string) (JobLocations, error) {
	return call[JobLocations](ctx, c, http.MethodGet, "/v1/jobs/find?jid="+url.QueryEscape(jid), nil)
}

// ReplayJobs puts quarantined jobs back in their queues, at a rate a second or,
// if that is zero, at once. It takes as long as it must; if ctx ends it stops, and
// another call carries on. report, unless nil, hears how far it has come.
func (c *Client) ReplayJobs(
	ctx context.Context, f JobFilter, rate float64, report func(JobProgress),
) (JobProgress, error) {
	return c.follow(ctx, "/v1/jobs/replay", apiv1.JobReplay{JobFilter: f, JobPace: apiv1.JobPace{Rate: rate}}, report)
}

// StopReplay stops a replay on any node. [Client.HeldJobs] lists them. What it has yet to return stays held.
func (c *Client) StopReplay(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodDelete, "/v1/jobs/replays/"+url.PathEscape(id), nil, nil)
}

// PurgeJobs deletes held jobs for good: quarantined ones, unless f names another
// state. A filter that would pick them all is refused unless all is set.
func (c *Client) PurgeJobs(ctx context.Context, f JobFilter, all bool, report func(JobProgress)) (JobProgress, error) {
	return c.follow(ctx, "/v1/jobs/purge", apiv1.JobPurge{JobFilter: f, All: all}, report)
}

// EvacuateJobs is [Client.ReplayJobs] for every held job, so that Heatsink can
// be removed. It is refused while any rule is in force.
func (c *Client) EvacuateJobs(ctx context.Context, rate float64, report func(JobProgress)) (JobProgress, error) {
	return c.follow(ctx, "/v1/jobs/evacuate", apiv1.JobPace{Rate: rate}, report)
}

// follow starts long work and reads its progress to the end. It returns the last figures, even with an error.
func (c *Client) follow(
	ctx context.Context, path string, in any, report func(JobProgress),
) (last JobProgress, err error) {
	reply, err := c.send(ctx, http.MethodPost, path, in)
	if err != nil {
		return last, err
	}
	defer func() { _ = reply.Close() }()
	for lines := json.NewDecoder(reply); !last.Finished; {
		var next JobProgress
		if err := lines.Decode(&next); err != nil {
			return last, fmt.Errorf("the reply from %s broke off: %w", c.base, err)
		}
		last = next
		if last.Error != "" {
			return last, errors.New(last.Error)
		}
		if report != nil {
			report(last)
		}
	}
	return last, nil
}
