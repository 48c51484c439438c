package throttler

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/throttler/pace"
	"github.com/heatsink/heatsink/internal/throttler/probe"
)

const tick = 50 * time.Millisecond

type store struct {
	throttler *Throttler
	name      string
	options   StoreOptions
	log       *slog.Logger

	groups    map[string]*group
	signals   []*signal
	signalsOf map[string][]*signal // for the apps that do not have all

	located atomic.Pointer[location] // nil until the first search for the primary has ended

	// mu also guards the fields of each signal that say so.
	mu        sync.Mutex
	apps      apps
	peerApps  []apiv1.App
	healthyAt time.Time
}

func newStore(t *Throttler, name string, o StoreOptions) (*store, error) {
	s := &store{
		throttler: t, name: name, options: o, log: t.log.With("store", name),
		groups: make(map[string]*group), signalsOf: make(map[string][]*signal),
		apps: apps{byName: make(map[string]*app), callers: make(map[Caller]*time.Time)},
	}
	urls := []*url.URL{o.Primary}
	for name, g := range o.Groups {
		s.groups[name] = newGroup(s, name, g)
		urls = append(append(urls, g.Login), g.Replicas...)
	}
	for _, u := range urls {
		if u == nil {
			continue
		}
		server, err := s.open(u)
		if err != nil {
			return nil, fmt.Errorf("the URL of %s: %w", u.Host, err)
		}
		server.Close()
	}

	for _, options := range o.Signals {
		sig := &signal{Signal: options, store: s, state: state{err: errMeasuring}}
		sig.watchers.Store(new(map[target]*watcher))
		if !o.OnOff && sig.Max > 0 {
			sig.pacer = pace.New(sig.kind(), sig.Max, time.Now())
		}
		s.signals = append(s.signals, sig)
	}
	for name, app := range o.Apps {
		s.signalsOf[name] = slices.DeleteFunc(slices.Clone(s.signals), func(sig *signal) bool {
			return (len(app.Signals) > 0 && !slices.Contains(app.Signals, sig.Name)) ||
				(app.Group != "" && sig.Group != app.Group && sig.Group != OnPrimary)
		})
		if len(s.signalsOf[name]) == 0 {
			return nil, fmt.Errorf("no signal applies to the app %s", name)
		}
	}
	return s, nil
}

func (s *store) timeout() time.Duration { return cmp.Or(s.options.Timeout, time.Second) }

func (s *store) open(u *url.URL) (probe.Server, error) {
	return probe.Open(s.options.Type, u, s.timeout())
}

func (s *store) run(ctx context.Context) {
	var groups sync.WaitGroup
	defer groups.Wait()
	if s.options.Primary != nil && slices.ContainsFunc(s.options.Signals, Signal.readsWriter) {
		groups.Go(func() { s.followWriter(ctx) })
	}
	for _, g := range s.groups {
		groups.Go(func() { g.run(ctx) })
	}
	for _, sig := range s.signals {
		defer sig.running.Wait()
	}
	for wait := time.Duration(0); clock.Sleep(ctx, wait) == nil; wait = tick {
		s.tick(ctx)
	}
}

func (s *store) tick(ctx context.Context) {
	rules := s.throttler.rules.Load()
	states := make([]state, len(s.signals))
	for i, sig := range s.signals {
		states[i] = sig.gather(ctx, rules)
		sig.logChange(states[i])
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	now, healthy := time.Now(), true
	for i, sig := range s.signals {
		sig.publish(now, states[i])
		healthy = healthy && sig.judge(now, Request{}).Outcome == OK
	}
	if healthy {
		s.healthyAt = now
	}
	s.apps.tick(now)
}
