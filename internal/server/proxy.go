package server

import (
	"context"
	"sync"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/fleet"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/hotkey"
	"github.com/heatsink/heatsink/internal/redis/proxy"
)

// redisProxy is the feature that speaks Redis's protocol.
type redisProxy struct {
	node     *node
	listener *listener
	backend  *backend.Backend
	stage    *hotkey.Stage
	hot      *hotPolicy
	server   *proxy.Server
	exchange *fleet.Exchange
}

func newProxy(ctx context.Context, n *node) (_ feature, err error) {
	if n.cfg.Redis == nil {
		routeTop(n, nil)
		return feature{}, nil
	}
	p := &redisProxy{node: n, exchange: fleet.NewExchange(n.state, n.id)}
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	if p.listener, err = listen(ctx, "listen", n.cfg.Listen, n.cfg.TLS.Listen); err != nil {
		return feature{}, err
	}
	if p.backend, err = openBackend(ctx, n); err != nil {
		return feature{}, err
	}
	if p.stage, err = hotkey.New(hotkey.Options{Backend: p.backend}); err != nil {
		return feature{}, err
	}
	p.hot = &hotPolicy{stage: p.stage, log: n.log, settings: n.cfg.Hot}
	p.hot.follow(n.interventions)
	p.server = proxy.New(proxy.Options{
		Backend: p.backend, Stages: []call.Stage{p.stage}, TLS: p.listener.tlsConfig(),
		MaxClients: n.cfg.MaxClients, Advertise: string(n.cfg.Advertise), Logger: n.log,
	})
	n.redisAddr = p.listener.Addr().String()
	n.metrics.MustRegister(collectFunc(p.collect))
	routeTop(n, p)
	return feature{run: p.run, reload: p.reload, drain: p.drain, close: p.close}, nil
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
	return p.server.Serve(p.listener)
}

func (p *redisProxy) reload(next *config.Config) (apply func(), err error) {
	applyCerts, err := p.listener.reload(next.TLS.Listen)
	return func() {
		applyCerts()
		p.hot.setSettings(next.Hot)
	}, err
}

func (p *redisProxy) drain(ctx context.Context) {
	if p.server.Shutdown(ctx) != nil {
		p.node.log.Warn("drain.timeout passed; the Redis clients that remained were cut off")
	}
}

func (p *redisProxy) close() {
	if p.listener != nil {
		_ = p.listener.Close() // closed already, if it was served
	}
	if p.stage != nil {
		p.stage.Close()
	}
	if p.backend != nil {
		p.backend.Close()
	}
}
