package shard

import (
	"context"
	"fmt"
	"time"
)

const followEvery = time.Second

// Source is where a [Fleet] gets its directory. The root package's client is one.
type Source interface {
	Directory(ctx context.Context) (*Directory, error)
}

// follow loads the directory, and keeps it current until the fleet is closed.
// While the source is away, the last one stands.
func (f *Fleet[DB]) follow(ctx context.Context, source Source) error {
	d, err := source.Directory(ctx)
	if err != nil {
		return fmt.Errorf("shard: loading the directory: %w", err)
	}
	f.directory.Store(d)

	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	f.stops = append(f.stops, func() { cancel(); <-done })
	go func() {
		defer close(done)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(followEvery):
			}
			if d, err := source.Directory(ctx); err == nil {
				f.directory.Store(d)
			}
		}
	}()
	return nil
}
