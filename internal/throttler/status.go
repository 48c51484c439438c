package throttler

import (
	"cmp"
	"maps"
	"math"
	"net/url"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// Status returns every store as this node sees it.
func (t *Throttler) Status() []apiv1.Store {
	stores := []apiv1.Store{}
	for _, s := range t.sortedStores() {
		stores = append(stores, s.status())
	}
	return stores
}

func (s *store) status() apiv1.Store {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	status := apiv1.Store{
		Name: s.name, Type: s.options.Type, HealthyAt: s.healthyAt,
		Apps: mergeApps(append(s.apps.active(now), s.peerApps...)),
	}
	worst := OK
	for _, sig := range s.signals {
		entry, outcome := sig.status(now)
		status.Signals, worst = append(status.Signals, entry), max(worst, outcome)
	}
	status.State = worst.String()
	return status
}

func (sig *signal) status(now time.Time) (apiv1.Signal, Outcome) {
	v := sig.judge(now, Request{})
	status := apiv1.Signal{
		Name: sig.Name, Lag: sig.isLag(), Threshold: sig.Max, Host: v.Host,
		Value: valueOf(v.Value, v.Failure), Error: text(v.Failure), Warning: text(sig.state.warning),
		History: []*float64{}, Hosts: []apiv1.Host{},
	}
	if g := sig.store.groups[sig.Group]; g != nil {
		list := g.roster.Load()
		status.NoReplicas = list != nil && list.alone
	}
	if sig.pacer != nil {
		if rate, paced := sig.pacer.Rate(); paced {
			status.Rate, v.Outcome = rate, max(v.Outcome, Paced)
		}
	}
	status.State = v.Outcome.String()
	for _, p := range sig.history {
		status.History = append(status.History, valueOf(p.value, nil))
	}
	for _, h := range sig.state.hosts {
		if h.role != measured && h.err == nil && h.value == 0 {
			continue // a primary has no lag to show, unless it has become a replica
		}
		host := apiv1.Host{Addr: h.host, Value: valueOf(h.value, h.err), Error: text(h.err), Ignored: h.ignored}
		if !h.sampledAt.IsZero() {
			host.AgeSeconds = now.Sub(h.sampledAt).Seconds()
		}
		status.Hosts = append(status.Hosts, host)
	}
	return status, v.Outcome
}

func valueOf(value float64, err error) *float64 {
	if err != nil || math.IsNaN(value) {
		return nil
	}
	return &value
}

func text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// Count is how many of an app's checks on a store had one outcome on this node.
type Count struct {
	Store, Type, App string
	Outcome          Outcome
	Checks           uint64
}

// Counts returns the counts that are not zero.
func (t *Throttler) Counts() []Count {
	var counts []Count
	for _, s := range t.sortedStores() {
		s.mu.Lock()
		for _, a := range s.apps.byName {
			for outcome, n := range a.counts {
				if n > 0 {
					counts = append(counts, Count{s.name, s.options.Type, a.name, Outcome(outcome), n})
				}
			}
		}
		s.mu.Unlock()
	}
	return counts
}

// Probes returns how many probes this node has made, and how many of them failed.
func (t *Throttler) Probes() (total, failed uint64) { return t.probes.Load(), t.failedProbes.Load() }

// Callers returns when each caller last checked any store on this node.
func (t *Throttler) Callers() map[Caller]time.Time {
	callers := make(map[Caller]time.Time)
	for _, s := range t.sortedStores() {
		s.mu.Lock()
		for caller, at := range s.apps.callers {
			if at.After(callers[caller]) {
				callers[caller] = *at
			}
		}
		s.mu.Unlock()
	}
	return callers
}

// Hosts are the servers of one store.
type Hosts struct {
	Store, Type string
	Primary     string     // its address, if there is one
	URLs        []*url.URL // the primary's first
}

// Hosts returns each store's hosts, as far as they are known now.
func (t *Throttler) Hosts() (all []Hosts) {
	for _, s := range t.sortedStores() {
		primary, replicas := s.options.Primary, map[string]*url.URL{}
		if at := s.located.Load(); at != nil {
			primary = at.url
		}
		for _, name := range slices.Sorted(maps.Keys(s.groups)) {
			if list := s.groups[name].roster.Load(); list != nil {
				primary = cmp.Or(list.primary, primary)
				maps.Copy(replicas, list.hosts)
			}
		}
		hosts := Hosts{Store: s.name, Type: s.options.Type}
		if primary != nil {
			hosts.Primary, hosts.URLs = probe.Addr(hosts.Type, primary), []*url.URL{primary}
			delete(replicas, hosts.Primary)
		}
		for _, addr := range slices.Sorted(maps.Keys(replicas)) {
			hosts.URLs = append(hosts.URLs, replicas[addr])
		}
		all = append(all, hosts)
	}
	return all
}
