package server

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/directory"
	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/proxy"
	"github.com/heatsink/heatsink/jobs"
)

// jobControl is the feature that applies rules to background jobs.
type jobControl struct {
	node    *node
	tenants *tenants
	engine  *jobengine.Engine // nil if jobs are not configured
	rules   atomic.Pointer[jobs.Set]
	// findsTenants is whether jobs.tenant has any path.
	findsTenants atomic.Bool

	// These are nil unless jobs have a port of their own.
	listener *listener
	server   *proxy.Server

	// stopping ends when the node drains, and long work with it.
	stopping context.Context
	stop     context.CancelFunc
	closers  []func() // in the order of opening
}

func newJobs(ctx context.Context, n *node) (_ feature, err error) {
	j := &jobControl{node: n, tenants: newTenants(n, directory.New(n.state))}
	n.jobs, n.tenants = j, j.tenants
	j.stopping, j.stop = context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		if err != nil {
			j.close()
		}
	}()
	if n.cfg.Jobs != nil {
		if err := j.open(ctx, n.cfg.Jobs); err != nil {
			return feature{}, err
		}
		j.findsTenants.Store(len(n.cfg.Jobs.Tenant) > 0)
		j.followRules()
		n.metrics.MustRegister(collectFunc(j.collect), collectFunc(j.collectHeld))
	}
	j.routeRules()
	j.routeHeld()
	j.routeMiddleware()
	return feature{run: j.run, reload: j.reload, drain: j.drain, close: j.close}, nil
}

func (j *jobControl) open(ctx context.Context, cfg *config.Jobs) (err error) {
	n := j.node
	opts := jobengine.Options{
		Backend: n.backend, DB: cfg.Database, Namespace: cfg.Namespace, TenantPaths: cfg.Tenant,
		Shells: map[string]string{}, Health: j.tenants.health, MinPostpone: cfg.MinPostpone, Observe: n.observeJob, Logger: n.log,
		Stale: func() bool { return n.state.Trouble() != nil },
	}
	if opts.TLS, err = n.cfg.TLS.Redis.Load(); err != nil {
		return fmt.Errorf("tls.redis: %w", err)
	}
	if !cfg.Quarantine.IsZero() {
		opts.Quarantine = cfg.Quarantine.Reveal("redis")
	}
	for name, shell := range n.cfg.Shells {
		if !shell.Redis.IsZero() {
			opts.Shells[name] = shell.Redis.Reveal("redis")
		}
	}
	if !cfg.Redis.IsZero() {
		opts.Backend, err = backend.Open(ctx, backend.Options{
			Shards: map[string]string{"jobs": cfg.Redis.Reveal("redis")}, Timeout: cfg.Timeout, TLS: opts.TLS, Logger: n.log,
		})
		if err != nil {
			return fmt.Errorf("jobs.redis: %w", err)
		}
		j.closers = append(j.closers, opts.Backend.Close)
	}
	if cfg.System == config.SystemAsynq {
		source := withScheme(cfg.Redis, "redis")
		source.Path = "/" + strconv.Itoa(cfg.Database)
		urls := map[string]string{"": source.String()}
		maps.Copy(urls, opts.Shells)
		closeAll, err := useAsynq(&opts, urls)
		if err != nil {
			return err
		}
		j.closers = append(j.closers, closeAll)
	}
	if j.engine, err = jobengine.New(opts); err != nil {
		return fmt.Errorf("jobs: %w", err)
	}
	j.closers = append(j.closers, j.engine.Close)

	switch {
	case cfg.Redis.IsZero():
		n.stages = append(n.stages, j.engine.Stage())
	case cfg.Listen == "":
		n.log.Info("jobs.listen is not set, so job rules act only through middleware and on the backlog")
	default:
		if j.listener, err = listen(ctx, "jobs.listen", cfg.Listen, n.cfg.TLS.Listen); err != nil {
			return err
		}
		j.server = proxy.New(proxy.Options{
			Backend: opts.Backend, Stages: []call.Stage{j.engine.Stage()}, TLS: j.listener.tlsConfig(), MaxClients: n.cfg.MaxClients, Logger: n.log,
		})
		n.log.Info("jobs have their own port", "jobs_listen", j.listener.Addr().String())
	}
	return nil
}

// JobsAddr returns where the node serves Sidekiq, or "" if it has no port for that.
func (s *Server) JobsAddr() string {
	if j := s.node.jobs; j.listener != nil {
		return j.listener.Addr().String()
	}
	return s.RedisAddr()
}

func (j *jobControl) run(context.Context) error {
	if j.server == nil {
		return nil
	}
	return j.server.Serve(j.listener)
}

func (j *jobControl) reload(next *config.Config) (apply func(), err error) {
	applyCerts := func() {}
	if j.listener != nil {
		applyCerts, err = j.listener.reload(next.TLS.Listen)
	}
	if err != nil {
		return nil, err
	}
	var reader *jobs.Sidekiq
	if j.engine != nil && next.Jobs != nil {
		reader, err = jobs.NewSidekiq(next.Jobs.Tenant)
	}
	return func() {
		if applyCerts(); reader != nil {
			j.engine.SetReader(reader)
			j.findsTenants.Store(len(next.Jobs.Tenant) > 0)
		}
		j.tenants.setStores(next)
	}, err
}

func (j *jobControl) drain(ctx context.Context) {
	if j.stop(); j.engine != nil {
		context.AfterFunc(ctx, j.engine.Stop)
	}
	if j.server != nil && j.server.Shutdown(ctx) != nil {
		j.node.log.Warn("drain.timeout passed; the clients that remained on jobs.listen were cut off")
	}
}

func (j *jobControl) close() {
	j.stop()
	if j.listener != nil {
		_ = j.listener.Close() // closed already, if it was served
	}
	for _, free := range slices.Backward(j.closers) {
		free()
	}
}

// collect gives this node's metrics of jobs. No label may hold a class or a tenant.
func (j *jobControl) collect(s *samples) {
	stats := j.engine.Stats()
	s.counter("heatsink_jobs_enqueued_total", "Jobs seen on their way into a queue.", float64(stats.Enqueued))
	s.counter("heatsink_jobs_fetched_total", "Jobs seen on their way to a worker.", float64(stats.Fetched))
	s.counter("heatsink_jobs_withheld_total", "Jobs that a rule acted on in passing.", float64(stats.Withheld))
	s.counter("heatsink_jobs_swept_total", "Jobs that a rule took out of a backlog.", float64(stats.Swept))
	s.counter("heatsink_jobs_unparsed_total", "Payloads that did not parse, and passed untouched.", float64(stats.Unparsed))
	s.counter("heatsink_jobs_no_tenant_total", "Jobs in which no tenant was found.", float64(stats.NoTenant))
	if j.server != nil {
		s.gauge("heatsink_jobs_clients", "Clients connected to jobs.listen now.", float64(j.server.Stats().Clients))
	}
}
