package tally

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
)

const (
	// An attempt that hangs is given up after this long. The next gets twice as
	// long, so that a big flush to a slow store gets through in the end.
	firstAttempt, longestAttempt = 10 * time.Second, 5 * time.Minute
	firstPause, longestPause     = 5 * time.Millisecond, time.Second
	sweepEvery                   = time.Minute
	closeGrace                   = 5 * time.Second
)

func (w *Writer[B]) run(ctx context.Context) {
	defer close(w.stopped)
	ticker := time.NewTicker(w.config.Interval)
	defer ticker.Stop()
	var swept time.Time
	for closing := false; !closing; {
		select {
		case <-ticker.C:
		case <-w.kick:
		}
		var batch *Batch
		batch, closing = w.take()
		if batch != nil && !w.flush(ctx, batch) {
			return
		}
		if w.config.Idle != nil {
			w.config.Idle(ctx, closing)
		}
		// A writer with no adds sweeps too: after a crash, it may be the only one left to finish a journal.
		if (w.session.claimed() || !closing) && time.Since(swept) > sweepEvery {
			_ = Within(ctx, w.session.sweep) // tried again in a minute
			swept = time.Now()
		}
	}
	_ = Within(ctx, w.session.release)
}

// Within bounds a call to the store that no caller waits for.
func Within(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, firstAttempt)
	defer cancel()
	return call(ctx)
}

// take seals the open batch, if it holds anything, and reports whether it is the last.
func (w *Writer[B]) take() (batch *Batch, last bool) {
	var buffer B
	w.update(func() {
		last = w.refusal != nil
		if !w.open.since.IsZero() {
			batch, buffer = w.open, w.buffer
			batch.next = w.next
			w.flying, w.open, w.buffer = batch, newBatch(), w.newBuffer()
		}
	})
	if batch != nil {
		batch.cells = buffer.Cells()
		slices.SortFunc(batch.cells, Compare)
	}
	return batch, last
}

// flush sends a batch until it is stored. It reports false if the writer has to stop instead.
func (w *Writer[B]) flush(ctx context.Context, b *Batch) bool {
	limit := firstAttempt
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		attempt, cancel := context.WithTimeout(ctx, limit)
		err := w.session.send(attempt, b, time.Now())
		if attempt.Err() != nil {
			limit = min(2*limit, longestAttempt)
		}
		cancel()
		if err != nil && ctx.Err() != nil {
			return false
		}
		fenced := errors.Is(err, ErrFenced)
		w.update(func() {
			w.stats.Err = err
			if fenced {
				w.refusal = err
			} else if err == nil {
				w.stats.Flushes++
				w.stats.Rows += int64(len(b.cells))
				w.stats.Pending -= b.adds
				w.flying = nil
				close(b.done)
			}
		})
		if err == nil || fenced {
			return !fenced
		}
		if clock.Sleep(ctx, pause/2+rand.N(pause/2)) != nil {
			return false
		}
	}
}

// UnflushedError is what a writer held when it stopped.
type UnflushedError struct {
	// Unsent never reached the store. Unconfirmed did, or may have, as a whole.
	Unsent, Unconfirmed         []Cell
	unsentAdds, unconfirmedAdds int64
	cause                       error
}

func (e *UnflushedError) Error() string {
	return fmt.Sprintf("closed with %d adds not stored, and %d more in a flush that was not confirmed: %v",
		e.unsentAdds, e.unconfirmedAdds, e.cause)
}

func (e *UnflushedError) Unwrap() error { return e.cause }

// Close flushes and ends the goroutine. Its error is an *UnflushedError, and the same on every call.
func (w *Writer[B]) Close(ctx context.Context) error {
	w.closeOnce.Do(func() {
		ctx, cancel := w.closeBound(ctx)
		defer cancel()
		defer w.stopReporting()
		defer w.abort()
		defer context.AfterFunc(ctx, w.abort)()
		w.update(func() { w.refusal = cmp.Or(w.refusal, ErrClosed) })
		w.hurry()
		<-w.stopped
		w.closeErr = w.unflushed(context.Cause(ctx))
	})
	return w.closeErr
}

// closeBound gives the last flush some time of its own if ctx has ended already. That
// is often why a program closes, as with the context of signal.NotifyContext.
func (w *Writer[B]) closeBound(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx.Err() != nil {
		return context.WithTimeout(context.WithoutCancel(ctx), closeGrace)
	}
	return w.bound(ctx)
}

func (w *Writer[B]) unflushed(cause error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.flying == nil {
		return nil // the goroutine leaves nothing behind unless a flush failed
	}
	e := &UnflushedError{Unsent: w.buffer.Cells(), unsentAdds: w.open.adds, cause: errors.Join(cause, w.stats.Err)}
	if b := w.flying; b.sent.IsZero() {
		e.Unsent, e.unsentAdds = append(e.Unsent, b.cells...), e.unsentAdds+b.adds
	} else {
		e.Unconfirmed, e.unconfirmedAdds = b.cells, b.adds
	}
	return e
}
