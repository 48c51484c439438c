package asynqjobs_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hibiken/asynq"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/jobs/asynqjobs"
)

// These tests inject faults, on a fake clock. Package jobtest runs the middleware
// against a real server.

const (
	held    = `{"verdict":"held"}`
	leased  = `{"verdict":"run","lease":"slot"}`
	hangUp  = "hang up"
	silence = "silence"
	refusal = `{"detail":"the token is wrong"}`
)

// A fake gives its answers in turn, and the last for ever.
type fake struct {
	answers       []string
	paths, bodies []string
	log           strings.Builder
}

func (f *fake) RoundTrip(r *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(r.Body)
	answer, status := f.answers[min(len(f.paths), len(f.answers)-1)], http.StatusOK
	f.paths, f.bodies = append(f.paths, path.Base(r.URL.Path)), append(f.bodies, string(body))
	switch answer {
	case hangUp:
		return nil, io.ErrUnexpectedEOF
	case silence:
		<-r.Context().Done()
		return nil, r.Context().Err()
	case refusal:
		status = http.StatusUnauthorized
	}
	return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(answer))}, err
}

var errRan = errors.New("the handler ran")

// worker returns a function that processes a task, whose handler calls work.
func (f *fake) worker(t *testing.T, opts asynqjobs.Options, work func()) func(context.Context) error {
	t.Helper()
	client, err := heatsink.NewClient("127.0.0.1:1", heatsink.Options{HTTPClient: &http.Client{Transport: f}})
	if err != nil {
		t.Fatal(err)
	}
	opts.Logger = slog.New(slog.NewTextHandler(&f.log, nil))
	handler := asynqjobs.Middleware(client, opts)(asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
		work()
		return errRan
	}))
	return func(ctx context.Context) error { return handler.ProcessTask(ctx, asynq.NewTask("report", nil)) }
}

func expect(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnAnswerThatIsNoVerdictNeverLosesTheTask(t *testing.T) {
	for _, answer := range []string{"{}", `{"verdict":"later"}`, "<html>", "", hangUp, silence, refusal} {
		synctest.Test(t, func(t *testing.T) {
			f := &fake{answers: []string{answer}}
			process := f.worker(t, asynqjobs.Options{}, func() {})
			for range 3 {
				expect(t, process(t.Context()), errRan)
			}
			if n := strings.Count(f.log.String(), "no verdict on a task"); n != 1 {
				t.Errorf("%q was logged %d times", answer, n)
			}
		})
	}
}

func TestASilentServerDelaysOneTaskAndIsAskedAgainLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		process := (&fake{answers: []string{silence, held}}).worker(t, asynqjobs.Options{}, func() {})
		began := time.Now()
		for range 100 {
			expect(t, process(t.Context()), errRan)
		}
		if took := time.Since(began); took != 2*time.Second {
			t.Errorf("the tasks waited for %v", took)
		}
		time.Sleep(5 * time.Second)
		expect(t, process(t.Context()), asynq.RevokeTask)
	})
}

func TestWaitRepeatsOneOfferUntilItHasAVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fake{answers: []string{hangUp, hangUp, silence, refusal, held}}
		expect(t, f.worker(t, asynqjobs.Options{Wait: true}, func() {})(t.Context()), asynqjobs.ErrHeld)
		if len(f.bodies) != 5 || len(slices.Compact(slices.Clone(f.bodies))) != 1 {
			t.Errorf("the offers were %q", f.bodies)
		}
	})
}

func TestWaitEndsWithTheTasksContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		expect(t, (&fake{answers: []string{hangUp}}).worker(t, asynqjobs.Options{Wait: true}, func() {})(ctx),
			context.DeadlineExceeded)
	})
}

func TestASlotIsKeptUntilTheHandlerEnds(t *testing.T) {
	for name, c := range map[string]struct {
		answers []string
		want    string
	}{
		"despite a failure": {[]string{leased, hangUp, "{}"}, "admit renew renew renew release"},
		"or until lost":     {[]string{leased, `{"lost":["slot"]}`}, "admit renew release"},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := &fake{answers: c.answers}
			ctx, cancel := context.WithCancel(t.Context())
			defer func() {
				if got := strings.Join(f.paths, " "); recover() == nil || got != c.want {
					t.Errorf("%s: the requests were %s", name, got)
				}
			}()
			t.Error(f.worker(t, asynqjobs.Options{Lease: 4 * time.Second}, func() {
				cancel()
				time.Sleep(3500 * time.Millisecond)
				panic("the handler's")
			})(ctx))
		})
	}
}
