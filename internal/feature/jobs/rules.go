package jobs

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/autopilot"
	"github.com/heatsink/heatsink/internal/control/directory"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/jobrule"
	"github.com/heatsink/heatsink/internal/web"
	"github.com/heatsink/heatsink/jobs"
)

const (
	// ruleCheckTimeout bounds the search for a worker that serves a reroute.
	ruleCheckTimeout = 10 * time.Second
	// caveatsTimeout bounds the search for jobs that a new rule does not reach.
	caveatsTimeout = 3 * time.Second
)

// followRules puts the rules among the node's interventions in force, now and from now on.
func (j *Feature) followRules() {
	for _, kind := range jobrule.Kinds() {
		j.env.Interventions.Register(intervention.Kind{Name: kind, Check: j.checkRequest, Loosens: j.loosened})
	}
	j.rules.Store(new(jobs.Set))
	j.env.Interventions.Follow(func(active []apiv1.Intervention) {
		var rules []jobs.Rule
		for _, iv := range active {
			rule, err := j.ruleOf(iv)
			if err != nil {
				j.env.Log.Error("a job rule is not in force on this node", "id", iv.ID, "error", err)
				continue
			}
			rules = append(rules, rule)
		}
		set, _ := jobs.NewSet(rules...) // Parse has validated each
		j.rules.Store(set)
		j.engine.SetRules(set)
		j.ledger.follow(active)
	}, jobrule.Kinds()...)
}

// ruleOf parses a stored rule the first time that it is met.
func (j *Feature) ruleOf(iv apiv1.Intervention) (jobs.Rule, error) {
	if known := j.rules.Load().Rule(iv.ID); known != nil {
		return *known, nil
	}
	rule, err := jobrule.Parse(iv.Kind, iv.Target, iv.Params)
	rule.ID = iv.ID
	return rule, err
}

// checkRequest is for a rule that comes as a plain intervention.
func (j *Feature) checkRequest(req *apiv1.InterventionRequest) error {
	rule, err := jobrule.Parse(req.Kind, req.Target, req.Params)
	if err != nil {
		return err
	}
	canonical := jobrule.Request(rule)
	req.Target, req.Params = canonical.Target, canonical.Params
	return j.checkRule(context.Background(), rule)
}

// loosened returns the ID of a limit that a new one would lift from its jobs, since a job obeys only the most specific.
func (j *Feature) loosened(req apiv1.InterventionRequest) string {
	next, err := jobrule.Parse(req.Kind, req.Target, req.Params)
	if err != nil || next.Action != jobs.Limit {
		return ""
	}
	for _, r := range j.rules.Load().Rules() {
		shared := jobs.Job{Class: cmp.Or(next.Class, r.Class), Tenant: cmp.Or(next.Tenant, r.Tenant), Queue: r.Queue}
		slower := r.Adapt == "" && r.Concurrency == 0 && next.Rate > 0 && next.Rate < r.Rate
		fewer := r.Adapt == "" && r.Rate == 0 && next.Concurrency > 0 && next.Concurrency < r.Concurrency
		within := next.Adapt != "" && next.AtMost(r.Rate, r.Concurrency) == next
		if r.Action == jobs.Limit && r.Matches(shared) && !slower && !fewer && !within {
			return r.ID
		}
	}
	return ""
}

// checkRule refuses a rule that is not valid, or that names what is not there.
func (j *Feature) checkRule(ctx context.Context, rule jobs.Rule) error {
	stores := j.opts.Stores.Names()
	onWire := j.onWire() // middleware may name the tenant itself
	err := rule.Validate()
	switch {
	case err != nil:
	case (rule.Tenant != "" || rule.PerTenant) && onWire && !j.findsTenants.Load():
		err = errors.New("no job has a tenant, because jobs.tenant does not say where to find it")
	case rule.Adapt != "":
		err = directory.CheckPlace("store", &rule.Adapt, stores)
	case rule.Store != jobs.AutoStore:
		err = directory.CheckPlace("store", &rule.Store, stores)
	case len(stores) == 0:
		err = errors.New("this server has no stores configured, so there is none to wait for")
	}
	if err != nil {
		return huma.Error422UnprocessableEntity(err.Error())
	}
	ctx, cancel := context.WithTimeout(ctx, ruleCheckTimeout)
	defer cancel()
	return j.engine.Check(ctx, rule)
}

type listRulesInput struct {
	Matched bool `query:"matched" doc:"Add each rule's count, which is read from Redis."`
}

func (j *Feature) routeRules() {
	op := web.Op("GET /v1/jobs/rules", "list-job-rules", "List the job rules in force")
	routeReading(j, op, j.listRules)

	op = web.Op("POST /v1/jobs/rules", "create-job-rule", "Create a job rule, which is an intervention")
	op.DefaultStatus = http.StatusCreated
	route(j, op, func(ctx context.Context, in *web.Change[apiv1.JobRuleRequest]) (apiv1.Intervention, error) {
		return j.AddJobRule(ctx, in.Actor(), in.Body)
	})

	op = web.Op("POST /v1/jobs/rules/dry-run", "try-job-rule",
		"Show what a rule would match, in the queues and in recent traffic")
	op = web.OnlyReads(op)
	routeReading(j, op, j.previewRule)

	op = web.Op("GET /v1/jobs/top", "top-jobs", "Rank classes and tenants by their jobs")
	routeReading(j, op, func(ctx context.Context, _ *web.None) (apiv1.JobLoads, error) {
		loads, err := j.TopJobs(ctx)
		return apiv1.JobLoads{Jobs: loads}, err
	})
}

func (j *Feature) listRules(ctx context.Context, in *listRulesInput) (_ apiv1.JobRules, err error) {
	var matched map[string]int64
	if in.Matched {
		matched, err = j.engine.Matched(ctx)
	}
	list := []apiv1.ActiveJobRule{}
	for _, rule := range j.rules.Load().Rules() {
		list = append(list, apiv1.ActiveJobRule{
			ID: rule.ID, JobRule: jobrule.ToWire(rule), Matched: matched[rule.ID],
			Pace: autopilot.PaceText(j.engine.Pace(rule.ID)),
		})
	}
	return apiv1.JobRules{Rules: list}, err
}

// Matched returns how many jobs each rule has acted on, by its ID.
func (j *Feature) Matched(ctx context.Context) (map[string]int64, error) {
	return withEngine(j, func() (map[string]int64, error) { return j.engine.Matched(ctx) })
}

// AddJobRule puts a rule in force on every node.
func (j *Feature) AddJobRule(
	ctx context.Context, actor string, asked apiv1.JobRuleRequest,
) (apiv1.Intervention, error) {
	return withEngine(j, func() (apiv1.Intervention, error) {
		rule := jobrule.FromWire(asked.JobRule)
		if err := j.checkRule(ctx, rule); err != nil {
			return apiv1.Intervention{}, err
		}
		req := jobrule.Request(rule)
		req.Reason, req.ForSeconds = asked.Reason, asked.ForSeconds
		made, err := j.env.Interventions.CreateChecked(ctx, actor, req)
		if err == nil {
			made.Caveats = j.caveats(ctx, rule)
		}
		return made, err
	})
}

// caveats never fails, since the rule may be in force by now.
func (j *Feature) caveats(ctx context.Context, rule jobs.Rule) []string {
	ctx, cancel := context.WithTimeout(ctx, caveatsTimeout)
	defer cancel()
	caveats, err := j.engine.Caveats(ctx, rule)
	if err != nil {
		caveats = append(caveats, "Could not tell which jobs are beyond the rule: "+err.Error())
	}
	return caveats
}

// TryJobRule returns what a rule would match, in the queues and in recent traffic.
func (j *Feature) TryJobRule(ctx context.Context, asked apiv1.JobRule) ([]apiv1.JobLoad, error) {
	return withEngine(j, func() ([]apiv1.JobLoad, error) {
		rule := jobrule.FromWire(asked)
		if err := j.checkRule(ctx, rule); err != nil {
			return nil, err
		}
		return j.engine.DryRun(ctx, rule)
	})
}

func (j *Feature) previewRule(ctx context.Context, in *web.Body[apiv1.JobRule]) (apiv1.JobRulePreview, error) {
	loads, err := j.TryJobRule(ctx, in.Body)
	if err != nil {
		return apiv1.JobRulePreview{}, err
	}
	return apiv1.JobRulePreview{Jobs: loads, Caveats: j.caveats(ctx, jobrule.FromWire(in.Body))}, nil
}

// TopJobs ranks classes and tenants by their jobs.
func (j *Feature) TopJobs(ctx context.Context) ([]apiv1.JobLoad, error) {
	return withEngine(j, func() ([]apiv1.JobLoad, error) { return j.engine.Top(ctx) })
}
