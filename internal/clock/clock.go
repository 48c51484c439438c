// Package clock waits in ways that a context can end.
package clock

import (
	"context"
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
