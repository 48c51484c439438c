// Package breaker keeps reads from waiting for a server that has just failed.
package breaker

import (
	"log/slog"
	"sync"
	"time"
)

const (
	rest      = time.Second
	warnEvery = 10 * time.Second
)

// Breaker is the health of one server. It is safe for concurrent use.
type Breaker struct {
	// Log is told of failures, now and then. It may be nil.
	Log *slog.Logger
	// Message is what Log is told, beside the error.
	Message string

	mu       sync.Mutex
	retryAt  time.Time // zero while the server is well
	warnedAt time.Time
}

// Allow reports whether to use the server. After a failure, one caller a second may.
func (b *Breaker) Allow(now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.retryAt.IsZero() {
		return true
	}
	if now.Before(b.retryAt) {
		return false
	}
	b.retryAt = now.Add(rest)
	return true
}

// Answered notes that the server is well.
func (b *Breaker) Answered() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.retryAt = time.Time{}
}

// Failed notes that it is not.
func (b *Breaker) Failed(now time.Time, err error) {
	b.mu.Lock()
	b.retryAt = now.Add(rest)
	b.mu.Unlock()
	b.Warn(now, err)
}

// Warn logs err, unless one was logged lately.
func (b *Breaker) Warn(now time.Time, err error) {
	b.mu.Lock()
	due := now.Sub(b.warnedAt) >= warnEvery
	if due {
		b.warnedAt = now
	}
	b.mu.Unlock()
	if due && b.Log != nil {
		b.Log.Warn(b.Message, "error", err)
	}
}
