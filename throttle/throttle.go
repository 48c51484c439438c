// Package throttle makes a bulk writer wait its turn. Use it in migrations,
// backfills and purges: call [Throttle.Wait] before each batch, and the store's
// replicas keep up.
//
// Wait returns nil only when the throttler has just said yes, unless
// [Options.FailOpen] is set. It waits as long as the throttler suggests, and ends
// promptly with its context. The throttler counts each yes as one batch, so keep
// batches small and alike, and write after every Wait.
package throttle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
)

// Checker asks a throttler once. The client in package heatsink is one.
type Checker interface {
	// Check returns an error only if it got no verdict.
	Check(ctx context.Context, req Request) (Verdict, error)
}

// ErrRejected is matched by an error that asking again cannot mend, such as a
// store that the throttler does not have. Wait returns it at once, even with
// [Options.FailOpen].
var ErrRejected = errors.New("throttle: the check was rejected")

// Request says who wants to write where.
type Request struct {
	// App names the job. All workers of one app have one share between them.
	App string
	// Store is a store in the throttler's configuration.
	Store string
	// LowPriority gives way to other apps, down to a floor.
	LowPriority bool
}

// Verdict is a throttler's answer.
type Verdict struct {
	OK bool
	// Reason explains a refusal to people.
	Reason string
	// Signal is the figure that decided, and Host where it was worst.
	Signal, Host     string
	Value, Threshold float64
	// Wait is how long to wait before asking again.
	Wait time.Duration
}

// Options change what Wait does. The zero value is the safe one.
type Options struct {
	// FailOpen lets writes through while the throttler cannot be reached. A
	// throttler that answers, even that it knows nothing, is still obeyed.
	FailOpen bool
	// Timeout is how long one check may take. The default is two seconds.
	Timeout time.Duration
	// OnWait, if set, is told of each refusal, and of each failure to get an
	// answer. It runs on the goroutine that called Wait.
	OnWait func(Verdict)
}

// Throttle paces one app's writes to one store. It is safe for concurrent use.
type Throttle struct {
	checker Checker
	request Request
	options Options
}

// New returns a Throttle. It makes no request.
func New(checker Checker, req Request, opts Options) *Throttle {
	opts.Timeout = cmp.Or(opts.Timeout, 2*time.Second)
	if opts.OnWait == nil {
		opts.OnWait = func(Verdict) {}
	}
	return &Throttle{checker, req, opts}
}

const (
	// Whatever a throttler suggests is held to this range.
	minWait, maxWait = 10 * time.Millisecond, 30 * time.Second
	// The wait for a throttler that is away doubles over this range.
	minRetry, maxRetry = 100 * time.Millisecond, 2 * time.Second
)

// Wait returns nil once the next batch may be written. If ctx ends first, its
// error wraps that of ctx and gives the reason for the wait.
func (t *Throttle) Wait(ctx context.Context) error {
	if t.request.App == "" || t.request.Store == "" {
		return fmt.Errorf("%w: it needs an app and a store", ErrRejected)
	}
	reason, retry := "no answer yet", minRetry
	for ctx.Err() == nil {
		verdict, err := t.check(ctx)
		switch {
		case ctx.Err() != nil:
			continue
		case errors.Is(err, ErrRejected):
			return fmt.Errorf("throttle: %w", err)
		case err == nil && verdict.OK:
			return nil
		case err != nil && t.options.FailOpen:
			t.options.OnWait(Verdict{OK: true, Reason: err.Error()})
			return nil
		case err != nil:
			verdict, retry = Verdict{Reason: err.Error(), Wait: retry}, min(2*retry, maxRetry)
		}
		reason = verdict.Reason
		t.options.OnWait(verdict)

		// Up to a quarter more, so that workers refused together do not return together.
		wait := min(max(verdict.Wait, minWait), maxWait)
		_ = clock.Sleep(ctx, wait+rand.N(wait/4))
	}
	return fmt.Errorf("throttle: waiting for store %s (%s): %w", t.request.Store, reason, ctx.Err())
}

func (t *Throttle) check(ctx context.Context) (Verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, t.options.Timeout)
	defer cancel()
	return t.checker.Check(ctx, t.request)
}
