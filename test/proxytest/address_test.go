package proxytest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// demote makes a primary a replica that copies nothing, so that reading from it shows.
func demote(t *testing.T, redis *testenv.Redis) {
	t.Helper()
	redis.Do("REPLICAOF", "127.0.0.1", fmt.Sprint(testenv.Port(t)))
}

func TestAddressLeadsToANewPrimary(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(t *testing.T, c *client, next *testenv.Redis){
		"a write": func(_ *testing.T, c *client, _ *testenv.Redis) {
			c.want("INCR k", "3")
			c.want("GET k", "3")
		},
		"a script": func(_ *testing.T, c *client, _ *testenv.Redis) {
			c.want(`EVAL 'return redis.call("INCR", KEYS[1])' 1 k`, "3")
		},
		"a transaction": func(_ *testing.T, c *client, _ *testenv.Redis) {
			c.send("MULTI", "INCR k", "EXEC")
			c.expect("OK", "QUEUED", "[3]")
		},
		"a pipeline": func(t *testing.T, c *client, next *testenv.Redis) {
			// A write that the replica refused must not run after the read that it answered.
			c.send("INCR n", "STRLEN n")
			wrote, read := c.receive(), c.receive()
			if ran := next.Do("EXISTS", "n").Text == "1"; ran == wrote.IsError() || ran != (read.Text == "1") {
				t.Errorf("INCR gave %v and STRLEN %v; it ran: %v", wrote, read, ran)
			}
		},
		"a blocking pop": func(_ *testing.T, c *client, next *testenv.Redis) {
			next.Do("RPUSH", "q", "job")
			c.want("BRPOP q 0", "[q job]")
		},
		"only reads": func(_ *testing.T, c *client, next *testenv.Redis) {
			c.until("GET k", "2")
			next.Do("SET", "k", "3")
			c.want("GET k", "3")
		},
	} {
		for _, acl := range []string{"+@all", "-info"} {
			t.Run(name+" "+acl, func(t *testing.T) {
				t.Parallel()
				old, next := testenv.StartRedis(t), testenv.StartRedis(t)
				for _, redis := range []*testenv.Redis{old, next} {
					redis.Do("ACL", "SETUSER", "default", acl)
				}
				next.Do("SET", "k", "2")
				relay := testenv.StartRelay(t, old.Addr)
				c := startNode(t, testenv.Shards("redis://"+relay.Addr)).dial()
				c.want("SET k 1", "OK")
				c.want("EVAL 'return 1' 0", "1")
				c.want("BRPOP q 0.001", "(nil)")
				for range 5 { // The key is hot by then.
					c.want("GET k", "1")
				}
				relay.Point(next.Addr)
				demote(t, old)
				test(t, c, next)
			})
		}
	}
}

func TestBlockedPopFollowsItsAddress(t *testing.T) {
	t.Parallel()
	n, relay, old := startRelayed(t)
	next := testenv.StartRedis(t)
	worker := n.dial()
	worker.send("BRPOP q 0")
	awaitHeld(t, old, 1)
	relay.Point(next.Addr)
	demote(t, old)
	awaitHeld(t, next, 1)
	n.dial().want("RPUSH q job", "1")
	worker.expect("[q job]")
}

func TestAddressLeadsAwayFromAFrozenPrimary(t *testing.T) {
	t.Parallel()
	n, relay, old := startRelayed(t)
	next := testenv.StartRedis(t)
	next.Do("SET", "k", "2")
	c := n.dial()
	c.want("SET k 1", "OK")
	c.warm(old, "GET k", "1")
	old.Freeze()
	c.send("GET k")
	relay.Point(next.Addr)
	c.expect("2")
	c.want("SET k 3", "OK")

	// This time a link has reached the frozen server, and has not been signed in.
	next.Freeze()
	relay.Hold(testenv.ToServer)
	c.send("BRPOP q 0")
	await(t, "a new link to speak", func() bool { return relay.Holding(testenv.ToServer) })
	third := testenv.StartRedis(t)
	third.Do("RPUSH", "q", "job")
	relay.Point(third.Addr)
	relay.Restore()
	c.expect("[q job]")
}

func TestShardThatIsAReplicaKeepsItsLinks(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t)
	c, subscriber := n.dial(), n.dial()
	subscriber.want("SUBSCRIBE news", "[subscribe news 1]")
	c.want(`EVAL 'return redis.error_reply("READONLY " .. redis.call("INCR", "runs"))' 0`, "(error) READONLY 1")
	demote(t, redis)
	c.want("SET k 1", "(error) READONLY You can't write against a read only replica.")
	redis.Do("REPLICAOF", "NO", "ONE")
	c.want("GET runs", "1")
	c.want("PUBLISH news hello", "1")
	subscriber.expect("[message news hello]")
}

func TestNodeStartsWithEveryServerDown(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{oneShard, threeShards, onCluster, onSentinel} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			b := startBackend(t, kind)
			servers := b.primaries
			switch kind {
			case onCluster:
				servers = b.cluster.Nodes()
			case onSentinel:
				servers = b.sentinel.Sentinels
			}
			// A Cluster or Sentinels would fail over among themselves if they were restarted.
			stop, start := (*testenv.Redis).Freeze, (*testenv.Redis).Resume
			if kind == oneShard || kind == threeShards {
				stop, start = (*testenv.Redis).Kill, (*testenv.Redis).Restart
			}
			for _, redis := range servers {
				stop(redis)
			}
			c := startNode(t, b.settings).dial()
			if kind != onCluster {
				c.want("GET k", "(error) ERR heatsink: shard *")
			}
			for _, redis := range servers {
				start(redis)
			}
			c.until("MSET {b}k 0 {c}k 1 {a}k 2", "OK")
			for i, tag := range tags {
				if got := b.home(i).Do("GET", tag+"k"); got.Text != fmt.Sprint(i) {
					t.Errorf("%sk is %v on its shard", tag, got)
				}
			}
		})
	}
}

func TestWrongPasswordIsNamedWhenItsShardComesUp(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t, testenv.RedisOptions{Password: "right"})
	redis.Kill()
	n := startNode(t, testenv.Shards("redis://:wrong@"+redis.Addr))
	redis.Restart()
	await(t, "the log to name the mistake", func() bool {
		return strings.Contains(n.Output(), "refused the user or password in its URL")
	})
}
