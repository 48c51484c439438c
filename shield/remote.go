package shield

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

// fromPeer asks key's owner. If that gives no answer, the key is for this instance to load.
func (s *Shield[V]) fromPeer(ctx context.Context, owner *peer, key string) (a answer[V], ok bool) {
	if !owner.health.Allow(time.Now()) {
		return a, false
	}
	req := request{Shield: s.opts.Name, Key: []byte(key), Hot: s.isHot(key)}
	rep, err := s.opts.Peers.call(ctx, owner, req, s.opts.Timeout)
	switch {
	case err != nil:
		return a, false
	case rep.Outcome == found:
		if err := s.opts.Unmarshal(rep.Data, &a.value); err != nil {
			owner.health.Warn(time.Now(), fmt.Errorf("shield: decoding a value from peer %s: %w", owner.url, err))
			return a, false
		}
	case rep.Outcome == notFound:
		a.err = ErrNotFound
	case rep.Outcome == failed:
		// Loading it here too would have the whole fleet press on a source that is failing.
		a.err = fmt.Errorf("shield: on peer %s: %s", owner.url, rep.Data)
	default:
		return a, false
	}
	// The answer ages as it does on the owner, so that a hop adds nothing to the
	// TTL, and all instances come back together for one renewal.
	ttl := s.opts.TTL
	left := lifetime{min(rep.Left[0], ttl), min(rep.Left[1], ttl), min(rep.Left[2], ttl+s.opts.Stale)}
	a.lifetime, a.loaded = left.plus(s.now()), rep.Loaded
	return a, true
}

// serve answers a peer, never by asking another.
func (s *Shield[V]) serve(ctx context.Context, key string, hot bool) reply {
	// A peer that keeps the answer asks once for all its callers.
	weight := 1
	if hot {
		weight = int(math.Ceil(s.opts.Threshold))
	}
	record(s.demand, key, weight, 0)

	a, ok := s.lookup(key)
	a.loaded = false
	if now := s.now(); hot || !ok || now >= a.expires {
		a = s.await(ctx, key, visitor)
	} else if now >= a.renewAt {
		// This peer's caller is waiting, so it is treated like one of ours.
		_, _, _ = s.board(ctx, key, visitor)
	}
	left := a.plus(-s.now())
	rep := reply{Left: [3]time.Duration{left.renewAt, left.expires, left.staleUntil}, Loaded: a.loaded}
	switch {
	case a.err == nil:
		data, err := s.encode(a.value)
		switch {
		case errors.Is(err, errUnshared), len(data) > maxValue:
		case err != nil:
			rep.Outcome, rep.Data = failed, fmt.Appendf(nil, "%.1000v", err)
		default:
			rep.Outcome, rep.Data = found, data
		}
	case errors.Is(a.err, ErrNotFound):
		rep.Outcome = notFound
	case errors.Is(a.err, errPanicked): // as a failure, it would reach all the peer's callers
	case s.life.Err() == nil: // an instance that is closing says nothing of the source
		rep.Outcome, rep.Data = failed, fmt.Appendf(nil, "%.1000v", a.err)
	}
	return rep
}
