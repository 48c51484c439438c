package proxytest

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink/internal/cli"
	"github.com/heatsink/heatsink/test/testenv"
)

var (
	seed   = flag.Uint64("seed", 1, "the seed of the random tests")
	length = flag.Int64("length", 1000, "the differential test's pipelines before any failover, and again after")
)

// asNode makes the test binary be heatsink, so that nodes need no second build
// and run under the race detector whenever the tests do.
const asNode = "HEATSINK_PROOFTEST_NODE"

func TestMain(m *testing.M) {
	if os.Getenv(asNode) != "" {
		reportHeapOnSignal()
		os.Exit(cli.Main())
	}
	// These tests mostly wait for servers. A -parallel flag still overrides this.
	if err := flag.Set("test.parallel", fmt.Sprint(max(4, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
	// A node that is starved of CPU keeps to one core, where the race detector makes a move outlast its test.
	if err := os.Setenv("GOMAXPROCS", fmt.Sprint(runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
	m.Run()
}

func reportHeapOnSignal() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	go func() {
		for range signals {
			runtime.GC()
			runtime.GC() // empties pools
			var m runtime.MemStats
			runtime.ReadMemStats(&m)
			fmt.Printf("live heap: %d\n", m.HeapAlloc+m.StackInuse)
		}
	}()
}

type settings = testenv.Settings

type node struct {
	*testenv.Node
	t *testing.T
}

// configuration has every key hot from its first request. Its time limits are
// too long to matter, so that only invalidation can refresh the cache and a
// slow machine causes no error. Overrides have keys such as "hot.max_stale".
func configuration(redis settings, overrides ...settings) settings {
	config := settings{
		"redis": settings{},
		"hot":   settings{"threshold": "1/m", "max_stale": "1h"},
	}
	maps.Copy(config["redis"].(settings), redis)
	for _, override := range overrides {
		for key, value := range override {
			if section, name, nested := strings.Cut(key, "."); nested {
				config[section].(settings)[name] = value
			} else {
				config[key] = value
			}
		}
	}
	return config
}

// startNode runs a node with a [configuration], and fails the test if it crashes or races.
func startNode(t *testing.T, redis settings, overrides ...settings) *node {
	t.Helper()
	return startNodeWithFlags(t, configuration(redis, overrides...))
}

func startNodeWithFlags(t *testing.T, config settings, flags ...string) *node {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	n := &node{testenv.StartNodeWithFlags(t, self, config, flags, asNode+"=1"), t}
	t.Cleanup(func() {
		out := n.Output()
		for _, sign := range []string{"WARNING: DATA RACE", "panic", "fatal error:"} {
			if i := strings.Index(out, sign); i >= 0 {
				t.Errorf("the node reported:\n%.6000s", out[i:])
				return
			}
		}
	})
	return n
}

// startProxy runs a node in front of one new Redis.
func startProxy(t *testing.T, overrides ...settings) (*node, *testenv.Redis) {
	t.Helper()
	redis := testenv.StartRedis(t)
	return startNode(t, testenv.Shards(redis.URL()), overrides...), redis
}

// startRelayed is startProxy with a relay in between.
func startRelayed(t *testing.T, overrides ...settings) (*node, *testenv.Relay, *testenv.Redis) {
	t.Helper()
	redis := testenv.StartRedis(t)
	relay := testenv.StartRelay(t, redis.Addr)
	return startNode(t, testenv.Shards("redis://"+relay.Addr), overrides...), relay, redis
}

func (n *node) dial() *client {
	n.t.Helper()
	return dial(n.t, n.Addr)
}

// liveHeap returns the bytes that the node holds after collecting its garbage.
// Resident memory would mostly measure the race detector.
func (n *node) liveHeap() (bytes int) {
	n.t.Helper()
	seen := len(n.Output())
	n.Signal(syscall.SIGUSR1)
	testenv.Eventually(n.t, "the node to report its heap", func() error {
		_, report, _ := strings.Cut(n.Output()[seen:], "live heap: ")
		_, err := fmt.Sscanf(report, "%d\n", &bytes)
		return err
	})
	return bytes
}

// A backend is one of the things that a node can stand in front of.
type backend struct {
	settings  settings
	primaries []*testenv.Redis // at the start
	cluster   *testenv.Cluster
	sentinel  *testenv.Sentinel
}

const (
	oneShard    = "one shard"
	threeShards = "three shards"
	onCluster   = "cluster"
	onSentinel  = "sentinel"
)

// With three shards or on a cluster, these tags lead to the first, second and third.
var tags = [3]string{"{b}", "{c}", "{a}"}

func startBackend(t *testing.T, kind string, options ...testenv.RedisOptions) backend {
	t.Helper()
	var b backend
	switch kind {
	case onCluster:
		b.cluster = testenv.StartCluster(t, options...)
		b.settings, b.primaries = b.cluster.Settings(), append(b.primaries, b.cluster.Primaries...)
	case onSentinel:
		b.sentinel = testenv.StartSentinel(t, options...)
		b.settings, b.primaries = b.sentinel.Settings(), append(b.primaries, b.sentinel.Primary)
	default:
		var urls []string
		for range map[string]int{oneShard: 1, threeShards: 3}[kind] {
			redis := testenv.StartRedis(t, options...)
			b.primaries, urls = append(b.primaries, redis), append(urls, redis.URL())
		}
		b.settings = testenv.Shards(urls...)
	}
	return b
}

// onEveryBackend runs test on each kind, in parallel.
func onEveryBackend(t *testing.T, test func(*testing.T, backend), options ...testenv.RedisOptions) {
	t.Helper()
	for _, kind := range []string{oneShard, threeShards, onCluster, onSentinel} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, startBackend(t, kind, options...))
		})
	}
}

func (b backend) sharded() bool { return len(b.primaries) > 1 }

// home returns the server that has the keys with tags[i] at the start.
func (b backend) home(i int) *testenv.Redis { return b.primaries[i%len(b.primaries)] }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
