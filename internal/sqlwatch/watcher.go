package sqlwatch

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
)

// Bounds on a [Second].
const (
	MaxRows     = 200
	MaxSessions = 500 // of each host
)

// NotYet is the Error of a host whose first sample is on its way.
const NotYet = "it has not been sampled yet"

// grace is how late a sample may be before the last one no longer stands for the present.
const grace = 2 * time.Second

// A Watcher samples one server, and keeps the last second.
type Watcher struct {
	server *Server

	mu     sync.Mutex
	recent []reading
	last   Sample
	due    time.Time
}

type reading struct {
	at          time.Time
	rows        []Row
	connections Connections
}

// NewWatcher returns a watcher that needs [Watcher.Run].
func NewWatcher(server *Server) *Watcher {
	return &Watcher{server: server, last: Sample{Host: server.host, Error: NotYet}, due: time.Now().Add(connectTimeout)}
}

// Run samples until ctx ends, and then closes the server. It gives each sample to act, which may use the server.
func (w *Watcher) Run(ctx context.Context, act func(Sample)) {
	defer w.server.Close()
	for {
		sample := w.server.Sample(ctx)
		if ctx.Err() != nil {
			return
		}
		// Chance keeps the samples out of step with a query that comes at a fixed rate.
		wait := time.Duration(float64(Pause(sample)) * (0.8 + 0.4*rand.Float64()))
		w.keep(sample, time.Now(), wait)
		act(sample)
		if clock.Sleep(ctx, wait) != nil {
			return
		}
	}
}

// Pause returns how long to wait after a sample, so that sampling costs the server little whatever it holds.
func Pause(s Sample) time.Duration {
	const (
		// InnoDB never refreshes its tables while they are read more often than every 0.1 s.
		least = 250 * time.Millisecond
		most  = 10 * time.Second
	)
	if s.Error != "" {
		return time.Second
	}
	cost := time.Duration(s.Connections.Used+2*max(len(s.Sessions), s.recalled)) * time.Millisecond
	return min(max(cost, least), most)
}

func (w *Watcher) keep(sample Sample, now time.Time, wait time.Duration) {
	rows := LoadOf(sample)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.recent = slices.DeleteFunc(w.recent, func(r reading) bool { return now.Sub(r.at) >= time.Second })
	w.recent, w.last, w.due = append(w.recent, reading{now, rows, sample.Connections}), sample, now.Add(wait)
	if sample.Error != "" {
		w.recent = nil
	}
}

// addTo adds the mean load of the second that ends now, and returns the last sample.
func (w *Watcher) addTo(sum tally, now time.Time) Sample {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now.Sub(w.due) > grace && (w.last.Error == "" || w.last.Error == NotYet) {
		return Sample{Host: w.last.Host, Error: "the server does not answer"}
	}
	recent := w.recent
	for len(recent) > 1 && now.Sub(recent[0].at) >= time.Second {
		recent = recent[1:]
	}
	last := w.last
	for _, r := range recent {
		// Clients that are refused give back what they hold, so a full server's count dips between leaps.
		if r.connections.Used > last.Connections.Used {
			last.Connections = r.connections
		}
		sum.addAll(r.rows, 1/float64(len(recent)))
	}
	return last
}

// Gather returns the second that ends now, of a store's hosts. Primary is the address of one of them, or empty.
func Gather(store, primary string, now time.Time, watchers ...*Watcher) Second {
	second, sum := Second{Store: store, At: now}, tally{}
	for _, w := range watchers {
		sample := w.addTo(sum, now)
		sample.Primary = sample.Host == primary
		sample.Omitted = max(len(sample.Sessions)-MaxSessions, 0)
		sample.Sessions = sample.Sessions[:len(sample.Sessions)-sample.Omitted]
		second.Hosts = append(second.Hosts, sample)
	}
	second.Rows = Fold(sum.rows(), MaxRows)
	return second
}
