package main

import (
	"fmt"
	"strconv"

	"github.com/heatsink/heatsink/internal/testenv"
)

const (
	coldKeys = 100_000
	// noAllocation stands for none. The count is the whole process's, so it
	// includes timers and reports.
	noAllocation = 0.01
)

// threeWays measures one load on bare Redis, twemproxy and Heatsink.
func (b *bench) threeWays(backend *testenv.Redis, l load) (redis, twemproxy, heatsink result) {
	r := b.compare(trial{"", bare(backend), l}, trial{"", b.twemproxy(backend), l}, trial{"", b.heatsink(nil, backend), l})
	return r[0], r[1], r[2]
}

func (b *bench) filledRedis(keys int) *testenv.Redis {
	redis := testenv.StartRedis(b)
	b.fill(redis.Addr, keys)
	return redis
}

func coldPipelined(b *bench) {
	_, twemproxy, heatsink := b.threeWays(b.filledRedis(coldKeys), gets(coldKeys, 16))
	b.atMost("CPU against twemproxy", heatsink.cpu/twemproxy.cpu, 0.6)
	b.atMost("allocations per request", heatsink.allocations, noAllocation)
}

func coldUnpipelined(b *bench) {
	_, twemproxy, heatsink := b.threeWays(b.filledRedis(coldKeys), gets(coldKeys, 1))
	b.atMost("CPU against twemproxy", heatsink.cpu/twemproxy.cpu, 1.4)
	b.atLeast("throughput against twemproxy", heatsink.throughput/twemproxy.throughput, 0.8)
	b.atMost("allocations per request", heatsink.allocations, noAllocation)
}

func hotGet(b *bench) {
	redis, _, heatsink := b.threeWays(b.filledRedis(1), gets(1, 16))
	b.atMost("share that reaches Redis", heatsink.reached, 0.001)
	b.atMost("CPU against bare Redis", heatsink.cpu/redis.cpu, 1.4)
	b.atMost("allocations per request", heatsink.allocations, noAllocation)
}

func hotZrevrange(b *bench) {
	backend, zadd := testenv.StartRedis(b), []string{"ZADD", "board"}
	for i := range 1000 {
		zadd = append(zadd, strconv.Itoa(17*i), fmt.Sprint("player:", i))
	}
	backend.Do(zadd...)
	redis, _, heatsink := b.threeWays(backend, repeated(16, 1+2*200, []string{"ZREVRANGE", "board", "0", "99", "WITHSCORES"}))
	b.atMost("CPU against bare Redis", heatsink.cpu/redis.cpu, 0.2)
}

func incrs(depth int) load { return repeated(depth, 1, []string{"INCR", "clicks"}) }

func hotIncr(b *bench) {
	backend := testenv.StartRedis(b)
	_, _, heatsink := b.threeWays(backend, incrs(16))
	b.atMost("share that reaches Redis, 16 deep", heatsink.reached, 0.01)
	_, _, heatsink = b.threeWays(backend, incrs(1))
	b.atMost("share that reaches Redis, no pipelining", heatsink.reached, 0.2)
}

func incrExpire(b *bench) {
	backend := testenv.StartRedis(b)
	node, incr, expire := b.heatsink(nil, backend), []string{"INCR", "rate"}, []string{"EXPIRE", "rate", "60"}
	pipelined, inMulti := repeated(16, 2, incr, expire), repeated(16, 6, []string{"MULTI"}, incr, expire, []string{"EXEC"})
	r := b.compare(
		trial{"pipelined", bare(backend), pipelined}, trial{"pipelined", node, pipelined},
		trial{"in MULTI", bare(backend), inMulti}, trial{"in MULTI", node, inMulti},
	)
	b.atMost("share that reaches Redis, pipelined", r[1].reached, 0.02)
	b.atMost("share that reaches Redis, in MULTI", r[3].reached, 0.02)
}

func combining(b *bench) {
	backend := testenv.StartRedis(b)
	on, off := b.heatsink(nil, backend), b.heatsink(testenv.Settings{"hot": testenv.Settings{"mode": "observe"}}, backend)
	// With few clients, throughput swings with the cores that the processes land
	// on. Many short runs see more placements than a few long ones.
	b.duration, b.repeats = b.duration/10, b.repeats*7
	for _, clients := range []int{1, 2, 8, 50} {
		l := incrs(1)
		l.clients = clients
		r := b.compare(trial{"not combining", off, l}, trial{"combining", on, l})
		b.atLeast(fmt.Sprintf("throughput against not combining, %d connected", clients), r[1].throughput/r[0].throughput, 0.9)
	}
}

func idle(b *bench) {
	node := b.heatsink(nil, b.filledRedis(coldKeys))
	for i := range 10_000 {
		b.do(testenv.DialRedis(b, node.addr), "GET", key(i))
	}
	b.atMost("resident MB, after one GET each", float64(node.process.Memory())/1e6, 200)
}

func scaling(b *bench) {
	node, base := b.heatsink(nil, b.filledRedis(10*coldKeys)), gets(coldKeys, 16)
	crowd := base
	crowd.clients *= 10
	trials := []trial{
		{"as cold-pipelined", node, base},
		{"1,000,000 keys", node, gets(10*coldKeys, 16)},
		{"500 connections", node, crowd},
		{"160 deep", node, gets(coldKeys, 160)},
	}
	r := b.compare(trials...)
	for i := 1; i < len(r); i++ {
		b.atMost("CPU against the first line, "+trials[i].note, r[i].cpu/r[0].cpu, 2)
	}
}

func mget(b *bench) {
	node := b.threeShards()
	b.fill(node.addr, 30_000)
	var trials []trial
	for _, keys := range []int{3000, 30_000} {
		args := []string{"MGET"}
		for i := range keys {
			args = append(args, key(i))
		}
		l := repeated(1, 1+2*keys, args)
		l.clients = 1
		trials = append(trials, trial{fmt.Sprint(keys, " keys"), node, l})
	}
	r := b.compare(trials...)
	b.atMost("CPU per key, 30,000 against 3,000", r[1].cpu/10/r[0].cpu, 2)
}

func cluster(b *bench) {
	c := testenv.StartCluster(b)
	standalone, clustered := b.threeShards(), b.heatsink(testenv.Settings{"redis": c.Settings()}, c.Primaries...)
	b.fill(standalone.addr, coldKeys)
	b.fill(clustered.addr, coldKeys)
	for _, work := range []struct {
		name string
		load load
	}{
		{"cold, 16 deep", gets(coldKeys, 16)},
		{"cold, no pipelining", gets(coldKeys, 1)},
		{"hot GET", gets(1, 16)},
		{"hot INCR", incrs(16)},
	} {
		r := b.compare(trial{"standalone", standalone, work.load}, trial{"Cluster", clustered, work.load})
		b.atMost("CPU against standalone, "+work.name, r[1].cpu/r[0].cpu, 1.2)
	}
}
