package throttler

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink/internal/throttler/probe"
	"github.com/heatsink/heatsink/test/testenv"
)

func follow(replica *testenv.Redis, addr string) {
	replica.Do("REPLICAOF", "127.0.0.1", fmt.Sprint(port(addr)))
	replica.AwaitSync()
}

// firstAnswer returns the first verdict that is not Unknown.
func (w watched) firstAnswer() Verdict {
	w.t.Helper()
	return w.until("an answer", func(v Verdict) bool { return v.Outcome != Unknown })
}

func TestRedisFailover(t *testing.T) {
	t.Parallel()
	old := testenv.StartRedis(t)
	promoted := testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: old})
	replica := testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: old})
	listed := watch(t, lagOf(probe.Redis, old.URL(), promoted.URL(), replica.URL()))
	found := watch(t, discovering(lagOf(probe.Redis, old.URL())))
	load := watch(t, loadOf(probe.Redis, old.URL(), Signal{Measure: Query, Query: "tcp_port"}))
	listed.caughtUp()
	found.caughtUp()

	promoted.Do("REPLICAOF", "NO", "ONE")
	relay := testenv.StartRelay(t, promoted.Addr)
	follow(replica, promoted.Addr)
	old.Kill()
	testenv.Eventually(t, "the dead primary to be left out", func() error {
		if s := listed.Status()[0].Signals[0]; s.State != "ok" || s.Hosts[0].Ignored != replaced {
			return fmt.Errorf("%+v", s)
		}
		return nil
	})

	old.Restart()
	follow(old, promoted.Addr)
	late := watch(t, discovering(lagOf(probe.Redis, old.URL())))
	all := []watched{listed, found, late, watch(t, lagOf(probe.Redis, old.URL(), replica.URL()))}
	for _, w := range all {
		w.caughtUp()
	}
	load.await(Exceeded, promoted.Addr)
	for _, stalled := range []*testenv.Redis{old, replica} {
		stalled.Do("CLIENT", "PAUSE", "600000", "WRITE")
		promoted.Do("SET", "k", "v")
		for _, w := range all {
			w.await(Exceeded, stalled.Addr)
		}
		stalled.Do("CLIENT", "UNPAUSE")
		listed.caughtUp()
	}

	// Neither receives anything, so they agree with each other.
	follow(old, relay.Addr)
	follow(replica, old.Addr)
	w := watch(t, lagOf(probe.Redis, old.URL(), replica.URL()))
	w.caughtUp()
	relay.Hold(testenv.ToClient)
	promoted.Do("SET", "k", "v")
	w.await(Unknown, relay.Addr, "no answer")
}

func TestRedisReplicaOfAnotherServer(t *testing.T) {
	t.Parallel()
	primary, other := testenv.StartRedis(t), testenv.StartRedis(t)
	replica := testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: other})
	watch(t, lagOf(probe.Redis, primary.URL(), replica.URL())).neverHealthy(replica.Addr, other.Addr, primary.Addr)

	// One that was split off is no successor while the primary takes writes.
	follow(other, primary.Addr)
	w := watch(t, lagOf(probe.Redis, primary.URL(), replica.URL()))
	w.caughtUp()
	other.Do("REPLICAOF", "NO", "ONE")
	w.until("a refusal", func(v Verdict) bool {
		primary.Do("SET", "k", "v")
		return v.Outcome == Unknown && strings.Contains(v.Reason(), "does not get the writes of the primary "+primary.Addr)
	})
}

func TestASourceThatCannotBeRead(t *testing.T) {
	t.Parallel()
	primary := testenv.StartRedis(t)
	replica := testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: primary})
	replica.Do("ACL", "SETUSER", "watcher", "on", ">secret", "+@all")
	o := lagOf(probe.Redis, "", "redis://watcher:secret@"+replica.Addr)
	watch(t, o).neverHealthy(replica.Addr, "its source "+primary.Addr+" cannot be read", "ignore.hosts")
	o.SourceOptional = true
	watch(t, o).caughtUp()
	o.SourceOptional, o.Ignore.Hosts = false, []string{primary.Addr}
	watch(t, o).caughtUp()
}

func TestLagThatGrewUnseenIsNotTakenForNew(t *testing.T) {
	t.Parallel()
	primary := testenv.StartRedis(t)
	replica := testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: primary})
	relay := testenv.StartRelay(t, replica.Addr)
	w := watch(t, lagOf(probe.Redis, primary.URL(), "redis://"+relay.Addr))
	w.caughtUp()
	relay.Refuse()
	w.await(Unknown, relay.Addr)
	replica.Do("CLIENT", "PAUSE", "600000", "WRITE")
	primary.Do("SET", "k", "v")
	relay.Restore()
	if v := w.firstAnswer(); v.Outcome != Exceeded {
		t.Errorf("got %+v", v)
	}
}

func TestARedisBackupIsNoReplica(t *testing.T) {
	t.Parallel()
	primary := testenv.StartRedis(t)
	testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: primary})
	testenv.Start(t, testenv.Command{
		Path: testenv.Binary(t, "redis-cli"), Args: []string{"-p", fmt.Sprint(primary.Port), "--replica"},
	})
	testenv.Eventually(t, "the backup to attach", func() error {
		if info := fmt.Sprint(primary.Do("INFO", "replication")); !strings.Contains(info, "connected_slaves:2") {
			return fmt.Errorf("%s", info)
		}
		return nil
	})
	watch(t, discovering(lagOf(probe.Redis, primary.URL()))).caughtUp()
}

func pointAt(standby *testenv.SQLServer, addr string) {
	standby.Exec(fmt.Sprintf("ALTER SYSTEM SET primary_conninfo = 'host=127.0.0.1 port=%d user=admin'", port(addr)),
		"SELECT pg_reload_conf()")
}

func TestPostgresFailover(t *testing.T) {
	t.Parallel()
	db := testenv.StartPostgres(t)
	old, promoted, replica := db.Primary, db.Standby, db.AddStandby(db.Primary)
	old.Exec("CREATE TABLE t (n int)")
	var data string
	if err := old.DB.QueryRow("SHOW data_directory").Scan(&data); err != nil {
		t.Fatal(err)
	}
	w := watch(t, lagOf(probe.Postgres, old.URL, promoted.URL, replica.URL))
	w.caughtUp()

	pointAt(old, promoted.Addr)
	old.Stop(syscall.SIGINT) // standbys get all that it wrote
	w.await(Unknown)
	promoted.Exec("SELECT pg_promote()")
	pointAt(replica, promoted.Addr)
	w.caughtUp()

	if err := os.WriteFile(filepath.Join(data, "standby.signal"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	old.Restart()
	late := watch(t, lagOf(probe.Postgres, old.URL, replica.URL))
	late.caughtUp()
	watch(t, loadOf(probe.Postgres, old.URL, Signal{Measure: Running})).await(Exceeded, promoted.Addr)
	for _, stalled := range []*testenv.SQLServer{old, replica} {
		stalled.Exec("SELECT pg_wal_replay_pause()")
		stalled.Await("SELECT pg_get_wal_replay_pause_state() = 'paused'")
		promoted.Exec("INSERT INTO t VALUES (1)")
		w.await(Exceeded, stalled.Addr)
		late.await(Exceeded, stalled.Addr)
		stalled.Exec("SELECT pg_wal_replay_resume()")
		late.caughtUp()
	}

	// A standby of the old primary hears nothing while that one does not.
	relay := testenv.StartRelay(t, promoted.Addr)
	pointAt(old, relay.Addr)
	pointAt(replica, old.Addr)
	old.Await(fmt.Sprint("SELECT count(*) > 0 FROM pg_stat_wal_receiver WHERE status = 'streaming' AND sender_port = ", port(relay.Addr)))
	old.Await("SELECT count(*) > 0 FROM pg_stat_replication WHERE state = 'streaming'")
	relay.HoldOpen(testenv.ToClient)
	promoted.Exec("INSERT INTO t VALUES (1)")
	if v := watch(t, lagOf(probe.Postgres, old.URL, replica.URL)).firstAnswer(); v.Outcome != Exceeded {
		t.Errorf("got %+v", v)
	}
}

func TestPostgresStandbyOfAnotherServer(t *testing.T) {
	t.Parallel()
	ours, other := testenv.StartPostgres(t), testenv.StartPostgres(t)
	watch(t, lagOf(probe.Postgres, ours.Primary.URL, ours.Standby.URL, other.Standby.URL)).
		neverHealthy(other.Standby.Addr, other.Primary.Addr, ours.Primary.Addr)
}

func TestAPostgresBackupIsNoReplica(t *testing.T) {
	t.Parallel()
	db := testenv.StartPostgres(t)
	db.Standby.Stop(syscall.SIGINT)
	db.Primary.Await("SELECT count(*) = 0 FROM pg_stat_replication")
	for tool, args := range map[string][]string{"pg_basebackup": {"--max-rate=32k", "--checkpoint=fast"}, "pg_receivewal": nil} {
		testenv.Start(t, testenv.Command{
			Path: filepath.Join(db.Bin, tool),
			Args: append(args, "-D", t.TempDir(), "-d", db.Primary.URL+"&application_name=nightly"),
		})
	}
	db.Primary.Await("SELECT count(*) = 2 FROM pg_stat_replication WHERE state = 'streaming'")
	server, _ := probe.Open(probe.Postgres, parse(db.Primary.URL), testenv.Patience)
	defer server.Close()
	if found, err := server.Replicas(t.Context()); len(found) > 0 || err != nil {
		t.Errorf("found %v, %v", found, err)
	}
}

// A PostgreSQL whose functions fail as Aurora's do stands in for it.
func TestTheErrorOnAuroraNamesASignalThatWorks(t *testing.T) {
	t.Parallel()
	db := testenv.StartPostgres(t)
	db.Primary.Exec(`CREATE FUNCTION rejected() RETURNS pg_lsn LANGUAGE plpgsql AS
		$$BEGIN RAISE 'Function pg_last_xlog_replay_location() is currently not supported for Aurora'; END$$`,
		"ALTER FUNCTION pg_last_wal_replay_lsn RENAME TO gone", "ALTER FUNCTION pg_current_wal_flush_lsn RENAME TO gone_too",
		"CREATE FUNCTION pg_last_wal_replay_lsn() RETURNS pg_lsn LANGUAGE sql AS 'SELECT rejected()'",
		"CREATE FUNCTION pg_current_wal_flush_lsn() RETURNS pg_lsn LANGUAGE sql AS 'SELECT rejected()'",
		`CREATE FUNCTION aurora_replica_status() RETURNS TABLE (replica_lag_in_msec real)
		LANGUAGE sql AS 'VALUES (NULL::real), (2500)'`)
	db.Standby.Await("SELECT to_regproc('aurora_replica_status') IS NOT NULL")
	for _, o := range []StoreOptions{discovering(lagOf(probe.Postgres, db.Primary.URL)), lagOf(probe.Postgres, "", db.Standby.URL)} {
		query := strings.Split(watch(t, o).await(Unknown, "on Aurora", "is_lag").Reason(), `"`)[1]
		advised := Signal{Measure: Query, Query: query, QueryIsLag: true, Max: 1}
		watch(t, loadOf(probe.Postgres, db.Primary.URL, advised)).await(Exceeded, "is 2.5")
	}
}

// repoint has a server copy another from now on.
func repoint(t *testing.T, f flavour, replica, source *testenv.SQLServer) {
	t.Helper()
	replica.Exec(f.stop)
	var file, position string
	rows, err := source.DB.Query("SHOW BINARY LOGS")
	if err != nil {
		t.Fatal(err)
	}
	defer rows.Close()
	columns, _ := rows.Columns()
	for rows.Next() {
		err = rows.Scan([]any{&file, &position, new(any)}[:len(columns)]...)
	}
	if err != nil || rows.Err() != nil {
		t.Fatal(err, rows.Err())
	}
	change := fmt.Sprintf("CHANGE MASTER TO MASTER_HOST='127.0.0.1', MASTER_PORT=%d, MASTER_USER='admin', "+
		"MASTER_PASSWORD='secret', MASTER_LOG_FILE='%s', MASTER_LOG_POS=%s", port(source.Addr), file, position)
	if !strings.Contains(f.stop, "SLAVE") {
		change = strings.NewReplacer("CHANGE MASTER", "CHANGE REPLICATION SOURCE", "MASTER", "SOURCE").Replace(change) +
			", GET_SOURCE_PUBLIC_KEY=1"
	}
	replica.Exec(change, f.resume)
}

func TestMySQLFailoverAndChains(t *testing.T) {
	t.Parallel()
	o := testenv.MySQLOptions{Replicas: 2, Args: []string{"--log-slave-updates"}}
	onEachFlavour(t, o, func(t *testing.T, f flavour, db *testenv.MySQL) {
		old, promoted, replica := db.Primary, db.Replicas[0], db.Replicas[1]
		w := watch(t, lagOf(probe.MySQL, old.URL, promoted.URL, replica.URL))
		promoted.Exec(f.stop)
		old.Exec("SET GLOBAL read_only = 1")
		repoint(t, f, replica, promoted)
		onlyReplica := watch(t, lagOf(probe.MySQL, old.URL, replica.URL))
		if f.monitor == "SLAVE MONITOR" { // MySQL shows what it took over from only with GTIDs
			onlyReplica.caughtUp()
		}

		promoted.Exec(strings.Replace(f.stop, "STOP", "RESET", 1) + "ALL")
		repoint(t, f, old, promoted)
		repoint(t, f, replica, old)
		all := []watched{w, onlyReplica, watch(t, lagOf(probe.MySQL, "", replica.URL))}
		for _, w := range all {
			w.caughtUp()
		}
		watch(t, loadOf(probe.MySQL, old.URL, Signal{Measure: Running})).await(Exceeded, promoted.Addr)

		release := block(t, &testenv.MySQL{Primary: promoted}, old)
		for _, w := range all {
			w.await(Exceeded)
		}
		release()
		old.Exec(f.stop)
		for _, w := range all {
			w.await(Unknown, old.Addr, "replication not running")
		}
	})
}

func TestMySQLReplicaOfAnotherServer(t *testing.T) {
	t.Parallel()
	onEachFlavour(t, testenv.MySQLOptions{Replicas: 2}, func(t *testing.T, f flavour, db *testenv.MySQL) {
		ours, replica := f.start(t, testenv.MySQLOptions{}).Primary, db.Replicas[0]
		names := []string{replica.Addr, db.Primary.Addr, ours.Addr}
		watch(t, lagOf(probe.MySQL, ours.URL, replica.URL)).neverHealthy(names...)
		ours.Exec(fmt.Sprint("SET GLOBAL server_id = ", port(db.Primary.Addr)))
		watch(t, lagOf(probe.MySQL, ours.URL, replica.URL)).neverHealthy(names...)

		// Another address of the primary is no other server, and nor is a second primary in a ring.
		alias := strings.Replace(db.Primary.URL, db.Primary.Addr, testenv.StartRelay(t, db.Primary.Addr).Addr, 1)
		w := watch(t, lagOf(probe.MySQL, alias, replica.URL))
		w.caughtUp()
		repoint(t, f, db.Primary, db.Replicas[1])
		db.Sync()
		watch(t, lagOf(probe.MySQL, db.Primary.URL, replica.URL)).caughtUp()
		defer block(t, db, replica)()
		w.await(Exceeded, replica.Addr)
	})
}
