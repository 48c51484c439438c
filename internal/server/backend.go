package server

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/state"
)

// openBackend connects to the Redis that the configuration names.
func openBackend(ctx context.Context, n *node) (*backend.Backend, error) {
	redis := n.cfg.Redis
	opts := backend.Options{Cluster: revealAll(redis.Cluster), Timeout: redis.Timeout, Logger: n.log}
	var err error
	if opts.TLS, err = n.cfg.TLS.Redis.Load(); err != nil {
		return nil, fmt.Errorf("tls.redis: %w", err)
	}
	if s := redis.Sentinel; s != nil {
		opts.Sentinel = &backend.SentinelOptions{
			Name: s.Name, Addrs: revealAll(s.Addrs), Username: s.Username, Password: s.Password.Reveal(), TLS: s.PrimaryTLS(),
		}
	}
	if len(redis.Shards) == 0 {
		return backend.Open(ctx, opts)
	}

	opts.Shards = map[string]string{}
	for name, u := range redis.Shards {
		opts.Shards[name] = u.Reveal("redis")
	}
	// A new slot map is stored only once Redis has answered, so that a first
	// start that fails leaves nothing behind. Another node may store one meanwhile.
	var b *backend.Backend
	err = n.state.Update(ctx, func() (ops []state.Op, err error) {
		if b != nil {
			b.Close()
		}
		if opts.Slots, ops, err = planSlots(n.state, slices.Collect(maps.Keys(opts.Shards))); err == nil {
			b, err = backend.Open(ctx, opts)
		}
		return ops, err
	})
	if err != nil {
		if b != nil {
			b.Close()
		}
		return nil, err
	}
	for _, name := range opts.Slots.Names() {
		if opts.Slots.Owned(name) == 0 {
			b.Notice("shard " + name + " was added after the slot map was stored, so it holds no keys")
		}
	}
	return b, nil
}

func revealAll(urls []config.URL) []string {
	var texts []string
	for _, u := range urls {
		texts = append(texts, u.Reveal("redis"))
	}
	return texts
}
