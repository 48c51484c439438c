package server

import (
	"context"
	"sync"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/hotkey"
	"github.com/heatsink/heatsink/internal/redis/proxy"
)

// redisProxy is the feature that speaks Redis's protocol.
type redisProxy struct {
	node     *node
	backend  *backend.Backend
	stage    *hotkey.Stage
	hot      *hotPolicy
	server   *proxy.Server
	exchange *fleet.Exchange
}

func newProxy(_ context.Context, n *node) (_ feature, err error) {
	if n.backend == nil {
		routeTop(n, nil)
		return feature{}, nil
	}
	p := &redisProxy{node: n, backend: n.backend, exchange: fleet.NewExchange(n.state, n.id)}
	if p.stage, err = hotkey.New(hotkey.Options{Backend: p.backend}); err != nil {
		return feature{}, err
	}
	p.hot = &hotPolicy{stage: p.stage, log: n.log, settings: n.cfg.Hot}
	p.hot.follow(n.interventions)
	p.server = proxy.New(proxy.Options{
		Backend: p.backend, Stages: append(n.stages, p.stage), TLS: n.redisPort.tlsConfig(),
		MaxClients: n.cfg.MaxClients, Advertise: string(n.cfg.Advertise), Logger: n.log,
	})
	n.metrics.MustRegister(collectFunc(p.collect))
	routeTop(n, p)
	n.proxy = p
	return feature{run: p.run, reload: p.reload, drain: p.drain, close: p.stage.Close}, nil
}

func (p *redisProxy) run(ctx context.Context) error {
	// A report lasts as long as the proxy serves.
	var sharing sync.WaitGroup
	defer sharing.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if p.node.state.Shared() {
		sharing.Go(func() { p.share(ctx) })
	}
	return p.server.Serve(p.node.redisPort)
}

func (p *redisProxy) reload(next *config.Config) (apply func(), err error) {
	return func() { p.hot.setSettings(next.Hot) }, nil
}

func (p *redisProxy) drain(ctx context.Context) {
	if p.server.Shutdown(ctx) != nil {
		p.node.log.Warn("drain.timeout passed; the Redis clients that remained were cut off")
	}
}
