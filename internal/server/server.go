// Package server assembles a node. It alone knows every feature, maps the
// configuration onto each one's options, and serves the HTTP API.
package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/intervention"
)

// Options are what a node is started with.
type Options struct {
	Config  *config.Config
	Logger  *slog.Logger
	Version string
}

// Server is one node.
type Server struct {
	node     *node
	features []feature
	http     *http.Server
	listener *listener
	draining atomic.Bool

	reloading sync.Mutex
	current   atomic.Pointer[config.Config]
	reloadOK  prometheus.Gauge
}

// New binds the node's ports, opens its state and builds its features. The caller must then call Run.
func New(ctx context.Context, opts Options) (_ *Server, err error) {
	cfg := opts.Config
	n := &node{cfg: cfg, log: opts.Logger, version: opts.Version, id: rand.Text(), mux: http.NewServeMux()}
	s := &Server{node: n}
	s.current.Store(cfg)
	defer func() {
		if err != nil {
			s.close()
		}
	}()

	if n.state, err = openState(ctx, cfg, n.log); err != nil {
		return nil, err
	}
	if s.listener, err = listen(ctx, "http", cfg.HTTP, cfg.TLS.HTTP); err != nil {
		return nil, err
	}
	n.name = nodeName(cfg, s.listener.Addr())
	n.interventions = intervention.New(n.state, n.log)
	if n.guard, err = newGuard(cfg); err != nil {
		return nil, err
	}
	s.buildHTTP()

	for _, build := range []func(context.Context, *node) (feature, error){
		newInterventions, newThrottler, newMachineIDs, newApps, newBackend, newMover, newJobMeter, newJobs,
		newCutovers, newTenantLoad, newShells,
		newProxy, newAutopilot, newDashboard,
	} {
		f, err := build(ctx, n)
		if err != nil {
			return nil, err
		}
		s.features = append(s.features, f)
	}
	s.http.Handler = n.front
	return s, nil
}

func nodeName(cfg *config.Config, httpAddr net.Addr) string {
	if cfg.Node != "" {
		return cfg.Node
	}
	host, _ := os.Hostname() // the port alone will do
	_, port, _ := net.SplitHostPort(httpAddr.String())
	return host + ":" + port
}

// URL returns where the node serves HTTP.
func (s *Server) URL() string {
	if s.node.cfg.TLS.HTTP != nil {
		return "https://" + s.listener.Addr().String()
	}
	return "http://" + s.listener.Addr().String()
}

// RedisAddr returns where the node serves Redis clients, or "" if it runs no proxy.
func (s *Server) RedisAddr() string {
	if s.node.redisPort == nil {
		return ""
	}
	return s.node.redisPort.Addr().String()
}

// Run serves until ctx ends or a feature fails, then drains and frees everything.
func (s *Server) Run(ctx context.Context) error {
	defer s.close()
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWork()
	group, failed := errgroup.WithContext(context.WithoutCancel(ctx))
	for _, f := range s.features {
		if f.run != nil {
			group.Go(func() error { return f.run(work) })
		}
	}
	group.Go(func() error {
		var l net.Listener = s.listener
		if certs := s.listener.tlsConfig(); certs != nil {
			l = tls.NewListener(l, certs)
		}
		if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("serving HTTP: %w", err)
		}
		return nil
	})
	s.node.log.Info("ready", "node", s.node.name, "listen", cmp.Or(s.RedisAddr(), "off"), "http", s.URL(), "version", s.node.version)

	select {
	case <-ctx.Done():
	case <-failed.Done():
	}
	s.drain(work)
	stopWork()
	if err := group.Wait(); err != nil && !errors.Is(err, context.Canceled) {
		return err
	}
	s.node.log.Info("stopped")
	return nil
}

// drain turns /readyz false, gives load balancers time to notice, and finishes what is in flight.
func (s *Server) drain(ctx context.Context) {
	settings := s.current.Load().Drain
	s.draining.Store(true)
	s.node.log.Info("draining", "delay", settings.Delay.String(), "timeout", settings.Timeout.String())
	time.Sleep(settings.Delay)

	ctx, cancel := context.WithTimeout(ctx, settings.Timeout)
	defer cancel()
	var drains sync.WaitGroup
	for _, f := range s.features {
		if f.drain != nil {
			drains.Go(func() { f.drain(ctx) })
		}
	}
	drains.Wait()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close() // time is up for the requests that remain
	}
}

func (s *Server) close() {
	for _, f := range slices.Backward(s.features) {
		if f.close != nil {
			f.close()
		}
	}
	if s.listener != nil {
		_ = s.listener.Close() // closed already, if Run was called
	}
	if s.node.state != nil {
		if err := s.node.state.Close(); err != nil {
			s.node.log.Error("closing the state", "error", err)
		}
	}
}
