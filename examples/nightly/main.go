// Nightly totals each user's raw events without loading the servers that users
// are waiting on: it reads a snapshot and writes by bulk load.
//
//	go run ./examples/nightly -seed 100000
//	go run ./examples/nightly -seed 100000 -db hbase://localhost:2181
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/hbasetable"
	"github.com/heatsink/heatsink/table/pebbletable"
)

func main() {
	location := flag.String("db", "nightly-data", "a directory, or hbase://ZOOKEEPER_HOSTS")
	events := flag.Int("seed", 0, "first make up this many events")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, *location, *events)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "nightly:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, location string, events int) (err error) {
	db, err := open(location)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()

	if events > 0 {
		if err := seed(ctx, db, events); err != nil {
			return err
		}
	}
	users, err := nightly(ctx, db)
	if errors.Is(err, table.ErrNotFound) {
		return fmt.Errorf("%w; make up some events with -seed 100000", err)
	} else if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out,
		"loaded the totals of %d users; see them with: heatsink table scan %s --db %s --limit 5\n",
		users, totalsTable, location)
	return err
}

func open(location string) (*table.DB, error) {
	if strings.HasPrefix(location, "hbase://") {
		return hbasetable.Open(location)
	}
	return pebbletable.Open(location)
}
