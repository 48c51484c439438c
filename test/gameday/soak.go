package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

// rounds divides a soak. Each has an incident and then a restart.
const rounds = 24

// soak measures no speed. One node is restarted again and again; the other only at
// first, so that a leak has time to show in it.
func soak(t testenv.T, p plan) bool {
	round := p.soak / rounds
	r := startRig(t, p.binary, rigOptions{
		protected: true, shardArgs: []string{"--appendonly", "yes", "--appendfsync", "no"},
		incidents: testenv.Settings{"lasts": (round / 3).String()},
	})
	c := newCrew(r)
	r.browse(c, "globex", 200)
	r.browse(c, culprit, 100)
	r.enqueue(c, "SyncJob", "globex", 20)
	r.enqueue(c, "ImportJob", culprit, 1)
	book := r.keepAccounts(c)

	steady := r.nodes[1]
	var heap, resident, goroutines []float64
	var nodeRestarts, kills, shardRestarts int
	for i := range rounds {
		next := time.After(round)
		time.Sleep(round / 3)
		r.disturb(i, round/5)
		time.Sleep(round / 5)
		// The heap that the collector aims for is twice what it last found alive.
		heap = append(heap, steady.Metric("heatsink_go_memstats_next_gc_bytes")/2/(1<<20))
		resident = append(resident, float64(steady.Memory())/(1<<20))
		goroutines = append(goroutines, steady.Metric("heatsink_go_goroutines"))
		switch {
		case i == 0:
			steady.Stop(syscall.SIGTERM)
			steady.Restart()
			nodeRestarts++
		case i%2 == 1:
			r.shards[i/2%len(r.shards)].Restart()
			shardRestarts++
		default:
			if i%4 == 0 {
				r.nodes[0].Stop(syscall.SIGTERM)
			} else {
				kills++
			}
			r.nodes[0].Restart()
			nodeRestarts++
		}
		<-next
	}
	c.stop()
	fmt.Printf("%v with %d restarts of nodes (%d by SIGKILL) and %d of shards (all by SIGKILL); %d incidents, %d actions\n",
		p.soak, nodeRestarts, kills, shardRestarts, len(r.incidents()), len(r.actions()))

	var s score
	for _, series := range []struct {
		name   string
		values []float64
	}{{"live heap, MiB", heap}, {"resident memory, MiB", resident}, {"goroutines", goroutines}} {
		middle, last := median(series.values[rounds/3:2*rounds/3]), median(series.values[2*rounds/3:])
		s.target(last <= 1.1*middle, "%s: %.1f in the middle third and %.1f in the last; by round %.0f", series.name, middle, last, series.values)
	}
	missing, counted := book.audit(r)
	s.target(missing == 0 && len(book.keys) > 0, "every acknowledged SET is present: %d of %d are missing", missing, len(book.keys))
	s.target(counted >= book.acknowledged.Load() && counted <= book.sent.Load(),
		"the counter is %d, with %d increments acknowledged of %d sent", counted, book.acknowledged.Load(), book.sent.Load())
	jobs, lost := r.settle()
	s.target(lost <= kills*threads, "jobs lost: %d of %d, where a killed node may lose one for each fetch in flight", lost, jobs)
	return !s.missed
}

// disturb causes a small incident: a hot key, a flood or heavy jobs.
func (r *rig) disturb(i int, lasts time.Duration) {
	c := newCrew(r)
	defer c.stop()
	read := func(key func() string) {
		c.pipeline(r.nodes[1].Addr, 50*time.Millisecond, func() [][]string { return repeat(100, func() []string { return []string{"GET", key()} }) }, nil)
	}
	switch i % 3 {
	case 0:
		read(func() string { return fmt.Sprint("link:", i) })
	case 1:
		read(func() string { return floodKey(rand.N(floodKeys)) })
	default:
		r.enqueue(c, "ImportJob", culprit, 10)
	}
	time.Sleep(lasts)
}

// accounts are the writes that were acknowledged.
type accounts struct {
	mu                 sync.Mutex
	keys               []string // each holds its own name
	sent, acknowledged atomic.Int64
}

const counterKey = "soak:counter"

func (r *rig) keepAccounts(c *crew) *accounts {
	a := new(accounts)
	for _, node := range r.nodes {
		c.pipeline(node.Addr, 20*time.Millisecond, func() [][]string {
			key := fmt.Sprint("soak:", a.sent.Add(1))
			return [][]string{{"SET", key, key}, {"INCR", counterKey}}
		}, func(command []string) {
			if command[0] == "INCR" {
				a.acknowledged.Add(1)
				return
			}
			a.mu.Lock()
			defer a.mu.Unlock()
			a.keys = append(a.keys, command[1])
		})
	}
	return a
}

func (a *accounts) audit(r *rig) (missing int, counted int64) {
	conn := testenv.DialRedis(r, r.nodes[0].Addr)
	for keys := range slices.Chunk(a.keys, 1000) {
		reply, err := conn.Do(append([]string{"MGET"}, keys...)...)
		must(r, err)
		for i, key := range keys {
			if i >= len(reply.Elems) || reply.Elems[i].Text != key {
				missing++
			}
		}
	}
	reply, err := conn.Do("GET", counterKey)
	must(r, err)
	counted, err = strconv.ParseInt(reply.Text, 10, 64)
	must(r, err)
	return missing, counted
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
