package proxytest

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

// maxStale is for tests of the bound itself. They sleep that long after a
// write, so a slow machine can only make them easier.
const maxStale = 300 * time.Millisecond

var shortLived = settings{"hot.max_stale": maxStale.String()}

var allStale = settings{"hot.stale": []string{"*"}}

func TestReadsAreCachedUntilAnyoneWrites(t *testing.T) {
	t.Parallel()
	onEveryBackend(t, func(t *testing.T, b backend) {
		c, redis := startNode(t, b.settings).dial(), b.home(2)
		for _, step := range []struct{ read, empty, write, full string }{
			{"GET {a}k", "(nil)", "SET {a}k v", "v"},
			{"MGET {a}k {a}j", "[v (nil)]", "SET {a}j w", "[v w]"},
			{"HGETALL {a}h", "[]", "HSET {a}h f v", "[f v]"},
			{"ZRANGE {a}z 0 -1 WITHSCORES", "[]", "ZADD {a}z 2 m", "[m 2]"},
			{"SMEMBERS {a}s", "[]", "SADD {a}s m", "[m]"},
			{"LLEN {a}l", "0", "RPUSH {a}l x", "1"},
		} {
			c.warm(redis, step.read, step.empty)
			redis.Do(split(step.write)...)
			c.want(step.read, step.full)
			c.warm(redis, step.read, step.full)
		}
		redis.Do("FLUSHALL")
		c.want("LLEN {a}l", "0")
	})
}

func TestWhatMustNotBeCached(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t, settings{"hot.strict": []string{"lock:*"}, "hot.exclude": []string{"own:*"}})
	c := n.dial()
	c.want("MSET k v lock:1 v own:1 v", "OK")
	c.warm(redis, "GET k", "v")
	for _, read := range []string{"GET lock:1", "MGET lock:1 lock:1", "GET own:1", "TTL k", "TOUCH k", "SRANDMEMBER s", "XREAD STREAMS x 0"} {
		for range 5 {
			if c.fromCache(redis, read, "*") {
				t.Errorf("%s did not reach Redis", read)
			}
		}
	}
	before := redis.Calls("get")
	c.send("MULTI", "GET k", "EXEC", "WATCH k", "GET k")
	c.expect("OK", "QUEUED", "[v]", "OK", "v")
	if got := redis.Calls("get") - before; got != 2 {
		t.Errorf("%d of 2 reads in a transaction reached Redis", got)
	}
}

func TestInvalidationDuringAFill(t *testing.T) {
	t.Parallel()
	n, relay, redis := startRelayed(t)
	c, witness := n.dial(), n.dial()
	witness.want("HELLO 3", "[server *") // so that it shares no link with c
	c.want("SET k old", "OK")
	witness.warm(redis, "STRLEN k", "3")

	relay.HoldReplyTo("GET")
	c.send("GET k")
	await(t, "the fill to be on its way back", func() bool { return relay.Holding(testenv.ToClient) })
	redis.Do("SET", "k", "newer")
	witness.warm(redis, "STRLEN k", "5")
	relay.Restore()
	c.expect("old")
	c.want("GET k", "newer")
	c.warm(redis, "GET k", "newer")
}

func TestLostTrackingConnection(t *testing.T) {
	t.Parallel()
	t.Run("killed", func(t *testing.T) {
		t.Parallel()
		n, redis := startProxy(t)
		c := n.dial()
		for i := range 3 {
			c.warm(redis, "EXISTS k"+strconv.Itoa(i), "0")
			redis.Do("CLIENT", "KILL", "TYPE", "normal")
			redis.Do("SET", "k"+strconv.Itoa(i), "2")
			c.wantOnceServed("EXISTS k"+strconv.Itoa(i), "1")
		}
	})
	t.Run("silent", func(t *testing.T) {
		t.Parallel()
		n, relay, redis := startRelayed(t, impatient)
		c := n.dial()
		redis.Do("SET", "k", "1")
		c.warm(redis, "GET k", "1")
		relay.Blackhole()
		redis.Do("SET", "k", "2")
		c.wantOnceServed("GET k", "2")
	})
}

func TestUnannouncedChangeShowsWithinMaxStale(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t, shortLived)
	c := n.dial()
	c.want("SET k 1", "OK")
	c.warm(redis, "GET k", "1")
	redis.Do("SWAPDB", "0", "1") // for which Redis sends no invalidation
	for start := time.Now(); time.Since(start) < maxStale; {
		c.do("GET k")
	}
	c.want("GET k", "(nil)")
}

func TestNothingIsServedPastItsTTL(t *testing.T) {
	t.Parallel()
	// Among many keys with a TTL, Redis is seconds late to expire one and say so. Here it never does.
	redis := testenv.StartRedis(t, testenv.RedisOptions{Args: []string{"--enable-debug-command", "yes"}})
	redis.Do("DEBUG", "SET-ACTIVE-EXPIRE", "0")
	c := startNode(t, testenv.Shards(redis.URL())).dial()
	c.want("SET other v", "OK")
	for _, read := range [][3]string{{"GET k", "v", "(nil)"}, {"MGET other k", "[v v]", "[v (nil)]"}, {"STRLEN k", "1", "0"}} {
		for ttl, cached := 200*time.Millisecond, false; !cached; ttl *= 2 {
			if ttl > testenv.Patience {
				t.Fatalf("%s is never cached", read[0])
			}
			c.want(fmt.Sprint("SET k v PX ", ttl.Milliseconds()), "OK")
			expired := time.Now().Add(ttl + 2*time.Millisecond)
			for !cached && time.Now().Before(expired) {
				cached = c.fromCache(redis, read[0], read[1])
			}
			time.Sleep(time.Until(expired))
			c.want(read[0], read[2])
		}
	}
}

func TestWriteThroughAnotherNode(t *testing.T) {
	t.Parallel()
	first, redis := startProxy(t)
	reader, writer := first.dial(), startNode(t, testenv.Shards(redis.URL())).dial()
	writer.want("SET k v", "OK")
	reader.warm(redis, "GET k", "v")
	writer.want("DEL k", "1")
	reader.want("GET k", "(nil)")
}

func TestCacheHitDoesNotOvertakeAnEarlierRead(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t, settings{"hot.exclude": []string{"flag"}})
	for name, addr := range map[string]string{"through the node": n.Addr, "straight to Redis": redis.Addr} {
		t.Run(name, func(t *testing.T) {
			reader, writer := dial(t, n.Addr), dial(t, addr)
			reader.want("MSET data 0 flag 0", "OK")
			reader.warm(redis, "GET data", "0")
			const last = 500
			var wg sync.WaitGroup
			defer wg.Wait()
			wg.Go(func() {
				for i := 1; i <= 2*last; i++ {
					if _, err := writer.Do("SET", []string{"flag", "data"}[i%2], strconv.Itoa((i+1)/2)); err != nil {
						t.Error(err)
						return
					}
				}
			})
			for flag := 0; flag < last && !t.Failed(); {
				reader.send("GET flag", "GET data")
				flag = number(t, reader.receive())
				if data := number(t, reader.receive()); data < flag {
					t.Fatalf("flag %d came with data %d", flag, data)
				}
			}
		})
	}
}

func number(t *testing.T, reply testenv.Reply) int {
	t.Helper()
	n, err := strconv.Atoi(reply.Text)
	must(t, err)
	return n
}

func TestStrictReadsNeverJoinOneAlreadySent(t *testing.T) {
	t.Parallel()
	n, relay, redis := startRelayed(t, settings{"hot.strict": []string{"lock:*"}})
	early, late := n.dial(), n.dial()
	early.want("SET lock:1 old", "OK")
	early.want("GET lock:1", "old")
	relay.HoldReplyTo("GET")
	early.send("GET lock:1")
	await(t, "the first reply to be on its way", func() bool { return relay.Holding(testenv.ToClient) })
	redis.Do("SET", "lock:1", "new")
	late.send("GET lock:1")
	time.Sleep(50 * time.Millisecond) // gives it the chance to go wrong
	relay.Restore()
	early.expect("old")
	late.expect("new")
}

func TestNothingCachedOutlivesItsPrimary(t *testing.T) {
	t.Parallel()
	t.Run(onCluster, func(t *testing.T) {
		t.Parallel()
		cluster := testenv.StartCluster(t)
		c, slot := startNode(t, cluster.Settings()).dial(), cluster.Slot("k")
		for i, change := range []func(){
			func() {},
			func() { cluster.MoveSlot(slot, (cluster.Owner(slot)+1)%3, nil) },
			func() { cluster.Failover(cluster.Owner(slot)) },
			func() { cluster.Crash(cluster.Owner(slot), nil) },
		} {
			// A cached miss is the hard case: moving its slot touches no key.
			key := fmt.Sprint("{k}", i)
			c.warm(cluster.Primaries[cluster.Owner(slot)], "GET "+key, "(nil)")
			change()
			cluster.Primaries[cluster.Owner(slot)].Do("SET", key, "v")
			c.wantOnceServed("GET "+key, "v")
		}
	})
	t.Run(onSentinel, func(t *testing.T) {
		t.Parallel()
		sentinel := testenv.StartSentinel(t)
		c := startNode(t, sentinel.Settings()).dial()
		c.want("SET k old", "OK")
		c.warm(sentinel.Primary, "GET k", "old")
		// The old primary stays up and untouched, so it has nothing to announce.
		sentinel.Replica.Do("CONFIG", "SET", "repl-diskless-sync-delay", "3600")
		sentinel.Failover(nil)
		sentinel.Primary.Do("SET", "k", "new")
		c.warm(sentinel.Primary, "GET k", "new")
		c.want("SET k newer", "OK")
		if got := sentinel.Primary.Do("GET", "k"); got.Text != "newer" {
			t.Errorf("the new primary has %v", got)
		}
	})
}

func TestManagedRedis(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t, testenv.RedisOptions{Args: []string{"--rename-command", "CONFIG", ""}})
	redis.Do("ACL", "SETUSER", "default", "-client|kill", "-client|tracking", "-client|caching")
	relay := testenv.StartRelay(t, redis.Addr)
	n := startNode(t, testenv.Shards("redis://"+relay.Addr), shortLived, allStale)
	c := n.dial()

	c.want("SET k 1", "OK")
	c.warm(redis, "GET k", "1")
	c.want("INCR k", "2")
	c.want("GET k", "2")
	c.warm(redis, "GET k", "2")
	redis.Do("SET", "k", "3")
	time.Sleep(maxStale)
	c.want("GET k", "3")

	relay.DropReplyTo("APPEND")
	c.want("APPEND k 0", anError)
	c.until("SET other 1", "OK")
	c.warm(redis, "GET k", "30")

	for _, forbidden := range []string{"CLIENT TRACKING", "CLIENT KILL"} {
		if said := strings.Count(n.Output(), forbidden); said != 1 {
			t.Errorf("the log mentions %s %d times", forbidden, said)
		}
	}
}
