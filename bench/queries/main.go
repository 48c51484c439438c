// Queries measures what watching its sessions costs a database that has 500 of them.
package main

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/heatsink/heatsink/internal/sqlwatch"
	"github.com/heatsink/heatsink/test/testenv"
)

const (
	sessions = 500
	target   = 2.0 // percent of a core
)

// A shape is what every session does. The last statement need not end.
type shape struct {
	name       string
	statements []string
	seen       int // the sessions that a sample must show
}

func main() {
	servers := flag.String("servers", "postgres,mariadb", "any of postgres, mariadb, mysql (with HEATSINK_MYSQLD)")
	span := flag.Duration("for", 22*time.Second, "how long to watch each shape")
	flag.Parse()
	testenv.Main(func(t testenv.T) {
		check(t, mysql.SetLogger(&mysql.NopLogger{}))
		worst := 0.0
		for kind := range strings.SplitSeq(*servers, ",") {
			ran := testenv.Scope(func(t testenv.T) { worst = max(worst, measureAll(t, kind, *span)) })
			if !ran {
				t.Fatalf("%s was not measured", kind)
			}
		}
		if worst >= target {
			t.Fatalf("the target is under %g%% of a core", target)
		}
	})
}

func measureAll(t testenv.T, kind string, span time.Duration) (worst float64) {
	var db *testenv.SQLServer
	sleep, args := "SLEEP(3600)", []string{"--max-connections=600", "--innodb-lock-wait-timeout=3600"}
	switch kind {
	case "postgres":
		db, sleep = testenv.StartPostgres(t, "-c", "max_connections=600").Primary, "pg_sleep(3600)"
	case "mariadb":
		db = testenv.StartMariaDB(t, testenv.MySQLOptions{Args: args}).Primary
	default:
		db = testenv.StartMySQL(t, testenv.MySQLOptions{Args: append(args, "--performance-schema=1")}).Primary
	}
	db.Exec("CREATE TABLE orders (id INT PRIMARY KEY, n INT)", "INSERT INTO orders VALUES (1, 0)")
	const tag = "/*job='ReportJob',tenant='42'*/ "
	columns := strings.Repeat("orders.id, orders.n, ", 15)
	var conns []*sql.Conn
	for range sessions {
		conn, err := db.DB.Conn(context.Background())
		check(t, err)
		conns = append(conns, conn)
	}
	// The sessions of a shape stay as they are for good, so each shape takes over those of the one before.
	for _, s := range []shape{
		{"idle", []string{tag + "SELECT " + columns + "1 FROM orders"}, 0},
		{"running", []string{"BEGIN", tag + "SELECT " + columns + sleep + " FROM orders"}, sessions},
		{"queued for one row", []string{tag + "UPDATE orders SET n = n + 1"}, sessions},
	} {
		var running sync.WaitGroup
		for _, conn := range conns {
			running.Go(func() {
				for _, statement := range s.statements {
					_, _ = conn.ExecContext(context.Background(), statement) // a failure shows in the samples
				}
			})
		}
		server := settle(t, db, s)
		percent, samples := measure(t, db, server, span)
		fmt.Printf("%-8s %d sessions %-18s %5.2f%% of a core, in %.1f samples a second\n",
			kind, sessions, s.name, percent, float64(samples)/span.Seconds())
		worst = max(worst, percent)
		if s.name == "running" {
			cancelAll(t, db)
			running.Wait()
			for _, conn := range conns {
				_, err := conn.ExecContext(context.Background(), "BEGIN")
				if err != nil {
					_, err = conn.ExecContext(context.Background(), "ROLLBACK AND CHAIN")
				}
				check(t, err)
			}
		}
	}
	return worst
}

func open(t testenv.T, db *testenv.SQLServer) *sqlwatch.Server {
	u, err := url.Parse(db.URL)
	check(t, err)
	server, err := sqlwatch.Open(u.Scheme, u)
	check(t, err)
	return server
}

// settle returns a connected server, once the sessions are in shape.
func settle(t testenv.T, db *testenv.SQLServer, s shape) *sqlwatch.Server {
	server := open(t, db)
	testenv.Eventually(t, "the sessions are "+s.name, func() error {
		time.Sleep(time.Second / 2)
		sample := server.Sample(context.Background())
		queued := strings.HasPrefix(s.name, "queued")
		if sample.Error != "" || len(sample.Sessions) != s.seen || queued && sample.Sessions[0].Blocks != sessions-1 {
			return fmt.Errorf("%d are seen %s", len(sample.Sessions), sample.Error)
		}
		return nil
	})
	return server
}

func cancelAll(t testenv.T, db *testenv.SQLServer) {
	server := open(t, db)
	defer server.Close()
	for _, s := range server.Sample(context.Background()).Sessions {
		_, err := server.Stop(context.Background(), s)
		check(t, err)
	}
}

// measure returns the CPU time that watching adds: to all of MySQL, or to PostgreSQL's process for the watcher.
func measure(t testenv.T, db *testenv.SQLServer, server *sqlwatch.Server, span time.Duration) (percent float64, n int) {
	cpu := db.CPU
	if strings.HasPrefix(db.URL, "postgres") {
		var pid int
		check(t, db.DB.QueryRow(`SELECT pid FROM pg_stat_activity WHERE application_name = 'heatsink'
			ORDER BY backend_start DESC`).Scan(&pid))
		cpu = func() (used time.Duration) {
			stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", pid))
			check(t, err)
			_, err = fmt.Sscan(string(stat), &used)
			check(t, err)
			return used
		}
	}
	const rest = 5 * time.Second
	unwatched := -cpu()
	time.Sleep(rest)
	unwatched += cpu()

	// From the end of one sample to the end of a later one, so that the time holds whole rounds. While a long
	// queue lasts InnoDB's tables are read every 20 s, so a shorter time may miss that cost.
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var start time.Time
	var before time.Duration
	sqlwatch.NewWatcher(server).Run(ctx, func(sample sqlwatch.Sample) {
		if sample.Error != "" {
			t.Fatalf("%s", sample.Error)
		}
		if start.IsZero() {
			start, before = time.Now(), cpu()
			return
		}
		n++
		if took := time.Since(start); took >= span {
			percent = 100 * ((cpu()-before).Seconds()/took.Seconds() - unwatched.Seconds()/rest.Seconds())
			stop()
		}
	})
	return percent, n
}

func check(t testenv.T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}
