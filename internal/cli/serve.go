package cli

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/governor"
	"github.com/heatsink/heatsink/internal/server"
)

// defaultShard is the name of a shard that was given none.
const defaultShard = "main"

type serveCmd struct {
	Config string      `placeholder:"FILE" help:"A YAML configuration, read again on SIGHUP. Flags override it."`
	Redis  []string    `sep:"none" placeholder:"[NAME=]URL" help:"A Redis to stand in front of. Repeat it, with names, for several shards."`
	Listen config.Addr `placeholder:"ADDR" help:"Where Redis clients connect; default 127.0.0.1:6380."`
	HTTP   config.Addr `name:"http" placeholder:"ADDR" help:"Where HTTP is served; default 127.0.0.1:8087. Off loopback, set HEATSINK_TOKEN."`
	Data   string      `placeholder:"DIR" help:"Where state is kept; default ./heatsink-data."`
	frenoFlags
	twemproxyFlags
}

func (*serveCmd) Help() string {
	return `SIGTERM drains the node and stops it. SIGHUP reloads the configuration.

Examples:

  heatsink serve --redis redis://127.0.0.1:6379
  heatsink serve --redis a=redis://10.0.0.1:6379 --redis b=redis://10.0.0.2:6379
  heatsink serve --twemproxy-config nutcracker.yml --listen 127.0.0.1:6380
  heatsink serve --config heatsink.yaml`
}

func (c *serveCmd) Run(ctx context.Context, con *console) error {
	// Asked for first: until then, SIGHUP ends the process.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	cfg, warnings, err := c.load()
	if err != nil {
		return err
	}
	var level slog.LevelVar
	level.Set(cfg.Log.Level)
	log := newLogger(con, cfg.Log.Format, &level)
	if cfg.Redis == nil && c.Config == "" && c.FrenoConfig == "" {
		warnings = append(warnings, "there is no Redis to stand in front of: give --redis URL or --config FILE")
	}
	for _, warning := range warnings {
		log.Warn(warning)
	}
	node, err := server.New(ctx, server.Options{Config: cfg, Logger: log, Version: version()})
	if err != nil {
		return err
	}

	if cfg.Redis != nil { // Only a proxy gains from fewer cores. A throttler would answer a burst more slowly.
		defer async.Beside(ctx, func(ctx context.Context) { governor.Run(ctx, node.Commands) })()
	}
	reload := func(ctx context.Context) {
		for clock.Wait(ctx, hangups) == nil {
			next, _, err := c.load()
			if node.Reload(func() (*config.Config, error) { return next, err }) {
				level.Set(next.Log.Level)
			}
		}
	}
	defer async.Beside(ctx, reload)()
	return node.Run(ctx)
}

// load reads the file, if there is one, and lays the flags over it.
func (c *serveCmd) load() (cfg *config.Config, warnings []string, err error) {
	shards, err := parseShards(c.Redis)
	if err != nil {
		return nil, nil, err
	}
	cfg, err = config.Load(c.Config, func(cfg *config.Config) (err error) {
		cfg.UseJobSystems(server.JobSystems())
		warnings, err = c.apply(cfg)
		if err != nil {
			return err
		}
		if len(shards) > 0 {
			cfg.UseShards(shards)
		}
		ignored, err := c.usePool(cfg, c.Listen != "")
		if err != nil {
			return err
		}
		warnings = append(warnings, ignored...)
		cfg.Listen, cfg.HTTP = cmp.Or(c.Listen, cfg.Listen), cmp.Or(c.HTTP, cfg.HTTP)
		cfg.Data = cmp.Or(c.Data, cfg.Data)
		return nil
	})
	return cfg, warnings, err
}

func parseShards(flags []string) (map[string]config.URL, error) {
	shards := map[string]config.URL{}
	for _, flag := range flags {
		name, text, named := strings.Cut(flag, "=")
		if !named || strings.ContainsAny(name, "/@:") { // an = inside the URL
			// A name taken from the order or the address would move keys when either changed.
			if len(flags) > 1 {
				return nil, usagef("with several shards each needs a name, which decides the keys it holds: " +
					"--redis a=URL --redis b=URL")
			}
			name, text = defaultShard, flag
		}
		if _, taken := shards[name]; taken {
			return nil, usagef("--redis names shard %s twice", name)
		}
		u, err := config.ParseURL(text)
		if err != nil {
			return nil, usagef("--redis %w", err)
		}
		shards[name] = u
	}
	return shards, nil
}

func newLogger(con *console, format string, level slog.Leveler) *slog.Logger {
	opts := &slog.HandlerOptions{Level: level}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(con.err, opts))
	}
	return slog.New(slog.NewTextHandler(con.err, opts))
}
