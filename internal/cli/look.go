package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/sqlwatch"
)

type lookCmd struct {
	URL string        `arg:"" env:"HEATSINK_LOOK" help:"The server: redis://USER:PASSWORD@HOST, postgres://USER:PASSWORD@HOST/DATABASE or mysql://USER:PASSWORD@HOST."`
	For time.Duration `default:"10s" placeholder:"DURATION" help:"How long to look; default ${default}. Ctrl-C ends it early."`
	jsonFlag
}

func (*lookCmd) Help() string {
	return `It needs no node, and changes nothing. On Redis it names the costly keys, commands and clients, of
one server or of a whole Cluster. On a SQL database it names the jobs, tenants and queries.

Examples:

  heatsink look redis://cache.internal:6379
  heatsink look postgres://monitor@db.internal/shop
  heatsink look mysql://monitor:secret@db.internal --for 30s`
}

func (c *lookCmd) Run(ctx context.Context, con *console) error {
	u, err := config.ParseURL(c.URL)
	if err != nil {
		return usagef("the URL %w", err)
	}
	if c.For <= 0 || c.For > time.Hour {
		return usagef("--for must be above zero, and at most 1h")
	}
	switch u.Scheme() {
	case "redis", "rediss":
		return c.redis(ctx, con, u)
	case "postgres", "postgresql":
		return c.sql(ctx, con, "postgres", u)
	case "mysql", "mariadb":
		return c.sql(ctx, con, "mysql", u)
	}
	return usagef("the URL must start with redis://, rediss://, postgres:// or mysql://")
}

func (c *lookCmd) sql(ctx context.Context, con *console, storeType string, u config.URL) error {
	server, err := sqlwatch.Open(storeType, u.Parsed())
	if err != nil {
		return usageError{err}
	}
	if isTerminal(con.err) {
		con.notef("Looking at %s for %s.", u, c.For)
	}
	look := sqlwatch.Look(ctx, server, c.For)
	if look.Took == 0 {
		return fmt.Errorf("%s: %s", u, look.Failure)
	}
	store, rows := sqlwatch.Report(look.Rows, look.Second, sqlwatch.ByAll)
	if look.Failure != "" {
		store.Hosts[0].Warning = "only a part of the time was sampled: " + look.Failure
	}
	seconds := look.Took.Round(time.Second / 10).Seconds()
	top := apiv1.SQLTop{Seconds: seconds, Rows: rows, Stores: []apiv1.SQLStore{store}}
	return show(con, top, nil, printSQLTop)
}
