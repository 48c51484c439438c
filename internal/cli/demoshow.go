package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/alicebob/miniredis/v2"
	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
)

// demoShow plays the demo's phases and measures them at the shards.
type demoShow struct {
	con    *console
	quiet  bool
	shards []demoShard
	app    *demoApp
	api    *heatsink.Client
}

type demoShard struct {
	name string
	*miniredis.Miniredis
}

type demoResult struct {
	Ordinary     demoPhase `json:"ordinary"`
	Unprotected  demoPhase `json:"unprotected"`
	Protected    demoPhase `json:"protected"`
	ClicksSent   int64     `json:"clicks_sent"`
	ClicksStored int64     `json:"clicks_stored"`
}

type demoPhase struct {
	Requests float64            `json:"requests_per_second"`
	Shards   map[string]float64 `json:"shard_commands_per_second"`
	HotKeys  []heatsink.KeyLoad `json:"hot_keys"`
}

func (s *demoShow) play(ctx context.Context, length time.Duration) (result demoResult, err error) {
	if err := s.app.createLinks(ctx); err != nil {
		return result, err
	}
	group, ctx := errgroup.WithContext(ctx)
	traffic, stopTraffic := context.WithCancel(ctx)
	group.Go(func() error { return s.app.run(traffic) })
	group.Go(func() error {
		defer stopTraffic()
		return s.phases(ctx, length, &result)
	})
	if err := group.Wait(); err != nil {
		return result, err
	}

	result.ClicksSent = s.app.viralClicks.Load()
	for _, shard := range s.shards {
		if stored, err := shard.Get(clicksKey(viralLink)); err == nil {
			result.ClicksStored, _ = strconv.ParseInt(stored, 10, 64)
			s.say("Shard %s went from %s commands a second to %s. The app sent %d clicks on the link, and the shard holds %d.", shard.name,
				shortCount(result.Unprotected.Shards[shard.name]), shortCount(result.Protected.Shards[shard.name]), result.ClicksSent, result.ClicksStored)
		}
	}
	return result, nil
}

// phases gets to the point quickly, and leaves the rest of the time for trying things.
func (s *demoShow) phases(ctx context.Context, length time.Duration, result *demoResult) (err error) {
	end := time.Now().Add(length)
	each := min(length/3, 4*time.Second)

	s.say("1. An ordinary day: visits are spread over %d links.", demoLinks)
	if result.Ordinary, err = s.measure(ctx, each); err != nil {
		return err
	}

	s.say("2. One link goes viral, with protection off (heatsink hot bypass).")
	bypass, err := s.api.Intervene(ctx, heatsink.InterventionRequest{Kind: apiv1.KindBypass, Reason: "to show the load without protection"})
	if err != nil {
		return err
	}
	s.app.viral.Store(true)
	if result.Unprotected, err = s.measure(ctx, each); err != nil {
		return err
	}

	s.say("3. The same traffic, with protection on (heatsink undo %s).", bypass.ID)
	if _, err := s.api.Undo(ctx, bypass.ID); err != nil {
		if refusal, ok := errors.AsType[*heatsink.Error](err); !ok || refusal.Status != http.StatusNotFound { // the viewer was quicker
			return err
		}
	}
	if result.Protected, err = s.measure(ctx, each); err != nil {
		return err
	}
	if left := time.Until(end); left > time.Second {
		s.con.notef("The traffic goes on for %s more; Ctrl-C ends it.", left.Round(time.Second))
	}
	_ = pause(ctx, time.Until(end)) // the results stand, even if this is cut short
	return nil
}

// measure prints what the shards themselves counted over a time.
func (s *demoShow) measure(ctx context.Context, length time.Duration) (demoPhase, error) {
	start, requests := time.Now(), s.app.requests.Load()
	before := make([]int, len(s.shards))
	for i, shard := range s.shards {
		before[i] = shard.CommandCount()
	}
	if err := pause(ctx, length); err != nil {
		return demoPhase{}, err
	}
	seconds := time.Since(start).Seconds()
	phase := demoPhase{Requests: float64(s.app.requests.Load()-requests) / seconds, Shards: map[string]float64{}}
	s.say("   the app  %5s requests/s", shortCount(phase.Requests))
	for i, shard := range s.shards {
		rate := float64(shard.CommandCount()-before[i]) / seconds
		phase.Shards[shard.name] = rate
		s.say("   shard %s  %5s commands/s  %s", shard.name, shortCount(rate), loadBar(rate, rate, demoPeak))
	}

	top, err := s.api.Top(ctx, heatsink.TopOptions{})
	phase.HotKeys = slices.DeleteFunc(top.Keys, func(k heatsink.KeyLoad) bool { return !k.Hot })
	for _, k := range phase.HotKeys {
		s.say("   hot key  %5s requests/s  %s on shard %s: %s", shortCount(k.Requests), k.Key, k.Shard, cmp.Or(strings.Join(k.Actions, ", "), "left alone"))
	}
	s.say("")
	return phase, err
}

func (s *demoShow) say(format string, args ...any) {
	if !s.quiet {
		_, _ = fmt.Fprintln(s.con.out, apiv1.Printable(fmt.Sprintf(format, args...)))
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
