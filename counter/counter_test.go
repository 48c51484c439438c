package counter_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/tally"
	"github.com/heatsink/heatsink/internal/tally/tallytest"
)

// rig is a counter on a store in memory, in a test that owns time.
type rig struct {
	*testing.T
	*counter.Counter
	store *tallytest.Memory
}

func withCounter(t *testing.T, opts counter.Options, test func(ctx context.Context, r rig)) {
	synctest.Test(t, func(t *testing.T) {
		store, memory := tallytest.New()
		c, err := counter.New(t.Context(), store, "test", opts)
		r := rig{t, c, memory}
		r.is(err, nil)
		defer func() { _ = c.Close(t.Context()) }()
		test(t.Context(), r)
	})
}

func (r rig) is(err error, wants ...error) {
	r.Helper()
	for _, want := range wants {
		if !errors.Is(err, want) {
			r.Fatalf("got the error %v, want %v", err, want)
		}
	}
}

func (r rig) has(key string, want int64) {
	r.Helper()
	synctest.Wait()
	if got, err := r.Get(r.Context(), key); got != want || err != nil {
		r.Fatalf("%q has %d, %v; want %d", key, got, err, want)
	}
}

func TestEveryInvalidOptionIsNamed(t *testing.T) {
	_, err := counter.New(t.Context(), nil, "a b", counter.Options{
		Interval: -1, MaxDelay: -1, MaxRows: 1e6, Threshold: math.NaN(), Split: 257, Consumer: strings.Repeat("x", 129),
	})
	for _, want := range []string{"no store", "the name", "option Interval", "MaxDelay", "MaxRows", "Threshold",
		"Split", "Consumer"} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("the error does not name %q: %v", want, err)
		}
	}
}

func TestABadMessageAddsNothing(t *testing.T) {
	withCounter(t, counter.Options{Consumer: "q"}, func(ctx context.Context, r rig) {
		good := counter.Delta{Key: "k", N: 1}
		for want, err := range map[string]error{
			"513 bytes":    r.AddAt(ctx, 0, good, counter.Delta{Key: strings.Repeat("k", 513)}),
			"-1 cannot be": r.AddAt(ctx, -1, good),
			"807 cannot":   r.AddAt(ctx, math.MaxInt64, good),
			"2001 rows":    r.AddAt(ctx, 0, make([]counter.Delta, 2001)...),
		} {
			if !strings.Contains(fmt.Sprint(err), want) {
				r.Errorf("got %v, want %q", err, want)
			}
		}
		if r.Stats().Adds != 0 || r.NextOffset() != 0 {
			r.Errorf("%+v, at offset %d", r.Stats(), r.NextOffset())
		}
	})
	withCounter(t, counter.Options{}, func(ctx context.Context, r rig) {
		if err := r.AddAt(ctx, 0); !strings.Contains(fmt.Sprint(err), "option Consumer") {
			r.Errorf("an offset with no consumer gave %v", err)
		}
	})
}

func TestAddsAreStoredWithinAnInterval(t *testing.T) {
	withCounter(t, counter.Options{}, func(ctx context.Context, r rig) {
		for range 5000 {
			r.is(r.Add(ctx, "k", 2), nil)
		}
		r.has("k", 0)
		time.Sleep(100 * time.Millisecond)
		r.has("k", 10_000)
		time.Sleep(time.Second)
		if got, want := r.Stats(), (counter.Stats{Adds: 5000, Flushes: 1, Rows: 1}); got != want {
			r.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestWaitersShareAFlushThatStartsAtOnce(t *testing.T) {
	withCounter(t, counter.Options{Interval: time.Hour}, func(ctx context.Context, r rig) {
		r.store.Set(tallytest.Down)
		start := time.Now()
		var callers sync.WaitGroup
		for range 200 {
			callers.Go(func() { r.is(r.AddWait(ctx, "k", 1), nil) })
		}
		synctest.Wait()
		r.store.Set(tallytest.Up)
		callers.Wait()
		r.has("k", 200)
		if r.Stats().Flushes > 2 || time.Since(start) > time.Second {
			r.Errorf("%d flushes in %v", r.Stats().Flushes, time.Since(start))
		}
	})
}

func TestAFullBufferWaitsForAWorkingStore(t *testing.T) {
	withCounter(t, counter.Options{MaxRows: 10, Interval: time.Hour}, func(ctx context.Context, r rig) {
		for i := range 1000 {
			r.is(r.Add(ctx, fmt.Sprint(i), 1), nil)
			if r.Stats().Pending > 20 {
				r.Fatalf("%d keys are buffered", r.Stats().Pending)
			}
		}
		r.is(r.Close(ctx), nil)
		r.has("999", 1)
		r.is(r.Add(ctx, "k", 1), counter.ErrClosed)
		r.is(r.Close(ctx), nil)
	})
}

func TestAnOutageRefusesAddsAndLosesNone(t *testing.T) {
	withCounter(t, counter.Options{MaxRows: 10}, func(ctx context.Context, r rig) {
		r.store.Set(tallytest.Down)
		accepted, start := map[string]int64{}, time.Now()
		for i := range 1000 {
			if err := r.Add(ctx, fmt.Sprint(i), 1); err == nil {
				accepted[fmt.Sprint(i)] = 1
			} else {
				r.is(err, counter.ErrBacklog, tallytest.ErrDown)
			}
		}
		if s := r.Stats(); len(accepted) > 20 || s.Refused != int64(1000-len(accepted)) || s.Err == nil ||
			time.Since(start) > 0 {
			r.Fatalf("%d were accepted in %v: %+v", len(accepted), time.Since(start), s)
		}
		r.is(r.Flush(ctx), counter.ErrPending, tallytest.ErrDown)
		r.store.Set(tallytest.Up)
		r.is(r.Flush(ctx), nil)
		for i := range 1000 {
			r.has(fmt.Sprint(i), accepted[fmt.Sprint(i)])
		}
	})
}

func TestMaxDelayBoundsWhatACrashLoses(t *testing.T) {
	for _, state := range []tallytest.State{tallytest.Down, tallytest.Mute} {
		withCounter(t, counter.Options{MaxDelay: 5 * time.Second}, func(ctx context.Context, r rig) {
			r.store.Set(state)
			for range 6 {
				r.is(r.Add(ctx, "k", 1), nil)
				time.Sleep(time.Second)
			}
			r.is(r.Add(ctx, "k", 100), counter.ErrBacklog)
			r.store.Set(tallytest.Up)
			time.Sleep(time.Minute)
			r.is(r.AddWait(ctx, "k", 1), nil)
			r.has("k", 7)
		})
	}
}

func TestACallerThatGivesUpStillCounts(t *testing.T) {
	withCounter(t, counter.Options{}, func(ctx context.Context, r rig) {
		r.store.Set(tallytest.Mute)
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		r.is(r.AddWait(short, "k", 1), counter.ErrPending, context.DeadlineExceeded)
		r.store.Set(tallytest.Up)
		r.is(r.Flush(ctx), nil)
		r.has("k", 1)
	})
}

func TestCloseSaysWhatItCouldNotFlush(t *testing.T) {
	for _, test := range []struct {
		state               tallytest.State
		unsent, unconfirmed map[string]int64
		message             string
	}{
		{tallytest.Down, map[string]int64{"a": 4, "b": 2}, nil, "3 adds not stored, and 0 more"},
		{tallytest.Mute, map[string]int64{"a": 3, "b": 2}, map[string]int64{"a": 1}, "2 adds not stored, and 1 more"},
	} {
		withCounter(t, counter.Options{}, func(ctx context.Context, r rig) {
			r.store.Set(test.state)
			r.is(r.Add(ctx, "a", 1), nil)
			time.Sleep(time.Second)
			r.is(errors.Join(r.Add(ctx, "a", 3), r.Add(ctx, "b", 2)), nil)
			e, ok := errors.AsType[*counter.CloseError](r.Close(ctx))
			if !ok || !maps.Equal(e.Unsent, test.unsent) || !maps.Equal(e.Unconfirmed, test.unconfirmed) ||
				!strings.Contains(e.Error(), test.message) {
				r.Errorf("got %#v: %[1]v", e)
			}
		})
	}
}

func TestCloseWithAnEndedContextStillFlushes(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	withCounter(t, counter.Options{}, func(ctx context.Context, r rig) {
		r.is(r.Add(ctx, "k", 1), nil)
		r.is(r.Close(ended), nil)
		r.has("k", 1)
	})
	withCounter(t, counter.Options{}, func(ctx context.Context, r rig) {
		r.store.Set(tallytest.Down)
		r.is(r.Add(ctx, "k", 1), nil)
		start := time.Now()
		e, ok := errors.AsType[*counter.CloseError](r.Close(ended))
		if !ok || e.Unsent["k"] != 1 || len(e.Unconfirmed) > 0 || time.Since(start) != 5*time.Second {
			r.Errorf("got %#v after %v", e, time.Since(start))
		}
	})
}

func TestAMessageThatWasPassedOverIsNotTakenForARepeat(t *testing.T) {
	withCounter(t, counter.Options{Consumer: "q"}, func(ctx context.Context, r rig) {
		one := counter.Delta{Key: "k", N: 1}
		const messages = 10_000
		for i := range int64(messages) {
			r.is(r.AddAt(ctx, 3*i+2, one), nil)
			r.is(r.AddAt(ctx, 3*i, one), counter.ErrOutOfOrder)
			r.is(r.AddAt(ctx, 3*(i-i%4000)+1, one), counter.ErrOutOfOrder)
			r.is(r.AddAt(ctx, 3*(i/2)+2, one), nil)
		}
		r.is(r.Flush(ctx), nil)
		r.has("k", messages)
		if s := r.Stats(); s.Repeats != messages || s.Refused != 2*messages {
			r.Errorf("got %+v", s)
		}
	})
}

// The flush was stored, and its record has expired since. Sending it again would count it twice.
func TestAWriterThatOutlivesItsRecordDoesNotGuess(t *testing.T) {
	withCounter(t, counter.Options{}, func(ctx context.Context, r rig) {
		r.store.Set(tallytest.Mute)
		r.is(r.Add(ctx, "k", 1), nil)
		time.Sleep(tally.Retention)
		r.store.Forget()
		r.store.Set(tallytest.Up)
		time.Sleep(time.Hour)
		r.is(r.Close(ctx), counter.ErrFenced)
		r.has("k", 1)
	})
}

func TestHotKeysAndSavingsAreReported(t *testing.T) {
	reporter := tallytest.Reporter{}
	withCounter(t, counter.Options{Report: reporter}, func(ctx context.Context, r rig) {
		for range 500 {
			r.is(r.Add(ctx, "k", 7), nil)
		}
		s, want := reporter["counter test"].Summary(time.Now()), heat.Load{Writes: 500, Saved: 499}
		if len(s.Keys) != 1 || s.Keys[0].Key != "k" || !s.Keys[0].Hot || s.Keys[0].Load != want ||
			s.Shards[0].Load != want {
			r.Errorf("got %+v", s)
		}
		r.is(r.Close(ctx), nil)
		if len(reporter) > 0 {
			r.Error("it is reported after Close")
		}
	})
}
