package main

import (
	"context"
	"database/sql"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/heatsink/heatsink/test/testenv"
)

//go:embed app.rb
var shopApp string

// A guard is what protects a shop's database.
type guard string

const (
	unguarded guard = "no protection"
	ptKill    guard = "pt-kill"
	autopilot guard = "autopilot"
)

// maxConnections is what a shop's database allows.
const maxConnections = 60

// A shop is one ActiveRecord app on PostgreSQL or MariaDB: two Sidekiq processes behind one node, and a web tier.
// The node is told only where the database is.
type shop struct {
	*rig
	server   *testenv.SQLServer
	postgres bool
	bin      string // PostgreSQL's tools
	web      *sql.DB
	pages    tally // that the web tier has served
}

func startShop(t testenv.T, p plan, m mishap, database string, g guard) *shop {
	r := &rig{T: t, jobsRedis: testenv.StartRedis(t), journal: testenv.NewJournal(t), flags: t.TempDir()}
	r.speed.Store(1)
	r.celery = p.celery
	s := &shop{rig: r, postgres: database == "postgres"}
	appURL := s.startDatabase()
	if m.starves {
		must(t, exec.Command(testenv.Binary(t, "taskset"), "-apc", "0", strconv.Itoa(s.server.PID())).Run())
	}
	s.web = s.openWeb()

	jobs := testenv.Addr(t)
	config := testenv.Settings{
		"jobs":      testenv.Settings{"listen": jobs, "redis": r.jobsRedis.URL(), "tenant": testenv.Settings{"default": "args.0"}},
		"stores":    testenv.Settings{"main": testenv.Settings{"primary": s.server.URL}},
		"autopilot": "act", "incidents": testenv.Settings{"cancel": p.cancel},
	}
	if p.celery {
		config["jobs"].(testenv.Settings)["system"] = "celery"
	}
	if g != autopilot {
		config["autopilot"] = "off"
	}
	if p.record != "" {
		config["log"] = testenv.Settings{"level": "debug", "format": "json"}
	}
	r.nodes, r.jobAddrs = []*testenv.Node{testenv.StartNode(t, p.binary, config)}, []string{jobs}
	env := []string{"DATABASE_URL=" + appURL, "FLAGS=" + r.flags, "GEM_LIB=" + gemLib(t)}
	if p.untagged {
		env = append(env, "UNTAGGED=1")
	}
	for range 2 {
		if p.celery {
			r.startCelery(jobs, appURL)
			continue
		}
		testenv.StartSidekiq(t, testenv.SidekiqOptions{
			Redis: "redis://" + jobs, Concurrency: threads, Journal: r.journal, Setup: shopApp, Env: env,
		})
	}
	if g == ptKill {
		s.startTool(testenv.Binary(t, "pt-kill"), "--busy-time", "2", "--interval", "1", "--victims", "all", "--kill-query",
			"--match-command", "Query", "--match-user", "app", s.dsn())
	}
	return s
}

// startDatabase returns the app's URL, to which a parameter can be added.
func (s *shop) startDatabase() string {
	const events = 200_000
	key, numbers := "INT PRIMARY KEY AUTO_INCREMENT", fmt.Sprintf("seq_1_to_%d", events)
	url := "mysql2://app:secret@%s/app?"
	if s.postgres {
		// A statement ignores a cancel while it is being compiled.
		db := testenv.StartPostgres(s, "-c", fmt.Sprint("max_connections=", maxConnections), "-c", "jit=off")
		db.Standby.Kill()
		s.server, s.bin = db.Primary, db.Bin
		key, numbers = "SERIAL PRIMARY KEY", fmt.Sprintf("generate_series(1, %d) AS seq", events)
		url = "postgres://app:secret@%s/postgres?sslmode=disable&"
	} else {
		s.server = testenv.StartMariaDB(s, testenv.MySQLOptions{
			Args: []string{fmt.Sprint("--max-connections=", maxConnections), "--binlog-format=ROW"},
		}).Primary
	}
	s.server.Exec(
		"CREATE TABLE stocks (id INT PRIMARY KEY, items INT)", "INSERT INTO stocks VALUES (1, 1000000), (2, 0)",
		"CREATE TABLE orders (id "+key+", tenant VARCHAR(40))",
		"CREATE TABLE events (id INT PRIMARY KEY, amount INT, note VARCHAR(40))",
		"INSERT INTO events SELECT seq, seq % 100, CONCAT('note ', seq) FROM "+numbers,
	)
	if s.postgres {
		s.server.Exec("CREATE USER app", "GRANT ALL ON stocks, orders, orders_id_seq, events TO app", "ANALYZE")
	} else {
		s.server.Exec("CREATE USER app IDENTIFIED BY 'secret'", "GRANT ALL ON app.* TO app")
	}
	return fmt.Sprintf(url, s.server.Addr)
}

func (s *shop) dsn() string {
	host, port, _ := strings.Cut(s.server.Addr, ":")
	return "h=" + host + ",P=" + port + ",u=admin,p=secret"
}

// startTool runs a program until the run ends. What it prints is read slowly, as by a backup's upload.
func (s *shop) startTool(path string, args ...string) {
	ctx, cancel := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdout, cmd.Stderr = slowly{ctx}, os.Stderr
	must(s, cmd.Start())
	s.Cleanup(func() {
		cancel()
		_ = cmd.Wait() // It was stopped.
	})
}

type slowly struct{ ctx context.Context }

func (w slowly) Write(b []byte) (int, error) {
	select {
	case <-time.After(time.Duration(len(b)) * time.Second / 200_000):
	case <-w.ctx.Done():
	}
	return len(b), w.ctx.Err()
}

// openWeb returns the web tier's pool of connections, which have no tags.
func (s *shop) openWeb() *sql.DB {
	driver, dsn := "mysql", "app:secret@tcp("+s.server.Addr+")/app"
	if s.postgres {
		driver, dsn = "pgx", s.server.URLFor("app")
	}
	db, err := sql.Open(driver, dsn)
	must(s, err)
	db.SetMaxIdleConns(8)
	s.Cleanup(func() { _ = db.Close() })
	return db
}

// trade starts the traffic of a normal day.
func (s *shop) trade() *crew {
	c := newCrew(s)
	s.enqueue(c, "OrderJob", biggest, 8)
	s.enqueue(c, "MailJob", biggest, 1)
	s.enqueue(c, "ReportJob", "initech", 4)
	s.enqueue(c, "ReportJob", culprit, 8)
	for range 8 {
		c.every(250*time.Millisecond, func() {
			var n int
			if s.web.QueryRowContext(c.ctx, "SELECT SUM(amount) FROM events WHERE id < 20000").Scan(&n) == nil {
				s.pages.add(time.Now())
			}
		})
	}
	return c
}

func (s *shop) breakReports(how string) {
	must(s, os.WriteFile(filepath.Join(s.flags, culprit), []byte(how), 0o600))
}

// once enqueues one job of the culprit's, which lasts for some seconds.
func (s *shop) once(class string, seconds int) {
	s.breakReports("once")
	conn := testenv.DialRedis(s, s.jobAddrs[0])
	defer conn.Close()
	label := strconv.FormatInt(s.labels.Add(1), 10)
	must(s, conn.Enqueue("default", testenv.SidekiqJob("default", class, culprit, label, seconds)))
}

// wake ends the statements that would sleep on after the cause is mended, as if they had finished.
func (s *shop) wake() {
	find := "SELECT CONCAT('KILL QUERY ', id) FROM information_schema.processlist WHERE user = 'app' AND info LIKE '%SLEEP(300)%'"
	if s.postgres {
		find = "SELECT 'SELECT pg_cancel_backend(' || pid || ')' FROM pg_stat_activity WHERE usename = 'app' AND state = 'active' AND query LIKE '%sleep(300)%'"
	}
	for {
		var end string
		if s.server.DB.QueryRow(find).Scan(&end) != nil {
			return
		}
		_, _ = s.server.DB.Exec(end) // It may have ended.
	}
}
