package dashboard

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

// maxRows bounds every table. The command line has the rest.
const maxRows = 50

type feeds struct {
	top       feed[apiv1.Top]
	tenants   feed[apiv1.Tenants]
	shells    feed[apiv1.Shells]
	moves     feed[apiv1.Moves]
	stores    feed[[]apiv1.Store]
	plots     feed[[]plot]
	jobs      feed[[]apiv1.JobLoad]
	held      feed[apiv1.HeldJobs]
	incidents feed[apiv1.Incidents]
	active    feed[[]apiv1.Intervention]
	history   feed[[]apiv1.Event]
}

// A view is what a template is given. Each method asks the node only if the template calls it.
type view struct {
	*Dashboard
	ctx   context.Context
	at    time.Time
	fresh bool
}

func (d *Dashboard) newView(ctx context.Context, fresh bool) *view {
	return &view{Dashboard: d, ctx: ctx, at: time.Now(), fresh: fresh}
}

func (v *view) Top() reading[apiv1.Top] {
	return v.feeds.top.read(v, func(ctx context.Context) (apiv1.Top, error) {
		return v.node.Keys.Top(ctx, byRequests, maxRows)
	})
}

func (v *view) Tenants() reading[apiv1.Tenants] {
	return v.feeds.tenants.read(v, func(ctx context.Context) (apiv1.Tenants, error) {
		return v.node.Tenants.Tenants(ctx, byRequests, maxRows)
	})
}

func (v *view) Shells() reading[apiv1.Shells]  { return v.feeds.shells.read(v, v.node.Tenants.Shells) }
func (v *view) Moves() reading[apiv1.Moves]    { return v.feeds.moves.read(v, v.node.Keys.Moves) }
func (v *view) Stores() reading[[]apiv1.Store] { return v.feeds.stores.read(v, v.node.Stores.Stores) }
func (v *view) Jobs() reading[[]apiv1.JobLoad] { return v.feeds.jobs.read(v, v.node.Jobs.TopJobs) }
func (v *view) Held() reading[apiv1.HeldJobs]  { return v.feeds.held.read(v, v.node.Jobs.HeldJobs) }
func (v *view) HeatMap() heatMap               { return v.heat.draw() }

func (v *view) Incidents() reading[apiv1.Incidents] {
	return v.feeds.incidents.read(v, v.node.Incidents.Incidents)
}

func (v *view) History() reading[[]apiv1.Event] {
	return v.feeds.history.read(v, func(context.Context) ([]apiv1.Event, error) {
		return v.node.Interventions.History(), nil
	})
}

// Active lists the interventions in force, the newest first.
func (v *view) Active() reading[[]apiv1.Intervention] {
	return v.feeds.active.read(v, func(context.Context) ([]apiv1.Intervention, error) {
		active := v.node.Interventions.Active()
		slices.Reverse(active)
		return active, nil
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
	Current  []apiv1.Incident
	Concerns []string // what is wrong and has no incident
	Remarks  []string // what is merely worth knowing
}

func (v *view) Verdict() verdict {
	top, stores, incidents := v.Top(), v.Stores(), v.Incidents()
	out := verdict{Remarks: human.Notices(top.V.Nodes)}
	if slices.ContainsFunc(top.V.Nodes, func(n apiv1.Node) bool { return n.Degraded }) {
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
	slices.SortStableFunc(out.Current, func(a, b apiv1.Incident) int { return urgency(b.State) - urgency(a.State) })
	for _, store := range stores.V {
		covered := slices.ContainsFunc(out.Current, func(in apiv1.Incident) bool {
			return in.Kind == apiv1.IncidentStore && in.Subject == store.Name
		})
		if level(store.State) == "bad" && !covered {
			out.Concerns = append(out.Concerns,
				fmt.Sprintf("store %s is not healthy: a signal is %s", store.Name, store.State))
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
		out.Level = "warn"
		out.Headline = english.Plural(len(out.Current), "incident is contained", "incidents are contained")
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
