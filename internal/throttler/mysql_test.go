package throttler

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/throttler/inventory"
	"github.com/heatsink/heatsink/internal/throttler/probe"
	"github.com/heatsink/heatsink/test/testenv"
)

type flavour struct {
	start func(testenv.T, testenv.MySQLOptions) *testenv.MySQL
	// monitor is the privilege that the default probe needs.
	monitor string
	// stop and resume take the name of a thread.
	stop, resume string
}

// onEachFlavour runs a test on MariaDB and, under `make compat`, on MySQL.
func onEachFlavour(t *testing.T, o testenv.MySQLOptions, test func(*testing.T, flavour, *testenv.MySQL)) {
	for name, f := range map[string]flavour{
		"mariadb": {testenv.StartMariaDB, "SLAVE MONITOR", "STOP SLAVE '" + o.Channel + "' ", "START SLAVE '" + o.Channel + "' "},
		"mysql":   {testenv.StartMySQL, "REPLICATION CLIENT", "STOP REPLICA ", "START REPLICA "},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, f, f.start(t, o))
		})
	}
}

// block makes a replica wait for a lock, with both its threads running.
func block(t *testing.T, db *testenv.MySQL, replica *testenv.SQLServer) (release func()) {
	t.Helper()
	conn, err := replica.DB.Conn(t.Context())
	if err == nil {
		_, err = conn.ExecContext(t.Context(), "LOCK TABLES synced READ")
	}
	if err != nil {
		t.Fatal(err)
	}
	db.Primary.Exec("INSERT INTO synced VALUES ()")
	return func() {
		if _, err := conn.ExecContext(t.Context(), "UNLOCK TABLES"); err != nil {
			t.Error(err)
		}
		conn.Close()
	}
}

func TestTrueLag(t *testing.T) {
	t.Parallel()
	for _, channel := range []string{"", "named"} {
		onEachFlavour(t, testenv.MySQLOptions{Replicas: 1, Channel: channel}, func(t *testing.T, f flavour, db *testenv.MySQL) {
			db.AddUser("watcher", f.monitor+" ON *.*")
			replica := db.Replicas[0]
			both := []watched{
				watch(t, lagOf(probe.MySQL, db.Primary.URLFor("watcher"), replica.URLFor("watcher"))),
				watch(t, lagOf(probe.MySQL, "", replica.URLFor("watcher"))),
			}
			for _, w := range both {
				w.caughtUp()
			}
			release := block(t, db, replica)
			for _, w := range both {
				w.until("a fraction of a second", func(v Verdict) bool { return v.Value != math.Trunc(v.Value) })
				w.await(Exceeded, replica.Addr)
			}
			// A node that starts now has no history, and must not think the lag new.
			both[0].until("three seconds", func(v Verdict) bool { return v.Value > 3 })
			late := watch(t, lagOf(probe.MySQL, db.Primary.URL, replica.URL))
			if v := late.until("an answer", func(v Verdict) bool { return v.Outcome != Unknown }); v.Outcome != Exceeded {
				t.Errorf("a node that started late says %+v", v)
			}
			release()
			db.Primary.Exec("FLUSH BINARY LOGS")
			for _, w := range both {
				w.caughtUp()
			}

			for thread, words := range map[string]string{"IO_THREAD": "receive thread: No", "SQL_THREAD": "apply thread: No"} {
				replica.Exec(f.stop + thread)
				both[0].await(Unknown, replica.Addr, channel, "replication not running", words)
				replica.Exec(f.resume + thread)
				both[0].caughtUp()
			}
		})
	}
}

func TestFailingHosts(t *testing.T) {
	t.Parallel()
	onEachFlavour(t, testenv.MySQLOptions{Replicas: 2}, func(t *testing.T, f flavour, db *testenv.MySQL) {
		good, bad := db.Replicas[0], db.Replicas[1]
		// The primary knows the user by another password, since MySQL 8.4 refuses an unknown one with varying errors.
		db.Primary.Exec("CREATE USER lonely IDENTIFIED BY 'other'")
		db.Sync()
		good.Exec("ALTER USER lonely IDENTIFIED BY 'secret'", "GRANT "+f.monitor+" ON *.* TO lonely")
		blind := watch(t, lagOf(probe.MySQL, "", good.URLFor("lonely")))
		testenv.Eventually(t, "a warning that the source is not watched", func() error {
			if s := blind.Status()[0].Signals[0]; !strings.Contains(s.Warning, db.Primary.Addr+" cannot be read") || !strings.Contains(s.Warning, "Access denied") {
				return fmt.Errorf("%+v", s)
			}
			return nil
		})

		options := lagOf(probe.MySQL, db.Primary.URL, good.URL, bad.URL)
		w := watch(t, options)
		replicasOnly := watch(t, lagOf(probe.MySQL, "", good.URL))
		// As after a failover: the configured primary answers, but the replica follows another.
		outdated := watch(t, lagOf(probe.MySQL, bad.URL, good.URL))
		options.Ignore = Ignore{Count: 1}
		tolerant := watch(t, options)
		options.Ignore = Ignore{Unreachable: true}
		forgiving := watch(t, options)
		w.caughtUp()
		for _, w := range []watched{replicasOnly, outdated} {
			testenv.Eventually(t, "the source to be found", func() error {
				if (*w.stores.Load())["main"].signals[0].latest(target{db.Primary.Addr, source}) == nil {
					return errMeasuring
				}
				return nil
			})
		}

		db.Primary.Freeze()
		for _, w := range []watched{w, replicasOnly, outdated, tolerant} {
			w.await(Unknown, db.Primary.Addr, "no answer")
		}
		db.Primary.Resume()
		w.caughtUp()

		bad.Freeze()
		w.await(Unknown, bad.Addr, "no answer")
		forgiving.await(Unknown, bad.Addr) // it accepts connections
		tolerant.caughtUp()
		w.skip(bad.Addr)
		w.caughtUp()
		w.skip("127.0.0.1")
		w.await(Unknown, "no hosts")
		w.skip()

		bad.Kill()
		w.await(Unknown, bad.Addr, "refused")
		forgiving.caughtUp()
		good.Kill()
		tolerant.await(Unknown, "refused")
		forgiving.await(Unknown, "no hosts")

		watch(t, lagOf(probe.MySQL, "", db.Primary.URL)).neverHealthy(db.Primary.Addr, "not a replica")
	})
}

func TestHeartbeat(t *testing.T) {
	t.Parallel()
	onEachFlavour(t, testenv.MySQLOptions{Replicas: 1}, func(t *testing.T, f flavour, db *testenv.MySQL) {
		db.Primary.Exec("CREATE TABLE heartbeat (server_id INT PRIMARY KEY, ts VARCHAR(26))")
		db.Sync()
		start := func(primary string, ids ...int) watched {
			o := lagOf(probe.MySQL, primary, db.Replicas[0].URL)
			o.Signals[0].Measure, o.Signals[0].Max = Heartbeat, 600
			o.Signals[0].Heartbeat = probe.Heartbeat{Table: "app.heartbeat", UTC: true, ServerIDs: ids}
			return watch(t, o)
		}
		beat := func(id, ago int) {
			db.Primary.Exec(fmt.Sprintf("REPLACE INTO heartbeat VALUES (%d, DATE_FORMAT(UTC_TIMESTAMP(6) - INTERVAL %d SECOND, '%%Y-%%m-%%dT%%T.%%f'))", id, ago))
		}
		w, eachRow := start(db.Primary.URL), start("", 1, 2)
		w.neverHealthy("no heartbeat in app.heartbeat")

		beat(1, 0)
		w.until("a fraction of a second", func(v Verdict) bool { return v.Outcome == OK && v.Value != math.Trunc(v.Value) })
		eachRow.neverHealthy("no heartbeat", "server_id = 2")
		beat(2, 1000)
		eachRow.await(Exceeded)

		beat(1, 1000)
		w.await(Unknown, db.Primary.Addr, "writer has stopped")
		db.Sync()
		db.Replicas[0].Exec(f.stop + "SQL_THREAD")
		beat(1, 0)
		w.await(Exceeded, db.Replicas[0].Addr)
		beat(1, -3600)
		w.await(Unknown, "in the future")
	})
}

func TestMySQLLoadAndBadQueries(t *testing.T) {
	t.Parallel()
	onEachFlavour(t, testenv.MySQLOptions{Replicas: 1}, func(t *testing.T, f flavour, db *testenv.MySQL) {
		for query, cause := range map[string]string{
			"SELECT NULL":                    "returned NULL",
			"SELECT 'fine'":                  `"fine", which is not a number`,
			"SELECT 'NaN'":                   "not a number",
			"SELECT 0 FROM DUAL WHERE FALSE": "no row",
			"SELECT 0, 0":                    "2 columns",
			"SELEKT 0":                       "syntax",
			"SHOW GLOBAL STATUS LIKE 'nope'": "no row",
		} {
			t.Run(query, func(t *testing.T) {
				watch(t, loadOf(probe.MySQL, db.Primary.URL, Signal{Measure: Query, Query: query, Max: 1})).neverHealthy(db.Primary.Addr, cause)
			})
		}
		t.Run("a slow query is ended on the server too", func(t *testing.T) {
			watch(t, loadOf(probe.MySQL, db.Primary.URL, Signal{Measure: Query, Query: "SELECT 0 FROM (SELECT SLEEP(99))a", Max: 1})).neverHealthy(db.Primary.Addr, "no answer within 1s")
			watch(t, loadOf(probe.MySQL, db.Primary.URL, Signal{Measure: Query, Query: "SHOW GLOBAL STATUS LIKE 'Max_%_time_exceeded'"})).await(Exceeded)
		})
		if v := watch(t, loadOf(probe.MySQL, db.Primary.URL, Signal{Measure: Query, Query: "SELECT -1 UNION SELECT 2.5", Max: 2})).await(Exceeded); v.Value != 2.5 {
			t.Errorf("the worst row is %v", v.Value)
		}
		watch(t, loadOf(probe.MySQL, db.Primary.URL, Signal{Measure: Running})).await(Exceeded, "load on "+db.Primary.Addr)

		// Undo cannot be purged while an old snapshot is open.
		undo := watch(t, loadOf(probe.MySQL, db.Primary.URL, Signal{Measure: Query, Query: probe.UndoBacklog, Max: 100}))
		undo.await(OK)
		tx, err := db.Primary.DB.Begin()
		if err == nil {
			defer tx.Rollback() //nolint:errcheck // it only read
			err = tx.QueryRow("SELECT COUNT(*) FROM synced").Scan(new(int))
		}
		if err != nil {
			t.Fatal(err)
		}
		db.Primary.Exec("CREATE TABLE counter (n INT)", "INSERT INTO counter VALUES (0)")
		for range 150 {
			db.Primary.Exec("UPDATE counter SET n = n + 1")
		}
		undo.await(Exceeded)

		// Each refusal names a GRANT, and running that as written mends it.
		for i, options := range []func(user string) StoreOptions{
			func(user string) StoreOptions { return lagOf(probe.MySQL, "", db.Replicas[0].URLFor(user)) },
			func(user string) StoreOptions {
				return loadOf(probe.MySQL, db.Primary.URLFor(user), Signal{Measure: Query, Query: "SELECT n FROM app.counter", Max: 999})
			},
			func(user string) StoreOptions {
				return loadOf(probe.MySQL, db.Primary.URLFor(user)+"/app", Signal{Measure: Query, Query: "SELECT n FROM counter", Max: 999})
			},
		} {
			user := fmt.Sprint("user", i)
			db.AddUser(user)
			w := watch(t, options(user))
			w.neverHealthy("run GRANT")
			_, grant, _ := strings.Cut(w.await(Unknown, "run GRANT").Reason(), "run ")
			if i == 0 && !strings.Contains(grant, f.monitor) {
				t.Errorf("%s is not the least privilege", grant)
			}
			db.Primary.Exec(grant)
			w.await(OK)
		}
		if v := watch(t, lagOf(probe.MySQL, "", strings.Replace(db.Replicas[0].URL, "secret", "hunter2", 1))).await(Unknown, "Access denied"); strings.Contains(v.Reason(), "hunter2") {
			t.Error(v.Reason())
		}
	})
}

func discovering(o StoreOptions) StoreOptions {
	o.Groups = map[string]Group{"replicas": {Login: o.Primary, Discover: inventory.Options{Primary: &inventory.Primary{ForgetAfter: 10 * testenv.Patience}}}}
	return o
}

func TestDiscoveryKeepsAReplicaThatDetaches(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{nil, {"--report-host="}} {
		onEachFlavour(t, testenv.MySQLOptions{Replicas: 2, Args: args}, func(t *testing.T, _ flavour, db *testenv.MySQL) {
			o := discovering(lagOf(probe.MySQL, db.Primary.URL))
			w := watch(t, o)
			w.caughtUp()
			if hosts := w.Status()[0].Signals[0].Hosts; len(hosts) != 2 {
				t.Errorf("found %+v", hosts)
			}
			o = discovering(o)
			g := o.Groups["replicas"]
			g.MinReplicas = 3
			o.Groups["replicas"] = g
			watch(t, o).neverHealthy("2 of at least 3")

			db.Replicas[1].Kill()
			w.await(Unknown, db.Replicas[1].Addr)
		})
	}
}
