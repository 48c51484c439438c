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

// All calls f for every item at once, and returns all their errors.
func All[T any](items []T, f func(T) error) error {
	var calls sync.WaitGroup
	errs := make([]error, len(items))
	for i, item := range items {
		calls.Go(func() { errs[i] = f(item) })
	}
	calls.Wait()
	return errors.Join(errs...)
}
