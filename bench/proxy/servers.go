package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/heatsink/heatsink/bench/internal/rig"
	"github.com/heatsink/heatsink/test/testenv"
)

func bare(redis *testenv.Redis) rig.Subject {
	return rig.Subject{Name: "redis", Addr: redis.Addr, Process: redis.Process, Behind: []*testenv.Redis{redis}}
}

func twemproxy(b *rig.Bench, redis *testenv.Redis) rig.Subject {
	addr, config := testenv.Addr(b), filepath.Join(b.TempDir(), "nutcracker.yml")
	const layout = "pool:\n  listen: %s\n  redis: true\n  preconnect: true\n  servers:\n    - %s:1\n"
	statsPort := strconv.Itoa(testenv.Port(b))
	pool := fmt.Appendf(nil, layout, addr, redis.Addr)
	b.Check(os.WriteFile(config, pool, 0o600))
	process := testenv.Start(b, testenv.Command{
		Path:  testenv.Binary(b, "nutcracker"),
		Args:  []string{"--conf-file", config, "--stats-addr", "127.0.0.1", "--stats-port", statsPort},
		Ready: testenv.Listening(addr),
	})
	return rig.Subject{Name: "twemproxy", Addr: addr, Process: process, Behind: []*testenv.Redis{redis}}
}

// released starts the build that -released names, if there is one.
func released(b *rig.Bench, redis *testenv.Redis) []rig.Subject {
	if b.Released == "" {
		return nil
	}
	old := *b
	old.Binary = b.Released
	node := old.Heatsink(nil, redis)
	node.Name = "released"
	return []rig.Subject{node}
}

func threeShards(b *rig.Bench) rig.Subject {
	return b.Heatsink(nil, testenv.StartRedis(b), testenv.StartRedis(b), testenv.StartRedis(b))
}

func key(i int) string { return fmt.Sprintf("key:%012d", i) }

// gets is 50 clients that read keys at random.
func gets(keys, depth int) rig.Load { return rig.Gets(key(0), keys, depth) }
