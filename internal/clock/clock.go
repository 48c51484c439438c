// Package clock waits in ways that a context can end.
package clock

import (
	"context"
	"iter"
	"time"
)

// Sleep waits for d, or until ctx ends. It returns ctx's error, so nil means "go on".
func Sleep(ctx context.Context, d time.Duration) error { return SleepOr(ctx, d, nil) }

// SleepOr is Sleep that also ends when wake receives, or is closed.
func SleepOr(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Wait waits until wake receives or is closed, or until ctx ends. Like Sleep, it returns ctx's error.
func Wait[T any](ctx context.Context, wake <-chan T) error {
	select {
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Nudge wakes whoever waits on a channel that has room for one, now or at their next wait. It never blocks.
func Nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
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

// Within gives a context a deadline, unless it has one.
func Within(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, timeout)
}
