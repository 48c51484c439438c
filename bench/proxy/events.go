package main

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/testenv"
)

// twoNodes starts two nodes that share an etcd and a Redis.
func (b *bench) twoNodes(redis *testenv.Redis, hot testenv.Settings) [2]subject {
	etcd := testenv.StartEtcd(b, nil)
	var nodes [2]subject
	for i := range nodes {
		nodes[i] = b.heatsink(testenv.Settings{"etcd": []string{etcd.URL}, "node": fmt.Sprint("node", i), "hot": hot}, redis)
	}
	return nodes
}

// timeUntil returns how long it takes for done, called without a pause, to be true.
func (b *bench) timeUntil(what string, done func() bool) time.Duration {
	start := time.Now()
	for !done() {
		if time.Since(start) > testenv.Patience {
			b.Fatalf("gave up waiting for %s", what)
		}
	}
	return time.Since(start)
}

// cached reports whether any of a few reads of key is answered without Redis.
func (b *bench) cached(conn *testenv.RedisConn, redis *testenv.Redis, key string) bool {
	const reads = 10
	before := redis.Calls("get")
	for range reads {
		b.do(conn, "GET", key)
	}
	return redis.Calls("get")-before < reads
}

func stampede(b *bench) {
	redis := testenv.StartRedis(b)
	nodes := b.twoNodes(redis, testenv.Settings{"lease": []string{"page:*"}})
	direct := b.loadsOnExpiry(redis, redis.Addr, redis.Addr)
	fmt.Printf("  straight to Redis: %v loads from the database\n", direct)
	var worst float64
	for range b.repeats {
		worst = max(worst, b.loadsOnExpiry(redis, nodes[0].addr, nodes[1].addr))
	}
	b.atMost("loads from the database, worst run", worst, 1)
}

// loadsOnExpiry has 1,000 callers read a key until they see the value that
// replaces it after it expires. A caller that misses takes 50 ms to load that.
func (b *bench) loadsOnExpiry(redis *testenv.Redis, addrs ...string) float64 {
	conns := make([]*testenv.RedisConn, 1000)
	for i := range conns {
		conns[i] = testenv.DialRedis(b, addrs[i%len(addrs)])
		defer conns[i].Close()
		b.do(conns[i], "PING")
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
	b.check(callers.Wait())
	return float64(loads.Load())
}

func bypassWrite(b *bench) {
	redis := testenv.StartRedis(b)
	reader, writer := testenv.DialRedis(b, b.heatsink(nil, redis).addr), redis.Dial()
	redis.Do("SET", "k", "0")
	b.timeUntil("the key to be cached", func() bool { return b.cached(reader, redis, "k") })

	var delays []time.Duration
	before, reads := redis.Calls("get"), 0
	for start := time.Now(); time.Since(start) < time.Duration(b.repeats)*b.duration; {
		value := strconv.Itoa(len(delays) + 1)
		b.do(writer, "SET", "k", value)
		delays = append(delays, b.timeUntil("the new value", func() bool { reads++; return b.do(reader, "GET", "k").Text == value }))
		for range 20 { // so that the next write finds the key in the cache
			reads++
			b.do(reader, "GET", "k")
		}
	}
	fmt.Printf("  %d writes; %.2f of the reads between them reached Redis; p50 %.3f ms\n",
		len(delays), float64(redis.Calls("get")-before)/float64(reads), milliseconds(quantile(delays, 0.5)))
	b.atMost("ms until visible, p99", milliseconds(quantile(delays, 0.99)), 5)
}

func failover(b *bench) {
	type start func(b *bench) (redis testenv.Settings, crash func(onPromotion func()))
	for _, backend := range []struct {
		name  string
		start start
	}{
		{"Cluster", func(b *bench) (testenv.Settings, func(func())) {
			c := testenv.StartCluster(b)
			return c.Settings(), func(onPromotion func()) { c.Crash(c.Owner(c.Slot("n")), onPromotion) }
		}},
		{"Sentinel", func(b *bench) (testenv.Settings, func(func())) {
			s := testenv.StartSentinel(b)
			return s.Settings(), s.Crash
		}},
	} {
		var worst time.Duration
		for range b.repeats {
			ok := b.scoped(func(b *bench) {
				redis, crash := backend.start(b)
				conn := testenv.DialRedis(b, b.heatsink(testenv.Settings{"redis": redis}).addr)
				b.do(conn, "INCR", "n")
				crash(func() {
					worst = max(worst, b.timeUntil("a write to succeed", func() bool {
						reply, err := conn.Do("INCR", "n")
						b.check(err)
						return !reply.IsError()
					}))
				})
			})
			if !ok {
				b.Fatalf("no failover on %s", backend.name)
			}
		}
		b.atMost("ms until a write succeeds, worst run, "+backend.name, milliseconds(worst), 1000)
	}
}

func intervention(b *bench) {
	redis := testenv.StartRedis(b)
	nodes := b.twoNodes(redis, testenv.Settings{})
	api, err := heatsink.NewClient(nodes[0].node.URL, heatsink.Options{})
	b.check(err)
	conn, ctx := testenv.DialRedis(b, nodes[1].addr), context.Background()
	redis.Do("SET", "k", "v")

	var worst time.Duration
	for range 10 * b.repeats {
		b.timeUntil("the key to be cached", func() bool { return b.cached(conn, redis, "k") })
		start := time.Now()
		made, err := api.Intervene(ctx, heatsink.InterventionRequest{Kind: "exclude", Target: "k"})
		b.check(err)
		b.timeUntil("the exclusion", func() bool { return !b.cached(conn, redis, "k") })
		worst = max(worst, time.Since(start))
		_, err = api.Undo(ctx, made.ID)
		b.check(err)
	}
	b.atMost("ms until the other node stops caching, worst run", milliseconds(worst), 1000)
}
