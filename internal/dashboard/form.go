package dashboard

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/jobrule"
	"github.com/heatsink/heatsink/jobs"
)

// An order is the intervention that the page's form asks for.
type order struct {
	apiv1.InterventionRequest
	// Rule stands in for the params of a job rule.
	Rule   *apiv1.JobRule
	Rate   config.Rate
	Cancel *apiv1.CancelRule
}

func refuse(format string, args ...any) error {
	return huma.Error422UnprocessableEntity(fmt.Sprintf(format, args...))
}

// readOrder reads what only a form has. The node judges the rest.
func readOrder(form url.Values) (o order, err error) {
	field := func(key string) string { return strings.TrimSpace(form.Get(key)) }
	name := func(key string) string { return readName(form.Get(key)) }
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
		o.Target = apiv1.EscapeKey(name("key"))
	case apiv1.KindCap:
		o.Target, o.Params = apiv1.EscapeKey(name("tenant")), map[string]string{"rate": field("rate")}
	case apiv1.KindCancel:
		o.Cancel, err = readCancel(form)
		if err != nil {
			return o, err
		}
		req := o.Cancel.Request()
		o.Target, o.Params = req.Target, req.Params
	case apiv1.KindDeny:
		app, store, _ := strings.Cut(form.Get("app"), "/")
		o.Target = strings.TrimSuffix(readName(app)+"/"+readName(store), "/")
	case string(jobs.Quarantine), string(jobs.Reroute), string(jobs.Postpone), string(jobs.Limit), string(jobs.Fair):
		o.Rule = &apiv1.JobRule{
			Action: o.Kind, Class: name("class"), Tenant: name("tenant"), Queue: name("queue"), All: form.Has("all"),
			ToQueue: field("to"), Shell: field("shell"), Store: field("store"),
			Rate: float64(o.Rate), PerTenant: form.Has("per_tenant"), NoTenant: form.Has("no_tenant"),
		}
		if !o.Rule.All && jobrule.AnyClass(o.Rule.Class) && o.Rule.Tenant+o.Rule.Queue == "" {
			return o, refuse("the rule would match every job: name a class, tenant or queue, or tick that you mean it")
		}
		o.Target = jobrule.Request(jobrule.FromWire(*o.Rule)).Target
		if text := field("concurrency"); text != "" {
			o.Rule.Concurrency, err = strconv.Atoi(text)
			if err != nil || o.Rule.Concurrency < 1 {
				return o, refuse("the concurrency must be a whole number above zero")
			}
		}
	default:
		return o, refuse("%.40q is not a kind of intervention that the page creates", o.Kind)
	}
	if o.Target == "" && o.Kind != apiv1.KindBypass {
		return o, refuse("name what it should act on")
	}
	return o, nil
}

// readName drops the blanks around a name, which come with copying. One that is part of the name is written \x20.
func readName(text string) string { return apiv1.UnescapeKey(strings.TrimFunc(text, blank)) }

func blank(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

// writeName returns the text that readName turns into a name.
func writeName(name string) string { return showEdges(apiv1.EscapeKey(name)) }

// showEdges makes a space at either end of a printable name visible.
func showEdges(name string) string {
	if rest, ok := strings.CutPrefix(name, " "); ok {
		name = `\x20` + rest
	}
	if rest, ok := strings.CutSuffix(name, " "); ok {
		name = rest + `\x20`
	}
	return name
}

// checkWait is how long a confirmation waits to learn whether anything matches.
const checkWait = time.Second

// Create makes the intervention that a form describes, and says so.
func (d *Dashboard) Create(ctx context.Context, actor string, form url.Values) ([]byte, error) {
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
	ctx, cancel := context.WithTimeout(ctx, checkWait)
	defer cancel()
	done := struct {
		apiv1.Intervention
		Idle string
	}{Intervention: made}
	if p, err := d.preview(ctx, o); err == nil {
		done.Idle = p.Idle
	}
	return d.render("created", done)
}

// readCancel reads the fields of a cancel rule.
func readCancel(form url.Values) (*apiv1.CancelRule, error) {
	name := func(key string) string { return readName(form.Get(key)) }
	rule := &apiv1.CancelRule{
		Store: name("sql_store"), Job: name("job"), Tenant: name("tenant"), Query: name("query"),
		Idle: form.Has("idle"), Loops: form.Has("loops"),
	}
	if strings.Trim(rule.Job, "*?")+rule.Tenant+rule.Query == "" && !rule.Idle {
		return nil, refuse("the rule would match every statement: name a job, a tenant or a query")
	}
	if text := name("after"); text != "" {
		after, err := time.ParseDuration(text)
		if err != nil || after <= 0 {
			return nil, refuse("the age must be like 5s or 1m")
		}
		rule.AfterSeconds = after.Seconds()
	}
	return rule, nil
}
