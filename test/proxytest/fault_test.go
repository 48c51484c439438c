package proxytest

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// impatient is for tests that wait for a timeout. On a slow machine any other
// command of theirs may time out too, so they repeat those.
var impatient = settings{"redis.timeout": "300ms"}

func TestRepliesAreNotMixedUpByAStall(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t, impatient, settings{"hot.threshold": "1000000/s"})
	redis.Do("SET", "string", "mine")
	redis.Do("RPUSH", "list", "also", "mine")

	var wg sync.WaitGroup
	var served, failed [2]atomic.Int64
	var stop atomic.Bool
	defer wg.Wait()
	defer stop.Store(true)
	for i, loop := range [][2]string{{"GET string", "mine"}, {"LRANGE list 0 -1", "[also mine]"}} {
		c := n.dial()
		wg.Go(func() {
			for !stop.Load() {
				switch reply, err := c.Do(split(loop[0])...); {
				case err == nil && reply.IsError():
					failed[i].Add(1)
				case err == nil && matches(reply, loop[1]):
					served[i].Add(1)
				default:
					t.Errorf("%s: %v, %v", loop[0], reply, err)
					return
				}
			}
		})
	}
	awaitMore := func(what string, counts *[2]atomic.Int64, more int64) {
		a, b := counts[0].Load()+more, counts[1].Load()+more
		await(t, what, func() bool { return t.Failed() || counts[0].Load() >= a && counts[1].Load() >= b })
	}
	for range 2 {
		awaitMore("replies", &served, 100)
		redis.Freeze()
		awaitMore("timeouts", &failed, 1)
		redis.Resume()
	}
	awaitMore("replies", &served, 100)
}

func TestWriteToACutOffShardFails(t *testing.T) {
	t.Parallel()
	n, relay, _ := startRelayed(t, impatient)
	c := n.dial()
	c.until("SET k 1", "OK")
	relay.Refuse()
	c.want("SET k 2", anError)
	relay.Restore()
	c.wantOnceServed("GET k", "1")
	c.until("SET k 3", "OK")
	c.wantOnceServed("GET k", "3")
}

func TestFrozenShardGivesErrorsNotNulls(t *testing.T) {
	t.Parallel()
	b := startBackend(t, threeShards)
	c := startNode(t, b.settings, impatient).dial()
	c.until("MSET {b}k 0 {c}k 1", "OK")
	b.home(0).Freeze()
	for _, command := range []string{"GET {b}k", "MGET {c}k {b}k", "EXISTS {c}k {b}k", "INCR {b}n", "DBSIZE"} {
		c.want(command, anError)
	}
	c.wantOnceServed("GET {c}k", "1")
	b.home(0).Resume()
	c.wantOnceServed("MGET {c}k {b}k", "[1 0]")
}

func TestOtherShardsServeWhileOneIsFrozenOrDead(t *testing.T) {
	t.Parallel()
	b := startBackend(t, threeShards)
	n := startNode(t, b.settings)
	stuck, other := n.dial(), n.dial()
	stuck.want("MSET {b}k 0 {c}k 1 {a}k 2", "OK")

	b.home(0).Freeze()
	stuck.send("INCR {c}k", "INCR {b}k", "GET {a}k")
	other.until("GET {c}k", "2")
	other.want("INCR {a}n", "1")
	b.home(0).Resume()
	stuck.expect("2", "1", "2")

	b.home(0).Kill()
	other.want("MGET {c}k {a}k", "[2 2]")
	other.want("INCR {c}k", "3")
	if reply := other.do("GET {b}never"); !reply.IsError() {
		t.Errorf("a dead shard's key gives %v", reply)
	}
}

func TestIdleBackendRestarts(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t)
	c := n.dial()
	c.want("SET k 1", "OK")
	c.warm(redis, "GET k", "1")
	redis.Restart()
	c.want("GET other", "(nil)")
	c.want("GET k", "(nil)")
	c.want("INCR k", "1")
}

func TestWriteWithALostReplyIsNotSentAgain(t *testing.T) {
	t.Parallel()
	n, relay, redis := startRelayed(t)
	c := n.dial()
	c.want("SET n 0", "OK")
	for i, commands := range [][]string{
		{"INCR n"}, {"EVAL 'return redis.call(\"INCR\", KEYS[1])' 1 n"}, {"MULTI", "INCR n", "EXEC"},
	} {
		c.warm(redis, "GET n", fmt.Sprint(i))
		relay.DropReplyTo([]string{"INCR", "EVAL", "EXEC"}[i])
		c.send(commands...)
		var reply testenv.Reply
		var err error
		for range commands {
			reply, err = c.Receive()
		}
		if err == nil && !reply.IsError() {
			t.Fatalf("%q gave %v", commands, reply)
		}
		c = n.dial()
		c.until("SET fence 1", "OK")
		c.want("GET n", fmt.Sprint(i+1))
	}
}

func TestTimedOutWriteDoesNotOvertakeALaterOne(t *testing.T) {
	t.Parallel()
	t.Run("waiting in Redis", func(t *testing.T) {
		t.Parallel()
		n, redis := startProxy(t, impatient)
		c := n.dial()
		c.until("SET k 0", "OK")
		redis.Freeze()
		c.send("SET padding "+strings.Repeat("x", 60<<10), "SET k 1")
		c.expect(anError, anError)
		c.send("SET k 2")
		redis.Resume()
		if c.receive().IsError() {
			c.until("SET k 2", "OK")
		}
		for range 20 { // Each is a turn in which Redis could read more of the old link.
			if got := redis.Do("GET", "k"); got.Text != "2" {
				t.Fatalf("k is %v", got)
			}
		}
	})
	t.Run("waiting in the network", func(t *testing.T) {
		t.Parallel()
		n, relay, redis := startRelayed(t, impatient)
		c := n.dial()
		c.until("SET k 0", "OK")
		relay.HoldOpen(testenv.ToServer)
		c.want("SET k 1", anError)
		c.until("SET k 2", "OK")
		relay.Restore()
		await(t, "the old write to be let go", func() bool { return !relay.Holding(testenv.ToServer) })
		for range 20 {
			if got := redis.Do("GET", "k"); got.Text != "2" {
				t.Fatalf("k is %v", got)
			}
		}
	})
}

func TestFencedShardDoesNotHoldUpAnothersPartOfAPipeline(t *testing.T) {
	t.Parallel()
	sick, well := testenv.StartRedis(t), testenv.StartRedis(t)
	relay := testenv.StartRelay(t, sick.Addr)
	n := startNode(t, testenv.Shards("redis://"+relay.Addr, well.URL()))
	c := n.dial()
	c.want("MSET {b}k 0 {a}k 0", "OK")
	sick.Freeze() // It cannot confirm that the lost link is dead.
	relay.Hold(testenv.ToServer)
	c.send("INCR {b}k")
	await(t, "the write to leave", func() bool { return relay.Holding(testenv.ToServer) })
	relay.Cut()
	c.expect(anError)

	c.send("SET {b}k 5", "INCR {a}k")
	await(t, "the healthy shard to get its write", func() bool { return well.Do("GET", "{a}k").String() == "1" })
	relay.Restore()
	sick.Resume()
	c.expect("OK", "1")
}
