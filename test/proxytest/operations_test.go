package proxytest

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

func (n *node) api() *heatsink.Client {
	n.t.Helper()
	api, err := heatsink.NewClient(n.URL, heatsink.Options{})
	must(n.t, err)
	return api
}

func (n *node) intervene(kind, target string) (id string) {
	n.t.Helper()
	made, err := n.api().Intervene(n.t.Context(), heatsink.InterventionRequest{Kind: kind, Target: target})
	must(n.t, err)
	return made.ID
}

// passesThrough reports whether several reads of a key all reach redis.
func (c *client) passesThrough(redis *testenv.Redis, key string) bool {
	c.t.Helper()
	for range 5 {
		if c.fromCache(redis, "GET "+key, "*") {
			return false
		}
	}
	return true
}

// counting is a traffic step that fails unless each increment is applied once.
func counting(c *client) func() error {
	total := 0
	return func() error {
		total++
		if reply, err := c.Do("INCR", "count"); err != nil || reply.Text != strconv.Itoa(total) {
			return fmt.Errorf("increment %d gave %v, %w", total, reply, err)
		}
		return nil
	}
}

func TestRolloutUnderTraffic(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t, settings{"hot.mode": "observe"})
	c, traffic := n.dial(), startTraffic(t, counting(n.dial()))
	reload := func(hot settings) {
		n.Configure(configuration(testenv.Shards(redis.URL()), hot))
		n.Signal(syscall.SIGHUP)
	}
	untouched := func(key, why string) {
		t.Helper()
		if traffic.await(20); !c.passesThrough(redis, key) {
			t.Fatalf("%s is cached %s", key, why)
		}
	}
	c.want("MSET link:1 v user:1 v", "OK")
	untouched("link:1", "while observing")

	reload(settings{"hot.allow": []string{"link:*"}})
	c.warm(redis, "GET link:1", "v")
	untouched("user:1", "outside the allowlist")

	reload(settings{"hot.mode": "nonsense"})
	await(t, "the bad file to be reported", func() bool { return strings.Contains(n.Output(), "hot.mode") })
	c.warm(redis, "GET link:1", "v")

	for _, kind := range []string{"exclude", "bypass"} {
		id := n.intervene(kind, map[string]string{"exclude": "link:*"}[kind])
		untouched("link:1", "despite "+kind)
		c.want("SET link:1 "+kind, "OK")
		_, err := n.api().Undo(t.Context(), id)
		must(t, err)
		c.want("GET link:1", kind)
		c.warm(redis, "GET link:1", kind)
	}

	reload(settings{"hot.threshold": "1000000/s"})
	await(t, "the key to cool", func() bool { return c.passesThrough(redis, "link:1") })
	n.intervene("pin", "user:1")
	c.warm(redis, "GET user:1", "v")
	traffic.await(20)
}

func TestDrainAnswersWhatIsInFlight(t *testing.T) {
	t.Parallel()
	n, relay, redis := startRelayed(t, settings{"drain": settings{"timeout": "50s"}})
	c, idle := n.dial(), n.dial()
	idle.want("PING", "PONG")
	c.want("INCRBY n 0", "0")
	relay.Hold(testenv.ToClient)
	c.send("INCR n")
	await(t, "the write to run", func() bool { return redis.Do("GET", "n").Text == "1" })

	n.Signal(syscall.SIGTERM)
	if reply, err := idle.Receive(); err == nil {
		t.Errorf("an idle client got %v", reply)
	}
	relay.Restore()
	c.expect("1")
	if status := n.Stop(0); status != 0 {
		t.Errorf("exit status %d", status)
	}
}

func TestAddingAShardMovesNoKey(t *testing.T) {
	t.Parallel()
	b := startBackend(t, threeShards)
	n := startNode(t, testenv.Shards(b.home(0).URL(), b.home(1).URL()))
	n.dial().want("MSET {b}k 0 {c}k 1 {a}k 2", "OK")
	n.Configure(configuration(b.settings))
	n.Restart()
	n.dial().want("MGET {b}k {c}k {a}k", "[0 1 2]")
}

func TestTwoNodesOutliveEachOtherAndEtcd(t *testing.T) {
	t.Parallel()
	redis, etcd := testenv.StartRedis(t), testenv.StartEtcd(t, nil)
	start := func(name string) *node {
		return startNode(t, testenv.Shards(redis.URL()), settings{"etcd": []string{etcd.URL}, "node": name})
	}
	steady, unlucky := start("steady"), start("unlucky")
	traffic := startTraffic(t, counting(steady.dial()))
	excludes := func(n *node, keys ...string) {
		t.Helper()
		c := n.dial()
		c.warm(redis, "GET free", "(nil)")
		for _, key := range keys {
			await(t, key+" to be excluded", func() bool { return c.passesThrough(redis, key) })
		}
		traffic.await(20)
	}

	unlucky.intervene("exclude", "first")
	unlucky.Kill()
	excludes(steady, "first")
	steady.intervene("exclude", "second")
	excludes(steady, "first", "second")

	etcd.Kill()
	excludes(steady, "first", "second")
	unlucky.Restart()
	excludes(unlucky, "first")

	etcd.Restart()
	excludes(unlucky, "first", "second")
	testenv.Eventually(t, "etcd to take an intervention", func() error {
		_, err := unlucky.api().Intervene(t.Context(), heatsink.InterventionRequest{Kind: "exclude", Target: "third"})
		return err
	})
	excludes(steady, "first", "second", "third")
}
