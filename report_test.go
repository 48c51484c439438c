package heatsink_test

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/heat"
)

// flakyServer hangs until it is up.
type flakyServer struct {
	up       atomic.Bool
	requests atomic.Int64
}

func (s *flakyServer) RoundTrip(r *http.Request) (*http.Response, error) {
	s.requests.Add(1)
	if s.up.Load() {
		return &http.Response{StatusCode: http.StatusNoContent, Body: io.NopCloser(strings.NewReader(""))}, nil
	}
	<-r.Context().Done()
	return nil, errors.New("no answer")
}

// The bubble also fails the test if the reporting goroutine outlives its sources.
func TestAMissingServerCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var server flakyServer
		var log strings.Builder
		client, err := heatsink.NewClient("heatsink.invalid", heatsink.Options{
			HTTPClient: &http.Client{Transport: &server}, Logger: slog.New(slog.NewTextHandler(&log, nil)),
		})
		if err != nil {
			t.Fatal(err)
		}
		source := heat.Source{Kind: "shield", Summary: func(time.Time) heat.Summary { return heat.Summary{} }}
		first, second := client.Report(source), client.Report(source)
		time.Sleep(10 * time.Minute)
		if n := server.requests.Load(); n > 40 {
			t.Errorf("%d attempts in ten minutes", n)
		}

		server.up.Store(true)
		time.Sleep(20*time.Second + time.Millisecond)
		server.requests.Store(0)
		first()
		first()
		time.Sleep(10 * time.Second)
		if n := server.requests.Load(); n != 10 {
			t.Errorf("%d reports in ten seconds, once the server was back", n)
		}
		if synctest.Wait(); strings.Count(log.String(), "cannot report") != 1 {
			t.Errorf("the log has:\n%s", &log)
		}

		server.up.Store(false)
		time.Sleep(time.Second)
		start := time.Now()
		if second(); time.Since(start) > 0 {
			t.Error("stopping waited for the server")
		}
		(*heatsink.Client)(nil).Report(source)()
	})
}
