package dashboard

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

// maxRows bounds every table. The command line has the rest.
const maxRows = 50

type feeds struct {
	top       feed[heatsink.Top]
	tenants   feed[heatsink.Tenants]
	shells    feed[heatsink.Shells]
	moves     feed[heatsink.Moves]
	stores    feed[[]heatsink.Store]
	plots     feed[[]plot]
	jobs      feed[[]heatsink.JobLoad]
	held      feed[heatsink.HeldJobs]
	incidents feed[heatsink.Incidents]
	active    feed[[]heatsink.Intervention]
	history   feed[[]heatsink.Event]
}

// A view is what a template is given. Each method asks the API only if the template calls it.
type view struct {
	*Dashboard
	ctx   context.Context
	at    time.Time
	fresh bool
}

func (d *Dashboard) newView(ctx context.Context, fresh bool) *view {
	return &view{Dashboard: d, ctx: ctx, at: time.Now(), fresh: fresh}
}

func (v *view) Top() reading[heatsink.Top] {
	return v.feeds.top.read(v, func(ctx context.Context) (heatsink.Top, error) {
		return v.api.Top(ctx, heatsink.TopOptions{Limit: maxRows})
	})
}

func (v *view) Tenants() reading[heatsink.Tenants] {
	return v.feeds.tenants.read(v, func(ctx context.Context) (heatsink.Tenants, error) {
		return v.api.Tenants(ctx, heatsink.TenantOptions{Limit: maxRows})
	})
}

func (v *view) Held() reading[heatsink.HeldJobs] {
	return v.feeds.held.read(v, func(ctx context.Context) (heatsink.HeldJobs, error) { return v.api.HeldJobs(ctx, heatsink.JobFilter{}) })
}

func (v *view) Shells() reading[heatsink.Shells]   { return v.feeds.shells.read(v, v.api.Shells) }
func (v *view) Moves() reading[heatsink.Moves]     { return v.feeds.moves.read(v, v.api.Moves) }
func (v *view) Stores() reading[[]heatsink.Store]  { return v.feeds.stores.read(v, v.api.Stores) }
func (v *view) Jobs() reading[[]heatsink.JobLoad]  { return v.feeds.jobs.read(v, v.api.TopJobs) }
func (v *view) History() reading[[]heatsink.Event] { return v.feeds.history.read(v, v.api.History) }
func (v *view) HeatMap() heatMap                   { return v.heat.draw() }

func (v *view) Incidents() reading[heatsink.Incidents] {
	return v.feeds.incidents.read(v, v.api.Incidents)
}

// Active lists the interventions in force, the newest first.
func (v *view) Active() reading[[]heatsink.Intervention] {
	return v.feeds.active.read(v, func(ctx context.Context) ([]heatsink.Intervention, error) {
		active, err := v.api.Active(ctx)
		slices.Reverse(active)
		return active, err
	})
}

func (v *view) Plots() reading[[]plot] {
	stores := v.Stores().V
	return v.feeds.plots.read(v, func(context.Context) ([]plot, error) { return plotSignals(stores) })
}

// A verdict answers the first question: is anything wrong?
type verdict struct {
	Level    string // ok, warn or bad
	Headline string
	Current  []heatsink.Incident
	Concerns []string // what is wrong and has no incident
	Remarks  []string // what is merely worth knowing
}

func (v *view) Verdict() verdict {
	top, stores, incidents := v.Top(), v.Stores(), v.Incidents()
	out := verdict{Remarks: human.Notices(top.V.Nodes)}
	if slices.ContainsFunc(top.V.Nodes, func(n heatsink.Node) bool { return n.Degraded }) {
		out.Concerns, out.Remarks = out.Remarks, nil
	}
	open := 0
	for _, in := range incidents.V.Incidents {
		if in.State != apiv1.IncidentEnded {
			out.Current = append(out.Current, in)
		}
		if in.State == apiv1.IncidentOpen {
			open++
		}
	}
	slices.SortStableFunc(out.Current, func(a, b heatsink.Incident) int { return urgency(b.State) - urgency(a.State) })
	for _, store := range stores.V {
		covered := slices.ContainsFunc(out.Current, func(in heatsink.Incident) bool {
			return in.Kind == apiv1.IncidentStore && in.Subject == store.Name
		})
		if level(store.State) == "bad" && !covered {
			out.Concerns = append(out.Concerns, fmt.Sprintf("store %s is not healthy: a signal is %s", store.Name, store.State))
		}
	}
	for _, err := range []string{top.Err, stores.Err, incidents.Err, incidents.V.Stale} {
		if err != "" {
			out.Concerns = append(out.Concerns, err)
		}
	}
	if err := v.Jobs().Err; err != "" {
		out.Concerns = append(out.Concerns, "the jobs cannot be read: "+err)
	}

	switch {
	case open > 0:
		out.Level, out.Headline = "bad", english.Plural(open, "incident is open", "incidents are open")
	case len(out.Concerns) > 0:
		out.Level, out.Headline = "bad", "Something needs a look"
	case len(out.Current) > 0:
		out.Level, out.Headline = "warn", english.Plural(len(out.Current), "incident is contained", "incidents are contained")
	default:
		out.Level, out.Headline = "ok", "Nothing is wrong"
	}
	return out
}

// level sorts the states of incidents, signals, moves and held jobs into the page's three colours.
func level(state string) string {
	switch state {
	case apiv1.IncidentOpen, "exceeded", "unknown", apiv1.MoveFailed, "quarantined":
		return "bad"
	case apiv1.IncidentEnded, "ok", apiv1.MoveDone:
		return "ok"
	}
	return "warn"
}

func urgency(state string) int { return slices.Index([]string{"ok", "warn", "bad"}, level(state)) }
