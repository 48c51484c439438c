package rig

import (
	"slices"
	"strings"

	"github.com/heatsink/heatsink/test/testenv"
)

// A Subject is what clients connect to.
type Subject struct {
	Name    string
	Addr    string
	Process *testenv.Process
	Behind  []*testenv.Redis
	Node    *testenv.Node // nil unless it is Heatsink
}

// Heatsink starts a node. Unless config has a redis section, the servers behind it are its standalone shards.
func (b *Bench) Heatsink(config testenv.Settings, behind ...*testenv.Redis) Subject {
	return b.HeatsinkWith(nil, config, behind...)
}

// HeatsinkWith is Heatsink with further environment variables.
func (b *Bench) HeatsinkWith(env []string, config testenv.Settings, behind ...*testenv.Redis) Subject {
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
	node := testenv.StartNode(b, b.Binary, config, env...)
	return Subject{Name: "heatsink", Addr: node.Addr, Process: node.Process, Behind: behind, Node: node}
}

// processed returns how many commands have reached Redis.
func (s Subject) processed() (n int) {
	for _, redis := range s.Behind {
		n += redis.Processed()
	}
	return n
}

func (s Subject) allocations() float64 {
	if s.Node == nil {
		return 0
	}
	return s.Node.Metric("heatsink_go_memstats_mallocs_total")
}

// Fill gives the first n keys values of 64 bytes.
func (b *Bench) Fill(addr string, n int, key func(int) string) { b.FillWith(addr, n, key, 64) }

// FillWith is Fill with values of any size.
func (b *Bench) FillWith(addr string, n int, key func(int) string, size int) {
	conn, value := testenv.DialRedis(b, addr), strings.Repeat("v", size)
	defer conn.Close()
	for first := 0; first < n; first += 1000 {
		mset := []string{"MSET"}
		for i := first; i < min(n, first+1000); i++ {
			mset = append(mset, key(i), value)
		}
		b.Do(conn, mset...)
	}
}

// Do runs a command that must succeed.
func (b *Bench) Do(conn *testenv.RedisConn, args ...string) testenv.Reply {
	reply, err := conn.Do(args...)
	b.Check(err)
	if reply.IsError() || slices.ContainsFunc(reply.Elems, testenv.Reply.IsError) {
		b.Fatalf("%s: %.200v", args[0], reply)
	}
	return reply
}
