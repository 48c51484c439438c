package server

import (
	"context"
	"errors"
	"net"
	"net/http"
	"runtime"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/throttler"
	"github.com/heatsink/heatsink/internal/throttler/freno"
)

// ballast is memory that is never touched, but counts as heap. net/http makes
// garbage for each check, and with a heap of a few megabytes, collecting it that
// often cost a sixteenth of the checks a second.
const ballast = 32 << 20

func newThrottler(_ context.Context, n *node) (feature, error) {
	t := throttler.New(n.log)
	n.throttler = t
	reload := func(cfg *config.Config) (func(), error) { return t.Configure(storesOf(cfg)) }
	apply, err := reload(n.cfg)
	if err != nil {
		return feature{}, err
	}
	apply()

	n.interventions.Register(intervention.Kind{Name: apiv1.KindDeny, Check: t.CheckDeny})
	n.interventions.Register(intervention.Kind{Name: apiv1.KindSkipHost, Check: throttler.CheckSkipHost})
	n.interventions.Follow(t.SetInterventions, apiv1.KindDeny, apiv1.KindSkipHost)
	serveFreno(n, t)
	serveThrottlerAPI(n, t)
	n.metrics.MustRegister(collectFunc(func(s *samples) { collectThrottler(s, t) }))

	return feature{reload: reload, run: func(ctx context.Context) error {
		var wg sync.WaitGroup
		defer wg.Wait()
		if n.state.Shared() {
			g := newPaceGossip(n, t)
			wg.Go(func() { g.publish(ctx) })
			wg.Go(func() { g.listen(ctx) })
		}
		if len(storesOf(n.cfg)) > 0 {
			defer runtime.KeepAlive(make([]byte, ballast))
		}
		t.Run(ctx)
		return nil
	}}, nil
}

func serveFreno(n *node, t *throttler.Throttler) {
	toRead, toChange := reads, changes
	if n.cfg.Freno.OpenAdmin {
		toRead, toChange = open, changesState
		n.log.Warn("whoever can reach this node may deny apps and skip hosts, as Freno's routes are open")
	}
	if len(n.cfg.FrenoStores) > 0 && n.cfg.HTTP.Loopback() {
		_, port, _ := net.SplitHostPort(string(n.cfg.HTTP))
		n.log.Warn("unlike Freno, this node listens on loopback only; for remote clients, add --http 0.0.0.0:" + port +
			" and set a token in HEATSINK_TOKEN, which checks do not need to send")
	}
	n.front = freno.NewHandler(freno.Options{
		Throttler: t, Interventions: n.interventions, Sync: n.state.Sync, Node: n.name, Next: n.front,
		GuardReads:   func(h http.Handler) http.Handler { return n.guard.protect(toRead, h) },
		GuardChanges: func(h http.Handler) http.Handler { return n.guard.protect(toChange, h) },
	})
}

type checkInput struct {
	Store string `path:"store"`
	App   string `query:"app" required:"true"`
	Low   bool   `query:"low" doc:"Check at low priority."`
	Read  bool   `query:"read" doc:"Only ask how the store is: the check is not paced, and counts as no work."`

	from string
}

func (in *checkInput) Resolve(ctx huma.Context) []error {
	in.from = freno.CallerAddress(ctx.Header("X-Forwarded-For"), ctx.RemoteAddr())
	return nil
}

func serveThrottlerAPI(n *node, t *throttler.Throttler) {
	huma.Register(n.api, huma.Operation{
		OperationID: "list-stores", Method: http.MethodGet, Path: "/v1/stores",
		Summary: "List the stores that the throttler watches, and who waits for them",
	}, func(context.Context, *struct{}) (*body[apiv1.Stores], error) {
		return &body[apiv1.Stores]{apiv1.Stores{Stores: t.Status()}}, nil
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "check-store", Method: http.MethodGet, Path: "/v1/stores/{store}/check", Security: noToken(),
		Summary: "Ask whether an app may write to a store now; a refusal is a 200 with ok false",
	}, func(_ context.Context, in *checkInput) (*body[apiv1.Verdict], error) {
		v, err := t.Check(throttler.Request{App: in.App, Store: in.Store, From: in.from, Low: in.Low, Read: in.Read})
		switch {
		case errors.Is(err, throttler.ErrNoStore):
			return nil, huma.Error404NotFound(err.Error())
		case err != nil:
			return nil, huma.Error422UnprocessableEntity(err.Error())
		}
		return &body[apiv1.Verdict]{apiv1.Verdict{
			OK: v.Outcome == throttler.OK, Outcome: v.Outcome.String(), Reason: v.Reason(),
			Signal: v.Signal, Host: v.Host, Value: v.Value, Threshold: v.Threshold, WaitSeconds: v.Wait.Seconds(),
		}}, nil
	})
}

func collectThrottler(s *samples, t *throttler.Throttler) {
	for _, store := range t.Status() {
		for _, signal := range store.Signals {
			labels := []string{"store", store.Name, "signal", signal.Name}
			s.gauge("heatsink_throttle_signal_known", "0 while a signal cannot be read, and otherwise 1.", oneIf(signal.Value != nil), labels...)
			s.gauge("heatsink_throttle_signal_threshold", "The highest value at which writes go on.", signal.Threshold, labels...)
			if signal.Value != nil {
				s.gauge("heatsink_throttle_signal_value", "A signal on its worst host; absent while unknown.", *signal.Value, labels...)
			}
			if signal.State == throttler.Paced.String() {
				s.gauge("heatsink_throttle_paced_rate", "The checks a second that this node admits; absent unless paced.", signal.Rate, labels...)
			}
		}
	}
	for _, c := range t.Counts() {
		s.counter("heatsink_throttle_checks_total", "Checks answered by this node.", float64(c.Checks),
			"store", c.Store, "app", c.App, "outcome", c.Outcome.String())
	}
	total, failed := t.Probes()
	s.counter("heatsink_throttle_probes_total", "Probes of hosts.", float64(total))
	s.counter("heatsink_throttle_probe_failures_total", "Probes that gave no value.", float64(failed))
}
