// Package async runs calls on goroutines of their own, and waits for them.
package async

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Await is for a call that pays no heed to a context, as go-redis does while it reads.
// It returns when ctx ends, and the call goes on until something else ends it.
func Await[T any](ctx context.Context, call func() (T, error)) (T, error) {
	var result, none T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// Each calls f for the items, up to limit at a time. The first error stops the rest, and is returned.
func Each[T any](ctx context.Context, items []T, limit int, f func(context.Context, *T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i := range items {
		group.Go(func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return f(ctx, &items[i])
		})
	}
	return group.Wait()
}

// Map calls f for every item at once, and returns the results in their order.
func Map[T, R any](items []T, f func(T) R) []R {
	var calls sync.WaitGroup
	results := make([]R, len(items))
	for i, item := range items {
		calls.Go(func() { results[i] = f(item) })
	}
	calls.Wait()
	return results
}

// All calls f for every item at once, and returns all their errors.
func All[T any](items []T, f func(T) error) error { return errors.Join(Map(items, f)...) }

// Beside runs loops beside the caller. Their context ends with ctx or at stop, which also waits for them.
func Beside(ctx context.Context, loops ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, loop := range loops {
		running.Go(func() { loop(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}
