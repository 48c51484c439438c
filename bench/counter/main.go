// Command counter measures packages counter and rollup on PostgreSQL, with fsync
// on. docs/reference/figures.md has the method and the current figures.
package main

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/counter/sqlcounter"
	"github.com/heatsink/heatsink/test/testenv"
)

type bench struct {
	t     testenv.T
	db    *sql.DB
	store *counter.Store
	names int
}

func main() {
	only := flag.String("only", "", "run the parts that match: adds, rollup, keys")
	duration := flag.Duration("duration", 2*time.Second, "of each run of adds")
	repeats := flag.Int("repeats", 3, "runs of adds, of which the median counts")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this file")
	flag.Parse()
	testenv.Main(func(t testenv.T) {
		ctx, b := context.Background(), &bench{t: t}
		wanted, err := regexp.Compile(*only)
		b.check(err)
		servers := testenv.StartPostgres(t, "-c", "fsync=on", "-c", "max_connections=220", "-c", "shared_buffers=128MB")
		servers.Standby.Kill()
		b.db = servers.Primary.DB
		servers.Primary.Await("SELECT current_setting('fsync') = 'on' AND current_setting('synchronous_commit') = 'on'")
		b.store, err = sqlcounter.Open(ctx, b.db, sqlcounter.Postgres)
		b.check(err)
		if *profile != "" {
			file, err := os.Create(*profile)
			b.check(err)
			b.check(pprof.StartCPUProfile(file))
			defer pprof.StopCPUProfile()
		}
		if wanted.MatchString("adds") {
			b.adds(ctx, *duration, *repeats)
		}
		if wanted.MatchString("rollup") {
			b.rollup(ctx, 1)
		}
		if wanted.MatchString("keys") {
			b.rollup(ctx, 100)
		}
	})
}

func (b *bench) check(err error) {
	if err != nil {
		b.t.Fatalf("%v", err)
	}
}

func (b *bench) newName() string {
	b.names++
	return fmt.Sprint("run", b.names)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func target(met bool, format string, args ...any) {
	verdict := "MISSED"
	if met {
		verdict = "met"
	}
	fmt.Printf("  %-6s %s\n", verdict, fmt.Sprintf(format, args...))
}
