package main

import (
	"fmt"
	"strconv"

	"github.com/heatsink/heatsink/bench/internal/rig"
	"github.com/heatsink/heatsink/test/testenv"
)

const (
	coldKeys = 100_000
	// noAllocation stands for none. The count is the whole process's, so it
	// includes timers and reports.
	noAllocation = 0.01
	oneIn200     = 1.0 / 200
)

// threeWays measures one load on bare Redis, twemproxy and Heatsink.
func threeWays(b *rig.Bench, backend *testenv.Redis, l rig.Load) (redis, twem, heatsink rig.Result) {
	r := b.Compare(
		rig.Try("", bare(backend), l), rig.Try("", twemproxy(b, backend), l), rig.Try("", b.Heatsink(nil, backend), l),
	)
	return r[0], r[1], r[2]
}

func filledRedis(b *rig.Bench, keys int) *testenv.Redis {
	redis := testenv.StartRedis(b)
	b.Fill(redis.Addr, keys, key)
	return redis
}

func hotGet(b *rig.Bench) {
	l := gets(1, 16)
	l.CountAllocations = true
	redis, _, heatsink := threeWays(b, filledRedis(b, 1), l)
	b.AtMost("share that reaches Redis", heatsink.Reached, oneIn200)
	b.AtMost("CPU against bare Redis", heatsink.CPU/redis.CPU, 1.4)
	b.AtMost("allocations per request", heatsink.Allocations, noAllocation)
}

// checkCost measures what it costs that a cached read is never stale.
func checkCost(b *rig.Bench) {
	backend := filledRedis(b, 1)
	checked := b.Heatsink(nil, backend)
	stale := b.Heatsink(testenv.Settings{"hot": testenv.Settings{"stale": []string{"*"}}}, backend)
	others := released(b, backend)
	for _, depth := range []int{16, 1} {
		l, note := gets(1, depth), fmt.Sprint(depth, " deep")
		trials := []rig.Trial{rig.Try(note, checked, l), rig.Try(note+", hot.stale", stale, l)}
		for _, other := range others {
			trials = append(trials, rig.Try(note, other, l))
		}
		r := b.Compare(trials...)
		if depth == 1 {
			continue
		}
		b.AtMost("share that reaches Redis", r[0].Reached, oneIn200)
		b.AtMost("share that reaches Redis, with hot.stale", r[1].Reached, 0.001)
		b.AtMost("CPU against hot.stale", r[0].CPU/r[1].CPU, 1.3)
		if others != nil {
			b.AtMost("CPU against the released build", r[0].CPU/r[2].CPU, 1.3)
		}
	}
}

func hotZrevrange(b *rig.Bench) {
	backend, zadd := testenv.StartRedis(b), []string{"ZADD", "board"}
	for i := range 1000 {
		zadd = append(zadd, strconv.Itoa(17*i), fmt.Sprint("player:", i))
	}
	backend.Do(zadd...)
	top := rig.Repeated(16, 1+2*200, []string{"ZREVRANGE", "board", "0", "99", "WITHSCORES"})
	redis, _, heatsink := threeWays(b, backend, top)
	b.AtMost("CPU against bare Redis", heatsink.CPU/redis.CPU, 0.2)
}

func incrs(depth int) rig.Load { return rig.Repeated(depth, 1, []string{"INCR", "clicks"}) }

func hotIncr(b *rig.Bench) {
	backend := testenv.StartRedis(b)
	_, _, heatsink := threeWays(b, backend, incrs(16))
	b.AtMost("share that reaches Redis, 16 deep", heatsink.Reached, 0.01)
	_, _, heatsink = threeWays(b, backend, incrs(1))
	b.AtMost("share that reaches Redis, no pipelining", heatsink.Reached, 0.2)
}

func incrExpire(b *rig.Bench) {
	backend := testenv.StartRedis(b)
	node, incr, expire := b.Heatsink(nil, backend), []string{"INCR", "rate"}, []string{"EXPIRE", "rate", "60"}
	pipelined := rig.Repeated(16, 2, incr, expire)
	inMulti := rig.Repeated(16, 6, []string{"MULTI"}, incr, expire, []string{"EXEC"})
	r := b.Compare(
		rig.Try("pipelined", bare(backend), pipelined), rig.Try("pipelined", node, pipelined),
		rig.Try("in MULTI", bare(backend), inMulti), rig.Try("in MULTI", node, inMulti),
	)
	b.AtMost("share that reaches Redis, pipelined", r[1].Reached, 0.02)
	b.AtMost("share that reaches Redis, in MULTI", r[3].Reached, 0.02)
}

func combining(b *rig.Bench) {
	backend := testenv.StartRedis(b)
	on := b.Heatsink(nil, backend)
	off := b.Heatsink(testenv.Settings{"hot": testenv.Settings{"mode": "observe"}}, backend)
	// With few clients, throughput swings with the cores that the processes land
	// on. Many short runs see more placements than a few long ones.
	b.Duration, b.Repeats = b.Duration/10, b.Repeats*7
	for _, clients := range []int{1, 2, 8, 50} {
		l := incrs(1)
		l.Clients = clients
		r := b.Compare(rig.Try("not combining", off, l), rig.Try("combining", on, l))
		what := fmt.Sprintf("throughput against not combining, %d connected", clients)
		b.AtLeast(what, r[1].Throughput/r[0].Throughput, 0.9)
	}
}

func idle(b *rig.Bench) {
	node := b.Heatsink(nil, filledRedis(b, coldKeys))
	for i := range 10_000 {
		b.Do(testenv.DialRedis(b, node.Addr), "GET", key(i))
	}
	b.AtMost("resident MB, after one GET each", float64(node.Process.Memory())/1e6, 200)
}

func scaling(b *rig.Bench) {
	node, base := b.Heatsink(nil, filledRedis(b, 10*coldKeys)), gets(coldKeys, 16)
	crowd := base
	crowd.Clients *= 10
	trials := []rig.Trial{
		rig.Try("as peers-pipelined", node, base),
		rig.Try("1,000,000 keys", node, gets(10*coldKeys, 16)),
		rig.Try("500 connections", node, crowd),
		rig.Try("160 deep", node, gets(coldKeys, 160)),
	}
	r := b.Compare(trials...)
	for i := 1; i < len(r); i++ {
		b.AtMost("CPU against the first line, "+trials[i].Note, r[i].CPU/r[0].CPU, 2)
	}
}

func mget(b *rig.Bench) {
	node := threeShards(b)
	b.Fill(node.Addr, 30_000, key)
	var trials []rig.Trial
	for _, keys := range []int{3000, 30_000} {
		args := []string{"MGET"}
		for i := range keys {
			args = append(args, key(i))
		}
		l := rig.Repeated(1, 1+2*keys, args)
		l.Clients = 1
		trials = append(trials, rig.Try(fmt.Sprint(keys, " keys"), node, l))
	}
	r := b.Compare(trials...)
	b.AtMost("CPU per key, 30,000 against 3,000", r[1].CPU/10/r[0].CPU, 2)
}

func cluster(b *rig.Bench) {
	c := testenv.StartCluster(b)
	standalone, clustered := threeShards(b), b.Heatsink(testenv.Settings{"redis": c.Settings()}, c.Primaries...)
	b.Fill(standalone.Addr, coldKeys, key)
	b.Fill(clustered.Addr, coldKeys, key)
	for _, work := range []struct {
		name string
		load rig.Load
	}{
		{"cold, 16 deep", gets(coldKeys, 16)},
		{"cold, no pipelining", gets(coldKeys, 1)},
		{"hot GET", gets(1, 16)},
		{"hot INCR", incrs(16)},
	} {
		r := b.Compare(rig.Try("standalone", standalone, work.load), rig.Try("Cluster", clustered, work.load))
		b.AtMost("CPU against standalone, "+work.name, r[1].CPU/r[0].CPU, 1.2)
	}
}
