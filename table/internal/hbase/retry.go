package hbase

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
)

// JavaError is an error that a server sent.
type JavaError struct {
	// Class is the Java class, without its package.
	Class   string
	Message string
}

func (e *JavaError) Error() string { return "HBase: " + e.Class + ": " + e.Message }

// NewException returns the error for a Java class and stack trace, marked with whether it may be retried.
func NewException(class, trace string) error {
	message, _, _ := strings.Cut(trace, "\n\tat ")
	e := &JavaError{
		Class:   class[strings.LastIndexAny(class, ".$")+1:],
		Message: strings.TrimSpace(strings.ReplaceAll(message, class+": ", "")),
	}
	switch e.Class {
	case "NotServingRegionException", "RegionMovedException", "RegionOpeningException", "WrongRegionException",
		"RegionTooBusyException", "CallQueueTooBigException", "CallDroppedException", "RpcThrottlingException",
		"ServerNotRunningYetException", "PleaseHoldException", "MasterNotRunningException", "MultiActionResultTooLarge",
		"UnknownScannerException", "OutOfOrderScannerNextException", "ScannerResetException", "LeaseException":
		return Transient(e)
	case "RegionServerStoppedException", "RegionServerAbortedException", "MasterStoppedException", "WALClosedException":
		return lostError{e}
	}
	return e
}

// Threw reports whether err is an exception of a class.
func Threw(err error, class string) bool {
	e, ok := errors.AsType[*JavaError](err)
	return ok && e.Class == class
}

// transientError is a failure that changed nothing and may pass.
type transientError struct{ error }

func (e transientError) Unwrap() error { return e.error }

// Transient marks an error as one that [Client.Retry] tries again after.
func Transient(err error) error { return transientError{err} }

// lostError is a call that may or may not have been carried out.
type lostError struct{ error }

func (e lostError) Unwrap() error { return e.error }

// Lost reports whether a call may have been carried out despite err.
func Lost(err error) bool { return errors.As(err, new(lostError)) }

// Retryable reports whether an idempotent call should be made again.
func Retryable(err error) bool { return Lost(err) || errors.As(err, new(transientError)) }

// Final keeps [Client.Retry] from trying again after err.
func Final(err error) error { return finalError{err} }

type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// Retry calls try until it succeeds or fails for good. Between tries it forgets
// where the servers are, and the regions of table.
func (c *Client) Retry(ctx context.Context, table string, try func() error) error {
	var deadline time.Time
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		err := try()
		if !Retryable(err) {
			return err
		}
		c.Forget(table)
		if errors.As(err, new(finalError)) {
			return err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(c.config.Timeout)
		} else if time.Now().After(deadline) {
			return Final(fmt.Errorf("still failing after %v: %w", c.config.Timeout, err))
		}
		stopped := clock.Sleep(ctx, pause/2+rand.N(pause/2))
		if stopped != nil {
			return Final(fmt.Errorf("%w, after: %w", context.Cause(ctx), err))
		}
	}
}

// Poll calls check, less and less often, until it is done or fails.
func Poll(ctx context.Context, check func() (done bool, err error)) error {
	for pause := 10 * time.Millisecond; ; pause = min(pause*5/4, time.Second) {
		done, err := check()
		if done || err != nil {
			return err
		}
		if err := clock.Sleep(ctx, pause); err != nil {
			return context.Cause(ctx)
		}
	}
}
