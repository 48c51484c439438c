package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
	"github.com/heatsink/heatsink/throttle"
)

func TestThrottleWaitsForAStore(t *testing.T) {
	yaml, set := dialStore(t, true)
	set("3")
	n := startTestNode(t, yaml)
	n.awaitStatus("/check-read/app/mysql/main/1", 429)

	var first throttle.Verdict
	err := throttle.New(n.client(), throttle.Request{App: "naïve app", Store: "main"}, throttle.Options{
		Timeout: testenv.Patience,
		OnWait: func(v throttle.Verdict) {
			if first.Reason == "" {
				first = v
				wantText(t, n.request("GET /metrics", "").body,
					`heatsink_throttle_signal_value{signal="delay",store="main"} 3`,
					`heatsink_throttle_checks_total{app="naïve app",outcome="exceeded",store="main"} 1`)
				set("0")
			}
		},
	}).Wait(t.Context())
	if want := (throttle.Verdict{Reason: "delay on db1 is 3, over 1", Signal: "delay", Host: "db1", Value: 3, Threshold: 1, Wait: time.Second}); err != nil || first != want {
		t.Errorf("got %+v, %v", first, err)
	}

	for req, cause := range map[throttle.Request]string{{App: "a", Store: "mian"}: `no store "mian"`, {App: "a/b", Store: "main"}: "no /"} {
		err := throttle.New(n.client(), req, throttle.Options{FailOpen: true, Timeout: testenv.Patience}).Wait(t.Context())
		if _, fromServer := errors.AsType[*heatsink.Error](err); !fromServer || !errors.Is(err, throttle.ErrRejected) {
			t.Errorf("%+v: %v", req, err)
		}
		wantText(t, err, cause)
	}

	if !n.reload("") {
		t.Fatal("not reloaded")
	}
	n.transcript(checkMain + " 404 has none configured")
	n.stop()
	ctx, cancel := context.WithCancel(t.Context())
	err = throttle.New(n.client(), throttle.Request{App: "a", Store: "main"}, throttle.Options{OnWait: func(throttle.Verdict) { cancel() }}).Wait(ctx)
	wantText(t, err, "cannot reach", "canceled")
}

func TestADenyReachesEveryNodeAndOutlivesThem(t *testing.T) {
	yaml, _ := dialStore(t, false)
	etcd := testenv.StartEtcd(t, nil)
	yaml += fmt.Sprintf("etcd: [%s]", etcd.URL)
	a, b := startTestNode(t, yaml), startTestNode(t, yaml)
	a.awaitStatus("/throttle-app/app/ttl/10/ratio/0.999", 200)
	b.awaitStatus(checkMain, 417)
	before := b.request("GET /throttled-apps", "").body
	wantText(t, before, `"Ratio":0.999`)

	a.stop()
	b.stop()
	etcd.Restart()
	for _, dir := range []string{a.dir, t.TempDir()} {
		n, err := tryTestNode(t, dir, yaml)
		if err != nil {
			t.Fatal(err)
		}
		testenv.Eventually(t, "the same rule", func() error {
			if after := n.request("GET /throttled-apps", "").body; after != before {
				return fmt.Errorf("%s, was %s", after, before)
			}
			return nil
		})
		n.awaitStatus(checkMain, 417)
	}
}

// The bounds here hold on any machine; the simulation and the benchmark have tight ones.
func TestTwoNodesPaceRealReplication(t *testing.T) {
	const capacity = 20
	db := testenv.StartMariaDB(t, testenv.MySQLOptions{Replicas: 1, Args: []string{"--log-warnings=0"}})
	db.Primary.Exec("CREATE TABLE work (id INT PRIMARY KEY, n INT)", "INSERT INTO work SELECT seq, 0 FROM seq_0_to_7")
	db.Sync()
	yaml := fmt.Sprintf(`
etcd: [%s]
stores:
  main: {primary: %q, replicas: [%q], timeout: 1m}
`, testenv.StartEtcd(t, nil).URL, db.Primary.URL, db.Replicas[0].Addr)
	nodes := []*testNode{startTestNode(t, yaml), startTestNode(t, yaml)}

	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	var written [2]atomic.Int64
	for id := range 8 {
		// Six workers of one app use the first node, and two of another the second.
		app := id / 6
		gate := throttle.New(nodes[app].client(), throttle.Request{App: fmt.Sprint("app", app), Store: "main"}, throttle.Options{})
		wg.Go(func() {
			for gate.Wait(ctx) == nil {
				if _, err := db.Primary.DB.Exec("UPDATE work SET n = n + 1 + SLEEP(?) WHERE id = ?", 1.0/capacity, id); err != nil {
					t.Error(err)
					return
				}
				written[app].Add(1)
			}
		})
	}

	// apply waits for the replica to apply n more, and returns its largest backlog meanwhile.
	var applied int64
	apply := func(n int64) (backlog int64) {
		goal := applied + n
		testenv.Eventually(t, "work to be applied", func() error {
			committed := written[0].Load() + written[1].Load()
			if err := db.Replicas[0].DB.QueryRow("SELECT SUM(n) FROM work").Scan(&applied); err != nil {
				return err
			}
			if backlog = max(backlog, committed-applied); applied < goal {
				return fmt.Errorf("%d of %d", applied, goal)
			}
			return nil
		})
		return backlog
	}
	for apply(capacity) > capacity || applied < 6*capacity {
		if applied > 60*capacity {
			t.Fatal("the first flood never cleared")
		}
	}
	before := [2]int64{written[0].Load(), written[1].Load()}
	backlog := apply(10 * capacity)
	many, few := written[0].Load()-before[0], written[1].Load()-before[1]
	t.Logf("largest backlog %d; shares %d and %d", backlog, many, few)
	if backlog > 4*capacity || max(many, few) > 2*min(many, few) {
		t.Error("want under four seconds of backlog, where on/off leaves eight, and like shares")
	}
	testenv.Eventually(t, "one node to show both apps", func() error {
		stores, err := nodes[0].client().Stores(ctx)
		if err == nil && (len(stores[0].Apps) != 2 || stores[0].State != "paced") {
			err = fmt.Errorf("%+v", stores)
		}
		return err
	})
}

func TestGroupsAndSignalsFromTheConfiguration(t *testing.T) {
	db := testenv.StartMariaDB(t, testenv.MySQLOptions{Replicas: 2})
	api, reports := db.Replicas[0], db.Replicas[1]
	n := startTestNode(t, fmt.Sprintf(`
stores:
  main:
    primary: %s
    timeout: 1m
    groups:
      api: {replicas: [%q], max_lag: 2m}
      reports: {discover: {from: primary}, max_lag: 5m}
    signals:
      running: {measure: running, max: 1000, on: api}
      undo: {measure: undo_backlog, max: 1000000}
      port: {query: SELECT @@port, max: 0}
    apps:
      web: {signals: [lag.api, running, undo]}
      export: {signals: [lag.reports]}
      purge: {group: api}
`, db.Primary.URL, api.Addr))
	n.awaitStatus("/check/web/mysql/main", 200)
	n.awaitStatus("/check/export/mysql/main", 200)
	reports.Exec("STOP SLAVE")
	n.awaitStatus("/check-read/export/mysql/main/0", 500)
	n.awaitStatus("/check/purge/mysql/main", 429)
	n.transcript(`
		/check/web/mysql/main     200 "Threshold":120,
		/check/export/mysql/main  500 "Threshold":300,.*lag.reports on ` + reports.Addr + `
		/check/purge/mysql/main   429 port on ` + db.Primary.Addr + `
		/check/other/mysql/main   500`)
}
