package backend

import (
	"cmp"
	"context"
	"time"
)

// The default and the most for Patience.
const (
	patience    = 2 * time.Second
	maxPatience = 10 * time.Second
)

// Patience bounds a step of Heatsink's own that must end soon, such as a move's hold.
// It follows Options.Timeout, but is always short. A client's command may take longer.
func (b *Backend) Patience() time.Duration {
	return min(cmp.Or(b.replyTimeout(), patience), maxPatience)
}

// Hurry gives a backend that has no timeout a short one, so that a node can stop
// while Redis is frozen.
func (b *Backend) Hurry() {
	b.timeout.Store(int64(min(b.Patience(), patience)))
}

// replyTimeout is 0 if there is none.
func (b *Backend) replyTimeout() time.Duration { return time.Duration(b.timeout.Load()) }

// withReplyTimeout ends ctx at the timeout, if there is one.
func (b *Backend) withReplyTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if timeout := b.replyTimeout(); timeout > 0 {
		return context.WithTimeoutCause(ctx, timeout, errTimeout)
	}
	return context.WithCancel(ctx)
}
