package async

import (
	"context"
	"iter"
	"sync"
)

// A Crew runs one goroutine for each of a changing set of keys. Only its owner's
// goroutine may use it.
type Crew[K comparable] struct {
	sync.WaitGroup
	stops map[K]context.CancelFunc
}

// Keep starts the work for each key that is new, and stops that of each key that
// has gone. All work stops when ctx ends.
func (c *Crew[K]) Keep(ctx context.Context, keys iter.Seq[K], work func(K, context.Context)) {
	next := make(map[K]context.CancelFunc, len(c.stops))
	for key := range keys {
		next[key] = c.stops[key]
		if next[key] == nil {
			ctx, stop := context.WithCancel(ctx)
			next[key] = stop
			c.Go(func() { work(key, ctx) })
		}
		delete(c.stops, key)
	}
	for _, stop := range c.stops {
		stop()
	}
	c.stops = next
}
