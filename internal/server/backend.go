package server

import (
	"context"
	"errors"
	"fmt"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/mover"
)

// newBackend takes the key proxy's port and connects to its Redis, for the features that follow.
func newBackend(ctx context.Context, n *node) (_ feature, err error) {
	if n.cfg.Redis == nil {
		return feature{}, nil
	}
	if n.redisPort, err = listen(ctx, "listen", n.cfg.Listen, n.cfg.TLS.Listen); err != nil {
		return feature{}, err
	}
	if n.backend, err = openBackend(ctx, n); err != nil {
		return feature{}, errors.Join(err, n.redisPort.Close())
	}
	return feature{
		reload: func(next *config.Config) (func(), error) { return n.redisPort.reload(next.TLS.Listen) },
		close: func() {
			_ = n.redisPort.Close() // closed already, if it was served
			n.backend.Close()
		},
	}, nil
}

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
	opts.Node = n.id
	return openShards(ctx, n.state, redis, opts)
}

// openShards connects to standalone shards under the stored slot map. It stores
// a new one only once Redis has answered, so that a first start that fails
// leaves nothing behind, and starts over if another node was quicker.
func openShards(ctx context.Context, store *state.Store, redis *config.Redis, opts backend.Options) (*backend.Backend, error) {
	shards, node := redis.Standalone(), opts.Node
	opts.Shards = map[string]string{}
	for name, u := range shards {
		opts.Shards[name] = u.Reveal("redis")
	}
	for {
		moved, err := mover.Stored(store)
		if err != nil {
			return nil, err
		}
		slots, storeSlots, err := planSlots(store, redis, moved)
		if err != nil {
			return nil, err
		}
		storeAddrs, warnings, err := planAddresses(store, shards)
		if err != nil {
			return nil, err
		}
		opts.Slots, opts.Placement, opts.Node = slots, moved, node
		if len(shards) == 1 && !store.Shared() && moved == nil {
			opts.Node = "" // No key can move, and no other node can come to think so.
		}
		b, err := backend.Open(ctx, opts)
		if err != nil {
			return nil, err
		}
		if err := store.Commit(ctx, append(storeSlots, storeAddrs...)...); err != nil {
			if b.Close(); errors.Is(err, state.ErrConflict) {
				continue
			}
			return nil, fmt.Errorf("cannot store the slot map: %w", err)
		}

		for _, warning := range warnings {
			b.Notice(warning)
		}
		for _, notice := range idleShards(redis, b.Topology()) {
			opts.Logger.Warn(notice)
		}
		return b, nil
	}
}

func revealAll(urls []config.URL) []string {
	var texts []string
	for _, u := range urls {
		texts = append(texts, u.Reveal("redis"))
	}
	return texts
}
