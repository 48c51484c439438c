package shard

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
)

// ErrHeld is matched by the error of a write that gave up waiting for its
// tenant's cutover. The write did not start, so it is safe to try again.
var ErrHeld = errors.New("the tenant's writes are held for a cutover")

// A gate counts each tenant's writes in flight, and keeps new ones out during a
// hold. A hold has no expiry: only the source knows on which store it ended.
type gate struct {
	patience time.Duration
	// drained is signalled when a tenant that is shut out has no more writes.
	drained chan struct{}

	mu      sync.Mutex
	writing map[string]int
	held    map[string]bool
	changed chan struct{} // closed when held is replaced
	closed  bool
}

func newGate(patience time.Duration) *gate {
	return &gate{
		patience: patience, writing: map[string]int{},
		drained: make(chan struct{}, 1), changed: make(chan struct{}),
	}
}

// enter waits until the tenant may write. Unless it fails, leave must follow.
func (g *gate) enter(ctx context.Context, tenant string) error {
	var timeUp <-chan time.Time
	for {
		changed, err := g.try(tenant)
		if changed == nil {
			return err
		}
		if timeUp == nil {
			timeUp = time.After(g.patience)
		}
		select {
		case <-changed:
		case <-timeUp:
			return fmt.Errorf("shard: %q: %w", tenant, ErrHeld)
		case <-ctx.Done():
			return fmt.Errorf("shard: %q: %w: %w", tenant, ErrHeld, ctx.Err())
		}
	}
}

// try enters, fails, or returns what to wait for.
func (g *gate) try(tenant string) (<-chan struct{}, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.closed:
		return nil, errors.New("shard: the fleet is closed, and no longer knows where tenants are")
	case g.held[tenant]:
		return g.changed, nil
	}
	g.writing[tenant]++
	return nil, nil
}

func (g *gate) leave(tenant string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.writing[tenant]--
	if g.writing[tenant] > 0 {
		return
	}
	delete(g.writing, tenant)
	if g.held[tenant] || g.closed && len(g.writing) == 0 {
		clock.Nudge(g.drained)
	}
}

// hold replaces the holds in force.
func (g *gate) hold(holds []Hold) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held = make(map[string]bool, len(holds))
	for _, h := range holds {
		g.held[h.Tenant] = true
	}
	close(g.changed)
	g.changed = make(chan struct{})
}

func (g *gate) isWriting(tenant string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.writing[tenant] > 0
}

// shut refuses all new writes, and reports whether none is in flight.
func (g *gate) shut() (idle bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	close(g.changed)
	g.changed = make(chan struct{})
	return len(g.writing) == 0
}
