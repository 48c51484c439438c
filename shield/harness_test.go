package shield_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/heatsink/heatsink/shield"
)

type loader = func(context.Context, string) (int, error)

var errDown = errors.New("the database is down")

func open(t testing.TB, load loader, opts shield.Options) *shield.Shield[int] {
	t.Helper()
	s, err := shield.New(load, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// counting returns a loader whose answer is the number of its calls.
func counting() loader {
	var calls atomic.Int64
	return func(context.Context, string) (int, error) { return int(calls.Add(1)), nil }
}

// scripted returns a loader that runs whatever is sent to it next.
func scripted() (loader, chan<- func() (int, error)) {
	steps := make(chan func() (int, error))
	return func(ctx context.Context, _ string) (int, error) {
		select {
		case step := <-steps:
			return step()
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}, steps
}

func returns(n int, err error) func() (int, error) { return func() (int, error) { return n, err } }

type result struct {
	value int
	err   error
}

// ask runs a Get in the background.
func ask(ctx context.Context, s *shield.Shield[int], key string) <-chan result {
	done := make(chan result, 1)
	go func() {
		value, err := s.Get(ctx, key)
		done <- result{value, err}
	}()
	return done
}

func want(t *testing.T, pending <-chan result, value int, err error) {
	t.Helper()
	if got := <-pending; got.value != value || !errors.Is(got.err, err) {
		t.Errorf("got %v, %v; want %v, %v", got.value, got.err, value, err)
	}
}

func wantText(t *testing.T, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("%q is missing from:\n%v", part, got)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
