package throttler

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/throttler/pace"
	"github.com/heatsink/heatsink/test/testenv"
)

// still is a store that is not running: the test sets its signals and owns the clock.
type still struct {
	*store
	now time.Time
}

func newStill(t testing.TB, o StoreOptions) *still {
	s, err := newStore(New(slog.New(slog.DiscardHandler)), "main", o)
	if err != nil {
		t.Fatal(err)
	}
	return &still{s, time.Now()}
}

// tick publishes a value for each signal, a tenth of a second on.
func (s *still) tick(values ...float64) {
	s.now = s.now.Add(100 * time.Millisecond)
	for i, sig := range s.signals {
		sig.publish(s.now, state{host: "db", value: values[i], sampledAt: s.now, expires: s.now.Add(2 * time.Second)})
	}
	s.apps.tick(s.now)
}

func (s *still) want(t *testing.T, req Request, outcome Outcome, signal string) {
	t.Helper()
	if v := s.check(s.now, req, false); v.Outcome != outcome || v.Signal != signal || (v.Wait > 0) != (outcome != OK) {
		t.Errorf("%+v: got %v, %+v; want %v by %s", req, v.Outcome, v, outcome, signal)
	}
}

func TestOnlyAppsAssignedToABadSignalWait(t *testing.T) {
	s := newStill(t, StoreOptions{
		OnOff: true,
		Signals: []Signal{
			{Name: "lag.api", Group: "api", Max: 1}, {Name: "lag.reports", Group: "reports", Max: 30},
			{Name: "running", Measure: Running, Group: OnPrimary, Max: 50},
		},
		Apps: map[string]App{"export": {Group: "reports"}, "purge": {Signals: []string{"running"}}},
	})
	s.want(t, Request{App: "any"}, Unknown, "lag.api")
	s.tick(5, 5, 50)
	s.want(t, Request{App: "any"}, Exceeded, "lag.api")
	s.want(t, Request{App: "export"}, OK, "lag.reports")
	s.want(t, Request{App: "purge"}, OK, "running")
	s.want(t, Request{App: "export", Low: true}, OK, "lag.reports")
	if apps := mergeApps(s.apps.active(s.now)); apps[0].Reason != "lag.api on db is 5, over 1" || apps[1].Reason != "" {
		t.Errorf("%+v", apps)
	}

	s.tick(0, 5, 51)
	s.want(t, Request{App: "export"}, Exceeded, "running")
	s.want(t, Request{App: "any", Read: true, MaxLag: 6}, OK, "lag.api")
	s.want(t, Request{App: "any", Read: true, MaxLag: 4}, Exceeded, "lag.reports")
}

func TestAnOldStateRefuses(t *testing.T) {
	s := newStill(t, lagOf("mysql", ""))
	s.tick(0)
	s.want(t, Request{App: "a"}, OK, "lag")
	s.now = s.now.Add(3 * time.Second)
	s.want(t, Request{App: "a"}, Unknown, "lag")
}

func TestLowPriorityYieldsOnlyToWritersThatWereStopped(t *testing.T) {
	o := lagOf("mysql", "")
	o.OnOff = true
	s := newStill(t, o)
	low := Request{App: "low", Low: true}
	s.tick(2)
	s.want(t, low, Exceeded, "lag")
	s.want(t, Request{App: "reader", Read: true}, Exceeded, "lag")
	s.want(t, low, Exceeded, "lag")
	s.want(t, Request{App: "writer"}, Exceeded, "lag")
	s.tick(0)
	s.want(t, low, Yielding, "lag")
	for range 9 {
		s.tick(0)
	}
	s.want(t, low, OK, "lag")
}

func TestChecksArePacedAndSharedAfterAnOutage(t *testing.T) {
	o := lagOf("mysql", "")
	o.Apps = map[string]App{"vip": {Priority: pace.High}}
	s := newStill(t, o)
	admitted := make(map[string]int)
	round := func(lag float64) {
		s.tick(lag)
		for _, app := range []string{"a", "a", "a", "a", "b", "vip"} {
			for range 30 {
				if s.check(s.now, Request{App: app}, false).Outcome == OK {
					admitted[app]++
				}
			}
		}
	}
	for range 20 {
		round(9)
	}
	for range 10 {
		round(0)
	}
	if n := admitted["a"] + admitted["b"] + admitted["vip"]; n < 3 || n > 20 {
		t.Errorf("%d of 1800 checks passed in the first second", n)
	}
	s.want(t, Request{App: "a"}, Paced, "lag")
	s.want(t, Request{App: "a", Read: true}, OK, "lag")
	for range 70 {
		round(0)
	}
	if a, b, vip := admitted["a"], admitted["b"], admitted["vip"]; a < 30 || a > b+b/10 || vip < 3*a {
		t.Errorf("admitted %v", admitted)
	}
}

func TestASteadyStoreIsNeverSlowed(t *testing.T) {
	d := newDial(t, "load")
	d.value.Store("0.95")
	w := watch(t, dialled(d))
	testenv.Eventually(t, "the first answer", func() error { return w.check(Request{App: "a"}).Failure })
	testenv.Eventually(t, "twenty probes", func() error {
		for range 100 {
			if v := w.check(Request{App: "a"}); v.Outcome != OK {
				t.Fatal(v.Reason())
			}
		}
		if n, _ := w.Probes(); n < 20 {
			return errMeasuring
		}
		return nil
	})
}

func TestAppsAreBounded(t *testing.T) {
	s := newStill(t, lagOf("mysql", ""))
	s.tick(0)
	for i := range 3 * maxCallers {
		s.want(t, Request{App: fmt.Sprint(i), From: strings.Repeat("x", i)}, OK, "lag")
		s.want(t, Request{App: "0", From: fmt.Sprint(i)}, OK, "lag")
	}
	if len(s.apps.byName) != MaxApps+1 || len(s.apps.callers) != maxCallers || s.apps.byName[otherApps] == nil {
		t.Errorf("%d apps and %d callers", len(s.apps.byName), len(s.apps.callers))
	}
	s.now = s.now.Add(time.Minute)
	s.tick(0)
	s.want(t, Request{App: "newcomer"}, OK, "lag")
	if s.apps.byName["newcomer"] == nil {
		t.Error("idle apps made no room")
	}
}

func TestBadChecks(t *testing.T) {
	w := watch(t, dialled(newDial(t, "load")))
	for req, cause := range map[Request]string{
		{Store: "main"}: "no app",
		{Store: "main", App: strings.Repeat("a", 129)}: "limit of 128",
		{Store: "main", App: "a\x1b[2J"}:               "control character",
		{Store: "main", App: "\xff"}:                   "must be text",
		{Store: "mian", App: "a"}:                      `no store "mian"; this server has main`,
		{Store: "main", App: "a", Type: "redis"}:       "its type is mysql",
	} {
		if _, err := w.Check(req); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%+v: %v, want %q", req, err, cause)
		}
	}
}

func TestHealthIsNotACheck(t *testing.T) {
	lag, load := newDial(t, "lag"), newDial(t, "load")
	lag.QueryIsLag = true
	lag.value.Store("0.5")
	load.value.Store("70")
	w := watch(t, dialled(lag, load))
	testenv.Eventually(t, "both signals", func() error {
		if v, lag, err := w.Health("main"); v.Outcome != Exceeded || v.Signal != "load" || lag != time.Second/2 {
			return fmt.Errorf("%+v, %v, %w", v, lag, err)
		}
		return nil
	})
	if _, _, err := w.Health("nope"); !errors.Is(err, ErrNoStore) || len(w.Counts()) > 0 {
		t.Errorf("%v, %v", err, w.Counts())
	}
}

func TestDenyRatio(t *testing.T) {
	w := watch(t, dialled(newDial(t, "load")))
	w.await(OK)
	w.SetInterventions([]apiv1.Intervention{
		{Kind: apiv1.KindDeny, Target: "a", Params: map[string]string{"ratio": "0.5"}},
		{Kind: apiv1.KindDeny, Target: "a/main", Params: map[string]string{"ratio": "0.5"}},
		{Kind: apiv1.KindDeny, Target: "b/other"},
	})
	denied := 0
	for range 10_000 {
		if w.check(Request{App: "a"}).Outcome == Denied {
			denied++
		}
	}
	if denied < 7200 || denied > 7800 || w.check(Request{App: "b"}).Outcome != OK {
		t.Errorf("%d of 10000 denied by two rules of a half", denied)
	}
}

func TestReloadKeepsUnchangedStores(t *testing.T) {
	d := newDial(t, "load")
	d.value.Store("2")
	w := watch(t, dialled(d))
	w.await(Exceeded)
	configure := func(o StoreOptions) {
		apply, err := w.Configure(map[string]StoreOptions{"main": o})
		if err != nil {
			t.Fatal(err)
		}
		apply()
	}
	configure(dialled(d))
	if v := w.check(Request{App: "a"}); v.Outcome != Exceeded {
		t.Errorf("after a reload that changed nothing: %+v", v)
	}
	d.Max = 3
	configure(dialled(d))
	w.await(OK)
	if _, err := w.Configure(map[string]StoreOptions{"main": lagOf("mysql", "mysql://u:hunter2@127.0.0.1?tls=maybe")}); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a bad URL gives %v", err)
	}
}

func TestWorstIsHealthyOnlyIfAllThatCountAre(t *testing.T) {
	failures := []error{nil, nil, nil, errMeasuring, errStale, &net.OpError{Op: "dial", Err: errors.New("refused")}}
	rapid.Check(t, func(t *rapid.T) {
		ignore := Ignore{Count: rapid.IntRange(0, 3).Draw(t, "count"), Above: float64(rapid.IntRange(0, 5).Draw(t, "above")), Unreachable: rapid.Bool().Draw(t, "unreachable")}
		hosts := make([]hostState, rapid.IntRange(0, 6).Draw(t, "hosts"))
		for i := range hosts {
			h := &hosts[i]
			h.host, h.err, h.role = fmt.Sprint(i), rapid.SampledFrom(failures).Draw(t, "err"), rapid.SampledFrom([]role{measured, measured, primary}).Draw(t, "role")
			if h.err == nil && h.role == measured {
				h.value = float64(rapid.IntRange(-1, 9).Draw(t, "value"))
			}
		}
		st := worst(hosts, ignore)
		excused, counted, highest, failed := 0, 0, -2.0, false
		for _, h := range hosts {
			switch {
			case h.ignored != "" && (h.role == primary || (h.err == nil && ignore.Above > 0 && h.value <= ignore.Above)):
				t.Fatalf("%+v may not be ignored", h)
			case h.ignored == tolerated:
				excused++
			case h.ignored == "":
				failed = failed || h.err != nil
				if h.role == measured {
					counted, highest = counted+1, max(highest, h.value)
				}
			}
		}
		if excused > ignore.Count || (st.err != nil) != (failed || counted == 0) || (st.err == nil && st.value != highest) {
			t.Fatalf("got %v, %v from %+v", st.value, st.err, hosts)
		}
	})
}

func BenchmarkCheck(b *testing.B) {
	s := newStill(b, lagOf("mysql", ""))
	s.tick(0)
	b.ReportAllocs()
	for b.Loop() {
		s.check(s.now, Request{App: "app", From: "127.0.0.1"}, false)
	}
}
