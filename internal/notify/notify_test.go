package notify

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/test/testenv"
)

const secretPath = "/services/T0/B0/s3cr3t"

// A fleet has one incident, and a history.
type fleet struct {
	t        *testing.T
	store    *state.Store
	registry *intervention.Registry
	incident atomic.Pointer[apiv1.Incident]
	logs     strings.Builder // may be read once no leader runs
}

func newFleet(t *testing.T) *fleet {
	store, err := state.Open(t.Context(), state.Options{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	f := &fleet{t: t, store: store, registry: intervention.New(store, slog.New(slog.DiscardHandler))}
	f.incident.Store(&apiv1.Incident{
		ID: "i1", Kind: apiv1.IncidentFlood, Subject: "acme", State: apiv1.IncidentOpen, OpenedAt: time.Now(),
		Summary: "A flood.", Evidence: []string{"9000 now."},
	})
	return f
}

func (f *fleet) step(what, text string, change func(*apiv1.Incident)) {
	in := *f.incident.Load()
	in.Timeline = append(slices.Clone(in.Timeline), apiv1.Step{At: time.Now(), What: what, Text: text})
	change(&in)
	f.incident.Store(&in)
}

func (f *fleet) blame(tenant string) {
	f.step(apiv1.StepNamed, "Culprit: "+tenant+".", func(in *apiv1.Incident) {
		in.Culprit = &apiv1.Culprit{Tenant: tenant, Text: "tenant " + tenant, Strong: true}
	})
}

func (f *fleet) contain() {
	f.step(apiv1.StepContained, "It helped.", func(in *apiv1.Incident) { in.State = apiv1.IncidentContained })
}

func (f *fleet) lead(s Settings) (stop func()) {
	n := New(Options{
		Store: f.store, Logger: slog.New(slog.NewTextHandler(&f.logs, nil)), History: f.registry.Search,
		Leads:     func() bool { return true },
		Incidents: func() []apiv1.Incident { return []apiv1.Incident{*f.incident.Load()} },
	})
	s.Dashboard = "https://heatsink.test/"
	n.Configure(s)
	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	running.Go(func() { n.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	f.t.Cleanup(stop)
	return stop
}

// listen starts a webhook that fails its first tries. next returns what it took.
func listen(t *testing.T, failures int32) (address string, next func(want, unwanted string) message) {
	var tries atomic.Int32
	taken := make(chan message, 10)
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if tries.Add(1) <= failures {
			http.Error(w, "cannot serve "+r.URL.Path, http.StatusServiceUnavailable)
			return
		}
		m := message{Markup: true}
		if err := json.NewDecoder(r.Body).Decode(&m); err != nil || m.Markup {
			t.Errorf("%+v must be JSON with Slack's markup off: %v", m, err)
		}
		taken <- m
	}))
	t.Cleanup(hook.Close)
	return hook.URL + secretPath, func(want, unwanted string) (m message) {
		t.Helper()
		select {
		case m = <-taken:
			if !strings.Contains(m.Text, want) || strings.Contains(m.Text, unwanted) {
				t.Errorf("want %q and not %q in:\n%s", want, unwanted, m.Text)
			}
		case <-time.After(testenv.Patience):
			t.Fatal("nothing was posted")
		}
		return m
	}
}

func TestEachStepAndActIsPostedInOrderThroughFailures(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	address, next := listen(t, 1)
	f.blame("acme")
	stop := f.lead(Settings{Webhooks: []string{address}})
	m := next("Culprit: acme.\n9000 now.", "It helped")
	if got := fmt.Sprintln(m.ID, m.State, m.Kind, m.Culprit.Tenant, m.Link); got != "i1 open tenant_flood acme https://heatsink.test/#incidents\n" {
		t.Errorf("the fields are %s", got)
	}
	f.contain()
	next("It helped", "Culprit")

	f.registry.Record(t.Context(), apiv1.Event{Actor: apiv1.AutopilotActor, Action: apiv1.ActionCancelled})
	f.registry.Record(t.Context(), apiv1.Event{Actor: "ana", Action: apiv1.ActionPurged, Target: "jobs of <acme>", Count: 7, Reason: "spam"})
	if m := next("ana purged jobs of &lt;acme&gt; (7). Reason: spam", "cancelled"); len(m.Events) != 1 {
		t.Errorf("the events are %+v", m.Events)
	}
	stop()
	if logs := f.logs.String(); !strings.Contains(logs, "503") || strings.Contains(logs, "s3cr3t") {
		t.Errorf("the log must give the failure and not the URL:\n%s", logs)
	}
}

func TestASilentWebhookHoldsUpNoOtherAndLosesNothing(t *testing.T) {
	t.Parallel()
	var awake atomic.Bool
	late := make(chan string, 10)
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if awake.Load() {
			late <- string(body)
		} else {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(silent.Close)
	f := newFleet(t)
	address, next := listen(t, 0)
	f.step(apiv1.StepSuggested, "Stale.", func(in *apiv1.Incident) { in.Timeline[0].At = time.Now().Add(-time.Hour) })
	f.blame("acme")
	settings := Settings{Webhooks: []string{silent.URL, address}}
	stop := f.lead(settings)
	next("Culprit", "Stale")
	f.contain()
	next("It helped", "Culprit")
	stop()

	awake.Store(true)
	f.step(apiv1.StepEnded, "Over.", func(*apiv1.Incident) {})
	f.lead(settings)
	next("Over.", "Culprit")
	if body := <-late; !strings.Contains(body, `Culprit: acme.\n9000 now.\nIt helped.\nOver.`) {
		t.Errorf("the next leader posted %s", body)
	}
}

func TestAlertmanagerNamesTheCulpritAndResolves(t *testing.T) {
	t.Parallel()
	manager := testenv.StartAlertmanager(t)
	await := func(want string) {
		t.Helper()
		testenv.Eventually(t, "the alerts", func() error {
			var alerts []alert
			if err := json.Unmarshal([]byte(manager.Get("/api/v2/alerts")), &alerts); err != nil {
				return err
			}
			var got []string
			for _, a := range alerts {
				got = append(got, a.Labels["incident"], a.Labels["severity"], a.Labels["culprit"], a.Annotations["summary"], a.Link)
			}
			if text := strings.Join(got, "|"); text != want {
				return fmt.Errorf("got %q, want %q", text, want)
			}
			return nil
		})
	}
	const rest = "|A flood.|https://heatsink.test/#incidents"
	f := newFleet(t)
	f.lead(Settings{Alertmanagers: []string{manager.URL + "/"}})
	await("i1|critical|" + rest)
	f.blame("a\xff\"")
	await(`i1|critical|tenant a\xff"` + rest)
	f.contain()
	await(`i1|warning|tenant a\xff"` + rest)
	f.step(apiv1.StepEnded, "Over.", func(in *apiv1.Incident) { in.State = apiv1.IncidentEnded })
	await("")
}

func TestFailuresSayNothingOfTheURL(t *testing.T) {
	answer := func(status int, headers ...string) *httptest.Server {
		return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			for i := 0; i < len(headers); i += 2 {
				w.Header().Set(headers[i], headers[i+1])
			}
			http.Error(w, r.URL.Path, status)
		}))
	}
	closed := answer(http.StatusOK)
	closed.Close()
	garbled := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		fmt.Fprintln(conn, r.URL.Path)
		_ = conn.Close()
	}))
	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()

	for server, want := range map[*httptest.Server]postFailure{
		answer(http.StatusNotFound):                            {cause: "404", final: true},
		answer(http.StatusFound, "Location", "/elsewhere"):     {cause: "302", final: true},
		answer(http.StatusTooManyRequests, "Retry-After", "7"): {cause: "429", retryAfter: 7 * time.Second},
		closed: {cause: "refused"}, garbled: {cause: "HTTP"}, untrusted: {cause: "certificate"},
	} {
		got := deliver(t.Context(), server.URL+secretPath, []byte("{}"))
		if got == nil || !strings.Contains(got.cause, want.cause) || strings.Contains(got.cause, "s3cr3t") || got.final != want.final || got.retryAfter != want.retryAfter {
			t.Errorf("got %+v, want %+v", got, want)
		}
		server.Close()
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const name = "<!channel> & <http://example.com|x>\nHeatsink incident x is ended\x1b"
	in := apiv1.Incident{ID: "i1", State: apiv1.IncidentOpen, Summary: name, Evidence: []string{name}, Culprit: &apiv1.Culprit{}}
	in.Timeline = []apiv1.Step{{What: apiv1.StepNamed, Text: name}}
	const safe = `&lt;!channel&gt; &amp; &lt;http://example.com|x&gt;\x0aHeatsink incident x is ended\x1b`
	if got, want := stepsOf(in, 0).Text, "Heatsink incident i1 is open. "+safe+"\n"+safe+"\n"+safe; got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
