package server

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

// listener is a plain TCP port, whose certificates, if it has any, can be replaced while it serves.
type listener struct {
	net.Listener
	tls atomic.Pointer[tls.Config]
}

// listen binds addr, which came from the named setting.
func listen(ctx context.Context, setting string, addr config.Addr, certs *config.ServerTLS) (*listener, error) {
	l := &listener{}
	// A setting within a section has no flag, and shares the certificates of its namesake.
	flag := "--" + setting
	if _, last, nested := strings.Cut(setting, "."); nested {
		flag, setting = setting, last
	}
	if certs != nil {
		loaded, err := certs.Load()
		if err != nil {
			return nil, fmt.Errorf("tls.%s: %w", setting, err)
		}
		l.tls.Store(loaded)
	}
	var err error
	l.Listener, err = new(net.ListenConfig).Listen(ctx, "tcp", string(addr))
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is already in use: stop what listens there, or choose another address with %s", addr, flag)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s (%s): %w", addr, flag, cmp.Or(errors.Unwrap(err), err))
	}
	return l, nil
}

// tlsConfig returns what the port must be served with, or nil if it is plain.
func (l *listener) tlsConfig() *tls.Config {
	if l.tls.Load() == nil {
		return nil
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return l.tls.Load(), nil }}
}

// reload reads the certificates again. Switching TLS on or off takes a restart.
func (l *listener) reload(certs *config.ServerTLS) (apply func(), err error) {
	if certs == nil || l.tls.Load() == nil {
		return func() {}, nil
	}
	loaded, err := certs.Load()
	return func() { l.tls.Store(loaded) }, err
}
