// Package server assembles a node. It alone knows every feature: it builds them, and then runs, reloads and drains
// them together.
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
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/web"
)

// Options are what a node is started with.
type Options struct {
	Config  *config.Config
	Logger  *slog.Logger
	Version string
}

// Server is one node.
type Server struct {
	env      feature.Env
	started  *config.Config
	port     *feature.Port
	http     *http.Server
	draining atomic.Bool
	// redisAddr and jobsAddr are empty if the node has no such port.
	redisAddr, jobsAddr string
	commands            func() uint64

	reloading     sync.Mutex
	current       atomic.Pointer[config.Config]
	reloadRefused atomic.Bool
}

// New binds the node's ports, opens its state and builds its features. The caller must then call Run.
func New(ctx context.Context, opts Options) (*Server, error) {
	s := &Server{started: opts.Config, env: feature.Env{
		ID: rand.Text(), Version: opts.Version, Log: opts.Logger, Metrics: feature.NewMetrics(), Life: &feature.Life{},
	}}
	s.current.Store(opts.Config)
	if err := s.build(ctx, opts.Config); err != nil {
		s.env.Life.Close()
		return nil, err
	}
	s.http = &http.Server{
		Handler:           s.env.Routes.Handler(),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(opts.Logger.Handler(), slog.LevelWarn),
	}
	return s, nil
}

// build completes the environment, and then builds the features in it.
func (s *Server) build(ctx context.Context, cfg *config.Config) (err error) {
	env := &s.env
	env.State, err = openState(ctx, cfg, env.Log)
	if err != nil {
		return err
	}
	env.Life.OnClose(func() {
		if err := env.State.Close(); err != nil {
			env.Log.Error("closing the state", "error", err)
		}
	})
	s.port, err = env.Life.Listen(ctx, cfg, "http", cfg.HTTP)
	if err != nil {
		return err
	}
	env.Routes, err = web.NewRouter(cfg)
	if err != nil {
		return err
	}
	env.Life.OnReload(env.Routes.Reload)
	env.Name = nodeName(cfg, s.port.Addr())
	env.Roster = fleet.NewRoster(env.State, env.Name)
	env.Life.Go(env.Roster.Run)
	env.Interventions = intervention.New(env.State, env.Log)
	s.routeHealth()
	return s.wire(ctx, *env, cfg)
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
	if s.started.TLS.HTTP != nil {
		return "https://" + s.port.Addr().String()
	}
	return "http://" + s.port.Addr().String()
}

// RedisAddr returns where the node serves Redis clients, or "" if it runs no proxy.
func (s *Server) RedisAddr() string { return s.redisAddr }

// Commands counts those that Redis clients have sent.
func (s *Server) Commands() uint64 { return s.commands() }

// JobsAddr returns where the node serves job workers, or "" if it has no port for that.
func (s *Server) JobsAddr() string { return cmp.Or(s.jobsAddr, s.redisAddr) }

// Run serves until ctx ends or a feature fails, then drains and frees everything.
func (s *Server) Run(ctx context.Context) error {
	defer s.env.Life.Close()
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWork()
	group, failed := errgroup.WithContext(context.WithoutCancel(ctx))
	s.env.Life.Start(work, group)
	group.Go(func() error {
		var l net.Listener = s.port
		if certs := s.port.TLS(); certs != nil {
			l = tls.NewListener(l, certs)
		}
		if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("serving HTTP: %w", err)
		}
		return nil
	})
	s.env.Log.Info("ready", "node", s.env.Name,
		"listen", cmp.Or(s.RedisAddr(), "off"), "http", s.URL(), "version", s.env.Version)

	_ = clock.Wait(ctx, failed.Done())
	s.drain(work)
	stopWork()
	if err := group.Wait(); err != nil && !errors.Is(err, context.Canceled) {
		return err
	}
	s.env.Log.Info("stopped")
	return nil
}

// drain turns /readyz false, gives load balancers time to notice, and finishes what is in flight.
func (s *Server) drain(ctx context.Context) {
	settings := s.current.Load().Drain
	s.draining.Store(true)
	s.env.Log.Info("draining", "delay", settings.Delay.String(), "timeout", settings.Timeout.String())
	time.Sleep(settings.Delay)

	ctx, cancel := context.WithTimeout(ctx, settings.Timeout)
	defer cancel()
	s.env.Life.Drain(ctx)
	if err := s.http.Shutdown(ctx); err != nil {
		_ = s.http.Close() // time is up for the requests that remain
	}
}
