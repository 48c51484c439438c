package main

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"strings"
	"time"

	"github.com/heatsink/heatsink/bench/internal/rig"
	"github.com/heatsink/heatsink/test/testenv"
)

// largeKeys is enough that none of them is hot.
const largeKeys = 2000

// A shape is a kind of traffic with no hot key, which every proxy must pass on whole.
type shape struct {
	load   rig.Load
	size   int     // of a value; 64 by default
	shards int     // 1 by default
	target float64 // against the better peer: of p99 if the load has a set rate, and otherwise of CPU
}

func (s shape) run(b *rig.Bench) {
	s.load.CountAllocations = s.load.Depth > 1
	var shards []*testenv.Redis
	for range cmp.Or(s.shards, 1) {
		shards = append(shards, testenv.StartRedis(b))
	}
	trials := []rig.Trial{rig.Try("", b.Heatsink(nil, shards...), s.load)}
	for _, other := range append(peers(b, shards...), released(b, shards...)...) {
		trials = append(trials, rig.Try("", other, s.load))
	}
	// Each proxy places keys in its own way, so every shard has them all.
	for _, redis := range shards {
		b.FillWith(redis.Addr, s.load.Keys, key, cmp.Or(s.size, 64))
	}

	results := b.Compare(trials...)
	cpu, p99 := math.Inf(1), math.Inf(1)
	for i, r := range results {
		if trials[i].Subject.Node == nil {
			cpu, p99 = min(cpu, r.CPU), min(p99, r.P99)
		}
	}
	if s.load.Every > 0 {
		b.AtMost("p99 against the better peer", results[0].P99/p99, s.target)
	} else {
		b.AtMost("CPU against the better peer", results[0].CPU/cpu, s.target)
	}
	if s.load.CountAllocations {
		b.AtMost("allocations per request", results[0].Allocations, noAllocation)
	}
}

func sets() rig.Load {
	return rig.Repeated(1, 1, []string{"SET", key(0), strings.Repeat("v", 64)}).Over(coldKeys)
}

func from(clients int) rig.Load {
	l := gets(coldKeys, 1)
	l.Clients = clients
	return l
}

func reconnecting() rig.Load {
	l := gets(coldKeys, 1)
	l.Reconnect = true
	return l
}

func offered(perSecond int) rig.Load {
	l := gets(coldKeys, 1)
	l.Every = time.Duration(l.Clients) * time.Second / time.Duration(perSecond)
	return l
}

// cores uses a load that costs Redis and the clients little, so that a small machine has a core to spare.
func cores(b *rig.Bench) {
	redis, l := filledRedis(b, 1), gets(1, 160)
	fixed := func(n int) rig.Subject { return b.HeatsinkWith([]string{fmt.Sprint("GOMAXPROCS=", n)}, nil, redis) }
	r := b.Compare(
		rig.Try("GOMAXPROCS=1", fixed(1), l),
		rig.Try("default", b.Heatsink(nil, redis), l),
		rig.Try("every core always", fixed(runtime.NumCPU()), l),
	)
	b.AtLeast("throughput against one core", r[1].Throughput/r[0].Throughput, 1.2)
}

// large has readers fetch a value once a second, while others read small ones.
func large(b *rig.Bench) {
	redis := filledRedis(b, coldKeys)
	redis.Do("SET", "large", strings.Repeat("v", 50e6))
	readers := rig.Repeated(1, 2, []string{"GET", "large"})
	readers.Clients, readers.Every = 10, time.Second

	node := b.Heatsink(nil, redis)
	for _, s := range append(append(peers(b, redis), released(b, redis)...), bare(redis), node) {
		var r rig.Result
		b.Beside(s, readers, func() { r = b.Measure(s, offered(5000)) })
		fmt.Printf("  %-10s p50 %7.3f ms, p99 %7.3f ms, %4d MiB\n", s.Name, r.P50, r.P99, s.Process.Memory()>>20)
	}
	left := time.Now()
	for node.Process.Memory() > 100<<20 && time.Since(left) < 40*time.Second {
		time.Sleep(100 * time.Millisecond)
	}
	b.AtMost("seconds until the node is under 100 MiB", time.Since(left).Seconds(), 30)
}
