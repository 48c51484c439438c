package countertest

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/counter/rediscounter"
	"github.com/heatsink/heatsink/counter/sqlcounter"
	"github.com/heatsink/heatsink/counter/sqlitecounter"
	"github.com/heatsink/heatsink/counter/tablecounter"
	"github.com/heatsink/heatsink/internal/tally"
	"github.com/heatsink/heatsink/rollup"
	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/hbasetable"
	"github.com/heatsink/heatsink/table/pebbletable"
	"github.com/heatsink/heatsink/test/testenv"
)

var seed = flag.Uint64("seed", 1, "seeds the random tests")

// TestConformance is the one test that every adapter passes.
func TestConformance(t *testing.T) {
	_ = mysql.SetLogger(new(mysql.NopLogger)) // it would log each cut connection
	for _, engine := range []struct {
		name  string
		start func(t *testing.T) place
	}{
		{"hbase", func(t *testing.T) place {
			return place{"hbase", testenv.StartHBase(t, testenv.HBaseOptions{}).URL + "?timeout=2m"}
		}},
		{"pebble", func(t *testing.T) place { return place{"pebble", t.TempDir()} }},
		{"sqlite", func(t *testing.T) place { return place{"sqlite", filepath.Join(t.TempDir(), "my counts?#%.db")} }},
		{"postgres", func(t *testing.T) place { return place{"postgres", testenv.StartPostgres(t).Primary.Addr} }},
		{"mariadb", func(t *testing.T) place {
			return place{"mysql", testenv.StartMariaDB(t, testenv.MySQLOptions{}).Primary.Addr}
		}},
		{"mysql", func(t *testing.T) place {
			return place{"mysql", testenv.StartMySQL(t, testenv.MySQLOptions{}).Primary.Addr}
		}},
		{"redis", func(t *testing.T) place { return place{"redis", testenv.StartRedis(t).Addr} }},
		{"heatsink", func(t *testing.T) place {
			section := testenv.Shards(testenv.StartRedis(t).URL(), testenv.StartRedis(t).URL())
			section["timeout"] = "1m"
			settings := testenv.Settings{"redis": section, "hot": testenv.Settings{"threshold": "1/m"}}
			return place{"proxy", testenv.StartNode(t, testenv.BuildHeatsink(t), settings).Addr}
		}},
		{"redis-cluster", func(t *testing.T) place { return place{"cluster", testenv.StartCluster(t).Primaries[0].Addr} }},
	} {
		t.Run(engine.name, func(t *testing.T) {
			t.Parallel()
			conform(t, engine.start(t))
		})
	}
}

// conform runs the tests in turn, since some sweep or replace all that is stored.
func conform(t *testing.T, p place) {
	run := func(name string, test func(*env)) {
		t.Run(name, func(t *testing.T) {
			e := &env{T: t, place: p, name: name, rand: rand.New(rand.NewPCG(*seed, 0))}
			e.open()
			t.Cleanup(func() { e.ok(e.close()) })
			test(e)
		})
	}
	run("totals", totalsMatchAModel)
	run("wrap", totalsWrap)
	run("repeats", repeatedAndLateFlushesChangeNothing)
	run("takeover", aConsumerTakesOver)
	run("records", recordsAreReleasedAndSwept)
	run("split", splittingKeepsTheTotal)
	run("rollups", rollupsMatchAModel)
	run("trim", trimDeletesOnlyOldBuckets)
	run("lost-replies", lostRepliesAreNotCountedTwice)
	run("kill", aKilledConsumerLosesNothing)
	switch p.Kind {
	case "postgres", "mysql", "redis":
		run("cuts", cutConnectionsLoseNothing)
	case "pebble", "hbase":
		run("journal-crashes", aJournalSurvivesACrashAtEachStep)
		run("journal-stall", aStalledSettlerAddsNothing)
		run("journal-reader", aReaderFinishesAJournal)
		run("journal-marks", marksAreBounded)
	}
	switch p.Kind {
	case "postgres", "mysql":
		run("vanish", aVanishedWriterFreesItsRows)
	case "redis":
		run("late-claim", aLateClaimCountsNothingTwice)
	}
	if p.Kind == "postgres" {
		run("plans", flushesReadOnlyTheirRows)
	}
	run("fixture", version1IsRead)
}

// place is where a store is, in a form that another process can open.
type place struct{ Kind, At string }

// handles are a store and what is under it. Only one of sql, redis and tables is set.
type handles struct {
	store  *counter.Store
	sql    *sql.DB
	redis  redis.UniversalClient
	tables *table.DB
	close  func() error
}

func (p place) open(ctx context.Context) (h handles, err error) {
	switch p.Kind {
	case "sqlite":
		if h.store, err = sqlitecounter.Open(ctx, p.At); err == nil {
			h.sql, err = sql.Open("sqlite", "file:"+strings.NewReplacer("%", "%25", "?", "%3f", "#", "%23").Replace(p.At))
			h.close = func() error { return errors.Join(h.sql.Close(), h.store.Close()) }
		}
	case "postgres", "mysql":
		driver, dsn := "pgx", "postgres://admin:secret@"+p.At+"/postgres?sslmode=disable"
		if p.Kind == "mysql" {
			driver, dsn = "mysql", "admin:secret@tcp("+p.At+")/app"
		}
		if h.sql, err = sql.Open(driver, dsn); err == nil {
			h.sql.SetMaxIdleConns(8)
			h.close = h.sql.Close
			h.store, err = sqlcounter.Open(ctx, h.sql, sqlcounter.Dialect(p.Kind))
		}
	case "redis", "cluster", "proxy":
		h.redis = redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{p.At}, IsClusterMode: p.Kind == "cluster", ReadTimeout: testenv.Patience})
		h.close = h.redis.Close
		h.store, err = rediscounter.Open(ctx, h.redis, "test")
	default:
		open := map[string]func(string) (*table.DB, error){"pebble": pebbletable.Open, "hbase": hbasetable.Open}[p.Kind]
		if h.tables, err = open(p.At); err == nil {
			h.close = h.tables.Close
			h.store, err = tablecounter.Open(ctx, h.tables, "counts")
		}
	}
	return h, err
}

// env is one test on one engine.
type env struct {
	*testing.T
	handles
	place place
	name  string // for the test's counter or rollup
	rand  *rand.Rand
}

func (e *env) open() {
	e.Helper()
	var err error
	e.handles, err = e.place.open(e.Context())
	e.ok(err)
}

func (e *env) ok(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

func (e *env) fails(err, want error) {
	e.Helper()
	if !errors.Is(err, want) {
		e.Fatalf("got the error %v, want %v", err, want)
	}
}

func (e *env) backend() tally.Backend { return tally.BackendOf(e.store) }

// patient keeps a busy machine from looking like a store that is down.
const patient = 5 * testenv.Patience

func (e *env) counter(store *counter.Store, opts counter.Options) *counter.Counter {
	e.Helper()
	opts.MaxDelay = patient
	c, err := counter.New(e.Context(), store, e.name, opts)
	e.ok(err)
	e.Cleanup(func() { _ = c.Close(e.Context()) })
	return c
}

func (e *env) rollup(store *counter.Store, opts rollup.Options) *rollup.Rollup {
	e.Helper()
	opts.MaxDelay = patient
	r, err := rollup.New(e.Context(), store, e.name, opts)
	e.ok(err)
	e.Cleanup(func() { _ = r.Close(e.Context()) })
	return r
}

// totals checks what a new process would read.
func (e *env) totals(want map[string]int64) {
	e.Helper()
	c := e.counter(e.store, counter.Options{Interval: time.Minute})
	defer func() { _ = c.Close(e.Context()) }()
	for key, n := range want {
		if got, err := c.Get(e.Context(), key); got != n || err != nil {
			e.Fatalf("key %.40q has %d, %v; want %d", key, got, err, n)
		}
	}
}

// rows returns how many rows a counter has for a key.
func (e *env) rows(key string) (n int) {
	e.Helper()
	e.ok(e.backend().Read(e.Context(), tally.Series{Name: e.name, Key: key}, 0, 0, func(tally.Cell) error { n++; return nil }))
	return n
}

func (e *env) cell(key string, n int64) tally.Cell {
	return tally.Cell{Series: tally.Series{Name: e.name, Key: key}, Count: n}
}

// together runs f for 0 to n-1 at once, and fails on any error.
func (e *env) together(n int, f func(i int) error) {
	e.Helper()
	errs := make([]error, n)
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { errs[i] = f(i) })
	}
	group.Wait()
	e.ok(errors.Join(errs...))
}

// awkward are strings that some store could take for another, or for code.
var awkward = []string{
	"", "a", "A", "a ", "a\x00", "\x00", "\x00\x00", "\xff\xfe", "é", "e\u0301", "🔥", "1", "01", "a:0:b", "n:", "{tag}", "%", "?", "$1", `\`,
	"'; DROP TABLE heatsink_cells_v1; --", "\r\nFLUSHALL\r\n", strings.Repeat("\xff", 256), fmt.Sprint(math.MaxInt64),
}
