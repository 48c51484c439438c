package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/shield"
	"github.com/heatsink/heatsink/shield/redistier"
	"github.com/heatsink/heatsink/test/testenv"
)

// copies asks eight Redis nodes how many commands of any kind each ran while one key was read flat out.
func copies(t testenv.T, duration time.Duration) {
	var servers []*testenv.Redis
	nodes := map[string]redis.UniversalClient{}
	for i := range 8 {
		servers = append(servers, testenv.StartRedis(t))
		client := redis.NewClient(&redis.Options{Addr: servers[i].Addr, PoolSize: instanceCount})
		defer client.Close()
		nodes[fmt.Sprint(i)] = client
	}
	tier, err := redistier.New(nodes, redistier.Options{})
	check(t, err)

	measure := func(opts shield.Options) (skew, perSecond float64) {
		opts.Name, opts.Tier = "links", tier
		var instances []*shield.Shield[string]
		for range instanceCount {
			s, err := shield.New(func(context.Context, string) (string, error) { return "https://example.com/launch", nil }, opts)
			check(t, err)
			instances = append(instances, s)
		}
		defer readFlatOut(t, instances)()
		time.Sleep(time.Second)
		before, start := make([]int, len(servers)), time.Now()
		for i, server := range servers {
			before[i] = server.Processed()
		}
		time.Sleep(duration)
		busiest, total := 0, 0
		for i, server := range servers {
			n := server.Processed() - before[i]
			busiest, total = max(busiest, n), total+n
		}
		return float64(busiest*len(servers)) / float64(total), float64(total) / time.Since(start).Seconds()
	}
	// Forty instances on a few cores may each fall short of the default threshold, and would then read the original.
	for _, c := range []struct {
		name string
		opts shield.Options
	}{
		{"8 copies, nothing kept in the process", shield.Options{Threshold: 1, TTL: -1}},
		{"8 copies, kept for 100 ms", shield.Options{Threshold: 1, TTL: 100 * time.Millisecond}},
	} {
		skew, perSecond := measure(c.opts)
		fmt.Printf("Busiest of 8 nodes, %s: %.2f of the mean, at %.0f commands a second %s\n", c.name, skew, perSecond, verdict("1.3", skew <= 1.3))
	}
	skew, perSecond := measure(shield.Options{TTL: -1, Threshold: 1e9})
	fmt.Printf("Busiest of 8 nodes, no copies: %.2f of the mean, at %.0f commands a second\n", skew, perSecond)
}
