package main

import (
	"fmt"

	"github.com/heatsink/heatsink/bench/internal/rig"
	"github.com/heatsink/heatsink/test/testenv"
)

func bare(redis *testenv.Redis) rig.Subject {
	return rig.Subject{Name: "redis", Addr: redis.Addr, Process: redis.Process, Behind: []*testenv.Redis{redis}}
}

// released starts the build that -released names, if there is one.
func released(b *rig.Bench, shards ...*testenv.Redis) []rig.Subject {
	if b.Released == "" {
		return nil
	}
	old := *b
	old.Binary = b.Released
	node := old.Heatsink(nil, shards...)
	node.Name = "released"
	return []rig.Subject{node}
}

func threeShards(b *rig.Bench) rig.Subject {
	return b.Heatsink(nil, testenv.StartRedis(b), testenv.StartRedis(b), testenv.StartRedis(b))
}

func key(i int) string { return fmt.Sprintf("key:%012d", i) }

// gets is 50 clients that read keys at random.
func gets(keys, depth int) rig.Load { return rig.Gets(key(0), keys, depth) }
