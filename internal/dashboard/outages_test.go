package dashboard_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

func meetOutages(t *testing.T, chromium, binary string) {
	etcd, shard, store := testenv.StartEtcd(t, nil), testenv.StartRedis(t), testenv.StartRedis(t)
	well := testenv.StartRedis(t)
	stores := testenv.Settings{"zebra": storeOn(store)}
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		stores[name] = storeOn(well)
	}
	start := func(name string) *testenv.Node {
		return testenv.StartNode(t, binary, testenv.Settings{
			"node": name, "etcd": []string{etcd.URL},
			"redis": testenv.Shards(well.URL(), shard.URL()), "stores": stores,
		})
	}
	node, peer := start("one"), start("two")
	b := openBrowser(t, chromium, node.URL)
	calm := func() {
		t.Helper()
		b.visit("overview")
		b.sees("#verdict", "Nothing is wrong", "through 2 nodes")
	}
	// The times are for people to read: a loaded machine may take any time.
	after := func(what string, cause func(), selector, text string) {
		t.Helper()
		began := time.Now()
		cause()
		b.sees(selector, text)
		t.Logf("%s showed after %.1f s", what, time.Since(began).Seconds())
	}
	everywhere := func(text string) {
		t.Helper()
		for _, view := range views() {
			b.visit(view)
			b.sees("#notes", text)
		}
	}

	calm()
	b.visit("incidents")
	after("a frozen node", node.Freeze, "#connection", "What you see is from")
	node.Resume()
	calm()

	b.visit("incidents")
	after("a dead peer", peer.Kill, "#notes", "node two has stopped reporting")
	everywhere("These figures are partial: node two has stopped reporting")
	peer.Restart()
	calm()

	b.visit("tenants")
	after("a dead etcd", etcd.Kill, "#notes", "These figures are partial")
	everywhere("These figures are partial")
	b.snap("no-etcd")
	etcd.Restart()
	calm()

	peer.Stop(syscall.SIGTERM)
	b.sees("#verdict", "Nothing is wrong", "through 1 node;")

	after("a dead shard", shard.Kill, "#verdict h1", "Shard b is down")
	b.sees("#heat", "down")
	after("a dead store", store.Kill, "#verdict h1", "Shard b is down; store zebra cannot be read")
	b.sees("#briefs", "zebra")
	b.snap("outage")
}
