package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/counter/sqlcounter"
	"github.com/heatsink/heatsink/rollup"
	"github.com/heatsink/heatsink/shield"
	"github.com/heatsink/heatsink/shield/redistier"
)

// snip is the service. Each field is the remedy for one thing that a viral link would melt.
type snip struct {
	links  *links                 // rows, over 256 logical shards
	urls   *shield.Shield[string] // reads of one row
	clicks *counter.Counter       // writes to one row
	visits *rollup.Rollup         // a write for each way to count a click

	peers   *shield.Peers  // nil for a single instance
	warning rate.Sometimes // lest an outage log a line for each click
	closers []func(context.Context) error
}

func open(ctx context.Context, cfg config) (_ *snip, err error) {
	s := &snip{warning: rate.Sometimes{Interval: time.Second}}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close(ctx))
		}
	}()

	var report *heatsink.Client // a nil one reports nothing
	if cfg.heatsink != "" {
		access := heatsink.Options{Token: os.Getenv("HEATSINK_TOKEN"), Logger: slog.Default()}
		report, err = heatsink.NewClient(cfg.heatsink, access)
		if err != nil {
			return nil, err
		}
	}
	s.links, err = openLinks(ctx, cfg, report)
	if err != nil {
		return nil, err
	}
	s.onClose(s.links.close)

	// A link never changes, so an old answer is as good as a new one while the database is down.
	opts := shield.Options{Name: "urls", Stale: time.Hour, Report: report}
	opts.Tier, err = s.openTier(cfg.redis)
	if err != nil {
		return nil, err
	}
	s.peers, err = newPeers(cfg)
	if err != nil {
		return nil, err
	}
	opts.Peers = s.peers
	s.urls, err = shield.New(s.links.find, opts)
	if err != nil {
		return nil, err
	}
	s.onClose(func(context.Context) error { s.urls.Close(); return nil })

	store, err := sqlcounter.Open(ctx, s.links.first(), s.links.dialect)
	if err != nil {
		return nil, err
	}
	s.clicks, err = counter.New(ctx, store, "clicks", counter.Options{Report: report})
	if err != nil {
		return nil, err
	}
	s.onClose(s.clicks.Close)
	byCountry := rollup.Options{Dimensions: []string{"country"}, Bucket: time.Hour, Report: report}
	s.visits, err = rollup.New(ctx, store, "visits", byCountry)
	if err != nil {
		return nil, err
	}
	s.onClose(s.visits.Close)
	return s, nil
}

func (s *snip) openTier(urls []string) (shield.Tier, error) {
	if len(urls) == 0 {
		return nil, nil
	}
	nodes := map[string]redis.UniversalClient{}
	for _, url := range urls {
		opts, err := redis.ParseURL(url)
		if err != nil {
			return nil, errors.New("-redis must look like redis://HOST:PORT") // err may quote a password
		}
		client := redis.NewClient(opts)
		nodes[opts.Addr] = client
		s.onClose(func(context.Context) error { return client.Close() })
	}
	return redistier.New(nodes, redistier.Options{Logger: slog.Default()})
}

func newPeers(cfg config) (*shield.Peers, error) {
	if len(cfg.peers) == 0 {
		return nil, nil
	}
	if cfg.self == "" {
		return nil, errors.New("-peer needs -self, to say which of them this is")
	}
	opts := shield.PeerOptions{
		Self: strings.TrimRight(cfg.self, "/") + peerPath, Secret: os.Getenv("SNIP_SECRET"), Logger: slog.Default(),
	}
	for _, url := range cfg.peers {
		opts.URLs = append(opts.URLs, strings.TrimRight(url, "/")+peerPath)
	}
	return shield.NewPeers(opts)
}

// shorten stores a link and returns its code.
func (s *snip) shorten(ctx context.Context, url string) (string, error) {
	code, err := s.links.insert(ctx, url)
	if err != nil {
		return "", err
	}
	// The row is safe either way. At worst, a cache remembers for some seconds that the code was unknown.
	if err := s.urls.Set(ctx, code, url); err != nil {
		slog.Warn("cannot tell every cache of a new link", "error", err)
	}
	return code, nil
}

// A click is one use of a link.
type click struct{ code, country, visitor string }

// follow counts a click and returns where it leads. For a hot link, all of it happens in memory.
func (s *snip) follow(ctx context.Context, c click) (string, error) {
	url, err := s.urls.Get(ctx, c.code)
	if err != nil {
		return "", err
	}
	// The visitor gets the page even if the click cannot be counted.
	if err := errors.Join(
		s.clicks.Add(ctx, c.code, 1),
		s.visits.Add(ctx, rollup.Event{Key: c.code, Values: []string{c.country}, Visitor: c.visitor}),
	); err != nil {
		s.warning.Do(func() { slog.Warn("cannot count clicks", "error", err) })
	}
	return url, nil
}

type stats struct {
	URL      string           `json:"url"`
	Clicks   int64            `json:"clicks"`
	Visitors map[string]int64 `json:"visitors_by_country"`
}

// stats returns what all instances have flushed for a link, which is a few seconds behind.
func (s *snip) stats(ctx context.Context, code string) (st stats, err error) {
	st.URL, err = s.urls.Get(ctx, code)
	if err != nil {
		return st, err
	}
	st.Clicks, err = s.clicks.Get(ctx, code)
	if err != nil {
		return st, err
	}
	rows, err := s.visits.Query(ctx, rollup.Query{Key: code, By: "country"})
	st.Visitors = map[string]int64{}
	for _, row := range rows {
		st.Visitors[row.Value] = row.Visitors
	}
	return st, err
}

func (s *snip) onClose(f func(context.Context) error) { s.closers = append(s.closers, f) }

// close flushes the counts, even if ctx has ended, and says what it could not store.
func (s *snip) close(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	for _, f := range slices.Backward(s.closers) {
		err = errors.Join(err, f(ctx))
	}
	return err
}
