package keys

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/block"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/cost"
	"github.com/heatsink/heatsink/internal/redis/glob"
	"github.com/heatsink/heatsink/internal/redis/hotkey"
	"github.com/heatsink/heatsink/internal/redis/shardset"
)

// Redis is the key proxy's two ends: its port and its backend. It is zero if the node runs no proxy.
type Redis struct {
	Backend    *backend.Backend
	standalone *shardset.Set // nil unless they are standalone
	sharesJobs bool          // job control uses the same backend
	strays     *strayWatch
	port       *feature.Port
	stage      *hotkey.Stage
	blocks     *block.Stage
	costs      *costs
}

// Connect takes the key proxy's port and connects to its Redis. It comes before [New], since other features'
// stages are built on the backend.
func Connect(ctx context.Context, env feature.Env, cfg *config.Config) (r Redis, err error) {
	if cfg.Redis == nil {
		return r, nil
	}
	r.port, err = env.Life.Listen(ctx, cfg, "listen", cfg.Listen)
	if err != nil {
		return r, err
	}
	if err := r.openBackend(ctx, env, cfg); err != nil {
		return r, err
	}
	env.Life.OnClose(r.Backend.Close)
	r.stage, err = hotkey.New(hotkey.Options{Backend: r.Backend})
	if err != nil {
		return r, err
	}
	env.Life.OnClose(r.stage.Close)
	r.blocks, r.costs = new(block.Stage), newCosts(env, cost.Options{Backend: r.Backend, Tenants: cfg.Tenants.Key})
	return r, nil
}

// Blocks returns the stage that refuses blocked commands.
func (r Redis) Blocks() call.Stage { return r.blocks }

// Stages returns those that measure costs and defuse hot keys, or none if the node runs no proxy.
func (r Redis) Stages() []call.Stage {
	if r.Backend == nil {
		return nil
	}
	return []call.Stage{r.costs.meter, r.stage}
}

// Addr returns where the node serves Redis clients, or "" if it runs no proxy.
func (r Redis) Addr() string { return r.port.Name() }

// openBackend connects to the Redis that the configuration names.
func (r *Redis) openBackend(ctx context.Context, env feature.Env, cfg *config.Config) error {
	redis := cfg.Redis
	opts := backend.Options{Cluster: revealAll(redis.Cluster), Timeout: redis.Timeout, Logger: env.Log}
	var err error
	opts.TLS, err = cfg.TLS.Redis.Load()
	if err != nil {
		return fmt.Errorf("tls.redis: %w", err)
	}
	if s := redis.Sentinel; s != nil {
		opts.Sentinel = &backend.SentinelOptions{
			Name: s.Name, Addrs: revealAll(s.Addrs),
			Username: s.Username, Password: s.Password.Reveal(), TLS: s.PrimaryTLS(),
		}
	}
	if len(redis.Shards) == 0 {
		r.Backend, err = backend.Open(ctx, opts)
		return err
	}
	opts.Node = env.ID
	foreign, err := glob.Compile(globs(redis.ForeignKeys)...)
	if err != nil {
		return fmt.Errorf("redis.foreign_keys: %w", err)
	}
	r.standalone, err = shardset.Open(ctx, shardset.Options{
		Backend: opts, Lineup: lineup(redis), Foreign: foreign, State: env.State,
		Database: redis.Database, PoolDatabase: redis.PoolDatabase,
	})
	if err != nil {
		return err
	}
	r.Backend, r.sharesJobs = r.standalone.Backend(), cfg.Jobs != nil && cfg.Jobs.Redis.IsZero()
	env.Life.Go(r.standalone.Run)
	r.strays = &strayWatch{shards: r.standalone}
	env.Life.Go(r.strays.run)
	return nil
}

func lineup(redis *config.Redis) shardset.Lineup {
	urls := map[string]string{}
	for name, u := range redis.Standalone() {
		urls[name] = u.Reveal("redis")
	}
	return shardset.Lineup{URLs: urls, Dedicated: slices.Collect(maps.Keys(redis.Dedicated)), Ring: redis.Ring}
}

// reloadShards adds and removes standalone shards. Another kind of Redis needs a restart.
func (p *redisProxy) reloadShards(next *config.Config) (func(), error) {
	if p.standalone == nil || next.Redis == nil || len(next.Redis.Shards) == 0 {
		return func() {}, nil
	}
	if p.sharesJobs && len(next.Redis.Standalone()) > 1 {
		return nil, errors.New("jobs share this node's one Redis, so a second shard needs jobs.redis and a restart")
	}
	apply, err := p.standalone.Reload(context.Background(), lineup(next.Redis))
	return func() {
		before := p.Backend.Topology().Lineup
		if err := apply(); err != nil {
			p.env.Log.Error("the shards were not changed", "error", err)
		}
		if p.Backend.Topology().Lineup != before {
			p.server.DropListeners()
		}
	}, err
}

// AgreedTables are the tables that say where keys live, on which all nodes must agree.
func AgreedTables() []string { return []string{shardset.SlotMapTable, shardset.PlacementTable} }

func revealAll(urls []config.URL) []string {
	var texts []string
	for _, u := range urls {
		texts = append(texts, u.Reveal("redis"))
	}
	return texts
}
