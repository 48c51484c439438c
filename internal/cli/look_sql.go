package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/sqlwatch"
)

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
	if c.JSON {
		return con.json(top)
	}
	return printSQLTop(con, top)
}
