package keys

import (
	"context"
	"errors"
	"fmt"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/hotkey"
	"github.com/heatsink/heatsink/internal/redis/mover"
)

// Redis is the key proxy's two ends: its port and its backend. It is zero if the node runs no proxy.
type Redis struct {
	Backend *backend.Backend
	port    *feature.Port
	stage   *hotkey.Stage
}

// Connect takes the key proxy's port and connects to its Redis. It comes before [New], since other features'
// stages are built on the backend.
func Connect(ctx context.Context, env feature.Env, cfg *config.Config) (r Redis, err error) {
	if cfg.Redis == nil {
		return r, nil
	}
	if r.port, err = env.Life.Listen(ctx, cfg, "listen", cfg.Listen); err != nil {
		return r, err
	}
	if r.Backend, err = openBackend(ctx, env, cfg); err != nil {
		return r, err
	}
	env.Life.OnClose(r.Backend.Close)
	if r.stage, err = hotkey.New(hotkey.Options{Backend: r.Backend}); err != nil {
		return r, err
	}
	env.Life.OnClose(r.stage.Close)
	return r, nil
}

// Stage returns the stage that defuses hot keys.
func (r Redis) Stage() call.Stage { return r.stage }

// Addr returns where the node serves Redis clients, or "" if it runs no proxy.
func (r Redis) Addr() string {
	if r.port == nil {
		return ""
	}
	return r.port.Addr().String()
}

// openBackend connects to the Redis that the configuration names.
func openBackend(ctx context.Context, env feature.Env, cfg *config.Config) (*backend.Backend, error) {
	redis := cfg.Redis
	opts := backend.Options{Cluster: revealAll(redis.Cluster), Timeout: redis.Timeout, Logger: env.Log}
	var err error
	if opts.TLS, err = cfg.TLS.Redis.Load(); err != nil {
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
	opts.Node = env.ID
	return openShards(ctx, env.State, redis, opts)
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
