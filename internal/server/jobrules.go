package server

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/directory"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
)

// ruleCheckTimeout bounds the search for a worker that serves a reroute.
const ruleCheckTimeout = 10 * time.Second

// followRules puts the rules among the node's interventions in force, now and from now on.
func (j *jobControl) followRules() {
	kinds := []string{string(jobs.Quarantine), string(jobs.Reroute), string(jobs.Postpone), string(jobs.Limit)}
	for _, kind := range kinds {
		j.node.interventions.Register(intervention.Kind{Name: kind, Check: func(req *apiv1.InterventionRequest) error {
			rule, err := ruleOf(req.Kind, req.Target, req.Params)
			if err != nil {
				return err
			}
			req.Target, req.Params = recordOf(rule)
			ctx, cancel := context.WithTimeout(context.Background(), ruleCheckTimeout)
			defer cancel()
			return j.checkRule(ctx, rule)
		}})
	}
	j.node.interventions.Follow(func(active []apiv1.Intervention) {
		var rules []jobs.Rule
		for _, iv := range active {
			rule, err := ruleOf(iv.Kind, iv.Target, iv.Params)
			if err != nil {
				j.node.log.Error("a job rule is not in force on this node", "id", iv.ID, "error", err)
				continue
			}
			rule.ID = iv.ID
			rules = append(rules, rule)
		}
		set, _ := jobs.NewSet(rules...) // ruleOf has validated each
		j.rules.Store(set)
		j.engine.SetRules(set)
	}, kinds...)
}

// placeTenants is [jobengine.Engine.Place], on a node that controls jobs.
func (j *jobControl) placeTenants(shells, parked map[string]string) {
	if j.engine != nil {
		j.engine.Place(shells, parked)
	}
}

// checkRule refuses a valid rule that names what is not there.
func (j *jobControl) checkRule(ctx context.Context, rule jobs.Rule) error {
	cfg, stores := j.node.cfg.Jobs, j.tenants.places.Load().Stores
	onWire := cfg.Listen != "" || cfg.Redis.IsZero() // middleware may name the tenant itself
	var err error
	switch {
	case (rule.Tenant != "" || rule.PerTenant) && onWire && !j.findsTenants.Load():
		err = errors.New("no job has a tenant, because jobs.tenant does not say where to find it")
	case rule.Store != jobs.AutoStore:
		err = directory.CheckPlace("store", &rule.Store, stores)
	case len(stores) == 0:
		err = errors.New("this server has no stores configured, so there is none to wait for")
	}
	if err != nil {
		return huma.Error422UnprocessableEntity(err.Error())
	}
	return j.engine.Check(ctx, rule)
}

// jobRoute serves an operation that needs the engine, and gives its errors their status.
func jobRoute[I, O any](j *jobControl, op huma.Operation, handler func(context.Context, *I) (*O, error)) {
	huma.Register(j.node.api, op, func(ctx context.Context, in *I) (*O, error) {
		if j.engine == nil {
			return nil, huma.Error404NotFound("this node does not control jobs; add a jobs section to its configuration")
		}
		out, err := handler(ctx, in)
		if err != nil {
			return nil, jobProblem(err)
		}
		return out, nil
	})
}

func jobProblem(err error) huma.StatusError {
	if known, ok := errors.AsType[huma.StatusError](err); ok {
		return known
	}
	if errors.Is(err, jobengine.ErrRefused) {
		return huma.Error422UnprocessableEntity(err.Error())
	}
	return huma.Error503ServiceUnavailable(err.Error()) // the rest come from Redis
}

type listRulesInput struct {
	Matched bool `query:"matched" doc:"Add each rule's count, which is read from Redis."`
}

type addRuleInput struct {
	Caller
	Body apiv1.JobRuleRequest
}

func (j *jobControl) routeRules() {
	jobRoute(j, huma.Operation{
		OperationID: "list-job-rules", Method: http.MethodGet, Path: "/v1/jobs/rules", Summary: "List the job rules in force",
	}, j.listRules)
	jobRoute(j, huma.Operation{
		OperationID: "create-job-rule", Method: http.MethodPost, Path: "/v1/jobs/rules",
		Summary: "Create a job rule, which is an intervention", DefaultStatus: http.StatusCreated,
	}, j.addRule)
	jobRoute(j, huma.Operation{
		OperationID: "try-job-rule", Method: http.MethodPost, Path: "/v1/jobs/rules/dry-run",
		Summary: "Show what a rule would match, in the queues and in recent traffic",
	}, j.tryRule)
	jobRoute(j, huma.Operation{
		OperationID: "top-jobs", Method: http.MethodGet, Path: "/v1/jobs/top", Summary: "Rank classes and tenants by their jobs",
	}, func(ctx context.Context, _ *struct{}) (*body[apiv1.JobLoads], error) {
		return loadsToWire(j.engine.Top(ctx))
	})
}

func (j *jobControl) listRules(ctx context.Context, in *listRulesInput) (_ *body[apiv1.JobRules], err error) {
	var matched map[string]int64
	if in.Matched {
		matched, err = j.engine.Matched(ctx)
	}
	list := []apiv1.ActiveJobRule{}
	for _, rule := range j.rules.Load().Rules() {
		list = append(list, apiv1.ActiveJobRule{ID: rule.ID, JobRule: ruleToWire(rule), Matched: matched[rule.ID]})
	}
	return &body[apiv1.JobRules]{apiv1.JobRules{Rules: list}}, err
}

func (j *jobControl) addRule(ctx context.Context, in *addRuleInput) (*body[apiv1.Intervention], error) {
	made, err := j.createRule(ctx, in.actor(), in.Body)
	return &body[apiv1.Intervention]{made}, problem(err)
}

// createRule puts a rule in force on every node.
func (j *jobControl) createRule(ctx context.Context, actor string, asked apiv1.JobRuleRequest) (apiv1.Intervention, error) {
	rule := ruleFromWire(asked.JobRule)
	if err := rule.Validate(); err != nil {
		return apiv1.Intervention{}, huma.Error422UnprocessableEntity(err.Error())
	}
	req := ruleRequest(rule)
	req.Reason, req.ForSeconds = asked.Reason, asked.ForSeconds
	return j.node.interventions.Create(ctx, actor, req)
}

func (j *jobControl) tryRule(ctx context.Context, in *body[apiv1.JobRule]) (*body[apiv1.JobLoads], error) {
	rule := ruleFromWire(in.Body)
	if err := rule.Validate(); err != nil {
		return nil, huma.Error422UnprocessableEntity(err.Error())
	}
	if err := j.checkRule(ctx, rule); err != nil {
		return nil, err
	}
	return loadsToWire(j.engine.DryRun(ctx, rule))
}

func loadsToWire(loads []jobengine.Load, err error) (*body[apiv1.JobLoads], error) {
	list := make([]apiv1.JobLoad, len(loads))
	for i, l := range loads {
		list[i] = apiv1.JobLoad{
			Class: l.Class, Tenant: l.Tenant, Rate: l.Rate, Enqueued: l.Enqueued, Failures: l.Failures, Backlog: l.Backlog, Held: l.Held,
		}
	}
	return &body[apiv1.JobLoads]{apiv1.JobLoads{Jobs: list}}, err
}
