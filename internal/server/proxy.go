package server

import (
	"context"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/proxy"
)

// redisProxy is the feature that speaks Redis's protocol.
type redisProxy struct {
	node     *node
	listener *listener
	backend  *backend.Backend
	server   *proxy.Server
}

func newProxy(ctx context.Context, n *node) (_ feature, err error) {
	if n.cfg.Redis == nil {
		return feature{}, nil
	}
	p := &redisProxy{node: n}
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
	p.server = proxy.New(proxy.Options{
		Backend: p.backend, TLS: p.listener.tlsConfig(),
		MaxClients: n.cfg.MaxClients, Advertise: string(n.cfg.Advertise), Logger: n.log,
	})
	n.redisAddr = p.listener.Addr().String()
	return feature{run: p.run, reload: p.reload, drain: p.drain, close: p.close}, nil
}

func (p *redisProxy) run(context.Context) error {
	return p.server.Serve(p.listener)
}

func (p *redisProxy) reload(next *config.Config) (apply func(), err error) {
	return p.listener.reload(next.TLS.Listen)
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
	if p.backend != nil {
		p.backend.Close()
	}
}
