package proxytest

import (
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/heatsink/heatsink/test/testenv"
)

// TestClientLibraries runs each with its default settings.
func TestClientLibraries(t *testing.T) {
	t.Parallel()
	onEveryBackend(t, func(t *testing.T, b backend) {
		n := startNode(t, b.settings)
		run := func(name string, test func(t *testing.T)) {
			n.dial().want("FLUSHALL", "OK")
			t.Run(name, test)
		}
		// The library's own three seconds are too few for a slow machine.
		run("go-redis", func(t *testing.T) {
			useGoRedis(t, goredis.NewClient(&goredis.Options{Addr: n.Addr, ReadTimeout: testenv.Patience}))
		})
		run("rueidis", func(t *testing.T) { useRueidis(t, n) })
		run("redis-py", func(t *testing.T) { useRedisPy(t, n, "Redis") })
		run("redis-cli", func(t *testing.T) { useRedisCLI(t, n) })
		if b.cluster != nil {
			run("go-redis cluster client", func(t *testing.T) {
				useGoRedis(t, goredis.NewClusterClient(&goredis.ClusterOptions{Addrs: []string{n.Addr}, ReadTimeout: testenv.Patience}))
			})
			run("redis-py cluster client", func(t *testing.T) { useRedisPy(t, n, "RedisCluster") })
		}
	})
}

// gives returns a check of a library's result and error.
func gives(t *testing.T, want string) func(any, error) {
	return func(got any, err error) {
		t.Helper()
		if err != nil || fmt.Sprint(got) != want {
			t.Errorf("got %v, %v; want %s", got, err, want)
		}
	}
}

func useGoRedis(t *testing.T, rdb goredis.UniversalClient) {
	defer rdb.Close()
	ctx := t.Context()
	gives(t, "OK")(rdb.MSet(ctx, "{a}k", "1", "{b}k", "2").Result())
	gives(t, "[1 <nil> 2]")(rdb.MGet(ctx, "{a}k", "nothing", "{b}k").Result())
	gives(t, "1")(rdb.ZAdd(ctx, "z", goredis.Z{Score: 1.5, Member: "m"}).Result())
	for range 3 {
		gives(t, "[{1.5 m}]")(rdb.ZRangeWithScores(ctx, "z", 0, -1).Result())
	}
	gives(t, "[incr {a}k: 2 get {b}k: 2]")(rdb.Pipelined(ctx, func(p goredis.Pipeliner) error {
		p.Incr(ctx, "{a}k")
		p.Get(ctx, "{b}k")
		return nil
	}))
	must(t, rdb.Watch(ctx, func(tx *goredis.Tx) error {
		_, err := tx.TxPipelined(ctx, func(p goredis.Pipeliner) error { return p.Set(ctx, "{a}k", tx.Get(ctx, "{a}k").Val()+"0", 0).Err() })
		return err
	}, "{a}k"))
	gives(t, "21")(goredis.NewScript("return redis.call('INCR', KEYS[1])").Run(ctx, rdb, []string{"{a}k"}).Result())
	gives(t, "1")(rdb.RPush(ctx, "q", "job").Result())
	gives(t, "[q job]")(rdb.BLPop(ctx, 0, "q").Result())

	subscription := rdb.Subscribe(ctx, "news")
	defer subscription.Close()
	gives(t, "subscribe: news")(subscription.ReceiveTimeout(ctx, testenv.Patience))
	must(t, rdb.Publish(ctx, "news", "hello").Err())
	gives(t, "Message<news: hello>")(subscription.ReceiveTimeout(ctx, testenv.Patience))
}

func useRueidis(t *testing.T, n *node) {
	r, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{n.Addr}})
	must(t, err)
	defer r.Close()
	ctx, other := t.Context(), dial(t, n.Addr)
	for _, tag := range tags {
		key := tag + "k"
		gives(t, "1")(r.Do(ctx, r.B().Incr().Key(key).Build()).AsInt64())
		read := func() rueidis.RedisResult { return r.DoCache(ctx, r.B().Get().Key(key).Cache(), time.Hour) }
		await(t, "a hit in the client's own cache", func() bool { return read().IsCacheHit() })
		gives(t, "1")(read().ToString())
		other.want("INCR "+key, "2")
		await(t, "the client's own cache to be invalidated", func() bool {
			value, err := read().ToString()
			must(t, err)
			return value == "2"
		})
	}
	results := r.DoMulti(ctx, r.B().Multi().Build(), r.B().Incr().Key("{a}k").Build(), r.B().Exec().Build())
	gives(t, "[3]")(results[2].AsIntSlice())
	other.want("RPUSH q job", "1")
	gives(t, "[q job]")(r.Do(ctx, r.B().Blpop().Key("q").Timeout(0).Build()).AsStrSlice())
}

func useRedisPy(t *testing.T, n *node, class string) {
	// Debian's package serves the system's Python, which need not be first on PATH.
	for _, python := range []string{"python3", "/usr/bin/python3"} {
		if exec.CommandContext(t.Context(), python, "-c", "import redis").Run() == nil {
			if out, err := exec.CommandContext(t.Context(), python, "testdata/client.py", class, n.Addr).CombinedOutput(); err != nil {
				t.Errorf("%v\n%s", err, out)
			}
			return
		}
	}
	testenv.Missing(t, "redis-py")
}

func useRedisCLI(t *testing.T, n *node) {
	host, port, err := net.SplitHostPort(n.Addr)
	must(t, err)
	for _, use := range []struct{ args, stdin, want string }{
		{"SET k v", "", "OK"},
		{"-3 --no-raw HGETALL h", "", "(empty hash)"},
		{"-c", "INCR {a}n\nINCR {a}n\nGET k\n", "1\n2\nv"},
		{"--pipe", strings.Repeat("INCR {b}n\r\n", 1000), "errors: 0, replies: 1000"},
		{"--scan --pattern {b}*", "", "{b}n"},
		{"--bigkeys", "", "3 strings with 6 bytes"},
	} {
		cmd := exec.CommandContext(t.Context(), testenv.Binary(t, "redis-cli"), append([]string{"-h", host, "-p", port}, split(use.args)...)...)
		cmd.Stdin = strings.NewReader(use.stdin)
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), use.want) {
			t.Errorf("redis-cli %s: %v\n%s", use.args, err, out)
		}
	}
}
