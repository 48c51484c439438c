package throttler

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/heatsink/heatsink/internal/throttler/inventory"
	"github.com/heatsink/heatsink/internal/throttler/probe"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestPostgresLag(t *testing.T) {
	t.Parallel()
	db := testenv.StartPostgres(t)
	db.Primary.Exec("CREATE TABLE t (n int)", "CREATE USER watcher")
	db.Standby.Await("SELECT count(*) > 0 FROM pg_roles WHERE rolname = 'watcher'")
	relay := testenv.StartRelay(t, db.Primary.Addr)
	w := watch(t, lagOf(probe.Postgres, strings.Replace(db.Primary.URLFor("watcher"), db.Primary.Addr, relay.Addr, 1), db.Standby.URLFor("watcher")))
	w.neverHealthy(`run GRANT pg_monitor TO "watcher"`)
	db.Primary.Exec("GRANT pg_monitor TO watcher")
	w.caughtUp()

	// The usual query now says that the standby is over the threshold.
	db.Standby.Await("SELECT now() - pg_last_xact_replay_timestamp() > '2 s'")
	w.caughtUp()
	db.Standby.Exec("SELECT pg_wal_replay_pause()")
	db.Standby.Await("SELECT pg_get_wal_replay_pause_state() = 'paused'")
	db.Primary.Exec("INSERT INTO t VALUES (1)")
	v := w.await(Exceeded, db.Standby.Addr)
	var usual float64
	if err := db.Standby.DB.QueryRow("SELECT extract(epoch FROM now() - pg_last_xact_replay_timestamp())").Scan(&usual); err != nil || v.Value > usual-2 {
		t.Errorf("lag %v counts the idle time, as the usual query's %v does (%v)", v.Value, usual, err)
	}
	db.Standby.Exec("SELECT pg_wal_replay_resume()")
	w.caughtUp()

	relay.Hold(testenv.ToServer)
	w.await(Unknown, relay.Addr, "no answer")
	relay.Restore()
	w.caughtUp()

	// Standbys are taken to use the primary's port, which cannot hold on one machine.
	o := discovering(lagOf(probe.Postgres, db.Primary.URL))
	g := o.Groups["replicas"]
	g.Discover.Port = port(db.Standby.Addr)
	o.Groups["replicas"] = g
	found := watch(t, o)
	found.caughtUp()

	db.Standby.Exec("ALTER SYSTEM SET primary_conninfo = ''", "SELECT pg_reload_conf()")
	db.Primary.Exec("INSERT INTO t VALUES (2)")
	w.await(Unknown, db.Standby.Addr, "not streaming")
	found.await(Unknown, db.Standby.Addr, "not streaming")
	watch(t, lagOf(probe.Postgres, "", db.Primary.URL)).neverHealthy("not a replica")
}

func port(addr string) (n int) {
	_, text, _ := net.SplitHostPort(addr)
	_, _ = fmt.Sscan(text, &n)
	return n
}

func TestPostgresLoad(t *testing.T) {
	t.Parallel()
	db := testenv.StartPostgres(t)
	db.Primary.Exec("CREATE TABLE beat AS SELECT now() - interval '100.5 s' AS ts", "CREATE USER watcher")
	watch(t, loadOf(probe.Postgres, db.Primary.URL, Signal{Measure: Running})).await(Exceeded)
	watch(t, loadOf(probe.Postgres, db.Primary.URLFor("watcher"), Signal{Measure: Running, Max: 99})).neverHealthy("GRANT pg_monitor")
	watch(t, loadOf(probe.Postgres, db.Primary.URL, Signal{Measure: Query, Query: "SELECT NULL::int"})).neverHealthy("NULL")

	w := watch(t, loadOf(probe.Postgres, db.Primary.URLFor("watcher"), Signal{Measure: Heartbeat, Heartbeat: probe.Heartbeat{Table: "beat"}, Max: 100}))
	_, grant, _ := strings.Cut(w.await(Unknown, "run GRANT").Reason(), "run ")
	db.Primary.Exec(grant)
	w.await(Exceeded)
}

func TestRedisLag(t *testing.T) {
	t.Parallel()
	primary := testenv.StartRedis(t)
	replica := testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: primary})
	w := watch(t, discovering(lagOf(probe.Redis, primary.URL())))
	w.caughtUp()

	replica.Do("CLIENT", "PAUSE", "600000", "WRITE")
	primary.Do("SET", "k", "v")
	w.await(Exceeded, replica.Addr)
	late := watch(t, lagOf(probe.Redis, primary.URL(), replica.URL()))
	if v := late.until("an answer", func(v Verdict) bool { return v.Outcome != Unknown }); v.Outcome != Exceeded {
		t.Errorf("a node that started late says %+v", v)
	}
	replica.Do("CLIENT", "UNPAUSE")
	w.caughtUp()

	replica.Freeze()
	w.await(Unknown, replica.Addr)
	replica.Resume()
	w.caughtUp()

	watch(t, loadOf(probe.Redis, primary.URL(), Signal{Measure: Query, Query: "used_memory", Max: 1000})).await(Exceeded)
	watch(t, loadOf(probe.Redis, primary.URL(), Signal{Measure: Query, Query: "nope"})).neverHealthy(`no field "nope"`)
	primary.Do("ACL", "SETUSER", "watcher", "on", ">secret")
	watch(t, loadOf(probe.Redis, "redis://watcher:secret@"+primary.Addr, Signal{Measure: Query, Query: "used_memory"})).neverHealthy("ACL SETUSER watcher +info")
	watch(t, lagOf(probe.Redis, "", primary.URL())).neverHealthy("not a replica")

	primary.Kill()
	w.await(Unknown, primary.Addr)
	watch(t, lagOf(probe.Redis, "", replica.URL())).await(Unknown, replica.Addr, "link to the primary is down")
}

func TestPrometheus(t *testing.T) {
	t.Parallel()
	var cpu atomic.Int64
	exporter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		fmt.Fprintf(w, "cpu{core=\"0\"} 1\ncpu{core=\"1\"} %d\n", cpu.Load())
	}))
	defer exporter.Close()
	instance := strings.TrimPrefix(exporter.URL, "http://")
	server := testenv.StartPrometheus(t, instance)
	query := func(query string) watched {
		s := Signal{Name: "cpu", Measure: Prometheus, Group: OnPrimary, Prometheus: parse(server.URL), Query: query, Max: 80, Interval: 2 * tick}
		return watch(t, StoreOptions{Type: probe.MySQL, Signals: []Signal{s}})
	}
	w := query("cpu")
	for text, cause := range map[string]string{"nope": "no series", "cpu{": "parse error", "0/0": "not a number", "cpu[1m]": "instant vector"} {
		query(text).neverHealthy(cause)
	}
	query("40 + 41").await(Exceeded, "is 81")
	w.await(OK)
	cpu.Store(95)
	w.await(Exceeded, "cpu on "+instance+" is 95")
	exporter.Close()
	w.await(Unknown, "no series")
	server.Kill()
	w.await(Unknown, "refused")
}

func TestReplicasFollowHAProxy(t *testing.T) {
	t.Parallel()
	primary := testenv.StartRedis(t)
	replica, dead := testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: primary}), testenv.Addr(t)
	proxy := testenv.StartHAProxy(t, "readers", replica.Addr+" "+replica.Addr, dead+" "+dead)
	var status atomic.Int64
	status.Store(http.StatusServiceUnavailable)
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) }))
	defer page.Close()

	start := func(pool string, ignore Ignore) watched {
		o := lagOf(probe.Redis, primary.URL())
		o.Ignore = ignore
		o.Groups["replicas"] = Group{Login: o.Primary, Discover: inventory.Options{HAProxy: &inventory.HAProxy{URLs: []*url.URL{parse(proxy.URL)}, Pool: pool}}}
		return watch(t, o)
	}
	w := start("readers", Ignore{HTTPCheck: inventory.HTTPCheck{Port: port(page.Listener.Addr().String()), Path: "/ok"}})
	w.neverHealthy(dead)
	start("readers", Ignore{Hosts: []string{dead[3:]}}).caughtUp()
	start("readers", Ignore{Hosts: []string{"127."}}).neverHealthy("no hosts")
	start("writers", Ignore{}).neverHealthy(`no pool "writers"`)

	proxy.Do("disable server readers/" + dead)
	w.caughtUp()
	proxy.Kill()
	testenv.Eventually(t, "a warning", func() error {
		if s := w.Status()[0].Signals[0]; !strings.Contains(s.Warning, "HAProxy at") || len(s.Hosts) != 1 {
			return fmt.Errorf("%+v", s)
		}
		return nil
	})
	w.caughtUp()
	start("readers", Ignore{}).neverHealthy("no hosts", "HAProxy at", "refused")

	status.Store(http.StatusNotFound)
	w.await(Unknown, "no hosts")
}
