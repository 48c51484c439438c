package shield

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
)

var errPanicked = errors.New("shield: a load panicked")

// A purpose is why a load is wanted.
type purpose int

const (
	caller  purpose = iota // a Get waits for it
	renewal                // a Get was answered, but by an answer that will soon expire
	visitor                // a peer waits for it
)

// A flightID keeps loads that ask a peer apart from those that peers wait for.
// Two instances that each took the other for a key's owner would otherwise wait for each other.
type flightID struct {
	key     string
	viaPeer bool
}

// A flight is one load, in a goroutine of its own so that any caller may leave.
type flight[V any] struct {
	flightID
	purpose purpose
	owner   *peer // whom to ask, if viaPeer
	cancel  context.CancelFunc
	waiters int // guarded by Shield.mu

	failing sync.Once
	landing sync.Once
	done    chan struct{}
	answer  answer[V] // set before done is closed
}

// await returns the answer of a flight for key.
func (s *Shield[V]) await(ctx context.Context, key string, why purpose) answer[V] {
	if err := checkKey(key); err != nil {
		return answer[V]{err: err}
	}
	for retried := false; ctx.Err() == nil; retried = true {
		f, first, err := s.board(ctx, key, why)
		if err != nil {
			return answer[V]{err: err}
		}
		select {
		case <-f.done:
			// The panic may be the fault of the first caller's context, so the others get a load of their own.
			if a := f.answer; first || retried || !errors.Is(a.err, errPanicked) {
				a.loaded = a.loaded && first
				return a
			}
		case <-ctx.Done():
			s.leave(f)
			if old, ok := s.lookup(key); ok {
				return old
			}
		}
	}
	return answer[V]{err: ctx.Err()}
}

// board joins the flight for key, or is the first and starts it.
func (s *Shield[V]) board(ctx context.Context, key string, why purpose) (f *flight[V], first bool, err error) {
	var owner *peer
	if why != visitor {
		owner = s.opts.Peers.ownerOf(key)
	}
	id := flightID{key, owner != nil}

	s.mu.Lock()
	if s.life.Err() != nil {
		s.mu.Unlock()
		return nil, false, errClosed
	}
	f = s.flights[id]
	if f == nil {
		f = &flight[V]{flightID: id, purpose: why, owner: owner, done: make(chan struct{})}
		ctx, f.cancel = context.WithCancel(context.WithoutCancel(ctx))
		// A flight may have landed since the caller looked.
		if a, ok := s.lookup(key); ok && s.now() < a.renewAt {
			f.answer = a
			f.cancel()
			close(f.done)
		} else {
			s.flights[id], first = f, true
			s.work.Go(func() { s.fly(ctx, f) })
		}
	}
	f.waiters++
	s.mu.Unlock()

	if !first && why != visitor {
		s.count(key, 1, 1)
	}
	return f, first, nil
}

// leave cancels a flight that nobody waits for, so that a source that is stuck
// gathers no more loads than there are callers. A hot key's will be wanted.
func (s *Shield[V]) leave(f *flight[V]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f.waiters--
	if f.waiters > 0 {
		return
	}
	if s.flights[f.flightID] == f {
		if s.isHot(f.key) {
			return
		}
		delete(s.flights, f.flightID)
	}
	f.cancel()
}

func (s *Shield[V]) fly(ctx context.Context, f *flight[V]) {
	defer f.cancel()
	defer context.AfterFunc(s.life, f.cancel)()
	a, returned := answer[V]{loaded: true}, false
	defer func() {
		if !returned { // a panic, or runtime.Goexit
			f.failing.Do(func() { s.failures.Add(1) })
			a.err = fmt.Errorf("%w: %v\n%s", errPanicked, recover(), debug.Stack())
		}
		s.land(f, a)
	}()
	a, returned = s.fetch(ctx, f), true
}

// fetch asks the key's owner, or else the tier and the loader.
func (s *Shield[V]) fetch(ctx context.Context, f *flight[V]) (a answer[V]) {
	if f.viaPeer {
		a, ok := s.fromPeer(ctx, f.owner, f.key)
		if ok {
			return a
		}
	}
	start := s.now()
	load := func() (V, error) {
		a.loaded = true
		return s.callLoader(ctx, f)
	}
	if s.opts.Tier != nil {
		a.value, a.err = s.fromTier(ctx, f.key, load)
	} else {
		a.value, a.err = load()
	}
	now := s.now()
	a.lifetime = newLifetime(now, now-start, s.opts.TTL, s.opts.Stale)
	return a
}

func (s *Shield[V]) callLoader(ctx context.Context, f *flight[V]) (value V, err error) {
	if err := ctx.Err(); err != nil {
		return value, err
	}
	ctx, cancel := context.WithTimeout(ctx, s.opts.Timeout)
	defer cancel()
	// Callers are let go on time even if the loader pays no heed to its context.
	defer context.AfterFunc(ctx, func() {
		s.countFailure(ctx, f)
		err := fmt.Errorf("shield: the load was cut short (Timeout is %v): %w", s.opts.Timeout, ctx.Err())
		s.land(f, answer[V]{loaded: true, err: err})
	})()
	s.loads.Add(1)
	value, err = s.load(ctx, f.key)
	if err != nil && !errors.Is(err, ErrNotFound) {
		s.countFailure(ctx, f)
	}
	return value, err
}

// countFailure counts a flight once, and not if it was called off: that says nothing of the source.
func (s *Shield[V]) countFailure(ctx context.Context, f *flight[V]) {
	if !errors.Is(ctx.Err(), context.Canceled) {
		f.failing.Do(func() { s.failures.Add(1) })
	}
}

// land answers a flight's callers, once.
func (s *Shield[V]) land(f *flight[V], a answer[V]) {
	f.landing.Do(func() {
		// The Get that started it is counted only now, when it is known whether it was saved.
		if f.purpose != visitor && a.loaded {
			s.count(f.key, 1, 0)
		} else if f.purpose != visitor {
			s.count(f.key, 1, 1)
		}
		s.mu.Lock()
		if s.flights[f.flightID] == f {
			delete(s.flights, f.flightID)
			a = s.settle(f.key, a)
		}
		s.mu.Unlock()
		f.answer = a
		close(f.done)
	})
}
