package spreadid_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink/heatsink/spreadid"
)

// A scripted source grants machine 1 for a minute at a time, unless fault says otherwise.
type scripted struct {
	mu    sync.Mutex
	fault func(context.Context) error
}

func (s *scripted) fail(fault func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

func (s *scripted) Acquire(ctx context.Context, req spreadid.Request) (spreadid.Lease, error) {
	s.mu.Lock()
	fault := s.fault
	s.mu.Unlock()
	if fault != nil {
		return spreadid.Lease{}, fault(ctx)
	}
	return spreadid.Lease{Machine: 1, From: req.From, Until: req.From.Add(time.Minute), Token: "t"}, nil
}

func (*scripted) Release(context.Context, spreadid.Lease) error { return nil }

// bubbleOptions suit synctest's clock, which starts in 2000.
func bubbleOptions(l spreadid.Layout) spreadid.Options {
	l.Epoch = time.Now()
	return spreadid.Options{Layout: l}
}

func TestNoRepeatAcrossAStepBackAndARestart(t *testing.T) {
	for _, ending := range []string{"close", "crash"} {
		t.Run(ending, func(t *testing.T) {
			var c clock
			dir, seen := t.TempDir(), ledger{}
			opts := spreadid.Options{Layout: tinyLayout(), Now: c.now}
			c.ms.Store(1000)
			g := open(t, spreadid.Fixed(7, dir), opts)
			seen.draw(t, g, 3)
			c.ms.Store(999)
			seen.draw(t, g, 1)
			c.ms.Store(1000)
			seen.draw(t, g, 3)

			if ending == "crash" {
				dir = afterCrash(t, dir)
			}
			closeGenerator(t, g)
			c.ms.Store(995)
			g = open(t, spreadid.Fixed(7, dir), opts)
			for ; c.ms.Load() < 1005; c.ms.Add(1) {
				seen.draw(t, g, 4)
			}
		})
	}
}

func TestNoRepeatUnderAnyClockAndRestarts(t *testing.T) {
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			var c clock
			random := rand.New(rand.NewPCG(seed, 0))
			dir, seen := t.TempDir(), ledger{}
			opts := spreadid.Options{Layout: tinyLayout(), Now: c.now}
			opts.Layout.Tick = time.Duration([]int{1, 7, 250, 1000}[seed]) * time.Millisecond
			g := open(t, spreadid.Fixed(0, dir), opts)
			for range 200 {
				switch random.IntN(20) {
				case 0:
					synctest.Wait()
					dir = afterCrash(t, dir)
					fallthrough
				case 1:
					closeGenerator(t, g)
					g = open(t, spreadid.Fixed(0, dir), opts)
				case 2:
					c.ms.Add(random.Int64N(60_000) - 20_000)
				default:
					c.ms.Add((random.Int64N(7) - 3) * opts.Layout.Tick.Milliseconds())
				}
				seen.draw(t, g, random.IntN(9))
			}
		})
	}
}

func TestClockStepsBackEightHours(t *testing.T) {
	step := -8 * time.Hour.Milliseconds()
	t.Run("IDs keep coming", func(t *testing.T) {
		var c clock
		seen := ledger{}
		g := open(t, spreadid.Fixed(7, t.TempDir()), spreadid.Options{Now: c.now})
		seen.draw(t, g, 100)
		c.ms.Store(step)
		seen.draw(t, g, 30_000)
		c.ms.Store(50)
		if got := spreadid.DefaultLayout().Decode(seen.draw(t, g, 1)).Time; !got.Equal(at(50)) {
			t.Errorf("once the clock caught up, an ID carried %s, want %s", got, at(50))
		}
	})
	t.Run("MaxAhead states the gap", func(t *testing.T) {
		var c clock
		g := open(t, spreadid.Fixed(7, t.TempDir()), spreadid.Options{Now: c.now, MaxAhead: time.Minute})
		c.ms.Store(step)
		if _, err := g.Next(t.Context()); !errors.Is(err, spreadid.ErrClockBehind) || !strings.Contains(err.Error(), "8h0m0s") {
			t.Errorf("got %v, want ErrClockBehind with the gap", err)
		}
	})
}

func TestSpread(t *testing.T) {
	splits, err := spreadid.DefaultLayout().Splits(16)
	if err != nil {
		t.Fatal(err)
	}
	perRegion := func(next func() spreadid.ID) []int {
		counts := make([]int, 16)
		for range 1600 {
			region, _ := slices.BinarySearch(splits, next()+1)
			counts[region]++
		}
		return counts
	}
	var c clock
	t.Run("one slow process", func(t *testing.T) {
		g := open(t, &scripted{}, spreadid.Options{Now: c.now})
		counts := perRegion(func() spreadid.ID {
			c.ms.Add(100)
			return ledger{}.draw(t, g, 1)
		})
		if slices.Max(counts) != 100 {
			t.Errorf("IDs per region: %v, want 100 in each", counts)
		}
	})
	t.Run("a new process for each ID", func(t *testing.T) {
		counts := perRegion(func() spreadid.ID {
			g := open(t, &scripted{}, spreadid.Options{Now: c.now})
			defer closeGenerator(t, g)
			return ledger{}.draw(t, g, 1)
		})
		// Seven standard deviations: chance fails this once in a billion runs.
		if slices.Min(counts) < 32 || slices.Max(counts) > 170 {
			t.Errorf("IDs per region: %v, want about 100 in each", counts)
		}
	})
}

func TestConcurrentCallersGetDistinctIDs(t *testing.T) {
	g := open(t, spreadid.Fixed(1, t.TempDir()), spreadid.Options{})
	ids := make([]spreadid.ID, 40_000)
	var wg sync.WaitGroup
	for part := range slices.Chunk(ids, 5000) {
		wg.Go(func() {
			for i := range part {
				part[i], _ = g.Next(t.Context()) // a failure shows as repeated zeros
			}
		})
	}
	wg.Wait()
	slices.Sort(ids)
	if distinct := len(slices.Compact(ids)); distinct != 40_000 {
		t.Errorf("%d distinct IDs of 40000", distinct)
	}
}

func TestFullSpeedStaysNearTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := bubbleOptions(tinyLayout())
		g := open(t, &scripted{}, opts)
		last := ledger{}.draw(t, g, 4000)
		if ahead := time.Until(opts.Layout.Decode(last).Time); ahead > 12*time.Millisecond {
			t.Errorf("the last ID is %s ahead of the clock", ahead)
		}
		if took := time.Since(opts.Layout.Epoch); took > time.Second {
			t.Errorf("a second's worth of IDs took %s", took)
		}
	})
}

func TestOutageOfTheSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, seen := &scripted{}, ledger{}
		g := open(t, source, bubbleOptions(spreadid.DefaultLayout()))
		time.Sleep(time.Hour) // an idle generator keeps its lease too

		down := errors.New("connection refused")
		source.fail(func(context.Context) error { return down })
		time.Sleep(25 * time.Second)
		seen.draw(t, g, 1)

		time.Sleep(time.Minute)
		if _, err := g.Next(t.Context()); !errors.Is(err, down) {
			t.Errorf("past the lease: %v, want the source's error", err)
		}

		synctest.Wait()
		source.fail(func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		if _, err := g.Next(ctx); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != time.Second {
			t.Errorf("with the source hanging: %v after %s, want the deadline", err, time.Since(start))
		}

		source.fail(nil)
		time.Sleep(time.Minute)
		seen.draw(t, g, 1)
	})
}

func TestRefusals(t *testing.T) {
	var c clock
	short := spreadid.DefaultLayout()
	short.TimeBits, short.MetaBits = 26, 14 // 18 hours
	g := open(t, &scripted{}, spreadid.Options{Layout: short, Now: c.now})

	_, err := g.NextWith(t.Context(), 1<<14)
	wantError(t, err, "does not fit the layout's 14 meta bits")

	c.ms.Store(7 * time.Hour.Milliseconds())
	_, err = g.Next(t.Context())
	wantError(t, err, "ran out at 2025-01-01T18:38:28Z")

	closeGenerator(t, g)
	if _, err = g.Next(t.Context()); !errors.Is(err, spreadid.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}

	_, err = spreadid.New(t.Context(), &scripted{}, spreadid.Options{Now: func() time.Time { return time.Unix(0, 0) }})
	wantError(t, err, "before the layout's epoch")
	_, err = spreadid.New(t.Context(), nil, spreadid.Options{})
	wantError(t, err, "no source")

	short.MachineBits, short.MetaBits = 0, 24
	_, err = spreadid.New(t.Context(), &scripted{}, spreadid.Options{Layout: short, Now: c.now})
	wantError(t, err, "got machine 1")
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func TestNextDoesNotAllocate(t *testing.T) {
	g, ctx := open(t, &scripted{}, spreadid.Options{}), t.Context()
	allocs := testing.AllocsPerRun(20_000, func() {
		if _, err := g.Next(ctx); err != nil {
			t.Fatal(err)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations per ID", allocs)
	}
}

func BenchmarkNext(b *testing.B) {
	g, ctx := open(b, spreadid.Fixed(1, b.TempDir()), spreadid.Options{}), b.Context()
	b.ReportAllocs()
	for b.Loop() {
		if _, err := g.Next(ctx); err != nil {
			b.Fatal(err)
		}
	}
}
