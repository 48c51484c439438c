package demo

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	floodingTenant = "acme"
	tenantTick     = 100 * time.Millisecond
	ordinaryReads  = 10 // for each tenant and tick: 100 a second
	flooders       = 4
	floodReads     = 125 // for each flooder and tick: 5,000 a second
)

// tenants are the customers of a help desk. Each one's keys share a shard, and none of them is hot.
type tenants struct {
	redis    *redis.Client
	flooding atomic.Bool
}

func (t *tenants) browse(ctx context.Context) error {
	names := []string{"globex", "initech", "umbrella", floodingTenant}
	if t.flooding.Load() {
		names = names[:len(names)-1] // its cap would hold up the others on this connection
	}
	return t.read(ctx, ordinaryReads, names...)
}

func (t *tenants) flood(ctx context.Context) error {
	if !t.flooding.Load() {
		return nil
	}
	return t.read(ctx, floodReads, floodingTenant)
}

func (t *tenants) read(ctx context.Context, each int, names ...string) error {
	pipe := t.redis.Pipeline()
	for _, name := range names {
		for range each {
			pipe.Exists(ctx, fmt.Sprintf("t:{%s}:ticket:%d", name, rand.IntN(5000)))
		}
	}
	_, err := pipe.Exec(ctx)
	if _, refused := errors.AsType[redis.Error](err); err != nil && !refused { // anyone may be capped
		return fmt.Errorf("the help desk failed: %w", err)
	}
	return nil
}
