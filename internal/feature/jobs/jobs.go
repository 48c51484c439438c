// Package jobs applies rules to background jobs, on the wire and through middleware.
package jobs

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/directory"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/proxy"
	"github.com/heatsink/heatsink/jobs"
)

// Stores are what postpone rules wait for.
type Stores interface {
	Names() []string
	Health(store string) (lag time.Duration, healthy bool)
}

// Options are what the feature needs of the others.
type Options struct {
	// Backend is the key proxy's, or nil. Jobs are in it unless jobs.redis is set.
	Backend   *backend.Backend
	Directory *directory.Directory
	Stores    Stores
	// Systems has what opens each value of jobs.system.
	Systems map[string]jobengine.Opener
}

// Feature is a node's job control.
type Feature struct {
	env     feature.Env
	opts    Options
	cfg     *config.Jobs      // as at the start; nil if jobs are not configured
	engine  *jobengine.Engine // likewise
	backend *backend.Backend  // likewise
	rules   atomic.Pointer[jobs.Set]

	findsTenants atomic.Bool
	evidence     evidence
	ledger       *ledger

	// These are nil unless jobs have a port of their own.
	port   *feature.Port
	server *proxy.Server

	// stopping ends when the node drains, and long work with it.
	stopping context.Context
}

// New adds the feature to a node.
func New(ctx context.Context, env feature.Env, cfg *config.Config, opts Options) (*Feature, error) {
	stopping, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer env.Life.OnClose(stop) // added last, to run first
	j := &Feature{env: env, opts: opts, cfg: cfg.Jobs, stopping: stopping}
	j.routeRules()
	j.routeHeld()
	j.routeMiddleware()
	if cfg.Jobs == nil {
		return j, nil
	}

	j.evidence.start(env)
	j.evidence.floods.Direct = !j.onWire()
	j.findsTenants.Store(len(cfg.Jobs.Tenant) > 0)
	j.ledger = newLedger(env)
	if err := j.open(ctx, cfg); err != nil {
		return nil, err
	}
	j.engine.SetWeights(cfg.Jobs.TenantWeights)
	j.followRules()
	j.ledger.start(ctx, j.engine)
	env.Metrics.Add(j.collect)
	env.Metrics.Add(j.collectHeld)
	env.Metrics.Add(j.collectQueues)
	env.Metrics.Add(j.collectLargest)
	env.Life.OnReload(j.reload)
	env.Life.OnDrain(func(ctx context.Context) {
		stop()
		context.AfterFunc(ctx, j.engine.Stop)
	})
	return j, nil
}

func (j *Feature) open(ctx context.Context, node *config.Config) (err error) {
	env, cfg := j.env, node.Jobs
	opts := jobengine.Options{
		Backend: j.opts.Backend, DB: cfg.Database, Namespace: cfg.Namespace,
		Shells: map[string]string{}, Health: j.health, MinPostpone: cfg.MinPostpone,
		Observe: j.evidence.meter.Observe, Logger: env.Log,
		Strained: j.strained, Ended: j.ledger.ended, CatchUp: j.ledger.catchUp,
		Stale: func() bool { return env.State.Trouble() != nil },
	}
	opts.TLS, err = node.TLS.Redis.Load()
	if err != nil {
		return fmt.Errorf("tls.redis: %w", err)
	}
	opts.Quarantine = cfg.Quarantine.Reveal("redis")
	for name, shell := range node.Shells {
		if !shell.Redis.IsZero() {
			opts.Shells[name] = shell.Redis.Reveal("redis")
		}
	}
	if !cfg.Redis.IsZero() {
		opts.Backend, err = backend.Open(ctx, backend.Options{
			Shards:  map[string]string{"jobs": cfg.Redis.Reveal("redis")},
			Timeout: cfg.Timeout, TLS: opts.TLS, Logger: env.Log,
		})
		if err != nil {
			return fmt.Errorf("jobs.redis: %w", err)
		}
		env.Life.OnClose(opts.Backend.Close)
	}
	j.backend = opts.Backend
	opts.System, err = j.openSystem(opts)
	if err != nil {
		return err
	}
	j.engine, err = jobengine.New(opts)
	if err != nil {
		return fmt.Errorf("jobs: %w", err)
	}
	env.Life.OnClose(j.engine.Close)
	if cfg.Redis.IsZero() {
		return nil
	}
	return j.listen(ctx, node, opts.Backend)
}

func (j *Feature) openSystem(engine jobengine.Options) (jobengine.System, error) {
	urls := maps.Clone(engine.Shells)
	if !j.cfg.Redis.IsZero() {
		source := j.cfg.Redis.WithScheme("redis")
		source.Path = "/" + strconv.Itoa(j.cfg.Database)
		urls[""] = source.String()
	}
	system, err := j.opts.Systems[j.cfg.System](jobengine.Settings{
		Namespace: jobengine.Prefix(j.cfg.Namespace), TenantPaths: j.cfg.Tenant, Queues: j.cfg.Queues,
		URLs: urls, TLS: engine.TLS, Timeout: engine.Backend.Patience(),
	})
	if err != nil {
		return nil, fmt.Errorf("jobs: %w", err)
	}
	if clients, ok := system.(jobengine.ClientSystem); ok {
		j.env.Life.OnClose(clients.Close)
	}
	return system, nil
}

// listen serves the jobs' own Redis on a port of its own.
func (j *Feature) listen(ctx context.Context, cfg *config.Config, b *backend.Backend) (err error) {
	env := j.env
	if cfg.Jobs.Listen == "" {
		env.Log.Info("jobs.listen is not set, so job rules act only through middleware and on the backlog")
		return nil
	}
	j.port, err = env.Life.Listen(ctx, cfg, "jobs.listen", cfg.Jobs.Listen)
	if err != nil {
		return err
	}
	j.server = proxy.New(proxy.Options{
		Backend: b, Stages: j.engine.Stages(), TLS: j.port.TLS(), MaxClients: cfg.MaxClients, Logger: env.Log,
	})
	env.Life.Serve(func() error { return j.server.Serve(j.port.Listener) })
	env.Life.OnDrain(func(ctx context.Context) {
		if err := j.server.Shutdown(ctx); err != nil {
			env.Log.Warn("drain.timeout passed; the clients that remained on jobs.listen were cut off")
		}
	})
	env.Log.Info("jobs have their own port", "jobs_listen", j.Addr())
	return nil
}

// Addr returns the jobs' own port, or "" if they have none.
func (j *Feature) Addr() string { return j.port.Name() }

// Stages returns the stages for the key proxy, or none unless the jobs are in its Redis.
func (j *Feature) Stages() []call.Stage {
	if j.engine == nil || !j.cfg.Redis.IsZero() {
		return nil
	}
	return j.engine.Stages()
}

func (j *Feature) reload(next *config.Config) (apply func(), err error) {
	if next.Jobs == nil {
		return func() {}, nil
	}
	retarget, err := j.engine.Retarget(next.Jobs.Tenant)
	return func() {
		retarget()
		j.engine.SetWeights(next.Jobs.TenantWeights)
		j.findsTenants.Store(len(next.Jobs.Tenant) > 0)
	}, err
}

// onWire reports whether apps and workers can reach the jobs through this node.
func (j *Feature) onWire() bool { return j.cfg.Listen != "" || j.cfg.Redis.IsZero() }
