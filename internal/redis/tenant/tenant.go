// Package tenant is the stage of the proxy that measures each tenant's load, in
// fixed memory, and holds tenants to their caps. It moves and rewrites no key.
package tenant

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/tenantkey"
)

// Options configure a Stage.
type Options struct {
	Key tenantkey.Pattern
	// Wait is the longest that a request over its tenant's cap waits.
	Wait time.Duration
	// Shell names the shell that a request counts towards, or none. The tenant
	// is nil for a key that has none. It must be quick, and may be nil.
	Shell func(tenant []byte, shard string) string
}

// A Stage must come first, so that no other acts on a request that it refuses.
type Stage struct {
	key   tenantkey.Pattern
	wait  time.Duration
	meter *meter

	caps             atomic.Pointer[capSet]
	delayed, refused atomic.Uint64

	mu   sync.Mutex
	uses Uses
	// division is the fleet's latest, and counted is what this node had in it.
	division Division
	counted  Uses
}

// New returns a stage with no caps. Its owner must call Tick about once a second.
func New(opts Options) (*Stage, error) {
	m, err := newMeter(opts)
	if err != nil {
		return nil, err
	}
	s := &Stage{key: opts.Key, wait: opts.Wait, meter: m}
	s.caps.Store(new(capSet))
	return s, nil
}

// Admit implements call.Stage. Waiting here holds up only this client.
func (s *Stage) Admit(ctx context.Context, b *call.Batch) {
	n := call.Notes[notes](b, s)
	n.charges = n.charges[:0]
	caps := s.caps.Load()
	if !caps.mayCharge(b.Calls, &s.key) {
		return
	}
	wait := s.charge(b, n, caps.buckets)
	if wait > 0 {
		_ = clock.Sleep(ctx, wait) // A drain lets the batch go on at once.
		b.Now = time.Now()
	}
}

// Done implements call.Stage.
func (*Stage) Done(*call.Call) {}

// Settle implements call.Stage.
func (s *Stage) Settle(_ context.Context, b *call.Batch) {
	calls := b.Final()
	for _, ch := range call.Notes[notes](b, s).charges {
		// These come again in the next batch, or never reached a shard.
		if ch.last >= len(calls) || neverRan(calls[ch.last]) {
			ch.bucket.refund(ch.cost)
		}
	}
	s.meter.record(calls, b.Now)
}

// Totals returns how many requests caps have delayed and refused, since the start.
func (s *Stage) Totals() (delayed, refused uint64) { return s.delayed.Load(), s.refused.Load() }

// Tick takes stock of the time since the last.
func (s *Stage) Tick(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uses = Uses{}
	s.meter.adapt(now)
	for _, b := range s.caps.Load().buckets {
		use, ok := b.takeStock(now)
		if ok {
			s.uses[b.ID] = use
		}
	}
}

// Share gives this node its part of each cap. Counted is its Uses as they went into the division.
func (s *Stage) Share(now time.Time, d Division, counted Uses) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.division, s.counted = d, counted
	for _, b := range s.caps.Load().buckets {
		b.setShare(now, d.share(b.Cap, counted))
	}
}

// Uses returns what the last Tick found. The map must not be changed.
func (s *Stage) Uses() Uses {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.uses
}

// SetCaps puts caps in force, in place of those before.
func (s *Stage) SetCaps(now time.Time, caps []Cap) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, next := s.caps.Load().buckets, make(map[string]*bucket, len(caps))
	for _, c := range caps {
		next[c.Tenant] = old[c.Tenant]
		if next[c.Tenant] == nil || next[c.Tenant].Cap != c {
			next[c.Tenant] = newBucket(c, now, s.division.share(c, s.counted))
		}
	}
	s.caps.Store(newCapSet(next))
}
