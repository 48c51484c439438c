package proxytest

import (
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

// longStall is longer than any bound that a node sets on its own work.
const longStall = 2500 * time.Millisecond

func TestNoElementIsLostInAStall(t *testing.T) {
	t.Parallel()
	for name, stall := range map[string]func(*node, *testenv.Redis) (resume func()){
		"Redis is frozen": func(_ *node, redis *testenv.Redis) func() {
			redis.Freeze()
			return redis.Resume
		},
		"Redis is paused": func(_ *node, redis *testenv.Redis) func() {
			redis.Do("CLIENT", "PAUSE", "60000", "WRITE")
			return func() { redis.Do("CLIENT", "UNPAUSE") }
		},
		"the node is frozen": func(n *node, _ *testenv.Redis) func() {
			n.Freeze()
			return n.Resume
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const clients, each = 25, 40
			n, redis := startProxy(t)
			redis.Do("EVAL", "for i = 1, ARGV[1] do redis.call('LPUSH', 'q', i) end", "0", fmt.Sprint(clients*each))
			var all []*client
			for range clients {
				all = append(all, n.dial())
			}
			popped := map[string]bool{}
			for turn := range each {
				var resume func()
				for i, c := range all {
					if turn == each/2 && i == clients/2 {
						resume = stall(n, redis)
					}
					c.send("RPOP q")
				}
				if resume != nil {
					time.Sleep(longStall)
					resume()
				}
				for _, c := range all {
					reply := c.receive()
					if reply.IsError() || reply.Null {
						t.Fatalf("RPOP gave %v", reply)
					}
					popped[reply.Text] = true
				}
			}
			if len(popped) != clients*each {
				t.Errorf("the clients got %d elements of %d", len(popped), clients*each)
			}
		})
	}
}

func TestFrozenNodeDoesNotBlameRedis(t *testing.T) {
	t.Parallel()
	n, relay, _ := startRelayed(t, settings{"redis.timeout": "3s"})
	c := n.dial()
	c.want("RPUSH q job", "1")
	relay.HoldReplyTo("RPOP")
	c.send("RPOP q")
	await(t, "Redis to answer", func() bool { return relay.Holding(testenv.ToClient) })
	n.Freeze()
	relay.Restore()
	time.Sleep(3500 * time.Millisecond)
	n.Resume()
	c.expect("job")
}

func TestFrozenShardIsShownAsDown(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t)
	const up = `heatsink_shard_up{shard="a"}`
	redis.Freeze()
	await(t, "the shard to be down", func() bool { return n.Metric(up) == 0 })
	redis.Resume()
	await(t, "the shard to be up", func() bool { return n.Metric(up) == 1 })
}

func awaitHeld(t *testing.T, redis *testenv.Redis, clients int) {
	t.Helper()
	await(t, fmt.Sprint("Redis to hold ", clients, " connections"), func() bool {
		return redis.Do("INFO", "clients").Field("blocked_clients") == fmt.Sprint(clients)
	})
}

func TestReadsPassWritesThatArePaused(t *testing.T) {
	t.Parallel()
	reads := map[string]string{
		"GET k": "1", "GET cold": "(nil)", "MGET k {b}k": "[1 (nil)]", "PING": "PONG", "SELECT 0": "OK",
		"EVAL_RO 'return 7' 1 k": "7", "HELLO 3": "[server *", "SET k": "(error) ERR wrong number *",
	}
	onEveryBackend(t, func(t *testing.T, b backend) {
		n := startNode(t, b.settings)
		writer, reader := n.dial(), n.dial()
		writer.want("SET k 1", "OK")
		for _, write := range [][]string{
			{"SET k 1"}, {"PFCOUNT {k}h"}, {"EVAL 'return 1' 1 k"}, {"MULTI", "SET k 1", "EXEC"},
			{"SET {k}x 1", "GET k", "GET cold"},
		} {
			for _, redis := range b.primaries {
				redis.Do("CLIENT", "PAUSE", "600000", "WRITE")
			}
			writer.send(write...)
			await(t, "Redis to hold the write", func() bool {
				return slices.ContainsFunc(b.primaries, func(redis *testenv.Redis) bool {
					return redis.Do("INFO", "clients").Field("blocked_clients") != "0"
				})
			})
			for read, want := range reads {
				n.dial().want(read, want)
			}
			reader.send("MULTI", "GET k", "EXEC")
			reader.expect("OK", "QUEUED", "[1]")
			for _, redis := range b.primaries {
				redis.Do("CLIENT", "UNPAUSE")
			}
			for range write {
				if reply := writer.receive(); reply.IsError() {
					t.Fatalf("%q gave %v", write, reply)
				}
			}
		}
	})
}

func TestReadsPassAWriteThatFailoverHolds(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t)
	replica := testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: redis})
	writer := n.dial()
	replica.Freeze()
	writer.want("SET k 1", "OK")
	writer.want("FAILOVER", "OK")
	writer.send("SET k 2", "GET k")
	awaitHeld(t, redis, 1)
	n.dial().want("GET k", "1")
	n.dial().want("FAILOVER ABORT", "OK")
	writer.expect("OK", "2")
}

func TestWaitIsAnsweredWhileWritesArePaused(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t)
	replica := testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: redis})
	c := n.dial()
	c.want("SET k 1", "OK")
	c.want("CLIENT PAUSE 600000 WRITE", "OK")
	c.want("WAIT 1 0", "1")
	c.want("CLIENT UNPAUSE", "OK")
	replica.Freeze()
	c.want("SET k 2", "OK")
	c.want("CLIENT PAUSE 600000 WRITE", "OK")
	c.want("WAIT 1 100", "0")
}

func TestMissIsAnsweredWhileItsLeaseIsPaused(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t, settings{"hot.lease": []string{"*"}})
	redis.Do("CLIENT", "PAUSE", "600000", "WRITE")
	n.dial().want("GET k", "(nil)")
}

func TestLateWriteCannotLandWhereKillIsForbidden(t *testing.T) {
	t.Parallel()
	n, relay, redis := startRelayed(t, impatient)
	redis.Do("ACL", "SETUSER", "default", "-client|kill")
	c := n.dial()
	c.until("SET k 0", "OK")
	relay.HoldOpen(testenv.ToServer)
	for began := time.Now(); time.Since(began) < 7*time.Second; {
		c.want("SET k 1", anError)
	}
	c.wantOnceServed("GET k", "0")
	relay.Restore()
	c.until("SET k 2", "OK")
	c.wantOnceServed("GET k", "2")
}

func TestRefusedSumKeepsItsPlaceInAPipeline(t *testing.T) {
	t.Parallel()
	const overflow = "(error) ERR increment or decrement would overflow"
	top := fmt.Sprint(math.MaxInt64)
	for _, test := range []struct {
		last    string
		replies []string
		value   string
	}{
		{"GET n", []string{top, overflow, top}, top},
		{"SET n 0", []string{anError, anError, "OK"}, "0"},
	} {
		n, redis := startProxy(t)
		c := n.dial()
		await(t, "increments to be combined", func() bool {
			c.send("INCR n", "INCR n")
			c.expect("*", "*")
			return redis.Calls("incrby") > 0
		})
		redis.Do("SET", "n", fmt.Sprint(math.MaxInt64-1))
		c.send("INCR n", "INCR n", test.last)
		first := c.receive()
		if test.last == "SET n 0" && first.Text == top { // They went singly from the start.
			test.replies = []string{top, overflow, "OK"}
		}
		if !matches(first, test.replies[0]) {
			t.Errorf("before %s, INCR gave %v", test.last, first)
		}
		c.expect(test.replies[1:]...)
		c.want("GET n", test.value)
	}
}

func TestPausedCommandLeavesWithItsClient(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t)
	c := n.dial()
	c.want("RPUSH q job", "1")
	for _, pop := range []string{"RPOP q", "BRPOP q 0"} {
		redis.Do("CLIENT", "PAUSE", "600000", "WRITE")
		leaver := n.dial()
		leaver.send(pop)
		awaitHeld(t, redis, 1)
		must(t, leaver.Close())
		awaitHeld(t, redis, 0)
		awaitHeld(t, redis, 0) // CLIENT UNBLOCK lets go of a paused command only until the end of Redis's turn.
		redis.Do("CLIENT", "UNPAUSE")
		c.want("SET other 1", "OK")
		c.want("LLEN q", "1")
	}
}

func TestClientsThatGiveUpOnAFrozenShardLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	const each, size = 40, 256 << 10
	n, redis := startProxy(t)
	stays := n.dial()
	stays.want("SET hot 1", "OK")
	stays.warm(redis, "GET hot", "1")
	var leavers []*client
	for range 4 * each {
		leavers = append(leavers, n.dial())
		leavers[len(leavers)-1].want("PING", "PONG")
	}
	before := n.liveHeap()

	redis.Freeze()
	stays.send("INCR n")
	time.Sleep(time.Second) // What is sent before the link is late stays until Redis answers.
	for range each {
		leavers = append(leavers, n.dial()) // These wait to be signed in.
	}
	for i, c := range leavers {
		big := strings.Repeat("x", size)
		c.send([]string{"SET big " + big, "GET hot", "BRPOP q 0", "ECHO " + big, "PING"}[i/each])
		must(t, c.Close())
	}
	await(t, "the clients to be let go", func() bool { return n.Metric("heatsink_proxy_clients") == 1 })
	await(t, "their requests to be freed", func() bool { return n.liveHeap() < before+each*size/2 })
	redis.Resume()
	stays.expect("1")
	stays.want("RPUSH q job", "1")
	stays.want("LLEN q", "1")
}

func TestClientThatClosesItsHalfIsAnswered(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t)
	c := n.dial()
	c.want("PING", "PONG")
	redis.Freeze()
	c.send("INCR n", "GET n")
	must(t, c.Conn.(*net.TCPConn).CloseWrite())
	time.Sleep(time.Second)
	redis.Resume()
	c.expect("1", "1")
}

func TestDrainEndsWhileRedisIsFrozen(t *testing.T) {
	t.Parallel()
	b := startBackend(t, threeShards)
	n := startNode(t, b.settings, settings{"drain": settings{"timeout": "200ms"}})
	var clients []*client
	for range 5 {
		clients = append(clients, n.dial())
		clients[len(clients)-1].want("SET {b}k 1", "OK")
	}
	clients[0].warm(b.home(0), "GET {b}k", "1")
	for _, redis := range b.primaries {
		redis.Freeze()
	}
	for i, command := range []string{"GET {b}k", "INCR n", "BRPOP q 0", "SUBSCRIBE news", "CLIENT ID"} {
		clients[i].send(command)
	}
	if status := n.Stop(syscall.SIGTERM); status != 0 {
		t.Errorf("exit status %d", status)
	}
}

func TestLinkThatALoadBalancerHasLostIsReplaced(t *testing.T) {
	t.Parallel()
	n, relay, _ := startRelayed(t, uncached)
	writer, reader := n.dial(), n.dial()
	writer.want("SET k 1", "OK")
	reader.want("GET k", "1")
	relay.Blackhole()
	writer.send("SET k 2")
	reader.want("GET k", "1")
	writer.expect("(error) ERR heatsink: shard a lost its connection; the command may or may not have run")
	writer.want("SET k 3", "OK")
}

func TestFrozenPrimaryIsLeftAfterAFailover(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{onSentinel, onCluster} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			b := startBackend(t, kind)
			n := startNode(t, b.settings)
			writer, reader, worker := n.dial(), n.dial(), n.dial()
			writer.want("SET {b}k 1", "OK")
			writer.until("WAIT 1 100", "1")
			b.home(0).Freeze()
			writer.send("INCR {b}n")
			reader.send("GET {b}k")
			worker.send("BRPOP {b}q 0")
			if kind == onSentinel {
				b.sentinel.Failover(nil)
			} else {
				b.cluster.Replicas[0].Do("CLUSTER", "FAILOVER", "TAKEOVER")
			}
			reader.expect("1")
			writer.receive() // An error, unless the write had yet to leave.
			writer.until("RPUSH {b}q job", "1")
			if reply := worker.receive(); !reply.IsError() && reply.String() != "[{b}q job]" {
				t.Errorf("BRPOP gave %v", reply)
			}
		})
	}
}
