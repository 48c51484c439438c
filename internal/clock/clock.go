// Package clock waits in ways that a context can end.
package clock

import (
	"context"
	"iter"
	"time"
)

// Sleep waits for d, or until ctx ends. It returns ctx's error, so nil means "go on".
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Ticks yields the time every d, until ctx ends. It drops ticks that a slow loop misses.
func Ticks(ctx context.Context, d time.Duration) iter.Seq[time.Time] {
	return func(yield func(time.Time) bool) {
		for tick := time.Tick(d); ; {
			select {
			case <-ctx.Done():
				return
			case now := <-tick:
				if !yield(now) {
					return
				}
			}
		}
	}
}
