package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/internal/testenv"
)

// A subject is what clients connect to.
type subject struct {
	name    string
	addr    string
	process *testenv.Process
	behind  []*testenv.Redis
	node    *testenv.Node // nil unless it is Heatsink
}

func bare(redis *testenv.Redis) subject {
	return subject{name: "redis", addr: redis.Addr, process: redis.Process, behind: []*testenv.Redis{redis}}
}

func (b *bench) twemproxy(redis *testenv.Redis) subject {
	addr, config := testenv.Addr(b), filepath.Join(b.TempDir(), "nutcracker.yml")
	pool := fmt.Appendf(nil, "pool:\n  listen: %s\n  redis: true\n  preconnect: true\n  servers:\n    - %s:1\n", addr, redis.Addr)
	b.check(os.WriteFile(config, pool, 0o600))
	process := testenv.Start(b, testenv.Command{
		Path:  testenv.Binary(b, "nutcracker"),
		Args:  []string{"--conf-file", config, "--stats-addr", "127.0.0.1", "--stats-port", strconv.Itoa(testenv.Port(b))},
		Ready: testenv.Listening(addr),
	})
	return subject{name: "twemproxy", addr: addr, process: process, behind: []*testenv.Redis{redis}}
}

// heatsink starts a node on one core. Unless config has a redis section, the
// servers behind it are its standalone shards.
func (b *bench) heatsink(config testenv.Settings, behind ...*testenv.Redis) subject {
	if config == nil {
		config = testenv.Settings{}
	}
	if config["redis"] == nil {
		var urls []string
		for _, redis := range behind {
			urls = append(urls, redis.URL())
		}
		config["redis"] = testenv.Shards(urls...)
	}
	node := testenv.StartNode(b, b.binary, config, "GOMAXPROCS=1")
	return subject{name: "heatsink", addr: node.Addr, process: node.Process, behind: behind, node: node}
}

func (b *bench) threeShards() subject {
	return b.heatsink(nil, testenv.StartRedis(b), testenv.StartRedis(b), testenv.StartRedis(b))
}

// processed returns how many commands have reached Redis.
func (s subject) processed() (n int) {
	for _, redis := range s.behind {
		n += redis.Processed()
	}
	return n
}

func (s subject) allocations() float64 {
	if s.node == nil {
		return 0
	}
	return s.node.Metric("heatsink_go_memstats_mallocs_total")
}

func key(i int) string { return fmt.Sprintf("key:%012d", i) }

// fill gives the first n keys values of 64 bytes.
func (b *bench) fill(addr string, n int) {
	conn, value := testenv.DialRedis(b, addr), strings.Repeat("v", 64)
	defer conn.Close()
	for first := 0; first < n; first += 1000 {
		mset := []string{"MSET"}
		for i := first; i < min(n, first+1000); i++ {
			mset = append(mset, key(i), value)
		}
		b.do(conn, mset...)
	}
}

// do runs a command that must succeed.
func (b *bench) do(conn *testenv.RedisConn, args ...string) testenv.Reply {
	reply, err := conn.Do(args...)
	b.check(err)
	if reply.IsError() || slices.ContainsFunc(reply.Elems, testenv.Reply.IsError) {
		b.Fatalf("%s: %.200v", args[0], reply)
	}
	return reply
}
