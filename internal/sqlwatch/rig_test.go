package sqlwatch_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/heatsink/heatsink/internal/sqlwatch"
	"github.com/heatsink/heatsink/internal/throttler/probe"
	"github.com/heatsink/heatsink/test/testenv"
)

// A rig is a real server, an app whose user is app, and a watcher whose user is monitor.
type rig struct {
	*testing.T
	*testenv.SQLServer
	kind   string
	app    *sql.DB
	server *sqlwatch.Server
}

func (r *rig) postgres() bool { return r.kind == "postgres" }

// onEveryServer runs the cases one after another on each kind of server.
func onEveryServer(t *testing.T, cases ...func(*rig)) {
	for _, kind := range []string{"postgres", "mariadb", "mysql", "mysql-no-schema"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			db := startServer(t, kind)
			for _, run := range cases {
				t.Run(nameOf(run), func(t *testing.T) { run(newRig(t, kind, db)) })
			}
		})
	}
}

func startServer(t testenv.T, kind string, args ...string) *testenv.SQLServer {
	if kind == "postgres" {
		db := testenv.StartPostgres(t, args...).Primary
		db.Exec("CREATE USER app", "CREATE USER monitor IN ROLE pg_monitor, pg_signal_backend", "CREATE USER bare",
			"GRANT ALL ON SCHEMA public TO app")
		return db
	}
	var group *testenv.MySQL
	grants := []string{"PROCESS, CONNECTION_ADMIN ON *.*", "SELECT ON performance_schema.*"}
	switch kind {
	case "mariadb":
		group = testenv.StartMariaDB(t, testenv.MySQLOptions{Args: args})
		grants = []string{"PROCESS, CONNECTION ADMIN ON *.*"}
	case "mysql":
		group = testenv.StartMySQL(t, testenv.MySQLOptions{Args: append(args, "--performance-schema=1")})
	default:
		group = testenv.StartMySQL(t, testenv.MySQLOptions{Args: args})
	}
	group.AddUser("app", "ALL ON app.*")
	group.AddUser("monitor", grants...)
	group.AddUser("bare")
	return group.Primary
}

func openApp(t testing.TB, kind string, db *testenv.SQLServer) (app *sql.DB) {
	u, err := url.Parse(db.URLFor("app"))
	if kind == "postgres" {
		app, err = sql.Open("pgx", u.String())
	} else if err == nil {
		app, err = probe.OpenMySQL(u.JoinPath("app"))
	}
	if err != nil {
		t.Fatal(err)
	}
	app.SetMaxIdleConns(0)
	t.Cleanup(func() { _ = app.Close() })
	return app
}

func openAs(t testing.TB, db *testenv.SQLServer, user string) *sqlwatch.Server {
	u, _ := url.Parse(db.URLFor(user))
	server, err := sqlwatch.Open(u.Scheme, u)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return server
}

func newRig(t *testing.T, kind string, db *testenv.SQLServer) *rig {
	r := &rig{T: t, SQLServer: db, kind: kind, app: openApp(t, kind, db), server: openAs(t, db, "monitor")}
	r.connect().do("DROP TABLE IF EXISTS orders", "CREATE TABLE orders (id INT PRIMARY KEY, note VARCHAR(99))",
		"INSERT INTO orders VALUES (1, ''), (2, '')")
	return r
}

// A client is one of the app's connections.
type client struct {
	*rig
	conn *sql.Conn
	id   int64
}

func (r *rig) connect() client {
	conn, err := r.app.Conn(context.Background())
	c, identify, kill := client{rig: r, conn: conn}, "SELECT CONNECTION_ID()", "KILL %d"
	if r.postgres() {
		identify, kill = "SELECT pg_backend_pid()", "SELECT pg_terminate_backend(%d)"
	}
	if err == nil {
		err = conn.QueryRowContext(r.Context(), identify).Scan(&c.id)
	}
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() {
		_, _ = r.DB.Exec(fmt.Sprintf(kill, c.id)) // it may be gone
		_ = conn.Close()
	})
	return c
}

func (c client) do(statements ...string) client {
	c.Helper()
	for _, statement := range statements {
		if _, err := c.conn.ExecContext(c.Context(), statement); err != nil {
			c.Fatalf("%s: %v", statement, err)
		}
	}
	return c
}

// begin starts a statement, and waits until it is seen in a state. Its outcome comes later.
func (c client) begin(state sqlwatch.State, statement string) <-chan error {
	c.Helper()
	outcome := make(chan error, 1)
	go func() {
		_, err := c.conn.ExecContext(context.Background(), statement)
		outcome <- err
	}()
	c.until("it is "+string(state), func(s sqlwatch.Session) bool { return s.State == state })
	return outcome
}

// sleep is an expression that takes some seconds.
func (r *rig) sleep(seconds float64) string {
	if r.postgres() {
		return fmt.Sprintf("pg_sleep(%g)", seconds)
	}
	return fmt.Sprintf("SLEEP(%g)", seconds)
}

// await samples, at a watcher's pace, until a sample fits.
func (r *rig) await(what string, fits func(sqlwatch.Sample) bool) (sample sqlwatch.Sample) {
	r.Helper()
	testenv.Eventually(r, what, func() error {
		sample = sampleAfterPause(r.Context(), r.server)
		if sample.Error != "" || !fits(sample) {
			return errors.New(strings.ReplaceAll(fmt.Sprintf("%+v", sample), "} {ID", "}\n{ID"))
		}
		return nil
	})
	return sample
}

func (c client) until(what string, fits func(sqlwatch.Session) bool) sqlwatch.Session {
	c.Helper()
	return c.in(c.await(what, func(s sqlwatch.Sample) bool { return c.in(s).ID != 0 && fits(c.in(s)) }))
}

func (c client) in(sample sqlwatch.Sample) (s sqlwatch.Session) {
	if i := slices.IndexFunc(sample.Sessions, func(s sqlwatch.Session) bool { return s.ID == c.id }); i >= 0 {
		s = sample.Sessions[i]
	}
	return s
}

func (c client) stop(want bool) {
	c.Helper()
	if stopped, err := c.server.Stop(c.Context(), sqlwatch.Session{ID: c.id}); (len(stopped) == 1) != want || err != nil {
		c.Fatalf("stopped: %v, %v; want %v", stopped, err, want)
	}
}

// sampleAfterPause gives InnoDB the rest that it needs to refresh its tables.
func sampleAfterPause(ctx context.Context, server *sqlwatch.Server) sqlwatch.Sample {
	time.Sleep(110 * time.Millisecond)
	return server.Sample(ctx)
}

func nameOf(run func(*rig)) string {
	name := runtime.FuncForPC(reflect.ValueOf(run).Pointer()).Name()
	return name[strings.LastIndex(name, ".")+1:]
}
