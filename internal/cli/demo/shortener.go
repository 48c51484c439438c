package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// The demo's traffic is light enough for a small laptop. A visit is two requests.
const (
	linkCount      = 2000
	visitors       = 8
	tick           = 20 * time.Millisecond
	ordinaryVisits = 5  // for each visitor and tick: 2,000 a second
	viralVisits    = 25 // 10,000 a second
	peak           = 2 * visitors * (ordinaryVisits + viralVisits) * float64(time.Second/tick)
	hotThreshold   = 200

	viralLink = "viral"
)

func linkKey(link string) string   { return "link:{" + link + "}" }
func clicksKey(link string) string { return "clicks:{" + link + "}" }
func targetOf(link string) string  { return "https://example.com/" + link }

// shortener is a link shortener. It knows nothing of Heatsink.
type shortener struct {
	redis *redis.Client
	viral atomic.Bool

	requests    atomic.Int64
	viralClicks atomic.Int64
}

func (s *shortener) createLinks(ctx context.Context) error {
	pipe := s.redis.Pipeline()
	pipe.Set(ctx, linkKey(viralLink), targetOf(viralLink), 0)
	for i := range linkCount {
		pipe.Set(ctx, linkKey(strconv.Itoa(i)), targetOf(strconv.Itoa(i)), 0)
	}
	_, err := pipe.Exec(ctx)
	return err
}

// visit serves one tick's redirects: it looks up each link and counts its click.
func (s *shortener) visit(ctx context.Context) error {
	var links []string
	for range ordinaryVisits {
		links = append(links, strconv.Itoa(rand.IntN(linkCount)))
	}
	if s.viral.Load() {
		links = append(links, slices.Repeat([]string{viralLink}, viralVisits)...)
	}
	pipe := s.redis.Pipeline()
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
	s.requests.Add(int64(2 * len(links)))
	s.viralClicks.Add(int64(len(links) - ordinaryVisits))
	return nil
}
