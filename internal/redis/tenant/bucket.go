package tenant

import (
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A Cap limits a tenant's requests over all nodes. A request counts once for each key that it names.
type Cap struct {
	ID     string
	Tenant string
	Rate   float64 // a second
}

// A bucket holds a tenant to this node's share of its cap. It saves up a second's worth.
type bucket struct {
	Cap
	refusal resp.Raw

	mu    sync.Mutex
	share float64 // a second; above zero
	// tokens is below zero while requests that have paid are waiting, or after
	// one that cost more than there was. A large transaction could not run otherwise.
	tokens float64
	filled time.Time

	since                   time.Time
	asked, delayed, refused int
}

func newBucket(c Cap, now time.Time, share float64) *bucket {
	return &bucket{
		Cap: c, share: share, tokens: max(share, 1), filled: now, since: now,
		refusal: resp.Errorf("CAPPED heatsink: tenant %q is over its cap of %.10g requests a second (intervention %s)",
			c.Tenant, c.Rate, c.ID),
	}
}

// fill lets time pass. Batches read the clock before they get the lock, so now may be behind.
func (b *bucket) fill(now time.Time) {
	if passed := now.Sub(b.filled); passed > 0 {
		b.tokens, b.filled = b.tokens+passed.Seconds()*b.share, now
	}
	b.tokens = min(b.tokens, max(b.share, 1))
}

// take pays for a request if its turn comes within patience, and returns how long that is.
func (b *bucket) take(now time.Time, cost int, patience time.Duration) (wait time.Duration, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fill(now)
	b.asked += cost
	seconds := max(0, 1-b.tokens) / b.share
	if seconds > patience.Seconds() {
		b.refused += cost
		return 0, false
	}
	b.tokens -= float64(cost)
	if seconds > 0 {
		b.delayed += cost
	}
	return time.Duration(seconds * float64(time.Second)), true
}

func (b *bucket) refund(cost int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tokens += float64(cost)
}

func (b *bucket) setShare(now time.Time, share float64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fill(now)
	b.share = share
}

// shortestStock is the least time over which counts make a rate.
const shortestStock = 100 * time.Millisecond

// takeStock returns the use since it last did, unless that was a moment ago.
func (b *bucket) takeStock(now time.Time) (Use, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	passed := now.Sub(b.since)
	if passed < shortestStock {
		return Use{}, false
	}
	seconds := passed.Seconds()
	use := Use{float64(b.asked) / seconds, float64(b.delayed) / seconds, float64(b.refused) / seconds}
	b.since, b.asked, b.delayed, b.refused = now, 0, 0, 0
	return use, true
}
