package throttler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/throttler/pace"
	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// signal follows one figure over its hosts.
type signal struct {
	Signal
	store *store

	// The store's goroutine alone uses these.
	running async.Crew[*watcher]
	failing bool
	retired retired
	// watchers is replaced by that goroutine, and read by watchers too.
	watchers atomic.Pointer[map[target]*watcher]

	// The store's mutex guards the rest.
	state     state
	pacer     *pace.Pacer // nil if pacing is off
	sample    pace.Sample // the latest that the pacer was given
	stoppedAt time.Time   // when a write above low priority last found it exceeded
	history   []peak
}

// peak is the highest value in one second, or NaN if the signal was unknown in it.
type peak struct {
	second int64
	value  float64
}

const historyLength = 60

func (sig *signal) isLag() bool { return sig.kind() != pace.Load }

func (sig *signal) watcherOf(t target) *watcher { return (*sig.watchers.Load())[t] }

// latest returns the latest sample of a host, or nil.
func (sig *signal) latest(t target) *sample {
	if w := sig.watcherOf(t); w != nil {
		return w.latest.Load()
	}
	return nil
}

// targets returns the hosts to probe, given the signal's replicas and where the primary is.
func (sig *signal) targets(replicas map[string]*url.URL, writer *url.URL, rules *rules) map[target]*url.URL {
	storeType := sig.store.options.Type
	switch {
	case sig.Measure == Prometheus:
		return map[target]*url.URL{{sig.Prometheus.Host, measured}: sig.Prometheus}
	case sig.Group == OnPrimary:
		return map[target]*url.URL{{probe.Addr(storeType, writer), measured}: writer}
	}
	targets := make(map[target]*url.URL)
	for addr, u := range replicas {
		targets[target{addr, measured}] = u
	}
	if writer != nil {
		targets[target{probe.Addr(storeType, writer), primary}] = writer
	}
	for t, u := range maps.Clone(targets) {
		if !rules.skips(t.addr) {
			sig.addSources(targets, t, u)
		}
	}
	return targets
}

// writer returns the URL of the primary, if the signal reads one.
func (sig *signal) writer() (*url.URL, error) {
	configured, found := sig.store.options.Primary, sig.store.located.Load()
	switch {
	case sig.Measure == Lag:
		return configured, nil // and its lineage leads on from there
	case configured == nil || !sig.readsWriter():
		return nil, nil
	case found == nil:
		return nil, errMeasuring
	}
	return found.url, found.err
}

// gather keeps a watcher on each host, and folds their samples into one state.
func (sig *signal) gather(ctx context.Context, rules *rules) state {
	list, minReplicas := new(roster), 1
	if g := sig.store.groups[sig.Group]; g != nil {
		list, minReplicas = g.roster.Load(), max(g.MinReplicas, 1)
	}
	if list == nil {
		return state{err: errMeasuring}
	}
	writer, err := sig.writer()
	if err != nil {
		return state{err: err}
	}

	watchers := make(map[target]*watcher)
	for t, u := range sig.targets(list.hosts, writer, rules) {
		watchers[t] = cmp.Or(sig.watcherOf(t), &watcher{target: t, signal: sig, url: u})
	}
	sig.watchers.Store(&watchers)
	sig.running.Keep(ctx, maps.Values(watchers), (*watcher).run)

	now := time.Now()
	var hosts []hostState
	for t, w := range watchers {
		h := hostState{state: w.read(now), role: t.role}
		switch {
		case t.role == source:
			continue
		case rules.skips(t.addr):
			h.ignored = skipped
		case t.role == measured && list.withdrawn[t.addr]:
			h.ignored = withdrawn
		}
		hosts = append(hosts, h)
	}
	var unseen error
	if sig.Measure == Lag {
		hosts, unseen = sig.trace(now, hosts)
	}
	ignore := sig.store.options.Ignore
	if sig.Group == OnPrimary {
		ignore = Ignore{}
	}
	st := worst(hosts, ignore)
	st.warning = cmp.Or(list.err, unseen)
	switch n := len(list.hosts); {
	case sig.Group == OnPrimary:
	case n == 0 && list.err != nil:
		st = state{err: fmt.Errorf("%w: %w", ErrNoHosts, list.err), hosts: st.hosts}
	case n == 0 && len(hosts) > 0 && hosts[0].failed():
		st = state{host: hosts[0].host, err: fmt.Errorf("%w: %w", ErrNoHosts, hosts[0].err), hosts: st.hosts}
	case n > 0 && n < minReplicas:
		st = state{err: fmt.Errorf("%d of at least %d replicas found", n, minReplicas), hosts: st.hosts}
	}
	return st
}

// publish makes a state the one that checks see. The store's mutex is held.
func (sig *signal) publish(now time.Time, st state) {
	sig.state = st
	// A host that has only just joined is no outage.
	measuring := errors.Is(st.err, errMeasuring) || (st.err == nil && st.atLeast && st.value <= sig.Max)
	if !measuring {
		sig.sample = pace.Sample{At: st.sampledAt, Value: st.value, Failed: st.err != nil}
	}
	if sig.pacer != nil && sig.sample != (pace.Sample{}) {
		sig.pacer.Tick(now, sig.sample)
	}
	if measuring {
		return
	}

	p := peak{now.Unix(), st.value}
	if st.err != nil {
		p.value = math.NaN()
	}
	if n := len(sig.history); n > 0 && sig.history[n-1].second == p.second {
		sig.history[n-1].value = max(sig.history[n-1].value, p.value)
	} else {
		sig.history = append(sig.history[max(n-historyLength+1, 0):], p)
	}
}

// logChange logs when the signal becomes unreadable, and when it is read again.
func (sig *signal) logChange(st state) {
	switch {
	case errors.Is(st.err, errMeasuring):
	case st.err != nil && !sig.failing:
		sig.failing = true
		sig.store.log.Warn("signal unknown; checks are refused",
			"signal", sig.Name, "host", st.host, "error", st.err)
	case st.err == nil && sig.failing:
		sig.failing = false
		sig.store.log.Info("signal known again", "signal", sig.Name)
	}
}
