// Package hotkey is the proxy's stage that finds hot keys and defuses them.
//
// It measures every key. For those that are hot it caches reads, lets identical
// reads share a trip, and lets increments add up. It also gives out miss leases.
//
// A cached reply is never stale: a hit waits for a check, one round trip that all
// the hits on a shard share. Only keys under Policy.Stale go without.
//
// The stage never sends a client's command itself. A cache fill is a client's own
// read, passing through as that user, whose reply is kept; so Redis's ACLs decide
// what can be in the cache for whom.
package hotkey

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Options configure a Stage.
type Options struct {
	Backend *backend.Backend
	Policy  Policy
}

// A Stage implements call.Stage. It must be the last one, so that it sees
// commands as they will be sent, and nothing waits while it holds up a write.
type Stage struct {
	backend *backend.Backend
	heat    *heat.Tracker
	// shadow measures, in observe mode, the requests that would have been saved.
	shadow *heat.Tracker
	seed   maphash.Seed

	table      atomic.Pointer[table]
	writes     writesInFlight
	trackers   trackers
	leases     leases
	cacheBytes atomic.Int64
	totals     totals

	stop    context.CancelFunc
	running sync.WaitGroup

	rebuilding sync.Mutex
}

// A table is the keys under protection. It never changes.
type table struct {
	*rules
	hot  *heat.Set // that it was built from
	keys map[string]*key
}

// New returns a running Stage. Close it after the proxy and before the backend.
func New(opts Options) (*Stage, error) {
	tracker, err1 := heat.New(heat.Options{})
	shadow, err2 := heat.New(heat.Options{})
	s := &Stage{backend: opts.Backend, heat: tracker, shadow: shadow, seed: maphash.MakeSeed()}
	s.table.Store(&table{})
	if err := errors.Join(err1, err2, s.SetPolicy(opts.Policy)); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.running.Go(func() { s.tend(ctx) })
	return s, nil
}

// SetPolicy replaces the policy. Every batch that begins afterwards follows it.
func (s *Stage) SetPolicy(p Policy) error {
	r, err := p.compile()
	if err == nil {
		err = s.heat.SetThreshold(r.Threshold)
	}
	if err != nil {
		return err
	}
	s.rebuilding.Lock()
	defer s.rebuilding.Unlock()
	s.rebuild(r)
	return nil
}

// Close stops the stage's goroutines and closes its links.
func (s *Stage) Close() {
	s.stop()
	s.trackers.close()
	s.running.Wait()
}

// current returns the table, and first brings it up to date if nobody else is at that.
func (s *Stage) current() *table {
	t := s.table.Load()
	if t.hot == s.heat.Hot() || !s.rebuilding.TryLock() {
		return t
	}
	defer s.rebuilding.Unlock()
	return s.rebuild(s.table.Load().rules)
}

// rebuild needs s.rebuilding.
func (s *Stage) rebuild(r *rules) *table {
	old := s.table.Load()
	t := &table{rules: r, hot: s.heat.Hot(), keys: map[string]*key{}}
	for _, name := range slices.Concat(t.hot.Keys(), r.Pinned, r.HotElsewhere, r.Costly) {
		if t.keys[name] != nil || r.exemption(name) != "" {
			continue
		}
		k := old.keys[name]
		if k == nil {
			k = &key{stage: s, name: name, bytes: []byte(name), hash: maphash.String(s.seed, name)}
			k.pttl = resp.Command("PTTL", name)
		}
		k.setCare(r.care(k.bytes))
		t.keys[name] = k
	}
	// A key that is dropped must stop answering first, since writers will no
	// longer find it. They must still find it while a hit holds them back.
	for name, k := range old.keys {
		if t.keys[name] != nil {
			continue
		}
		held := k.setCare(retired)
		if held {
			t.keys[name], t.hot = k, nil // Look again soon.
		}
	}
	s.table.Store(t)
	return t
}

// tend lets keys cool and frees what has expired, also while there is no traffic.
func (s *Stage) tend(ctx context.Context) {
	for range clock.Ticks(ctx, 100*time.Millisecond) {
		now := time.Now()
		s.heat.Advance(now)
		t := s.current()
		for _, k := range t.keys {
			k.dropViews(func(v *view) bool { return !v.fresh(now, t.rules) })
		}
		s.leases.sweep(now)
	}
}
