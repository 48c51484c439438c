package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/bench/internal/rig"
	"github.com/heatsink/heatsink/test/testenv"
)

// Each client sends a request every interval, or at once if it is behind.
const (
	clients  = 10
	interval = time.Millisecond
)

// A load is what the clients saw. A key of the tenant that is missing counts as an error.
type load struct {
	elapsed, p99, longest time.Duration
	requests, errors      int
}

func (l load) String() string {
	return fmt.Sprintf("%.0f requests a second, p99 %v, longest %v", float64(l.requests)/l.elapsed.Seconds(),
		l.p99.Round(10*time.Microsecond), l.longest.Round(100*time.Microsecond))
}

// during runs work under GETs and SETs of random keys, and INCRs of a neighbour, two to two to one.
func during(t testenv.T, nodes []*testenv.Node, keys int, work func()) (l load) {
	var stop atomic.Bool
	var errors atomic.Int64
	var running sync.WaitGroup
	latencies := make([][]time.Duration, clients)
	for i := range latencies {
		conn := testenv.DialRedis(t, nodes[i%len(nodes)].Addr)
		running.Go(func() {
			for next := time.Now(); !stop.Load(); next = next.Add(interval) {
				time.Sleep(time.Until(next))
				args := []string{"GET", key("acme", rand.N(keys))}
				switch roll := rand.N(10); {
				case roll < 2:
					args = []string{"INCR", key("neighbour", rand.N(1000))}
				case roll < 6:
					args = []string{"SET", args[1], value}
				}
				began := time.Now()
				if reply, err := conn.Do(args...); err != nil || reply.IsError() || reply.Null {
					errors.Add(1)
				}
				latencies[i] = append(latencies[i], time.Since(began))
			}
		})
	}
	began := time.Now()
	work()
	l.elapsed = time.Since(began)
	stop.Store(true)
	running.Wait()
	all := slices.Concat(latencies...)
	l.requests, l.errors, l.p99, l.longest = len(all), int(errors.Load()), rig.Quantile(all, 0.99), slices.Max(all)
	return l
}
