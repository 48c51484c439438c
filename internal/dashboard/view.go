package dashboard

import (
	"context"
	"net/url"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/web"
)

// maxRows bounds every table. The command line has the rest.
const maxRows = 50

type feeds struct {
	top       feed[apiv1.Top]
	tenants   feed[apiv1.Tenants]
	shells    feed[apiv1.Shells]
	moves     feed[apiv1.Moves]
	stores    feed[[]apiv1.Store]
	jobs      feed[[]apiv1.JobLoad]
	held      feed[apiv1.HeldJobs]
	incidents feed[apiv1.Incidents]
	active    feed[[]apiv1.Intervention]
	matched   feed[map[string]int64]
	partial   feed[string]
}

// A view is what a template is given. Each method asks the node only if the template calls it.
type view struct {
	*Dashboard
	ctx   context.Context
	at    time.Time
	query url.Values
	// A fresh view shows every change that was made before it.
	fresh    bool
	patience time.Duration
	age      time.Duration // of the oldest reading so far
}

func (d *Dashboard) newView(ctx context.Context, query url.Values) *view {
	return &view{Dashboard: d, ctx: ctx, at: time.Now(), query: query, fresh: query.Has("fresh"), patience: d.patience}
}

// Holder returns whose token the browser has.
func (v *view) Holder() web.Holder { return web.HolderOf(v.ctx) }

func (v *view) Top() reading[apiv1.Top] {
	return v.feeds.top.read(v, func(ctx context.Context) (apiv1.Top, error) {
		return v.node.Keys.Top(ctx, "cost", maxRows)
	})
}

func (v *view) Tenants() reading[apiv1.Tenants] {
	return v.feeds.tenants.read(v, func(ctx context.Context) (apiv1.Tenants, error) {
		return v.node.Tenants.Tenants(ctx, byRequests, maxRows)
	})
}

func (v *view) Shells() reading[apiv1.Shells]  { return v.feeds.shells.read(v, v.node.Tenants.Shells) }
func (v *view) Moves() reading[apiv1.Moves]    { return v.feeds.moves.read(v, v.node.Keys.Moves) }
func (v *view) Jobs() reading[[]apiv1.JobLoad] { return v.feeds.jobs.read(v, v.node.Jobs.TopJobs) }
func (v *view) Held() reading[apiv1.HeldJobs]  { return v.feeds.held.read(v, v.node.Jobs.HeldJobs) }
func (v *view) HeatMap() heatMap               { return v.heat.draw() }

// Stores puts those in trouble first.
func (v *view) Stores() reading[[]apiv1.Store] {
	return v.feeds.stores.read(v, func(ctx context.Context) ([]apiv1.Store, error) {
		stores, err := v.node.Stores.Stores(ctx)
		for i := range stores {
			overlookReplicas(&stores[i])
		}
		slices.SortStableFunc(stores, func(a, b apiv1.Store) int { return urgency(b.State) - urgency(a.State) })
		return stores, err
	})
}

// Down reports whether a shard is.
func (v *view) Down(shard string) bool {
	return slices.ContainsFunc(v.Top().V.Shards, func(s apiv1.ShardLoad) bool { return s.Name == shard && s.Down })
}

// Replays lists those under way. Every view shows them, so none waits long for them.
func (v *view) Replays() []apiv1.RunningReplay {
	brief := *v
	brief.patience /= 4
	return brief.Held().V.Replays
}

func (v *view) Incidents() reading[apiv1.Incidents] {
	return v.feeds.incidents.read(v, v.node.Incidents.Incidents)
}

// Active lists the interventions in force, the newest first.
func (v *view) Active() reading[[]apiv1.Intervention] {
	return v.feeds.active.read(v, func(context.Context) ([]apiv1.Intervention, error) {
		active := v.node.Interventions.Active()
		slices.Reverse(active)
		return active, nil
	})
}

// A storeSignal is a signal, and whose it is.
type storeSignal struct {
	Store string
	apiv1.Signal
}

// Signals puts those in trouble first.
func (v *view) Signals() (all []storeSignal) {
	for _, store := range v.Stores().V {
		for _, signal := range store.Signals {
			all = append(all, storeSignal{store.Name, signal})
		}
	}
	slices.SortStableFunc(all, func(a, b storeSignal) int { return urgency(b.State) - urgency(a.State) })
	return all
}

// overlookReplicas leaves out the lag of a store that has never had a replica, unless an app's checks fail for it.
func overlookReplicas(store *apiv1.Store) {
	lacks := func(s apiv1.Signal) bool { return s.NoReplicas }
	if len(store.Apps) > 0 || !slices.ContainsFunc(store.Signals, lacks) {
		return
	}
	store.Signals, store.State = slices.DeleteFunc(store.Signals, lacks), "ok"
	for _, s := range store.Signals {
		if urgency(s.State) > urgency(store.State) {
			store.State = s.State
		}
	}
}
