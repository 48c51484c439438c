package cli

import (
	"context"
	"log/slog"
	"time"

	"github.com/heatsink/heatsink/internal/cli/demo"
	"github.com/heatsink/heatsink/internal/config"
)

type demoCmd struct {
	For    time.Duration `default:"30s" help:"How long to run; default ${default}. Under 25s there is time only for the viral key."`
	Listen config.Addr   `placeholder:"ADDR" help:"Where Redis clients connect; default 127.0.0.1:6380, or a free port if that is taken."`
	HTTP   config.Addr   `name:"http" placeholder:"ADDR" help:"Where HTTP is served; default 127.0.0.1:8087, or a free port if that is taken."`
	jsonFlag
}

func (*demoCmd) Help() string {
	return `It plays a viral key, a flooding tenant and a runaway job against the real proxy and autopilot. Redis,
the database and the traffic are simulated, so it needs nothing else.

Examples:

  heatsink demo
  heatsink demo --for 5m`
}

func (c *demoCmd) Run(ctx context.Context, con *console) error {
	if c.For < time.Second {
		return usagef("--for must be at least 1s")
	}
	opts := demo.Options{
		For: c.For, Listen: c.Listen, HTTP: c.HTTP, Version: version(), Logger: newLogger(con, "text", slog.LevelError),
		Note: con.notef, Say: func(string, ...any) {},
	}
	if !con.asJSON {
		opts.Say = func(format string, args ...any) { con.linef(format, args...) }
	}
	result, err := demo.Run(ctx, opts)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil // interrupted, which is a normal way to leave
	case err == nil && con.asJSON:
		return con.json(result)
	}
	return err
}
