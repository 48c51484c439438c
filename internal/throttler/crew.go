package throttler

import (
	"context"
	"sync"
)

// crew runs one goroutine for each of a changing set of keys. Only its owner's
// goroutine may use it.
type crew[K comparable] struct {
	stops map[K]context.CancelFunc
	wg    sync.WaitGroup
}

// keep starts the work for each key that is new, and stops that of each key that
// has gone. All work stops when ctx ends.
func (c *crew[K]) keep(ctx context.Context, keys []K, work func(K) func(context.Context)) {
	next := make(map[K]context.CancelFunc, len(keys))
	for _, key := range keys {
		if next[key] != nil {
			continue
		}
		next[key] = c.stops[key]
		if next[key] == nil {
			ctx, stop := context.WithCancel(ctx)
			next[key] = stop
			run := work(key)
			c.wg.Go(func() { run(ctx) })
		}
		delete(c.stops, key)
	}
	for _, stop := range c.stops {
		stop()
	}
	c.stops = next
}

func (c *crew[K]) wait() { c.wg.Wait() }
