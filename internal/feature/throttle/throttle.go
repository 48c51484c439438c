// Package throttle watches stores, and tells apps when they may write to them.
package throttle

import (
	"cmp"
	"context"
	"runtime"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/autopilot"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/throttler"
)

// ballast is memory that is never touched, but counts as heap. net/http makes
// garbage for each check, and with a heap of a few megabytes, collecting it that
// often cost a sixteenth of the checks a second.
const ballast = 32 << 20

// Feature is a node's throttler.
type Feature struct {
	*throttler.Throttler
	board  *fleet.Board[throttler.Reports]
	roster *fleet.Roster
}

// New adds the feature to a node.
func New(env feature.Env, cfg *config.Config) (*Feature, error) {
	t := throttler.New(env.Log)
	t.State = env.State
	f := &Feature{Throttler: t, board: newBoard(env, t), roster: env.Roster}
	apply, err := f.reload(cfg)
	if err != nil {
		return nil, err
	}
	apply()

	env.Interventions.Register(intervention.Kind{Name: apiv1.KindDeny, Check: t.CheckDeny})
	env.Interventions.Register(intervention.Kind{Name: apiv1.KindSkipHost, Check: throttler.CheckSkipHost})
	env.Interventions.Follow(t.SetInterventions, apiv1.KindDeny, apiv1.KindSkipHost)
	f.routeFreno(env, cfg)
	f.route(env.Routes)
	env.Metrics.Add(f.collect)
	env.Life.OnReload(f.reload)
	env.Life.Go(f.run)
	env.Life.Go(f.board.Run)
	return f, nil
}

// newBoard carries the throttler's reports. Losing them costs some fairness between nodes, and nothing else.
func newBoard(env feature.Env, t *throttler.Throttler) *fleet.Board[throttler.Reports] {
	return fleet.NewBoard(env.State, env.ID, fleet.Reports[throttler.Reports]{
		Name: "pace", Sum: throttler.Sum,
		Own: func() (throttler.Reports, bool) {
			own := t.Reports()
			return own, len(own) > 0
		},
		Hear: func(v fleet.View[throttler.Reports]) {
			if !v.Recent {
				v.Sum, v.Own = nil, nil
			}
			t.SetFleet(v.Sum, *cmp.Or(v.Own, new(throttler.Reports)))
		},
	})
}

func (f *Feature) run(ctx context.Context) {
	if len(f.Names()) > 0 {
		defer runtime.KeepAlive(make([]byte, ballast))
	}
	f.Run(ctx)
}

// Stores returns how each store is, and who waits for it.
func (f *Feature) Stores(ctx context.Context) ([]apiv1.Store, error) {
	stores, partial := f.Status(), fleet.Note(f.board.View().Partial)
	if partial == "" && len(stores) > 0 {
		partial = f.roster.Partial(ctx)
	}
	for i := range stores {
		stores[i].Partial = partial
	}
	return stores, nil
}

// Health reports whether a store may be written to, and its lag.
func (f *Feature) Health(store string) (lag time.Duration, healthy bool) {
	verdict, lag, err := f.Throttler.Health(store)
	return lag, err == nil && verdict.Outcome == throttler.OK
}

// Measure adds the stores' signals to autopilot's sample.
func (f *Feature) Measure(_ context.Context, s *autopilot.Sample) {
	for _, store := range f.Status() {
		for _, sig := range store.Signals {
			if sig.NoReplicas {
				continue
			}
			s.Signals = append(s.Signals, autopilot.Signal{
				Store: store.Name, Name: sig.Name, Lag: sig.Lag, Host: sig.Host, Error: sig.Error,
				Value: *cmp.Or(sig.Value, new(0.0)), Threshold: sig.Threshold,
			})
		}
	}
}

func (f *Feature) collect(s feature.Scrape) {
	for _, store := range f.Status() {
		for _, signal := range store.Signals {
			if signal.NoReplicas {
				continue // or an alert on an unknown signal would never end
			}
			labels := []string{"store", store.Name, "signal", signal.Name}
			s.Flag("throttle_signal_known", "0 while a signal cannot be read, and otherwise 1.",
				signal.Value != nil, labels...)
			s.Gauge("throttle_signal_threshold", "The highest value at which writes go on.", signal.Threshold,
				labels...)
			if signal.Value != nil {
				s.Gauge("throttle_signal_value", "A signal on its worst host; absent while unknown.",
					*signal.Value, labels...)
			}
			if signal.State == throttler.Paced.String() {
				s.Gauge("throttle_paced_rate", "The checks a second that this node admits; absent unless paced.",
					signal.Rate, labels...)
			}
		}
	}
	for _, c := range f.Counts() {
		s.Counter("throttle_checks_total", "Checks answered by this node.", float64(c.Checks),
			"store", c.Store, "app", c.App, "outcome", c.Outcome.String())
	}
	total, failed := f.Probes()
	s.Counter("throttle_probes_total", "Probes of hosts.", float64(total))
	s.Counter("throttle_probe_failures_total", "Probes that gave no value.", float64(failed))
}
