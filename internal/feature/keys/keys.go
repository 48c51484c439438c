// Package keys runs the Redis proxy: it finds and defuses hot keys, and moves keys between shards.
package keys

import (
	"context"
	"slices"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/proxy"
)

// Tenants is what the keys' views show of tenants.
type Tenants interface {
	Busiest(sort string) []apiv1.TenantLoad
}

// Options are what the feature needs of the others.
type Options struct {
	// Redis is from [Connect].
	Redis Redis
	// Stages see every command, in this order. Nil ones are left out.
	Stages  []call.Stage
	Tenants Tenants
}

// Feature is a node's view of keys. Without a proxy it has only what programs report.
type Feature struct {
	env     feature.Env
	tenants Tenants
	apps    *apps
	proxy   *redisProxy // nil if the node runs none
	moves   *moves
}

// redisProxy speaks Redis's protocol.
type redisProxy struct {
	Redis
	env    feature.Env
	cfg    *config.Redis
	hot    *hotPolicy
	server *proxy.Server
	board  *fleet.Board[Report]
	queues queueMeter
}

// New adds the feature to a node.
func New(ctx context.Context, env feature.Env, cfg *config.Config, opts Options) (_ *Feature, err error) {
	f := &Feature{env: env, tenants: opts.Tenants, apps: newApps(env.State, env.ID)}
	f.moves, err = newMoves(ctx, env, cfg, opts.Redis)
	if err != nil {
		return nil, err
	}
	if opts.Redis.Backend != nil {
		f.proxy = newProxy(env, cfg, opts)
	}
	f.serveApps()
	f.routeTop()
	return f, nil
}

func newProxy(env feature.Env, cfg *config.Config, opts Options) *redisProxy {
	p := &redisProxy{
		Redis: opts.Redis, env: env, cfg: cfg.Redis,
		hot: &hotPolicy{stage: opts.Redis.stage, log: env.Log, settings: cfg.Hot},
	}
	p.board = p.newBoard()
	p.hot.follow(env.Interventions)
	p.followBlocks()
	env.Life.Go(p.watchCosts)
	p.server = proxy.New(proxy.Options{
		Backend: p.Backend, Stages: slices.DeleteFunc(opts.Stages, func(s call.Stage) bool { return s == nil }),
		TLS: p.port.TLS(), MaxClients: cfg.MaxClients, Advertise: string(cfg.Advertise), Logger: env.Log,
		Database: cfg.Redis.Database,
	})
	env.Life.OnReload(p.reloadShards)
	env.Metrics.Add(p.collect)
	env.Life.Serve(p.serve)
	env.Life.OnReload(func(next *config.Config) (func(), error) { return func() { p.hot.setSettings(next.Hot) }, nil })
	env.Life.OnDrain(func(ctx context.Context) {
		if err := p.server.Shutdown(ctx); err != nil {
			env.Log.Warn("drain.timeout passed; the Redis clients that remained were cut off")
		}
	})
	return p
}

func (p *redisProxy) serve() error {
	if p.env.State.Shared() {
		defer async.Beside(context.Background(), p.board.Run)() // A report lasts as long as the proxy serves.
	}
	return p.server.Serve(p.port.Listener)
}
