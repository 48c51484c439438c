package shield

import "time"

// A lifetime is three moments in an answer's life, in order.
type lifetime struct {
	renewAt    time.Duration // the next Get starts a load, and does not wait for it
	expires    time.Duration // Gets wait for a load
	staleUntil time.Duration // it no longer stands in for a load that fails
}

// newLifetime is for an answer that has just come, after a load that took so long.
// Renewal starts early enough for a load twice as slow, and no earlier, since
// that would mean more loads.
func newLifetime(now, took, ttl, stale time.Duration) lifetime {
	lead := min(max(2*took, ttl/20), ttl/2)
	return lifetime{renewAt: now + ttl - lead, expires: now + ttl, staleUntil: now + ttl + stale}
}

// afterFailure is for an old answer whose renewal has just failed. Nobody waits
// for a source that is down, and it is tried a few times a second at most.
// That lasts only until the next try should have ended: after a longer lull the
// source may be well again, so the next Get waits for it.
func (l lifetime) afterFailure(now, ttl, timeout time.Duration) lifetime {
	renewAt := min(now+min(ttl, time.Second)/4, l.staleUntil)
	expires := min(max(l.expires, renewAt+2*timeout), l.staleUntil)
	return lifetime{renewAt: renewAt, expires: expires, staleUntil: l.staleUntil}
}

func (l lifetime) plus(d time.Duration) lifetime {
	return lifetime{l.renewAt + d, l.expires + d, l.staleUntil + d}
}
