package demo

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/human"
)

// A Phase is the load during one part of the viral key's story.
type Phase struct {
	Requests float64            `json:"requests_per_second"`
	Shards   map[string]float64 `json:"shard_commands_per_second"`
	HotKeys  []heatsink.KeyLoad `json:"hot_keys"`
}

// viralKey shows the shards' load before a link goes viral, and after, with protection off and on.
func (s *show) viralKey(ctx context.Context) (err error) {
	each := min(s.For/3, 4*time.Second)

	s.Say("1. An ordinary day: visits are spread over %d links.", linkCount)
	s.result.Ordinary, err = s.measure(ctx, each)
	if err != nil {
		return err
	}

	s.Say("2. One link goes viral, with protection off (heatsink hot bypass).")
	bypass, err := s.api.Intervene(ctx, heatsink.InterventionRequest{
		Kind: apiv1.KindBypass, Reason: "to show the load without protection",
	})
	if err != nil {
		return err
	}
	s.shortener.viral.Store(true)
	s.result.Unprotected, err = s.measure(ctx, each)
	if err != nil {
		return err
	}

	s.Say("3. The same traffic, with protection on (heatsink undo %s).", bypass.ID)
	_, err = s.api.Undo(ctx, bypass.ID)
	refusal, refused := errors.AsType[*heatsink.Error](err)
	if err != nil && (!refused || refusal.Status != http.StatusNotFound) { // The viewer may have been quicker.
		return err
	}
	s.result.Protected, err = s.measure(ctx, each)
	return err
}

// measure prints what the shards themselves counted over a time.
func (s *show) measure(ctx context.Context, length time.Duration) (Phase, error) {
	start, requests := time.Now(), s.shortener.requests.Load()
	before := make([]int, len(s.shards))
	for i, shard := range s.shards {
		before[i] = shard.CommandCount()
	}
	if err := clock.Sleep(ctx, length); err != nil {
		return Phase{}, err
	}
	seconds := time.Since(start).Seconds()
	phase := Phase{Requests: float64(s.shortener.requests.Load()-requests) / seconds, Shards: map[string]float64{}}
	s.Say("   the app  %5s requests/s", human.Count(phase.Requests))
	for i, shard := range s.shards {
		rate := float64(shard.CommandCount()-before[i]) / seconds
		phase.Shards[shard.name] = rate
		s.Say("   shard %s  %5s commands/s  %s", shard.name, human.Count(rate), human.Bar(rate, rate, peak))
	}

	top, err := s.api.Top(ctx, heatsink.TopOptions{})
	phase.HotKeys = slices.DeleteFunc(top.Keys, func(k heatsink.KeyLoad) bool { return !k.Hot })
	for _, k := range phase.HotKeys {
		s.Say("   hot key  %5s requests/s  %s on shard %s: %s", human.Count(k.Requests), k.Key, k.Shard,
			cmp.Or(strings.Join(k.Actions, ", "), "left alone"))
	}
	s.Say("")
	return phase, err
}

func (s *show) countClicks() {
	r := &s.result
	r.ClicksSent = s.shortener.viralClicks.Load()
	for _, shard := range s.shards {
		if stored, err := shard.Get(clicksKey(viralLink)); err == nil {
			r.ClicksStored, _ = strconv.ParseInt(stored, 10, 64)
			before, after := r.Unprotected.Shards[shard.name], r.Protected.Shards[shard.name]
			s.Say("Shard %s went from %s commands a second to %s. "+
				"The app sent %d clicks on the link, and the shard holds %d.",
				shard.name, human.Count(before), human.Count(after), r.ClicksSent, r.ClicksStored)
		}
	}
}
