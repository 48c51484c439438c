package queries

import (
	"context"
	"log/slog"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/sqlwatch"
	"github.com/heatsink/heatsink/internal/throttler"
	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// A sampler keeps one watcher on each host, however many stores it serves.
type sampler struct {
	log   *slog.Logger
	rules *rules

	running sync.WaitGroup
	mu      sync.Mutex
	hosts   map[string]*host // by address
	stores  map[string]throttler.Hosts
}

type host struct {
	url     string
	watcher *sqlwatch.Watcher
	stop    context.CancelFunc
	stores  []string // guarded by the sampler's mutex
}

func urlsOf(store throttler.Hosts) []*url.URL {
	return slices.DeleteFunc(slices.Concat([]*url.URL{store.Primary}, store.Replicas), func(u *url.URL) bool {
		return u == nil
	})
}

// watch makes these the stores that are sampled.
func (s *sampler) watch(ctx context.Context, stores []throttler.Hosts) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.hosts
	s.hosts, s.stores = map[string]*host{}, map[string]throttler.Hosts{}
	for _, store := range stores {
		s.stores[store.Store] = store
		for _, u := range urlsOf(store) {
			addr := probe.Addr(store.Type, u)
			h := s.hosts[addr]
			if old := before[addr]; h == nil && old != nil && old.url == u.String() {
				h, old.stores = old, nil
				delete(before, addr)
			} else if h == nil {
				h = s.start(ctx, store.Type, u)
			}
			if h != nil {
				s.hosts[addr], h.stores = h, append(h.stores, store.Store)
			}
		}
	}
	for _, h := range before {
		h.stop()
	}
}

// start returns nil for a URL that the driver refuses, which the throttler has done at the node's start.
func (s *sampler) start(ctx context.Context, storeType string, u *url.URL) *host {
	server, err := sqlwatch.Open(storeType, u)
	if err != nil {
		s.log.Error("a host's sessions cannot be sampled", "host", u.Host, "error", err)
		return nil
	}
	ctx, stop := context.WithCancel(ctx)
	h := &host{url: u.String(), watcher: sqlwatch.NewWatcher(server), stop: stop}
	var last sqlwatch.Sample
	s.running.Go(func() {
		h.watcher.Run(ctx, func(sample sqlwatch.Sample) {
			s.logChange(last, sample)
			last = sample
			s.mu.Lock()
			stores := h.stores
			s.mu.Unlock()
			s.rules.enforce(ctx, stores, sample, server.Stop)
		})
	})
	return h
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
	var primary *sqlwatch.Watcher
	var replicas []*sqlwatch.Watcher
	for _, u := range urlsOf(store) {
		switch h := s.hosts[probe.Addr(store.Type, u)]; {
		case h == nil:
		case u == store.Primary:
			primary = h.watcher
		default:
			replicas = append(replicas, h.watcher)
		}
	}
	return sqlwatch.Gather(name, now, primary, replicas...), ours
}
