package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/heatsink/heatsink/bench/internal/rig"
	"github.com/heatsink/heatsink/test/testenv"
)

// peers starts twemproxy, and predixy if -peer names it.
func peers(b *rig.Bench, shards ...*testenv.Redis) []rig.Subject {
	all := []rig.Subject{twemproxy(b, shards...)}
	if b.Peer != "" {
		all = append(all, predixy(b, shards...))
	}
	return all
}

func twemproxy(b *rig.Bench, shards ...*testenv.Redis) rig.Subject {
	addr := testenv.Addr(b)
	config := fmt.Appendf(nil, "pool:\n  listen: %s\n  redis: true\n  preconnect: true\n  servers:\n", addr)
	for _, redis := range shards {
		config = fmt.Appendf(config, "    - %s:1\n", redis.Addr)
	}
	statsPort := strconv.Itoa(testenv.Port(b))
	process := testenv.Start(b, testenv.Command{
		Path:  testenv.Binary(b, "nutcracker"),
		Args:  []string{"--conf-file", save(b, string(config)), "--stats-addr", "127.0.0.1", "--stats-port", statsPort},
		Ready: testenv.Listening(addr),
	})
	return rig.Subject{Name: "twemproxy", Addr: addr, Process: process, Behind: shards}
}

// predixy has one thread and logs nothing, which is its cheapest.
func predixy(b *rig.Bench, shards ...*testenv.Redis) rig.Subject {
	addr := testenv.Addr(b)
	config := fmt.Sprintf("Bind %s\nWorkerThreads 1\nLogInfoSample 0\nLogNoticeSample 0\n", addr)
	config += "StandaloneServerPool {\nRefreshMethod fixed\nHash crc16\nDistribution modula\n"
	var groups []byte
	for i, redis := range shards {
		groups = fmt.Appendf(groups, "Group shard%d {\n+ %s\n}\n", i, redis.Addr)
	}
	process := testenv.Start(b, testenv.Command{
		Path: b.Peer, Args: []string{save(b, config+string(groups)+"}\n")}, Ready: testenv.Listening(addr),
	})
	return rig.Subject{Name: "predixy", Addr: addr, Process: process, Behind: shards}
}

func save(b *rig.Bench, config string) (path string) {
	path = filepath.Join(b.TempDir(), "proxy.conf")
	b.Check(os.WriteFile(path, []byte(config), 0o600))
	return path
}
