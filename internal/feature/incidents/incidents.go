// Package incidents runs autopilot on a node, and serves the incidents that it opens.
package incidents

import (
	"context"
	"net/http"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/autopilot"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/notify"
	"github.com/heatsink/heatsink/internal/web"
)

// Feature is a node's autopilot.
type Feature struct {
	pilot    *autopilot.Pilot
	notifier *notify.Notifier
}

// New adds the feature to a node. Each sample is taken from the sources in order.
func New(env feature.Env, cfg *config.Config, sources ...autopilot.Source) *Feature {
	f := &Feature{pilot: autopilot.New(autopilot.Options{
		Store: env.State, Interventions: env.Interventions, Node: env.ID, Logger: env.Log, Sources: sources,
	})}
	f.notifier = notify.New(notify.Options{
		Store: env.State, Logger: env.Log, Leads: f.pilot.Leads, History: env.Interventions.Search,
		Incidents: func() []apiv1.Incident { return f.pilot.Incidents().Incidents },
	})
	env.Interventions.RelateBy(f.pilot.NamedIn)
	f.configure(cfg)
	f.route(env.Routes)
	env.Metrics.Add(f.collect)
	env.Life.OnReload(func(next *config.Config) (func(), error) { return func() { f.configure(next) }, nil })
	env.Life.Go(f.pilot.Run)
	env.Life.Go(f.notifier.Run)
	return f
}

func (f *Feature) configure(cfg *config.Config) {
	c := cfg.Incidents
	f.pilot.Configure(autopilot.Settings{
		Mode: cfg.Autopilot, Lasts: c.Lasts, Watch: c.Watch, MinRate: float64(c.MinRate), Cancel: c.Cancel,
		ExemptClasses: c.Exempt.Classes, ExemptTenants: c.Exempt.Tenants,
	})
	f.notifier.Configure(notify.Settings{
		Webhooks: c.Webhook.Reveal(), Alertmanagers: c.Alertmanager.Reveal(), Dashboard: cfg.DashboardURL(),
	})
}

// Incidents returns all that the fleet remembers.
func (f *Feature) Incidents(context.Context) (apiv1.Incidents, error) {
	return f.pilot.Incidents(), nil
}

func (f *Feature) route(r *web.Router) {
	statuses := web.Statuses{autopilot.ErrNotFound: http.StatusNotFound, autopilot.ErrCannotApply: http.StatusConflict}

	op := web.Op("GET /v1/incidents", "list-incidents", "List the fleet's incidents, those that have not ended first")
	web.Route(r, op, func(ctx context.Context, _ *web.None) (apiv1.Incidents, error) { return f.Incidents(ctx) })

	op = web.Op("GET /v1/incidents/{id}", "get-incident", "Show one incident")
	web.Route(r, op, func(_ context.Context, in *web.ByID) (apiv1.Incident, error) {
		incident, err := f.pilot.Incident(in.ID)
		return incident, statuses.Of(err)
	})

	op = web.Op("POST /v1/incidents/{id}/apply", "apply-suggestion",
		"Create the intervention that an incident suggests")
	web.Route(r, op, func(ctx context.Context, in *web.ChangeByID) (apiv1.Incident, error) {
		incident, err := f.pilot.Apply(ctx, in.Actor(), in.ID)
		return incident, statuses.Of(err)
	})
}

func (f *Feature) collect(s feature.Scrape) {
	counts := map[[2]string]float64{}
	for _, in := range f.pilot.Current() {
		counts[[2]string{in.Kind, in.State}]++
	}
	for _, kind := range apiv1.IncidentKinds() {
		for _, state := range []string{apiv1.IncidentOpen, apiv1.IncidentContained} {
			s.Gauge("incidents", "The fleet's incidents that have not ended.", counts[[2]string{kind, state}],
				"kind", kind, "state", state)
		}
	}
	s.Flag("autopilot_leader", "1 on the node that opens incidents and acts for the fleet.", f.pilot.Leads())
	const help = "Tries to post to a webhook or an Alertmanager."
	posted, failed := f.notifier.Posts()
	s.Counter("webhook_posts_total", help, float64(posted), "outcome", "ok")
	s.Counter("webhook_posts_total", help, float64(failed), "outcome", "failed")
}
