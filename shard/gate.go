package shard

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
)

// ErrHeld is matched by the error of a write that gave up waiting for its
// tenant's cutover. The write did not start, so it is safe to try again.
var ErrHeld = errors.New("the tenant's writes are held for a cutover")

// newsKeeps is a little longer than a source takes to answer when it has nothing to say.
const newsKeeps = 12 * time.Second

// news is what a fleet last heard of cutovers.
type news struct {
	held map[string]bool // by tenant
	// until is when the holds can no longer be taken to stand.
	until    time.Time
	replaced chan struct{}
}

// A gate counts each tenant's writes in flight, and keeps new ones out during a
// hold. A hold has no expiry: only the source knows on which store it ended.
type gate struct {
	patience time.Duration
	// drained is signalled when a tenant that is shut out has no more writes.
	drained chan struct{}

	mu      sync.Mutex
	news    atomic.Pointer[news] // replaced under mu; reads look at it without
	writing map[string]int
	closed  bool
}

func newGate(patience time.Duration) *gate {
	g := &gate{patience: patience, writing: map[string]int{}, drained: make(chan struct{}, 1)}
	g.news.Store(&news{replaced: make(chan struct{})})
	return g
}

// await calls try until it passes or fails. Otherwise try returns what to wait for, and doubt says why.
func (g *gate) await(ctx context.Context, tenant, doubt string, try func(string) (<-chan struct{}, error)) error {
	var timeUp <-chan time.Time
	for {
		replaced, err := try(tenant)
		if replaced == nil {
			return err
		}
		if timeUp == nil {
			timeUp = time.After(g.patience)
		}
		select {
		case <-replaced:
		case <-timeUp:
			return fmt.Errorf("shard: %q%s: %w", tenant, doubt, ErrHeld)
		case <-ctx.Done():
			return fmt.Errorf("shard: %q%s: %w: %w", tenant, doubt, ErrHeld, ctx.Err())
		}
	}
}

// locate passes if the fleet can tell where a tenant is. A held tenant may switch at any moment, so
// a fleet that has lost its source must not read the tenant's old store: others may write the new one.
func (g *gate) locate(tenant string) (<-chan struct{}, error) {
	if n := g.news.Load(); n.held[tenant] && !time.Now().Before(n.until) {
		return n.replaced, nil
	}
	return nil, nil
}

// enter passes if the tenant may write, and then leave must follow.
func (g *gate) enter(tenant string) (<-chan struct{}, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch n := g.news.Load(); {
	case g.closed:
		return nil, errors.New("shard: the fleet is closed, and no longer knows where tenants are")
	case n.held[tenant]:
		return n.replaced, nil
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
	if g.news.Load().held[tenant] || g.closed && len(g.writing) == 0 {
		clock.Nudge(g.drained)
	}
}

// hear records the holds in force at the end of a request to the source.
func (g *gate) hear(holds []Hold, answered bool) {
	next := &news{held: map[string]bool{}, replaced: make(chan struct{})}
	for _, h := range holds {
		next.held[h.Tenant] = true
	}
	if answered {
		next.until = time.Now().Add(newsKeeps)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	close(g.news.Swap(next).replaced)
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
	again := *g.news.Load() // to wake the writes that wait
	again.replaced = make(chan struct{})
	close(g.news.Swap(&again).replaced)
	return len(g.writing) == 0
}
