package heatsink

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
)

// AppLoad is one use of a Go package, summed over the processes that report it: its
// Kind and Name, the number of Instances, the Total load, its Shards and its top Keys.
type AppLoad = apiv1.AppLoad

const (
	reportEvery   = time.Second
	reportTimeout = 2 * time.Second
	// reportAtLeast is the longest pause between attempts while the server is missing.
	reportAtLeast = 16 * time.Second
)

// reporter sends the load of a client's sources. Its goroutine runs while there are any.
type reporter struct {
	mu      sync.Mutex
	sources []*heat.Source
	cancel  context.CancelFunc
}

// Report makes a Client a [heat.Reporter]: give the client as the Report option
// of shield, counter, rollup or shard, and `heatsink top` shows their hot keys
// and savings.
//
// One goroutine sends the load of up to 64 sources in one request a second.
// Nothing waits for it, nothing is queued, and its failures go only to
// [Options.Logger], so a missing server costs the program nothing. A nil Client
// reports nothing.
func (c *Client) Report(s heat.Source) (stop func()) {
	if c == nil {
		return func() {}
	}
	r := &c.reporter
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sources = append(r.sources, &s)
	if len(r.sources) == 1 {
		var ctx context.Context
		ctx, r.cancel = context.WithCancel(context.Background())
		go c.keepReporting(ctx)
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sources = slices.DeleteFunc(r.sources, func(t *heat.Source) bool { return t == &s })
		if len(r.sources) == 0 {
			r.cancel()
		}
	}
}

func (c *Client) keepReporting(ctx context.Context) {
	report := apiv1.AppReport{Instance: rand.Text()}
	for pause := reportEvery; clock.Sleep(ctx, pause) == nil; {
		report.Sequence, report.Sources = report.Sequence+1, c.reporter.gather()
		attempt, cancel := context.WithTimeout(ctx, reportTimeout)
		err := c.do(attempt, http.MethodPost, "/v1/reports", report, nil)
		cancel()
		if err == nil {
			pause = reportEvery
			continue
		}
		if pause == reportEvery && ctx.Err() == nil && c.opts.Logger != nil {
			c.opts.Logger.Warn("cannot report to Heatsink; still trying", "error", err)
		}
		pause = min(2*pause, reportAtLeast)
	}
}

func (r *reporter) gather() []apiv1.AppSource {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, list := time.Now(), []apiv1.AppSource{}
	for _, s := range r.sources[:min(len(r.sources), apiv1.MaxAppSources)] {
		list = append(list, condense(s.Kind, s.Name, s.Summary(now)))
	}
	return list
}

// condense keeps the totals, and the busiest keys and shards.
func condense(kind, name string, s heat.Summary) apiv1.AppSource {
	text := func(s string) string { return apiv1.EscapeKey(s[:min(len(s), apiv1.MaxAppText)]) }
	source := apiv1.AppSource{Kind: text(kind), Name: text(name)}
	for _, k := range s.Keys[:min(len(s.Keys), apiv1.MaxAppKeys)] {
		source.Keys = append(source.Keys, apiv1.AppKey{
			Key: text(k.Key), Truncated: len(k.Key) > apiv1.MaxAppText,
			Shard: text(k.Shard), Hot: k.Hot, AppRates: apiv1.AppRates(k.Load),
		})
	}
	busiestFirst := func(a, b heat.ShardLoad) int { return cmp.Compare(b.Requests(), a.Requests()) }
	busiest := slices.SortedStableFunc(slices.Values(s.Shards), busiestFirst)
	for i, shard := range busiest {
		source.Total.Reads += shard.Reads
		source.Total.Writes += shard.Writes
		source.Total.Bytes += shard.Bytes
		source.Total.Saved += shard.Saved
		if i < apiv1.MaxAppShards {
			rates := apiv1.AppRates(shard.Load)
			source.Shards = append(source.Shards, apiv1.AppShard{Name: text(shard.Name), AppRates: rates})
		}
	}
	return source
}
