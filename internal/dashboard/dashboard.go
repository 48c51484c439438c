// Package dashboard draws the page at /. Views are HTML made here from a node's
// answers; the page's script fetches one each second and changes what differs.
package dashboard

import (
	"bytes"
	"context"
	"embed"
	"html/template"
	"net/url"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
)

//go:embed static templates
var files embed.FS

// Node is all that the page can ask of a node. An error with the status 404 means that it does not run the feature.
type Node struct {
	Fleet interface {
		Partial(context.Context) string
	}
	Keys interface {
		Top(ctx context.Context, sort string, limit int) (apiv1.Top, error)
		Moves(context.Context) (apiv1.Moves, error)
	}
	Tenants interface {
		Tenants(ctx context.Context, sort string, limit int) (apiv1.Tenants, error)
		Shells(context.Context) (apiv1.Shells, error)
	}
	Stores interface {
		Stores(context.Context) ([]apiv1.Store, error)
	}
	Jobs interface {
		TopJobs(context.Context) ([]apiv1.JobLoad, error)
		HeldJobs(context.Context) (apiv1.HeldJobs, error)
		Matched(context.Context) (map[string]int64, error)
		TryJobRule(context.Context, apiv1.JobRule) ([]apiv1.JobLoad, error)
		AddJobRule(ctx context.Context, actor string, req apiv1.JobRuleRequest) (apiv1.Intervention, error)
	}
	Queries interface {
		SQLTop(ctx context.Context, store, by string) (apiv1.SQLTop, error)
		SQLLoad(ctx context.Context, store, by string) (apiv1.SQLLoad, error)
		TryCancelRule(context.Context, apiv1.CancelRule) (apiv1.SQLTrial, error)
	}
	Incidents interface {
		Incidents(context.Context) (apiv1.Incidents, error)
	}
	Interventions interface {
		Active(kinds ...string) []apiv1.Intervention
		Search(apiv1.HistoryQuery) apiv1.History
		Create(ctx context.Context, actor string, req apiv1.InterventionRequest) (apiv1.Intervention, error)
	}
}

// The page ranks everything by requests.
const byRequests = "requests"

// A Dashboard is safe for concurrent use.
type Dashboard struct {
	node      Node
	templates *template.Template
	feeds     feeds
	heat      heatHistory
	patience  time.Duration
}

// New returns the dashboard of a node.
func New(node Node) *Dashboard {
	parsed := template.Must(template.New("").Funcs(functions()).ParseFS(files, "templates/*.html"))
	return &Dashboard{node: node, templates: parsed, patience: viewPatience}
}

// Run records the shards' load until ctx ends, so that the heat map has a past when someone opens it.
func (d *Dashboard) Run(ctx context.Context) {
	for range clock.Ticks(ctx, heatStep) {
		top, _ := d.node.Keys.Top(ctx, byRequests, 1) // a failure leaves a gap
		d.heat.add(top.Shards)
	}
}

// View renders the named view. With fresh in the query, it shows every change made before the call.
func (d *Dashboard) View(ctx context.Context, name string, query url.Values) ([]byte, error) {
	if d.templates.Lookup("view:"+name) == nil {
		return nil, huma.Error404NotFound("the dashboard has no such view")
	}
	v := d.newView(ctx, query)
	body, err := d.render("view:"+name, v)
	if err != nil {
		return nil, err
	}
	frame, err := d.render("frame", v)
	return append(body, frame...), err
}

func (d *Dashboard) render(name string, data any) ([]byte, error) {
	var html bytes.Buffer
	err := d.templates.ExecuteTemplate(&html, name, data)
	return html.Bytes(), err
}
