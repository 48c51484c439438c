package main

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/bench/internal/rig"
	"github.com/heatsink/heatsink/test/testenv"
)

// twoNodes starts two nodes that share an etcd and a Redis.
func twoNodes(b *rig.Bench, redis *testenv.Redis, hot testenv.Settings) [2]rig.Subject {
	etcd := testenv.StartEtcd(b, nil)
	var nodes [2]rig.Subject
	for i := range nodes {
		config := testenv.Settings{"etcd": []string{etcd.URL}, "node": fmt.Sprint("node", i), "hot": hot}
		nodes[i] = b.Heatsink(config, redis)
	}
	return nodes
}

// timeUntil returns how long it takes for done, called without a pause, to be true.
func timeUntil(b *rig.Bench, what string, done func() bool) time.Duration {
	start := time.Now()
	for !done() {
		if time.Since(start) > testenv.Patience {
			b.Fatalf("gave up waiting for %s", what)
		}
	}
	return time.Since(start)
}

// cached reports whether any of a few reads of key is answered without Redis.
func cached(b *rig.Bench, conn *testenv.RedisConn, redis *testenv.Redis, key string) bool {
	const reads = 10
	before := redis.Calls("get")
	for range reads {
		b.Do(conn, "GET", key)
	}
	return redis.Calls("get")-before < reads
}

func stampede(b *rig.Bench) {
	redis := testenv.StartRedis(b)
	nodes := twoNodes(b, redis, testenv.Settings{"lease": []string{"page:*"}})
	direct := loadsOnExpiry(b, redis, redis.Addr, redis.Addr)
	fmt.Printf("  straight to Redis: %v loads from the database\n", direct)
	var worst float64
	for range b.Repeats {
		worst = max(worst, loadsOnExpiry(b, redis, nodes[0].Addr, nodes[1].Addr))
	}
	b.AtMost("loads from the database, worst run", worst, 1)
}

// loadsOnExpiry has 1,000 callers read a key until they see the value that
// replaces it after it expires. A caller that misses takes 50 ms to load that.
func loadsOnExpiry(b *rig.Bench, redis *testenv.Redis, addrs ...string) float64 {
	conns := make([]*testenv.RedisConn, 1000)
	for i := range conns {
		conns[i] = testenv.DialRedis(b, addrs[i%len(addrs)])
		defer conns[i].Close()
		b.Do(conns[i], "PING")
	}
	page := fmt.Sprint("page:", time.Now().UnixNano())
	redis.Do("SET", page, "old", "PX", "500")

	var loads atomic.Int64
	var callers errgroup.Group
	for _, conn := range conns {
		callers.Go(func() error {
			for {
				reply, err := conn.Do("GET", page)
				switch {
				case err != nil || reply.Text == "new":
					return err
				case reply.IsError():
					return fmt.Errorf("GET: %v", reply)
				case reply.Null:
					loads.Add(1)
					time.Sleep(50 * time.Millisecond)
					_, err = conn.Do("SET", page, "new")
					return err
				}
			}
		})
	}
	b.Check(callers.Wait())
	return float64(loads.Load())
}

func bypassWrite(b *rig.Bench) {
	redis := testenv.StartRedis(b)
	b.AtMost("share of first reads that are stale", staleShare(b, b.Heatsink(nil, redis), redis), 0)
	for _, node := range released(b, redis) {
		staleShare(b, node, redis)
	}
}

// staleShare writes a cached key straight to Redis, and reads it through the node at once.
func staleShare(b *rig.Bench, node rig.Subject, redis *testenv.Redis) float64 {
	reader, writer := testenv.DialRedis(b, node.Addr), redis.Dial()
	redis.Do("SET", "k", "0")
	timeUntil(b, "the key to be cached", func() bool { return cached(b, reader, redis, "k") })

	const between = 20 // reads, so that the next write finds the key in the cache
	before, writes, stale := redis.Calls("get"), 0, 0
	for start := time.Now(); time.Since(start) < time.Duration(b.Repeats)*b.Duration; {
		writes++
		b.Do(writer, "SET", "k", strconv.Itoa(writes))
		if b.Do(reader, "GET", "k").Text != strconv.Itoa(writes) {
			stale++
		}
		for range between {
			b.Do(reader, "GET", "k")
		}
	}
	fmt.Printf("  %s: %d stale reads after %d writes; %.2f of all reads reached Redis\n",
		node.Name, stale, writes, float64(redis.Calls("get")-before)/float64(writes*(between+1)))
	return float64(stale) / float64(writes)
}

func failover(b *rig.Bench) {
	type start func(b *rig.Bench) (redis testenv.Settings, crash func(onPromotion func()))
	for _, backend := range []struct {
		name  string
		start start
	}{
		{"Cluster", func(b *rig.Bench) (testenv.Settings, func(func())) {
			c := testenv.StartCluster(b)
			return c.Settings(), func(onPromotion func()) { c.Crash(c.Owner(c.Slot("n")), onPromotion) }
		}},
		{"Sentinel", func(b *rig.Bench) (testenv.Settings, func(func())) {
			s := testenv.StartSentinel(b)
			return s.Settings(), s.Crash
		}},
	} {
		var worst time.Duration
		for range b.Repeats {
			ok := b.Scoped(func(b *rig.Bench) {
				redis, crash := backend.start(b)
				conn := testenv.DialRedis(b, b.Heatsink(testenv.Settings{"redis": redis}).Addr)
				b.Do(conn, "INCR", "n")
				crash(func() {
					worst = max(worst, timeUntil(b, "a write to succeed", func() bool {
						reply, err := conn.Do("INCR", "n")
						b.Check(err)
						return !reply.IsError()
					}))
				})
			})
			if !ok {
				b.Fatalf("no failover on %s", backend.name)
			}
		}
		b.AtMost("ms until a write succeeds, worst run, "+backend.name, rig.Milliseconds(worst), 1000)
	}
}

func intervention(b *rig.Bench) {
	redis := testenv.StartRedis(b)
	nodes := twoNodes(b, redis, testenv.Settings{})
	api, err := heatsink.NewClient(nodes[0].Node.URL, heatsink.Options{})
	b.Check(err)
	conn, ctx := testenv.DialRedis(b, nodes[1].Addr), context.Background()
	redis.Do("SET", "k", "v")

	var worst time.Duration
	for range 10 * b.Repeats {
		timeUntil(b, "the key to be cached", func() bool { return cached(b, conn, redis, "k") })
		start := time.Now()
		made, err := api.Intervene(ctx, heatsink.InterventionRequest{Kind: "exclude", Target: "k"})
		b.Check(err)
		timeUntil(b, "the exclusion", func() bool { return !cached(b, conn, redis, "k") })
		worst = max(worst, time.Since(start))
		_, err = api.Undo(ctx, made.ID)
		b.Check(err)
	}
	b.AtMost("ms until the other node stops caching, worst run", rig.Milliseconds(worst), 1000)
}
