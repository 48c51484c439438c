package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/feature/keys"
	"github.com/heatsink/heatsink/test/testenv"
)

// shardsYAML takes name, URL, name, URL.
func shardsYAML(pairs ...string) string {
	yaml := "redis:\n  timeout: 1m\n  shards:\n"
	for pair := range slices.Chunk(pairs, 2) {
		yaml += fmt.Sprintf("    %s: %s\n", pair[0], pair[1])
	}
	return yaml
}

// read gets a key so many times through the node, one at a time.
func (n *testNode) read(key string, times int) {
	n.t.Helper()
	conn := testenv.DialRedis(n.t, n.RedisAddr())
	defer conn.Close()
	for range times {
		if reply, err := conn.Do("GET", key); err != nil || reply.IsError() {
			n.t.Fatalf("GET: %v, %v", reply, err)
		}
	}
}

func (n *testNode) intervene(kind, target string) (id string) {
	n.t.Helper()
	made, err := n.client().Intervene(n.t.Context(), heatsink.InterventionRequest{Kind: kind, Target: target})
	if err != nil {
		n.t.Fatal(err)
	}
	return made.ID
}

func (n *testNode) top() heatsink.Top {
	n.t.Helper()
	top, err := n.client().Top(n.t.Context(), heatsink.TopOptions{})
	if err != nil {
		n.t.Fatal(err)
	}
	return top
}

// reaching returns how many of 20 reads of key reach Redis.
func (n *testNode) reaching(redis *testenv.Redis, key string) int {
	n.t.Helper()
	before := redis.Calls("get")
	n.read(key, 20)
	return redis.Calls("get") - before
}

func (n *testNode) awaitCached(redis *testenv.Redis, key string) {
	n.t.Helper()
	testenv.Eventually(n.t, "reads from the cache", func() error {
		if got := n.reaching(redis, key); got > 0 {
			return fmt.Errorf("%d reads reached Redis", got)
		}
		return nil
	})
}

func (n *testNode) wantPassed(redis *testenv.Redis, key string) {
	n.t.Helper()
	if got := n.reaching(redis, key); got != 20 {
		n.t.Errorf("%d of 20 reads of %q reached Redis", got, key)
	}
}

// awaitKey keeps reading key until top shows it as wanted.
func (n *testNode) awaitKey(key string, wanted func(heatsink.KeyLoad) bool) {
	n.t.Helper()
	testenv.Eventually(n.t, "top", func() error {
		n.read(key, 20)
		if top := n.top(); !slices.ContainsFunc(top.Keys, wanted) {
			return fmt.Errorf("keys: %+v", top.Keys)
		}
		return nil
	})
}

func TestPinExcludeAndBypass(t *testing.T) {
	t.Parallel()
	const key, shown = "link:\xff\n", `link:\xff\x0a`
	redis := testenv.StartRedis(t)
	n := startTestNode(t, shardsYAML("a", redis.URL())+"hot: {threshold: 1000000/s, max_stale: 1m}")
	n.wantPassed(redis, key)
	n.intervene("pin", shown)
	n.awaitCached(redis, key)
	n.awaitKey(key, func(k heatsink.KeyLoad) bool {
		return k.Key == shown && k.Saved > 0 && slices.Equal(k.Actions, []string{"cached", "pinned"})
	})
	for kind, target := range map[string]string{"exclude": "link:*", "bypass": ""} {
		id := n.intervene(kind, target)
		n.wantPassed(redis, key)
		if _, err := n.client().Undo(t.Context(), id); err != nil {
			t.Fatal(err)
		}
		n.awaitCached(redis, key)
	}
	if metrics := n.request("GET /metrics", "").body; strings.Contains(metrics, "link:") || !strings.Contains(metrics, `heatsink_interventions{kind="pin"} 1`) {
		t.Errorf("metrics:\n%s", metrics)
	}
}

func TestRollout(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	yaml := shardsYAML("a", redis.URL()) + "hot:\n  threshold: 1/s\n  max_stale: 1m\n"
	n := startTestNode(t, yaml+"  mode: observe")
	n.awaitKey("page:1", func(k heatsink.KeyLoad) bool { return k.Hot && k.WouldSave > 0 && k.Saved == 0 })
	n.wantPassed(redis, "page:1")

	n.reload(yaml + "  allow: ['page:*']")
	n.awaitCached(redis, "page:1")
	n.wantPassed(redis, "user:1")

	n.reload(yaml)
	n.awaitCached(redis, "user:1")
	n.reload(yaml + "  mode: observe")
	n.wantPassed(redis, "user:1")
}

func TestSlotMapIsKept(t *testing.T) {
	t.Parallel()
	a, b, c, dir := testenv.StartRedis(t).URL(), testenv.StartRedis(t).URL(), testenv.StartRedis(t).URL(), t.TempDir()
	slots := func(pairs ...string) string {
		n, err := tryTestNode(t, dir, shardsYAML(pairs...))
		if err != nil {
			return err.Error()
		}
		defer n.stop()
		list, err := n.client().Shards(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		var got string
		for _, s := range list.Shards {
			got += fmt.Sprintf("%s=%d ", s.Name, s.Slots)
		}
		return got
	}
	// A first start that reaches no shard must not fix the placement.
	wantText(t, slots("typo", testenv.Addr(t)), "typo=16384")
	wantText(t, slots("b", b, "c", c), "b=8192 c=8192")
	wantText(t, slots("c", c, "a", a, "b", b), "a=0 b=8192 c=8192")
	wantText(t, slots("a", a, "b", b), "differ from the slot map", `"c"`)
	wantText(t, slots("b", c, "c", b), "holds the keys of shard c, but is given as shard b")
	wantText(t, slots("b", b, "c", c), "b=8192 c=8192")

	moved, err := tryTestNode(t, dir, shardsYAML("b", a, "c", c))
	if err != nil {
		t.Fatal(err)
	}
	wantText(t, moved.top().Nodes[0].Notices, "shard b is at "+strings.TrimPrefix(a, "redis://"))
}

func TestNodeWithOtherShardsIsRefused(t *testing.T) {
	t.Parallel()
	a, b, etcd := testenv.StartRedis(t).URL(), testenv.StartRedis(t).URL(), "etcd: ["+testenv.StartEtcd(t, nil).URL+"]\n"
	startTestNode(t, etcd+shardsYAML("a", a, "b", b))
	_, err := tryTestNode(t, t.TempDir(), etcd+shardsYAML("a", a))
	wantText(t, err, "differ from the slot map stored in etcd")

	_, err = tryTestNode(t, t.TempDir(), shardsYAML("a", a))
	wantText(t, err, "differ from the slot map that shard a keeps")

	alone := startTestNode(t, shardsYAML("a", testenv.StartRedis(t).URL()))
	alone.stop()
	_, err = tryTestNode(t, alone.dir, etcd+shardsYAML("a", a, "b", b))
	wantText(t, err, "brings a different slot-map")
}

// The fixture was written by the first release. It must never be regenerated.
func TestStateOfFormat1Opens(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if err := os.CopyFS(filepath.Join(dir, "data"), os.DirFS("testdata/state-v1")); err != nil {
		t.Fatal(err)
	}
	a, b, c := testenv.StartRedis(t), testenv.StartRedis(t), testenv.StartRedis(t)
	n, err := tryTestNode(t, dir, shardsYAML("a", a.URL(), "b", b.URL(), "c", c.URL()))
	if err != nil {
		t.Fatal(err)
	}
	n.wantPassed(b, "foo") // slot 12182, which a new map would give to c
	active, err := n.client().Active(t.Context())
	history, err2 := n.client().History(t.Context())
	if err := errors.Join(err, err2); err != nil || len(active) != 2 || len(history) != 4 {
		t.Fatalf("%v: %v, %v", err, active, history)
	}
	wantText(t, active, `pin link:\xff map[] ana launch`, "exclude session:*")
	wantText(t, history[0], "undone bo", "bypass")
	n.awaitCached(a, "link:\xff")

	// The first move starts from that map too.
	b.Do("SET", "foo", "kept")
	move, err := n.client().StartMove(t.Context(), heatsink.MoveRequest{Kind: "rebalance", Drain: []string{"b"}})
	if err != nil || move.Keys != 1 {
		t.Fatalf("%v: %+v", err, move)
	}
	testenv.Eventually(t, "the move to end", func() error {
		if move, err = n.client().Move(t.Context(), move.ID); err == nil && move.State != "done" {
			return fmt.Errorf("it is %+v", move)
		}
		return err
	})
	if old, moved := b.Do("GET", "foo"), c.Do("GET", "foo"); !old.Null || moved.Text != "kept" {
		t.Errorf("the old shard has %v, and the new one %v", old, moved)
	}
}

func TestKeyHotOnlyInSum(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	etcd := "etcd: [" + testenv.StartEtcd(t, nil).URL + "]\n"
	n := startTestNode(t, etcd+shardsYAML("a", redis.URL())+"hot: {threshold: 1000000/s, max_stale: 1m}")
	n.wantPassed(redis, "spread")

	// Two more nodes, each below the threshold. Only their reports can be held at a rate on a busy machine.
	testenv.Eventually(t, "the key to be cached", func() error {
		for _, id := range []string{"x", "y"} {
			load := heat.Summary{Keys: []heat.KeyLoad{{Key: "spread", Shard: "a", Load: heat.Load{Reads: 600_000}}}}
			report := fleet.Packed[keys.Report]{Value: keys.Report{Load: load}}
			if _, err := state.NewInbox[any](n.env.State, "keys", 1).Post(t.Context(), id, report, fleet.MaxAge); err != nil {
				return err
			}
		}
		if got := n.reaching(redis, "spread"); got > 0 {
			return fmt.Errorf("%d reads reached Redis", got)
		}
		return nil
	})
}

func TestTopShowsTheFleet(t *testing.T) {
	t.Parallel()
	yaml := "etcd: [" + testenv.StartEtcd(t, nil).URL + "]\n" + shardsYAML("a", testenv.StartRedis(t).URL())
	one, two := startTestNode(t, yaml+"node: one"), startTestNode(t, yaml+"node: two")
	testenv.Eventually(t, "the other node's key", func() error {
		two.read("theirs", 5)
		if top := one.top(); len(top.Nodes) != 2 || len(top.Keys) != 1 || top.Keys[0].Key != "theirs" || top.Nodes[1].Reads == 0 {
			return fmt.Errorf("%+v", top)
		}
		return nil
	})
	two.stop()
	testenv.Eventually(t, "the node to leave", func() error {
		if top := one.top(); len(top.Nodes) != 1 {
			return fmt.Errorf("%+v", top.Nodes)
		}
		return nil
	})
}

func TestTLSOnEverySideAndNoSecretShown(t *testing.T) {
	t.Parallel()
	const password = "hunter2"
	certs := testenv.NewCerts(t)
	redis := testenv.StartRedis(t, testenv.RedisOptions{Password: password, TLS: certs})
	yaml := func(redisCA string) string {
		pair := fmt.Sprintf("cert: %q, key: %q", certs.CertFile, certs.KeyFile)
		return shardsYAML("a", redis.URL()) + fmt.Sprintf("token: %s\ntls:\n  listen: {%s}\n  redis: {%s, ca: %q}\n  etcd: {%s, ca: %q}\n",
			testToken, pair, pair, redisCA, pair, certs.CAFile)
	}
	etcd := "etcd: [" + testenv.StartEtcd(t, certs).URL + "]\n"
	_, err := tryTestNode(t, t.TempDir(), etcd+yaml(testenv.NewCerts(t).CAFile))
	wantText(t, err, redis.Addr, "unknown authority")

	n := startTestNode(t, etcd+yaml(certs.CAFile))
	raw, dialErr := tls.Dial("tcp", n.RedisAddr(), certs.ClientConfig())
	if dialErr != nil {
		t.Fatal(dialErr)
	}
	defer raw.Close()
	conn := testenv.NewRedisConn(raw)
	for _, step := range [][]string{{"NOAUTH", "GET", "k"}, {"OK", "AUTH", password}, {"OK", "SET", "k", "v"}} {
		reply, _ := conn.Do(step[1:]...)
		wantText(t, reply, step[0])
	}

	redis.Kill()
	reply, _ := conn.Do("GET", "k")
	shown := fmt.Sprint(err, reply)
	for _, path := range []string{"/v1/top", "/v1/shards", "/metrics"} {
		shown += n.request("GET "+path, "", "Authorization", "Bearer "+testToken).body
	}
	wantText(t, shown, `"addr":"`+redis.Addr)
	if shown += n.logs.String(); strings.Contains(shown, password) || strings.Contains(shown, testToken) {
		t.Errorf("a secret is in:\n%s", shown)
	}
}
