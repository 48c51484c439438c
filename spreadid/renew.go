package spreadid

import (
	"context"
	"fmt"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
)

const (
	sourceTimeout = 10 * time.Second
	// retryEvery is the least time between renewals that nobody is waiting for.
	retryEvery = time.Second
)

// A renewal is one attempt to extend the lease. err is set before done closes.
type renewal struct {
	done chan struct{}
	err  error
}

func newRenewal() *renewal { return &renewal{done: make(chan struct{})} }

// keepLease renews the lease when half of what is left has passed, so that Next
// seldom waits and an outage of the source has time to end.
func (g *Generator) keepLease(ctx context.Context) {
	defer close(g.stopped)
	for {
		g.mu.Lock()
		until := g.lease.Until
		g.mu.Unlock()
		if err := clock.SleepOr(ctx, max(until.Sub(g.now())/2, retryEvery), g.wake); err != nil {
			return
		}
		attempt, cancel := context.WithTimeout(ctx, sourceTimeout)
		err := g.renew(attempt)
		cancel()
		if ctx.Err() != nil {
			return
		}

		g.mu.Lock()
		finished := g.renewal
		g.renewal = newRenewal()
		g.mu.Unlock()
		finished.err = err
		close(finished.done)
	}
}

func (g *Generator) renew(ctx context.Context) error {
	l := &g.layout
	clock := l.tickAt(g.now())
	g.mu.Lock()
	wanted := max(clock, g.tick)
	req := Request{Machines: 1 << l.MachineBits, From: l.startOf(wanted), Held: g.lease}
	g.mu.Unlock()

	lease, err := g.source.Acquire(ctx, req)
	if err != nil {
		return fmt.Errorf("spreadid: reserve a machine ID: %w", err)
	}
	// A tick belongs to the lease in which it starts.
	first, end := l.tickFrom(lease.From), l.tickFrom(lease.Until)
	if lease.Machine < 0 || lease.Machine >= req.Machines || end <= max(first, wanted) {
		return fmt.Errorf("spreadid: asked for one of %d machine IDs from %s, and got machine %d from %s until %s",
			req.Machines, req.From, lease.Machine, lease.From, lease.Until)
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	g.lease, g.end = lease, end
	if first > g.tick {
		g.tick, g.used = first, 0
	}
	return nil
}

func (g *Generator) await(ctx context.Context, r *renewal) error {
	clock.Nudge(g.wake)
	select {
	case <-r.done:
		return r.err
	case <-g.stopped:
		return ErrClosed
	case <-ctx.Done():
		return fmt.Errorf("spreadid: the lease on the machine ID ran out and is not yet renewed: %w", ctx.Err())
	}
}

// Close gives back the machine ID and the time that was not used. IDs stay
// unique if it fails or is never called; the lease then runs out by itself.
func (g *Generator) Close() error {
	g.mu.Lock()
	again := g.closed
	g.closed = true
	g.mu.Unlock()
	if again {
		return nil
	}
	g.stop()
	<-g.stopped

	// Nothing writes the guarded fields any more.
	lease := g.lease
	if unused := g.tick + 1; unused < g.end {
		lease.Until = g.layout.startOf(unused)
	}
	ctx, cancel := context.WithTimeout(context.Background(), sourceTimeout)
	defer cancel()
	if err := g.source.Release(ctx, lease); err != nil {
		return fmt.Errorf("spreadid: release machine ID %d: %w", lease.Machine, err)
	}
	return nil
}
