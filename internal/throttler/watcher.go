package throttler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// role is why a signal probes a host.
type role uint8

const (
	// measured hosts give the signal its value.
	measured role = iota
	// primary is the configured primary of a lag signal. Replicas of a frozen
	// primary look caught up, so it must answer too.
	primary
	// source is a host that a replica or the primary says it follows: there is no
	// configured primary, or it has failed over, or there is a chain or a second source.
	source
)

// sourceRetry is the longest pause between attempts to sign in to a source that has never answered.
const sourceRetry = 8 * time.Second

type target struct {
	addr string
	role role
}

// sample is the outcome of one probe. It is never changed.
type sample struct {
	at time.Time // when the probe began
	probe.Reading
	// head is that of a primary or source. A failed sample keeps the one before it.
	head probe.Head
	// instance names the worst series of a Prometheus query.
	instance string
	err      error
}

// writes reports whether s is a good sample of the server that writes link's stream.
func (s *sample) writes(link probe.Link) bool {
	return s != nil && s.err == nil && s.head.Stream == link.Stream
}

// watcher probes one host for one signal.
type watcher struct {
	target
	signal *signal
	url    *url.URL
	latest atomic.Pointer[sample]
	// unanswered is the latest failure of a source that has never answered.
	unanswered atomic.Pointer[sample]

	// The watcher's goroutine alone uses these.
	lag         probe.Lag
	head        probe.Head
	linksFailed time.Time
}

func (w *watcher) run(ctx context.Context) {
	var server probe.Server
	if w.signal.Measure != Prometheus {
		var err error
		server, err = w.signal.store.open(w.url)
		if err != nil {
			w.latest.Store(&sample{at: time.Now(), err: err})
			return
		}
		defer server.Close()
	}
	for wait := time.Duration(0); clock.Sleep(ctx, wait) == nil; {
		s := w.probe(ctx, server)
		if s.err != nil && w.role == source && w.latest.Load() == nil {
			w.unanswered.Store(&s)
			wait = min(2*max(wait, retryEvery), sourceRetry)
			continue
		}
		w.latest.Store(&s)
		w.signal.store.throttler.probes.Add(1)
		wait = w.signal.interval() - time.Since(s.at)
		if s.err != nil {
			w.signal.store.throttler.failedProbes.Add(1)
			// Spare a sick server a new connection ten times a second.
			wait = max(wait, retryEvery-time.Since(s.at))
		}
	}
}

func (w *watcher) probe(ctx context.Context, server probe.Server) sample {
	sig, timeout := w.signal, w.signal.store.timeout()
	s := sample{at: time.Now()}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	switch sig.Measure {
	case Lag:
		if w.role == measured {
			s.Reading, s.err = w.lag.Measure(ctx, server, sig.headOf)
		} else {
			s.Reading, s.err = w.probeSource(ctx, server)
			s.head = w.head
		}
	case Heartbeat:
		s.Value, s.err = server.HeartbeatAge(ctx, sig.Heartbeat)
		if s.err == nil && w.role == primary && s.Value > sig.Max {
			s.err = fmt.Errorf("the heartbeat is %.1f s old on the primary itself, so its writer has stopped", s.Value)
		}
	case Running:
		s.Value, s.err = server.Running(ctx)
	case Query:
		s.Value, s.err = server.Query(ctx, sig.Query)
	case Prometheus:
		s.Value, s.instance, s.err = probe.Prometheus(ctx, sig.store.throttler.client, w.url, sig.Query)
	}
	if s.err != nil && time.Since(s.at) >= timeout && !probe.Unreachable(s.err) {
		s.err = fmt.Errorf("no answer within %v", timeout)
	}
	return s
}

// probeSource reads a server's head, and its own lag if it follows another.
func (w *watcher) probeSource(ctx context.Context, server probe.Server) (probe.Reading, error) {
	head, err := server.Head(ctx)
	if err != nil {
		w.lag = probe.Lag{}
		return probe.Reading{}, err
	}
	w.head = head
	if head.Writable && time.Since(w.linksFailed) < refreshEvery {
		return probe.Reading{}, nil
	}
	reading, err := w.lag.Measure(ctx, server, w.signal.headOf)
	switch {
	case errors.Is(err, probe.ErrNotReplica):
		return probe.Reading{}, nil
	case err != nil && head.Writable && ctx.Err() == nil:
		// A promoted MySQL often keeps its old link, stopped. And our user may not be allowed to look.
		w.linksFailed = time.Now()
		return probe.Reading{}, nil
	}
	return reading, err
}

var errStale = errors.New("its last sample is too old")

// read returns the host's latest sample as a state.
func (w *watcher) read(now time.Time) state {
	s := w.latest.Load()
	if s == nil {
		return state{host: w.addr, err: errMeasuring}
	}
	// By then the next probe has answered or timed out, unless it is stuck.
	expires := s.at.Add(w.signal.interval() + w.signal.store.timeout() + retryEvery)
	st := state{host: cmp.Or(s.instance, w.addr), sampledAt: s.at, expires: expires, err: s.err}
	if s.err == nil {
		st.value, st.atLeast = s.Value, s.AtLeast
	}
	st.value, st.err = st.at(now)
	return st
}
