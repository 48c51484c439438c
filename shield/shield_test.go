package shield_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/shield"
)

// These tests run in bubbles, where sleeping moves a fake clock and a goroutine left over is a failure.

func TestAKeyIsKeptOnlyWhileItIsHot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, counting(), shield.Options{})
		loadsAt := func(perSecond, seconds int) uint64 {
			before := s.Stats().Loads
			for range perSecond * seconds {
				_, _ = s.Get(t.Context(), "k")
				time.Sleep(time.Second / time.Duration(perSecond))
			}
			return s.Stats().Loads - before
		}
		if n := loadsAt(20, 3); n != 60 {
			t.Errorf("60 reads of a cold key made %d loads", n)
		}
		if n := loadsAt(1000, 1); n > 150 {
			t.Errorf("turning hot took %d loads", n)
		}
		if n := loadsAt(1000, 10); n < 10 || n > 11 {
			t.Errorf("ten hot seconds made %d loads", n)
		}
		if loadsAt(20, 4); loadsAt(20, 3) != 60 {
			t.Error("the key did not cool")
		}
	})
}

func TestRenewalIsEarlyAndNobodyWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		s := open(t, func(context.Context, string) (int, error) {
			time.Sleep(200 * time.Millisecond)
			return int(time.Since(start)), nil
		}, shield.Options{Threshold: 1})
		_, _ = s.Get(t.Context(), "k")
		for range 1000 {
			asked := time.Now()
			loadedAt, err := s.Get(t.Context(), "k")
			if age := time.Since(start) - time.Duration(loadedAt); err != nil || time.Since(asked) > 0 ||
				age >= time.Second {
				t.Fatalf("waited %v for an answer %v old: %v", time.Since(asked), age, err)
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
}

func TestMissesAreKeptAndErrorsAreNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load, next := scripted()
		s := open(t, load, shield.Options{Threshold: 1})
		for _, err := range []error{errDown, errDown, fmt.Errorf("no such row: %w", shield.ErrNotFound)} {
			got := ask(t.Context(), s, "k")
			next <- returns(0, err)
			want(t, got, 0, err)
		}
		want(t, ask(t.Context(), s, "k"), 0, shield.ErrNotFound)
		if got := s.Stats(); got != (shield.Stats{Gets: 4, Loads: 3, Failures: 2}) {
			t.Errorf("got %+v", got)
		}
	})
}

func TestANegativeTTLKeepsNothing(t *testing.T) {
	s := open(t, counting(), shield.Options{Threshold: 1, TTL: -1})
	for i := range 5 {
		want(t, ask(t.Context(), s, "k"), i+1, nil)
	}
}

func TestStaleAnswersLastAsLongAsAllowed(t *testing.T) {
	for name, outage := range map[string]loader{
		"failing": func(context.Context, string) (int, error) { return 0, errDown },
		"hanging": func(ctx context.Context, _ string) (int, error) { <-ctx.Done(); return 0, ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var down atomic.Bool
				s := open(t, func(ctx context.Context, key string) (int, error) {
					if down.Load() {
						return outage(ctx, key)
					}
					return 7, nil
				}, shield.Options{Threshold: 1, Stale: 20 * time.Second})
				start := time.Now()
				want(t, ask(t.Context(), s, "k"), 7, nil)
				down.Store(true)
				waits := 0
				for ; time.Since(start) < 21*time.Second; time.Sleep(10 * time.Millisecond) {
					asked := time.Now()
					if want(t, ask(t.Context(), s, "k"), 7, nil); time.Since(asked) > 0 {
						waits++
					}
				}
				if loads := s.Stats().Loads; waits > 1 || loads > 4*21 {
					t.Errorf("%d callers waited, and the source got %d loads", waits, loads)
				}
				if _, err := s.Get(t.Context(), "k"); err == nil {
					t.Error("an answer outlasted Stale")
				}
			})
		})
	}
}

func TestAStaleAnswerGoesToACallerOutOfTimeButNotPastAnInvalidation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load, next := scripted()
		s := open(t, load, shield.Options{Threshold: 1, Stale: time.Hour})
		got := ask(t.Context(), s, "k")
		next <- returns(7, nil)
		want(t, got, 7, nil)
		time.Sleep(time.Minute)

		hurried, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		want(t, ask(hurried, s, "k"), 7, nil)
		must(t, s.Invalidate(t.Context(), "k"))
		want(t, ask(t.Context(), s, "k"), 0, context.DeadlineExceeded)
	})
}

func TestAStaleAnswerIsNotServedLongAfterTheLastFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var state atomic.Int64
		s := open(t, func(context.Context, string) (int, error) {
			if state.Load() == 1 {
				return 0, errDown
			}
			return int(state.Load()), nil
		}, shield.Options{Threshold: 1, Stale: time.Hour})
		for _, served := range []int{0, 0, 2} { // well, down, and well again
			want(t, ask(t.Context(), s, "k"), served, nil)
			state.Add(1)
			time.Sleep(time.Minute)
		}
	})
}

func TestStatsMissNoGetThatHasReturned(t *testing.T) {
	s := open(t, counting(), shield.Options{Threshold: 1, TTL: time.Hour})
	var gets atomic.Uint64
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for range 5000 {
				_, _ = s.Get(t.Context(), "k")
				if least, got := gets.Add(1), s.Stats().Gets; got < least {
					t.Errorf("%d of %d are counted", got, least)
					return
				}
			}
		})
	}
	callers.Wait()
}

func refusal[V any](opts shield.Options) error {
	s, err := shield.New(func(context.Context, string) (v V, _ error) { return v, nil }, opts)
	if err == nil {
		s.Close()
	}
	return err
}

func TestATypeThatJSONWouldEmptyIsRefused(t *testing.T) {
	type private struct{ _ string }
	type public struct{ Name string }
	type tree []tree
	peers, err := shield.NewPeers(shield.PeerOptions{Self: "http://0", Secret: secret})
	must(t, err)
	opts := shield.Options{Name: "users", Peers: peers}
	for _, err := range []error{refusal[private](opts), refusal[[]*private](opts), refusal[fmt.Stringer](opts),
		refusal[func()](opts)} {
		wantText(t, err, "JSON cannot carry", "Marshal")
	}
	must(t, errors.Join(
		refusal[struct{ public }](opts), refusal[*time.Time](opts), refusal[map[string]any](opts),
		refusal[struct{}](opts), refusal[tree](opts),
		refusal[private](shield.Options{}), refusal[private](shield.Options{Name: "users", Peers: peers,
			Marshal: json.Marshal, Unmarshal: json.Unmarshal}),
	))
}

func TestMemoryIsBoundedAndFreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, counting(), shield.Options{Threshold: 1, TTL: 12 * time.Second})
		for round := range 4 {
			for i := range 700 {
				_, _ = s.Get(t.Context(), fmt.Sprint(round, "/", i))
			}
			if n := s.Slots(); n < 700 || n > 2048 {
				t.Errorf("round %d: %d keys are kept", round, n)
			}
			time.Sleep(3 * time.Second)
		}
		time.Sleep(10 * time.Second)
		if s.Slots() != 0 {
			t.Errorf("%d keys are left", s.Slots())
		}
	})
}

// sources is a Reporter that only holds what it is given.
type sources map[string]heat.Source

func (r sources) Report(s heat.Source) func() {
	r[s.Kind+" "+s.Name] = s
	return func() { delete(r, s.Kind+" "+s.Name) }
}

func TestReportsCountEachGetAndWhatWasSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reporter := sources{}
		s := open(t, counting(), shield.Options{Name: "links", Threshold: 1, Report: reporter})
		for range 500 {
			_, _ = s.Get(t.Context(), "k")
		}
		if got := reporter["shield links"].Summary(time.Now()).Keys; len(got) != 1 ||
			got[0].Load != (heat.Load{Reads: 500, Saved: 499}) || !got[0].Hot {
			t.Errorf("got %+v", got)
		}
		s.Close()
		if len(reporter) > 0 {
			t.Error("Close left the report running")
		}
	})
}

func TestInvalidOptionsAreNamedAtOnce(t *testing.T) {
	_, err := shield.New[int](nil, shield.Options{
		Name: "a:b", Threshold: math.NaN(), TTL: 30, Stale: -time.Second, Timeout: -1,
		Marshal: func(any) ([]byte, error) { return nil, nil },
	})
	wantText(t, err, "no loader", `Name must`, "Threshold", "TTL must", "30ns", "Stale must", "Timeout", "Unmarshal")
	_, err = shield.New(counting(), shield.Options{Peers: new(shield.Peers), TTL: -1, Stale: time.Second})
	wantText(t, err, "need a Name", "TTL is negative")

	_, err = shield.NewPeers(shield.PeerOptions{Self: "10.0.0.1:80", URLs: []string{"http://u:hunter2@a", "ftp://b"},
		Secret: "hunter2", Timeout: -1})
	wantText(t, err, "Self must look like", "user or password", "ftp://b", "Secret", "Timeout")
	if strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a secret is in: %v", err)
	}

	s, huge := open(t, counting(), shield.Options{}), strings.Repeat("k", 64<<10+1)
	_, err = s.Get(t.Context(), huge)
	wantText(t, err, "limit of 65536 bytes")
	wantText(t, s.Invalidate(t.Context(), huge), "limit of 65536 bytes")
}

func TestAHitDoesNotAllocate(t *testing.T) {
	s, key := open(t, counting(), shield.Options{Threshold: 1, TTL: time.Hour}), strings.Repeat("k", 100)
	if n := testing.AllocsPerRun(10_000, func() { _, _ = s.Get(t.Context(), key) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
