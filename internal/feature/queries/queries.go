// Package queries shows who is loading and blocking the SQL stores, and cancels statements by rule.
//
// One node samples for the fleet, and publishes each second. Every node keeps the last minutes of what it hears.
package queries

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/autopilot"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/sqlwatch"
	"github.com/heatsink/heatsink/internal/throttler"
	"github.com/heatsink/heatsink/internal/throttler/probe"
)

const (
	// keep is how much of the past a node holds, and pastRows how many rows of each second.
	keep     = 10 * time.Minute
	pastRows = 50
	// staleAfter is how long a published second stands for the present.
	staleAfter = 3 * time.Second
)

// Stores tells where the stores are.
type Stores interface{ Hosts() []throttler.Hosts }

// A report is what the sampling node knows of one store.
type report struct {
	Second sqlwatch.Second `json:"second"`
	// Rules has the store's cancel rules by their IDs.
	Rules map[string]apiv1.SQLRule `json:"rules,omitempty"`
}

// Feature is a node's view into its SQL stores.
type Feature struct {
	state   *state.Store
	stores  Stores
	lease   fleet.Lease[string]
	reports state.Table[fleet.Packed[report]]
	sampler *sampler
	rules   *rules
	started time.Time

	mu   sync.Mutex
	past map[string][]sqlwatch.Second // oldest first, without sessions
}

// New adds the feature to a node.
func New(env feature.Env, stores Stores) *Feature {
	const table = "live/queries"
	f := &Feature{
		state: env.State, stores: stores, rules: newRules(env),
		lease:   fleet.NewLease(env.State, table+"-lead", env.ID),
		reports: state.NewTable[fleet.Packed[report]](env.State, table, 1),
		started: time.Now(), past: map[string][]sqlwatch.Second{},
	}
	f.sampler = &sampler{log: env.Log, rules: f.rules}
	env.Interventions.Register(intervention.Kind{Name: apiv1.KindCancel, Check: f.checkRule})
	env.Interventions.Follow(f.rules.set, apiv1.KindCancel)
	f.route(env.Routes)
	env.Metrics.Add(f.collect)
	env.Life.Go(f.lead)
	env.Life.Go(f.remember)
	env.Life.Go(f.rules.record)
	return f
}

func (f *Feature) sqlStores() []throttler.Hosts {
	return slices.DeleteFunc(f.stores.Hosts(), func(h throttler.Hosts) bool {
		return h.Type == probe.Redis || len(h.URLs) == 0
	})
}

// lead samples and publishes while it is this node's turn.
func (f *Feature) lead(ctx context.Context) {
	defer func() {
		f.sampler.close()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		f.lease.Resign(ctx)
	}()
	leads := false
	for tick := time.Tick(fleet.Interval); ctx.Err() == nil; {
		stores, led := f.sqlStores(), leads
		leads = len(stores) > 0 && (!f.state.Shared() || f.renew(ctx, led))
		if leads && !led {
			for _, store := range stores {
				f.rules.resume(f.heard(store.Store).Rules)
			}
		}
		if !leads {
			stores = nil
		}
		f.sampler.watch(ctx, stores)
		if leads && led && f.state.Shared() {
			f.publish(ctx)
		}
		_ = clock.Wait(ctx, tick)
	}
}

// renew reports whether this node should sample. One that does goes on until it knows that another has taken over,
// since without etcd none can, and a server in trouble may not grant a new connection.
func (f *Feature) renew(ctx context.Context, led bool) bool {
	ctx, cancel := context.WithTimeout(ctx, fleet.Interval)
	defer cancel()
	if f.lease.Renew(ctx, fleet.LeaseLife) {
		return true
	}
	leader, _ := f.lease.Table.Get(f.lease.Key)
	return led && leader.Value == f.lease.Node
}

// publish drops errors: the state logs a loss of etcd, and the next second takes this one's place.
func (f *Feature) publish(ctx context.Context) {
	if factor, _ := f.state.Slowdown(); time.Now().Unix()%int64(factor) != 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, fleet.Interval)
	defer cancel()
	for _, r := range f.current() {
		_ = f.state.Commit(ctx, f.reports.Put(r.Second.Store, fleet.Packed[report]{Value: r}).WithTTL(time.Minute))
	}
}

// heard returns what the sampling node last published of a store, timed by this node's clock. It is
// zero for a record that cannot be read, or that was there before this node and so may be of any age.
func (f *Feature) heard(store string) report {
	record, err := f.reports.Get(store)
	if err != nil || record.Seen.Before(f.started) {
		return report{}
	}
	r := record.Value.Value
	r.Second.At = record.Seen
	return r
}

// current returns the freshest report of each store, in order of name.
func (f *Feature) current() (reports []report) {
	now := time.Now()
	for _, store := range f.sqlStores() {
		if second, ours := f.sampler.second(store.Store, now); ours {
			reports = append(reports, report{second, f.rules.of(store.Store)})
			continue
		}
		r := f.heard(store.Store)
		if now.Sub(r.Second.At) > staleAfter {
			r.Second = f.unheard(store, now)
		}
		reports = append(reports, r)
	}
	return reports
}

func (f *Feature) unheard(store throttler.Hosts, now time.Time) sqlwatch.Second {
	why := sqlwatch.NotYet
	if _, slowed := f.state.Slowdown(); slowed != nil || f.state.Trouble() != nil {
		why = "another node samples it, and is not heard from while etcd is in trouble"
	}
	second := sqlwatch.Second{Store: store.Store, At: now}
	for _, u := range store.URLs {
		addr := probe.Addr(store.Type, u)
		second.Hosts = append(second.Hosts, sqlwatch.Sample{Host: addr, Primary: addr == store.Primary, Error: why})
	}
	return second
}

func (f *Feature) remember(ctx context.Context) {
	for now := range clock.Ticks(ctx, time.Second) {
		reports, past := f.current(), map[string][]sqlwatch.Second{}
		f.mu.Lock()
		for _, r := range reports {
			s := r.Second
			seconds := f.past[s.Store]
			for len(seconds) > 0 && now.Sub(seconds[0].At) > keep {
				seconds = seconds[1:]
			}
			if s.Sampled() {
				// Readers hold the slice, so only what lies past its end is written.
				seconds = append(seconds, sqlwatch.Second{At: now, Rows: sqlwatch.Fold(s.Rows, pastRows)})
			}
			past[s.Store] = seconds
		}
		f.past = past
		f.mu.Unlock()
	}
}

// since returns the seconds in which a store was sampled, from a time on. They must not be changed.
func (f *Feature) since(store string, from time.Time) []sqlwatch.Second {
	f.mu.Lock()
	defer f.mu.Unlock()
	seconds := f.past[store]
	first, _ := slices.BinarySearchFunc(seconds, from, func(s sqlwatch.Second, t time.Time) int {
		return s.At.Compare(t)
	})
	return slices.Clip(seconds[first:])
}

// Measure adds the stores' load, and what the cancel rules have done, to autopilot's sample.
func (f *Feature) Measure(_ context.Context, s *autopilot.Sample) {
	for _, r := range f.current() {
		s.Stores = append(s.Stores, r.Second)
		for id, rule := range r.Rules {
			s.Matched[id] = rule.Cancelled
		}
	}
}
