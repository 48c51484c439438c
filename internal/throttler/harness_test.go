package throttler

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestMain(m *testing.M) {
	testenv.MostlyWaiting()
	goleak.VerifyTestMain(m)
}

// watched is a running Throttler with one store, called main.
type watched struct {
	*Throttler
	t *testing.T
}

func watch(t *testing.T, o StoreOptions) watched {
	t.Helper()
	w := watched{New(slog.New(slog.DiscardHandler)), t}
	apply, err := w.Configure(map[string]StoreOptions{"main": o})
	if err != nil {
		t.Fatal(err)
	}
	apply()
	ctx, stop := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { w.Run(ctx) })
	t.Cleanup(func() { stop(); wg.Wait() })
	return w
}

func parse(text string) *url.URL {
	u, err := url.Parse(text)
	if err != nil {
		panic(err)
	}
	return u
}

// lagOf returns a store whose one signal is lag under a second. The primary may be "".
func lagOf(storeType, primary string, replicas ...string) StoreOptions {
	o := StoreOptions{Type: storeType, Signals: []Signal{{Name: "lag", Group: "replicas", Max: 1}}}
	if primary != "" {
		o.Primary = parse(primary)
	}
	var g Group
	for _, replica := range replicas {
		g.Replicas = append(g.Replicas, parse(replica))
	}
	o.Groups = map[string]Group{"replicas": g}
	return o
}

// loadOf returns a store whose one signal is read on its primary.
func loadOf(storeType, primary string, s Signal) StoreOptions {
	s.Name, s.Group = "load", OnPrimary
	return StoreOptions{Type: storeType, Primary: parse(primary), Signals: []Signal{s}}
}

func (w watched) check(req Request) Verdict {
	w.t.Helper()
	req.Store = "main"
	v, err := w.Check(req)
	if err != nil {
		w.t.Fatal(err)
	}
	return v
}

// until returns the first verdict on a read check that pleases ok.
func (w watched) until(what string, ok func(Verdict) bool) (v Verdict) {
	w.t.Helper()
	testenv.Eventually(w.t, what, func() error {
		if v = w.check(Request{App: "test", Read: true}); !ok(v) {
			return fmt.Errorf("%v: %+v", v.Outcome, v)
		}
		return nil
	})
	return v
}

// await waits for an outcome whose reason holds all of parts.
func (w watched) await(outcome Outcome, parts ...string) Verdict {
	w.t.Helper()
	return w.until(fmt.Sprint(outcome, parts), func(v Verdict) bool {
		for _, part := range parts {
			if !strings.Contains(v.Reason(), part) {
				return false
			}
		}
		return v.Outcome == outcome
	})
}

// neverHealthy waits for Unknown with all of parts, and fails on any pass before that.
func (w watched) neverHealthy(parts ...string) {
	w.t.Helper()
	w.await(Unknown, parts...)
	if at := w.Status()[0].HealthyAt; !at.IsZero() {
		w.t.Errorf("the store was healthy at %v", at)
	}
}

func (w watched) caughtUp() {
	w.t.Helper()
	w.until("no lag", func(v Verdict) bool { return v.Outcome == OK && v.Value == 0 })
}

func (w watched) skip(hosts ...string) {
	var active []apiv1.Intervention
	for _, host := range hosts {
		active = append(active, apiv1.Intervention{Kind: apiv1.KindSkipHost, Target: host})
	}
	w.SetInterventions(active)
}

// dial is a signal that a test sets by hand.
type dial struct {
	Signal
	value atomic.Value
}

func newDial(t *testing.T, name string) *dial {
	d := new(dial)
	d.value.Store("0")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"data":{"resultType":"vector","result":[{"metric":{"instance":"%s-host"},"value":[0,"%s"]}]}}`, name, d.value.Load())
	}))
	t.Cleanup(server.Close)
	d.Signal = Signal{Name: name, Measure: Prometheus, Group: OnPrimary, Prometheus: parse(server.URL), Max: 1, Interval: tick}
	return d
}

// dialled returns a store that no slow machine makes unknown.
func dialled(dials ...*dial) StoreOptions {
	o := StoreOptions{Type: "mysql", Timeout: testenv.Patience}
	for _, d := range dials {
		o.Signals = append(o.Signals, d.Signal)
	}
	return o
}
