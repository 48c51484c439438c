package dashboard

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/jobs"
)

// An order is the intervention that the page's form asks for.
type order struct {
	apiv1.InterventionRequest
	// Rule stands in for the target and params of a job rule.
	Rule *apiv1.JobRule
	Rate config.Rate
}

func refuse(format string, args ...any) error {
	return huma.Error422UnprocessableEntity(fmt.Sprintf(format, args...))
}

// readOrder reads what only a form has. The node judges the rest.
func readOrder(form url.Values) (o order, err error) {
	field := func(key string) string { return strings.TrimSpace(form.Get(key)) }
	// Names are not trimmed: "acme " is another tenant than "acme".
	name := form.Get
	o.Kind, o.Reason = field("kind"), field("reason")
	if text := field("for"); text != "" {
		lasts, err := time.ParseDuration(text)
		o.ForSeconds = lasts.Seconds()
		if err != nil || lasts <= 0 {
			return o, refuse("the duration must be like 10m or 2h; leave it empty to last until undone")
		}
	}
	if text := field("rate"); text != "" || o.Kind == apiv1.KindCap {
		if err := o.Rate.UnmarshalText([]byte(text)); err != nil {
			return o, refuse("the rate %v", err)
		}
	}

	switch o.Kind {
	case apiv1.KindBypass:
	case apiv1.KindPin, apiv1.KindExclude:
		o.Target = apiv1.Printable(name("key"))
	case apiv1.KindCap:
		o.Target, o.Params = apiv1.Printable(name("tenant")), map[string]string{"rate": field("rate")}
	case apiv1.KindDeny:
		o.Target = name("app")
	case string(jobs.Quarantine), string(jobs.Reroute), string(jobs.Postpone), string(jobs.Limit):
		o.Rule = &apiv1.JobRule{
			Action: o.Kind, Class: name("class"), Tenant: name("tenant"), Queue: name("queue"), All: form.Has("all"),
			ToQueue: field("to"), Shell: field("shell"), Store: field("store"),
			Rate: float64(o.Rate), PerTenant: form.Has("per_tenant"),
		}
		if text := field("concurrency"); text != "" {
			o.Rule.Concurrency, err = strconv.Atoi(text)
			if err != nil || o.Rule.Concurrency < 1 {
				return o, refuse("the concurrency must be a whole number above zero")
			}
		}
	default:
		return o, refuse("%.40q is not a kind of intervention that the page creates", o.Kind)
	}
	return o, nil
}

// Create makes the intervention that a form describes, and says so.
func (d *Dashboard) Create(ctx context.Context, form url.Values) ([]byte, error) {
	o, err := readOrder(form)
	if err != nil {
		return nil, err
	}
	var made apiv1.Intervention
	if o.Rule != nil {
		req := apiv1.JobRuleRequest{JobRule: *o.Rule, Reason: o.Reason, ForSeconds: o.ForSeconds}
		made, err = d.node.Jobs.AddJobRule(ctx, actor, req)
	} else {
		made, err = d.node.Interventions.Create(ctx, actor, o.InterventionRequest)
	}
	if err != nil {
		return nil, err
	}
	return d.render("created", made)
}
