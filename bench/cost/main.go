// Cost measures how soon a costly key and a costly command are found, and what a look adds to a server's work.
// docs/reference/figures.md describes the method.
//
//	go run ./bench/cost [-rows REGEXP] [-duration 2s] [-repeats 3]
package main

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/bench/internal/rig"
	"github.com/heatsink/heatsink/test/testenv"
)

const (
	keys   = 100_000
	anyKey = "key:" + rig.Number
)

func keyOf(i int) string { return fmt.Sprintf("key:%07d", i) }

func main() {
	rig.Main([]rig.Row{
		{Name: "hash", Title: "20 HGETALLs a second of a hash with 100,000 fields", Run: hash},
		{Name: "keys", Title: "A loop of KEYS over 100,000 keys", Run: sweep},
		{Name: "look", Title: "Redis's CPU for each request, during a look and without one", Run: look},
	})
}

func start(b *rig.Bench) (*testenv.Redis, rig.Subject, *heatsink.Client) {
	redis := testenv.StartRedis(b)
	b.Fill(redis.Addr, keys, keyOf)
	node := b.Heatsink(nil, redis)
	api, err := heatsink.NewClient(node.Node.URL, heatsink.Options{})
	b.Check(err)
	return redis, node, api
}

// timeUntil returns the seconds until a condition holds.
func timeUntil(b *rig.Bench, what string, holds func() bool) float64 {
	began := time.Now()
	for !holds() {
		if time.Since(began) > 20*time.Second {
			b.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(50 * time.Millisecond)
	}
	return time.Since(began).Seconds()
}

// busy returns the share of a core that Redis takes over one measurement.
func busy(b *rig.Bench, redis *testenv.Redis) float64 {
	before := redis.CPU()
	time.Sleep(b.Duration)
	return (redis.CPU() - before).Seconds() / b.Duration.Seconds()
}

func hash(b *rig.Bench) {
	redis, node, api := start(b)
	redis.Do("EVAL", "for i = 1, ARGV[1] do redis.call('HSET', 'big', 'field:' .. i, i) end", "0", fmt.Sprint(keys))
	// Where fields have TTLs, one makes the node look through them all.
	_, _ = redis.Try("HEXPIRE", "big", "3600", "FIELDS", "1", "field:1")
	reads := rig.Repeated(1, 4*keys+1, []string{"HGETALL", "big"})
	reads.Clients, reads.Every = 4, 200*time.Millisecond
	b.Beside(node, reads, func() {
		b.AtMost("seconds until it is cached, and first by cost", timeUntil(b, "the cache", func() bool {
			top, err := api.Top(context.Background(), heatsink.TopOptions{Sort: "cost"})
			b.Check(err)
			return len(top.Keys) > 0 && top.Keys[0].Key == "big" && slices.Contains(top.Keys[0].Actions, "cached")
		}), 3)
		cached := busy(b, redis)
		_, err := api.Intervene(context.Background(), heatsink.InterventionRequest{Kind: "bypass"})
		b.Check(err)
		time.Sleep(2 * time.Second)
		bypassed := busy(b, redis)
		top, err := api.Top(context.Background(), heatsink.TopOptions{Sort: "cost"})
		b.Check(err)
		fmt.Printf("  Redis's CPU: %.0f%% cached; %.0f%% bypassed, estimated at %.0f%%\n", 100*cached, 100*bypassed, 100*top.Keys[0].Cost)
	})
}

func sweep(b *rig.Bench) {
	redis, node, api := start(b)
	loop := rig.Repeated(1, 2*keys+1, []string{"KEYS", "*"})
	loop.Clients = 1
	b.Beside(node, loop, func() {
		seconds := timeUntil(b, "an incident", func() bool {
			list, err := api.Incidents(context.Background())
			b.Check(err)
			return slices.ContainsFunc(list.Incidents, func(in heatsink.Incident) bool { return in.Kind == "costly_command" })
		})
		measured := busy(b, redis)
		top, err := api.Top(context.Background(), heatsink.TopOptions{})
		b.Check(err)
		fmt.Printf("  an incident after %.1f s. Redis's CPU: %.0f%%, estimated at %.0f%%\n", seconds, 100*measured, 100*top.Commands[0].Cost)
	})
}

func look(b *rig.Bench) {
	redis := testenv.StartRedis(b)
	b.Fill(redis.Addr, keys, keyOf)
	direct := rig.Subject{Name: "redis", Addr: redis.Addr, Process: redis.Process}
	sets := func(size, depth int) rig.Load {
		return rig.Repeated(depth, 1, []string{"SET", "set:" + rig.Number, strings.Repeat("v", size)}).Over(100)
	}
	for _, shape := range []struct {
		name string
		load rig.Load
	}{
		{"GET", rig.Gets(anyKey, keys, 1)},
		{"GET, 16 deep", rig.Gets(anyKey, keys, 16)},
		{"SET of 1 KB, 16 deep", sets(1000, 16)},
		{"SET of 100 KB", sets(100_000, 1)},
	} {
		var ratios []float64
		for range b.Repeats {
			alone := b.Measure(direct, shape.load)
			var looking errgroup.Group
			looking.Go(func() error {
				time.Sleep(200 * time.Millisecond) // The measurement warms up first.
				return exec.Command(b.Binary, "look", redis.URL(), "--for", b.Duration.String()).Run()
			})
			ratios = append(ratios, b.Measure(direct, shape.load).CPU/alone.CPU)
			b.Check(looking.Wait())
		}
		b.AtMost(shape.name, rig.Quantile(ratios, 0.5), 1.1)
	}
}
