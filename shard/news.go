package shard

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// newsKeeps is a little longer than a source takes to answer when it has nothing to say.
const newsKeeps = 12 * time.Second

// news is what a fleet last heard of cutovers. A held tenant may switch at any moment, so a
// fleet that has lost its source must not read the tenant's old store: others may write the new one.
type news struct {
	holds []Hold
	// until is when the holds can no longer be taken to stand.
	until    time.Time
	replaced chan struct{}
}

// hear records the end of a request to the source. Only the follower calls it.
func (f *Fleet[DB]) hear(holds []Hold, answered bool) {
	next := &news{holds: holds, replaced: make(chan struct{})}
	if answered {
		next.until = time.Now().Add(newsKeeps)
	}
	if old := f.news.Swap(next); old != nil {
		close(old.replaced)
	}
}

// awaitNews returns once the fleet can tell where a tenant is.
func (f *Fleet[DB]) awaitNews(ctx context.Context, tenant string) error {
	var timeUp <-chan time.Time
	for {
		n := f.news.Load()
		held := n != nil && slices.ContainsFunc(n.holds, func(h Hold) bool { return h.Tenant == tenant })
		if !held || time.Now().Before(n.until) {
			return nil
		}
		if timeUp == nil {
			timeUp = time.After(f.gate.patience)
		}
		select {
		case <-n.replaced:
		case <-timeUp:
			return fmt.Errorf("shard: %q may have switched stores: %w", tenant, ErrHeld)
		case <-ctx.Done():
			return fmt.Errorf("shard: %q may have switched stores: %w: %w", tenant, ErrHeld, ctx.Err())
		}
	}
}
