package cli

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
)

// The demo's traffic is light enough for a small laptop. A visit is two requests.
const (
	demoLinks      = 2000
	demoWorkers    = 8
	demoTick       = 20 * time.Millisecond
	ordinaryVisits = 5  // for each worker and tick: 2,000 a second
	viralVisits    = 25 // 10,000 a second
	demoPeak       = 2 * demoWorkers * (ordinaryVisits + viralVisits) * float64(time.Second/demoTick)
	demoThreshold  = 200
	demoTimeout    = time.Minute // the shards share the machine with everything else

	viralLink = "viral"
)

func linkKey(link string) string   { return "link:{" + link + "}" }
func clicksKey(link string) string { return "clicks:{" + link + "}" }
func targetOf(link string) string  { return "https://example.com/" + link }

// demoApp is a link shortener. It knows nothing of Heatsink.
type demoApp struct {
	redis *redis.Client
	viral atomic.Bool

	requests    atomic.Int64
	viralClicks atomic.Int64
}

func newDemoApp(addr string) *demoApp {
	return &demoApp{redis: redis.NewClient(&redis.Options{
		Addr: addr, PoolSize: demoWorkers, ReadTimeout: demoTimeout,
		MaxRetries: -1, // a repeated INCR would count twice
	})}
}

func (a *demoApp) createLinks(ctx context.Context) error {
	pipe := a.redis.Pipeline()
	pipe.Set(ctx, linkKey(viralLink), targetOf(viralLink), 0)
	for i := range demoLinks {
		pipe.Set(ctx, linkKey(strconv.Itoa(i)), targetOf(strconv.Itoa(i)), 0)
	}
	_, err := pipe.Exec(ctx)
	return err
}

// run sends visits until ctx ends. Those under way are finished, so that the count of clicks is exact.
func (a *demoApp) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for range demoWorkers {
		group.Go(func() error {
			for tick := time.Tick(demoTick); ctx.Err() == nil; <-tick {
				if err := a.visit(context.WithoutCancel(ctx)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// visit serves one tick's redirects: it looks up each link and counts its click.
func (a *demoApp) visit(ctx context.Context) error {
	var links []string
	for range ordinaryVisits {
		links = append(links, strconv.Itoa(rand.IntN(demoLinks)))
	}
	if a.viral.Load() {
		for range viralVisits {
			links = append(links, viralLink)
		}
	}
	pipe := a.redis.Pipeline()
	targets := make([]*redis.StringCmd, len(links))
	for i, link := range links {
		targets[i] = pipe.Get(ctx, linkKey(link))
	}
	for _, link := range links {
		pipe.Incr(ctx, clicksKey(link))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("the link shortener failed: %w", err)
	}
	for i, link := range links {
		if got := targets[i].Val(); got != targetOf(link) && link != viralLink { // the viewer may have changed that one
			return fmt.Errorf("link %s led to %q", link, got)
		}
	}
	a.requests.Add(int64(2 * len(links)))
	a.viralClicks.Add(int64(len(links) - ordinaryVisits))
	return nil
}
