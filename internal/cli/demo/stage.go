package demo

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/server"
)

// settings has long timeouts because the shards share the machine with everything else.
// The simulated shards have no CLIENT TRACKING, so only keys under hot.stale can be cached.
const settings = `
redis:
  shards: {a: "%s", b: "%s", c: "%s", d: "%s"}
  timeout: 1m
jobs: {listen: "127.0.0.1:0", redis: "%s", timeout: 1m, tenant: {default: args.0}}
hot: {threshold: %d/s, stale: ["link:*"]}
tenants: {key: "t:{<tenant>}:*"}
stores:
  main:
    type: mysql
    signals:
      replica_lag: {prometheus: "%s", query: replica_lag_seconds, is_lag: true, max: 1, interval: 250ms}
autopilot: act
`

// A stage is a node, with stand-ins for all that it protects.
type stage struct {
	node     *server.Server
	api      *heatsink.Client
	shards   []shard
	queues   *miniredis.Miniredis
	database *database
	closers  []func()
}

type shard struct {
	name string
	*miniredis.Miniredis
}

// set leaves it to the caller to run the node, and to close the stage even if it fails.
func (s *stage) set(ctx context.Context, opts Options) error {
	s.database = &database{}
	dir, err := os.MkdirTemp("", "heatsink-demo-")
	if err != nil {
		return err
	}
	metrics := httptest.NewServer(s.database)
	s.closers = append(s.closers, func() { _ = os.RemoveAll(dir) }, metrics.Close)

	var values []any
	for _, name := range []string{"a", "b", "c", "d", "jobs"} {
		started, err := miniredis.Run()
		if err != nil {
			return err
		}
		s.closers = append(s.closers, started.Close)
		s.shards, values = append(s.shards, shard{name, started}), append(values, started.Addr())
	}
	s.shards, s.queues = s.shards[:4], s.shards[4].Miniredis
	file := filepath.Join(dir, "heatsink.yaml")
	values = append(values, hotThreshold, metrics.URL)
	if err := os.WriteFile(file, fmt.Appendf(nil, settings, values...), 0o600); err != nil {
		return err
	}
	cfg, err := config.Load(file, func(cfg *config.Config) error {
		cfg.Listen = cmp.Or(opts.Listen, freeOrAny(cfg.Listen))
		cfg.HTTP = cmp.Or(opts.HTTP, freeOrAny(cfg.HTTP))
		cfg.Data = dir
		return nil
	})
	if err != nil {
		return err
	}
	s.node, err = server.New(ctx, server.Options{Config: cfg, Logger: opts.Logger, Version: opts.Version})
	if err != nil {
		return err
	}
	s.api, err = heatsink.NewClient(s.node.URL(), heatsink.Options{Token: cfg.Token.Reveal(), Actor: "demo"})
	return err
}

// dial returns an ordinary Redis client, which knows nothing of Heatsink.
func (s *stage) dial(addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{
		Addr: addr, PoolSize: 16, ReadTimeout: time.Minute,
		MaxRetries: -1, // a repeated write would count twice
	})
	s.closers = append(s.closers, func() { _ = client.Close() })
	return client
}

func (s *stage) close() {
	for _, free := range slices.Backward(s.closers) {
		free()
	}
}

// freeOrAny returns addr if nothing listens there, and otherwise asks for any port.
func freeOrAny(addr config.Addr) config.Addr {
	l, err := net.Listen("tcp", string(addr))
	if err != nil {
		return "127.0.0.1:0"
	}
	_ = l.Close()
	return addr
}
