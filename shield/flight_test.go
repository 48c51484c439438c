package shield_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink/heatsink/shield"
)

func TestCallersShareALoadWhoeverGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load, next := scripted()
		s := open(t, load, shield.Options{Threshold: 1e6})
		impatient, giveUp := context.WithCancel(t.Context())
		first := ask(impatient, s, "k")
		synctest.Wait()
		var others []<-chan result
		for range 100 {
			others = append(others, ask(t.Context(), s, "k"))
		}
		synctest.Wait()
		giveUp()
		want(t, first, 0, context.Canceled)
		next <- returns(7, nil)
		for _, other := range others {
			want(t, other, 7, nil)
		}
		if got := s.Stats(); got != (shield.Stats{Gets: 101, Loads: 1}) {
			t.Errorf("got %+v", got)
		}
	})
}

func TestALoadThatNobodyWantsIsCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int64
		s := open(t, func(ctx context.Context, _ string) (int, error) {
			running.Add(1)
			defer running.Add(-1)
			<-ctx.Done()
			return 0, ctx.Err()
		}, shield.Options{})
		hurried, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		want(t, ask(hurried, s, "k"), 0, context.DeadlineExceeded)
		if synctest.Wait(); running.Load() != 0 {
			t.Error("the load still runs")
		}
		if n := s.Stats().Failures; n != 0 {
			t.Errorf("it counts as %d failures", n)
		}
	})
}

func TestAPanicHarmsOnlyTheCallerWhoseLoadItWas(t *testing.T) {
	for text, crash := range map[string]func(){"boom": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		synctest.Test(t, func(t *testing.T) {
			load, next := scripted()
			s := open(t, load, shield.Options{})
			first := ask(t.Context(), s, "k")
			synctest.Wait()
			second := ask(t.Context(), s, "k")
			synctest.Wait()
			next <- func() (int, error) { crash(); return 0, nil }
			wantText(t, (<-first).err, "panicked", text, "flight_test.go")
			next <- returns(7, nil)
			want(t, second, 7, nil)
		})
	}
}

func TestALoaderThatIgnoresItsContextBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load, next := scripted()
		s := open(t, load, shield.Options{Threshold: 1, TTL: time.Hour})
		start, stuck := time.Now(), ask(t.Context(), s, "k")
		next <- func() (int, error) { time.Sleep(time.Minute); return 1, nil }
		if want(t, stuck, 0, context.DeadlineExceeded); time.Since(start) != 5*time.Second {
			t.Errorf("waited %v", time.Since(start))
		}
		if n := s.Stats().Failures; n != 1 {
			t.Errorf("it counts as %d failures", n)
		}
		later := ask(t.Context(), s, "k")
		next <- returns(2, nil)
		want(t, later, 2, nil)
		time.Sleep(2 * time.Minute)
		want(t, ask(t.Context(), s, "k"), 2, nil)
	})
}

func TestALoadThatRacesAnInvalidationIsNotKeptOrJoined(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load, next := scripted()
		s := open(t, load, shield.Options{Threshold: 1})
		before, slow := ask(t.Context(), s, "k"), make(chan struct{})
		next <- func() (int, error) { <-slow; return 1, nil }
		must(t, s.Invalidate(t.Context(), "k"))

		after := ask(t.Context(), s, "k")
		next <- returns(2, nil)
		want(t, after, 2, nil)
		close(slow)
		want(t, before, 1, nil)
		want(t, ask(t.Context(), s, "k"), 2, nil)
	})
}

func TestCloseEndsLoadsAndGets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load, next := scripted()
		s := open(t, load, shield.Options{Threshold: 1})
		kept := ask(t.Context(), s, "kept")
		next <- returns(1, nil)
		want(t, kept, 1, nil)
		waiting := ask(t.Context(), s, "k")
		synctest.Wait()
		s.Close()
		want(t, waiting, 0, context.Canceled)
		wantText(t, (<-ask(t.Context(), s, "kept")).err, "closed")
	})
}
