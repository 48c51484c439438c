package throttle

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type checkFunc func(context.Context) (Verdict, error)

func (f checkFunc) Check(ctx context.Context, _ Request) (Verdict, error) { return f(ctx) }

func TestWait(t *testing.T) {
	var (
		pass     checkFunc = func(context.Context) (Verdict, error) { return Verdict{OK: true}, nil }
		refuse   checkFunc = func(context.Context) (Verdict, error) { return Verdict{Reason: "lag is 9", Wait: 4 * time.Second}, nil }
		noAdvice checkFunc = func(context.Context) (Verdict, error) { return Verdict{}, nil }
		away     checkFunc = func(context.Context) (Verdict, error) { return Verdict{OK: true}, errors.New("refused") }
		hang     checkFunc = func(ctx context.Context) (Verdict, error) { <-ctx.Done(); return Verdict{}, ctx.Err() }
		reject   checkFunc = func(context.Context) (Verdict, error) { return Verdict{}, fmt.Errorf("no store: %w", ErrRejected) }
	)
	const limit = time.Minute
	for name, tc := range map[string]struct {
		answers  []checkFunc // the last one repeats
		failOpen bool
		took     time.Duration // before jitter
		err      error
		text     string
	}{
		"passes at once":             {answers: []checkFunc{pass}},
		"waits as suggested":         {answers: []checkFunc{refuse, refuse, pass}, took: 8 * time.Second},
		"does not spin":              {answers: []checkFunc{noAdvice, pass}, took: minWait},
		"says why it gave up":        {answers: []checkFunc{refuse}, took: limit, err: context.DeadlineExceeded, text: "lag is 9"},
		"fails closed":               {answers: []checkFunc{away}, took: limit, err: context.DeadlineExceeded, text: "refused"},
		"backs off, and recovers":    {answers: []checkFunc{away, away, away, pass}, took: 700 * time.Millisecond},
		"fails open":                 {answers: []checkFunc{away}, failOpen: true},
		"fails open after a timeout": {answers: []checkFunc{hang}, failOpen: true, took: 2 * time.Second},
		"obeys a refusal even so":    {answers: []checkFunc{refuse}, failOpen: true, took: limit, err: context.DeadlineExceeded},
		"reports a mistake even so":  {answers: []checkFunc{reject}, failOpen: true, err: ErrRejected, text: "no store"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				defer cancel()
				calls := 0
				checker := checkFunc(func(ctx context.Context) (Verdict, error) {
					calls++
					return tc.answers[min(calls, len(tc.answers))-1](ctx)
				})
				began := time.Now()
				err := New(checker, Request{App: "a", Store: "s"}, Options{FailOpen: tc.failOpen}).Wait(ctx)
				if !errors.Is(err, tc.err) || !strings.Contains(fmt.Sprint(err), tc.text) {
					t.Errorf("got %v, want %v with %q", err, tc.err, tc.text)
				}
				if took := time.Since(began); took < tc.took || took > min(tc.took+tc.took/4, limit) {
					t.Errorf("took %v, want %v", took, tc.took)
				}
			})
		})
	}
}

func TestAnEndedContextNeverFailsOpen(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	checker := checkFunc(func(ctx context.Context) (Verdict, error) { cancel(); return Verdict{}, ctx.Err() })
	if err := New(checker, Request{App: "a", Store: "s"}, Options{FailOpen: true}).Wait(ctx); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	if err := New(checker, Request{App: "a"}, Options{FailOpen: true}).Wait(t.Context()); !errors.Is(err, ErrRejected) {
		t.Errorf("with no store: %v", err)
	}
}
