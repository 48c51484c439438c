package autopilot

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

const secretPath = "/services/T0/B0/s3cr3t"

func startPosting(t *testing.T, p *testPilot, address string) (stop func()) {
	p.Configure(defaults(), address+secretPath)
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() { p.post(ctx) })
	stop = func() {
		cancel()
		wg.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func isContained(in apiv1.Incident) bool { return in.State == apiv1.IncidentContained }

func textOf(t *testing.T, body []byte) string {
	var m struct {
		Text   string
		Mrkdwn *bool
	}
	if err := json.Unmarshal(body, &m); err != nil || m.Mrkdwn == nil || *m.Mrkdwn {
		t.Errorf("%s must be JSON with Slack's markup off: %v", body, err)
	}
	return m.Text
}

func TestEachStepIsPostedInOrderThroughFailures(t *testing.T) {
	t.Parallel()
	var tries atomic.Int32
	taken := make(chan string, 10)
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if tries.Add(1) == 1 {
			http.Error(w, "cannot serve "+r.URL.Path, http.StatusServiceUnavailable)
			return
		}
		body, _ := io.ReadAll(r.Body)
		taken <- textOf(t, body)
	}))
	defer hook.Close()
	next := func(want, unwanted string) {
		t.Helper()
		select {
		case text := <-taken:
			if !strings.Contains(text, want) || strings.Contains(text, unwanted) {
				t.Errorf("want %q and not %q in:\n%s", want, unwanted, text)
			}
		case <-time.After(testenv.Patience):
			t.Fatal("nothing was posted")
		}
	}

	p := newTestPilot(t, "a")
	play(t, 12, 100, p)
	play(t, 3, 9000, p)
	startPosting(t, p, hook.URL)
	next("Culprit: tenant acme.\nRequests a second: 9000 now", "It helped")
	// A sample whose write meets the poster's is decided again with the next one.
	playUntil(t, "containment", 200, isContained, p)
	next("It helped", "Culprit")
	if logs := p.logged(); !strings.Contains(logs, "503") || strings.Contains(logs, "s3cr3t") {
		t.Errorf("the log must give the failure and not the URL:\n%s", logs)
	}
}

func TestASilentWebhookHoldsUpNothingAndLosesNothing(t *testing.T) {
	t.Parallel()
	arrived := make(chan struct{}, 10)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		arrived <- struct{}{}
		<-r.Context().Done()
	}))
	defer hook.Close()
	p := newTestPilot(t, "a")
	stop := startPosting(t, p, hook.URL)
	play(t, 12, 100, p)
	play(t, 3, 9000, p)
	<-arrived
	playUntil(t, "containment", 200, isContained, p)
	stop()
	if e, ok := p.book.unposted(time.Now()); !ok || e.Posted != 0 {
		t.Errorf("the next leader would find %d steps posted", e.Posted)
	}
	if _, ok := p.book.unposted(time.Now().Add(time.Hour)); ok {
		t.Error("an hour later, the news is still to be posted")
	}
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
	note(&in, time.Now(), apiv1.StepNamed, name)
	const safe = `&lt;!channel&gt; &amp; &lt;http://example.com|x&gt;\x0aHeatsink incident x is ended\x1b`
	if got, want := textOf(t, message(in, 0)), "Heatsink incident i1 is open. "+safe+"\n"+safe+"\n"+safe; got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
