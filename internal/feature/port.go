package feature

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/heatsink/heatsink/internal/config"
)

// A Port is a plain listener, whose certificates, if it has any, are replaced at a reload.
type Port struct {
	net.Listener
	tls atomic.Pointer[tls.Config]
}

// Listen binds addr, which came from the named setting, for the rest of the node's life.
func (l *Life) Listen(ctx context.Context, cfg *config.Config, setting string, addr config.Addr) (*Port, error) {
	// A setting within a section has no flag, and shares the certificates of its namesake.
	flag := "--" + setting
	if _, last, nested := strings.Cut(setting, "."); nested {
		flag, setting = setting, last
	}
	p := &Port{}
	if certs := certsOf(cfg, setting); certs != nil {
		loaded, err := certs.Load()
		if err != nil {
			return nil, fmt.Errorf("tls.%s: %w", setting, err)
		}
		p.tls.Store(loaded)
		l.OnReload(func(next *config.Config) (func(), error) { return p.reload(certsOf(next, setting)) })
	}
	var err error
	p.Listener, err = bind(ctx, addr)
	if errors.Is(err, syscall.EADDRINUSE) {
		const advice = "stop what listens there, or choose another address with"
		return nil, fmt.Errorf("%s is already in use: %s %s", addr, advice, flag)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s (%s): %w", addr, flag, cmp.Or(errors.Unwrap(err), err))
	}
	l.OnClose(func() { _ = p.Close() }) // closed already, if it was served
	return p, nil
}

func certsOf(cfg *config.Config, setting string) *config.ServerTLS {
	if setting == "http" {
		return cfg.TLS.HTTP
	}
	return cfg.TLS.Listen
}

// Name returns the address that is bound, or "" for a nil port.
func (p *Port) Name() string {
	if p == nil {
		return ""
	}
	return p.Addr().String()
}

// TLS returns what the port must be served with, or nil if it is plain.
func (p *Port) TLS() *tls.Config {
	if p.tls.Load() == nil {
		return nil
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return p.tls.Load(), nil }}
}

// reload reads the certificates again. Switching TLS off takes a restart.
func (p *Port) reload(certs *config.ServerTLS) (apply func(), err error) {
	if certs == nil {
		return func() {}, nil
	}
	loaded, err := certs.Load()
	return func() { p.tls.Store(loaded) }, err
}
