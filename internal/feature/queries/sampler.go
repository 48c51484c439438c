package queries

import (
	"context"
	"log/slog"
	"maps"
	"net/url"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/sqlwatch"
	"github.com/heatsink/heatsink/internal/throttler"
	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// A sampler keeps one watcher on each host, however many stores it serves.
type sampler struct {
	log   *slog.Logger
	rules *rules

	running async.Crew[*host]
	mu      sync.Mutex
	hosts   map[string]*host // by address
	stores  map[string]throttler.Hosts
}

type host struct {
	sampler *sampler
	url     string
	server  *sqlwatch.Server
	watcher *sqlwatch.Watcher
	stores  []string // guarded by the sampler's mutex
}

// watch makes these the stores that are sampled.
func (s *sampler) watch(ctx context.Context, stores []throttler.Hosts) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.hosts
	s.hosts, s.stores = map[string]*host{}, map[string]throttler.Hosts{}
	for _, store := range stores {
		s.stores[store.Store] = store
		for _, u := range store.URLs {
			addr := probe.Addr(store.Type, u)
			h := s.hosts[addr]
			if old := before[addr]; h == nil && old != nil && old.url == u.String() {
				h, old.stores = old, nil
			} else if h == nil {
				h = s.open(store.Type, u)
			}
			if h != nil {
				s.hosts[addr], h.stores = h, append(h.stores, store.Store)
			}
		}
	}
	s.running.Keep(ctx, maps.Values(s.hosts), (*host).run)
}

// open returns nil for a URL that the driver refuses, which the throttler has done at the node's start.
func (s *sampler) open(storeType string, u *url.URL) *host {
	server, err := sqlwatch.Open(storeType, u)
	if err != nil {
		s.log.Error("a host's sessions cannot be sampled", "host", u.Host, "error", err)
		return nil
	}
	return &host{sampler: s, url: u.String(), server: server, watcher: sqlwatch.NewWatcher(server)}
}

func (h *host) run(ctx context.Context) {
	var last sqlwatch.Sample
	s := h.sampler
	h.watcher.Run(ctx, func(sample sqlwatch.Sample) {
		s.logChange(last, sample)
		last = sample
		s.mu.Lock()
		stores := h.stores
		s.mu.Unlock()
		s.rules.enforce(ctx, stores, sample, h.server.Stop)
	})
}

func (s *sampler) logChange(last, now sqlwatch.Sample) {
	switch {
	case now.Error != "" && last.Error == "":
		s.log.Warn("a host's sessions cannot be sampled", "host", now.Host, "error", now.Error)
	case now.Error == "" && last.Error != "":
		s.log.Info("a host's sessions are sampled again", "host", now.Host)
	}
	if now.Warning != "" && now.Warning != last.Warning {
		s.log.Warn("a host's sessions are sampled only in part", "host", now.Host, "error", now.Warning)
	}
}

func (s *sampler) close() {
	s.watch(context.Background(), nil)
	s.running.Wait()
}

func (s *sampler) sampling() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.stores) > 0
}

// second returns the second that ends now, or false if this node does not sample the store.
func (s *sampler) second(name string, now time.Time) (sqlwatch.Second, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	store, ours := s.stores[name]
	var watchers []*sqlwatch.Watcher
	for _, u := range store.URLs {
		if h := s.hosts[probe.Addr(store.Type, u)]; h != nil {
			watchers = append(watchers, h.watcher)
		}
	}
	return sqlwatch.Gather(name, store.Primary, now, watchers...), ours
}
