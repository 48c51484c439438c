package hotkey

import (
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

const noticeTTL = "Redis will not tell Heatsink's user the TTL of a hot key, so that key is not cached; " +
	"the user needs PTTL, and for hashes TYPE, HLEN, HKEYS and HPTTL"

// open asks Redis what a view needs to know, and lets its readers go on.
func (s *Stage) open(k *key, v *view) {
	t := s.tracker(database{v.shard, v.db})
	failure := t.failure
	var ttl time.Duration
	switch {
	case failure != nil:
	case v.checked && !t.tracked:
		failure = &backend.Request{}
	default:
		ttl, failure = t.timeToLive(k)
	}
	if failure != nil && failure.Reply.IsErrorWith("NOPERM") {
		s.backend.Notice(noticeTTL)
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	if failure != nil {
		k.endViews(func(other *view) bool { return other == v })
	}
	if ttl >= 0 {
		v.expires = v.since.Add(ttl)
	}
	if v.checked {
		v.tracker = t
	}
	v.opening.land(failure)
	v.opening = nil
}

// timeToLive returns how long the key can stay as it is, or a negative time for ever.
// Redis reports an expiry only when it gets round to deleting, which can be minutes late.
func (t *tracker) timeToLive(k *key) (ttl time.Duration, failure *backend.Request) {
	// Redis forgets a tracked key once it has reported it, so the bell is read each time.
	before := t.versionOf(k)
	first := t.ask(k.pttl, resp.Command("PTTL", t.stage.bell(t.where.shard)))
	if first.Reply.IsError() {
		return 0, first
	}
	reply, _ := first.Reply.Cut()
	ms, _ := reply.Int()
	ttl = milliseconds(ms)
	if ms == missing || !t.fieldTTLs() {
		return ttl, nil
	}
	expires, failure := t.firstFieldExpiry(k, before)
	if left := max(time.Until(expires), 0); !expires.IsZero() && (ttl < 0 || left < ttl) {
		ttl = left
	}
	return ttl, failure
}

// missing is the TTL of what does not exist.
const missing = -2

func milliseconds(ms int64) time.Duration {
	return time.Duration(min(ms, int64(command.Forever/time.Millisecond))) * time.Millisecond
}
