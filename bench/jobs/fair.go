package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

const (
	threads      = 25
	quietTenants = 100
	jobLength    = 50 * time.Millisecond
)

// share makes the queue fair, and returns the node's peak memory early in taking it in, and in all.
func (b bench) share(n node, redis *testenv.Redis) (early, peak int64) {
	began := time.Now()
	all, _ := strconv.Atoi(redis.Do("LLEN", "queue:default").Text)
	b.rule(n, heatsink.JobRule{Action: "fair", Queue: "default"})
	for left := all; left > threads; left, _ = strconv.Atoi(redis.Do("LLEN", "queue:default").Text) {
		if time.Since(began) > 2*testenv.Patience {
			b.Fatalf("%d jobs were not taken in", left)
		}
		time.Sleep(50 * time.Millisecond)
		peak = max(peak, n.Memory())
		if early == 0 || left > all*4/5 {
			early = peak
		}
	}
	return early, peak
}

func fairFlood(b bench) {
	redis := testenv.StartRedis(b)
	n := b.start(redis, testenv.Settings{})
	fill(redis, b.backlog, func(int) string { return "loud" })
	idle, began := n.Memory(), time.Now()
	early, peak := b.share(n, redis)
	fmt.Printf("  %d jobs were taken in after %.1f s\n", b.backlog, time.Since(began).Seconds())

	waits, busy := b.flood(n, 10*b.duration)
	peak = max(peak, n.Memory())
	slices.Sort(waits)
	p99 := waits[len(waits)*99/100]
	verdict(p99 < time.Second/2, "%d quiet jobs waited %v at the median, and %v at p99 (under 0.5 s)",
		len(waits), waits[len(waits)/2].Round(time.Millisecond), p99.Round(time.Millisecond))
	verdict(busy >= 0.95, "the workers were busy %.1f%% of the time (at least 95%%)", 100*busy)
	verdict(peak <= early+early/4, "node memory: %d MiB idle, %d after a fifth, %d at most (flat: within a quarter)",
		idle>>20, early>>20, peak>>20)
}

// flood runs workers while each quiet tenant enqueues a job a second. It returns those jobs' waits,
// and the share of their time that the workers spent in jobs.
func (b bench) flood(n node, lasts time.Duration) (waits []time.Duration, busy float64) {
	var (
		mu      sync.Mutex
		sent    = map[string]time.Time{}
		worked  time.Duration
		workers errgroup.Group
	)
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	began := time.Now()
	for range threads {
		conn := testenv.DialRedis(b, n.jobs)
		workers.Go(func() error {
			for ctx.Err() == nil {
				got, err := fetch(conn, "2")
				if got == "" {
					return errors.Join(errors.New("the backlog ran out"), err)
				}
				started := time.Now()
				time.Sleep(jobLength)
				mu.Lock()
				worked += time.Since(started)
				if at, quiet := sent[got]; quiet {
					waits = append(waits, started.Sub(at))
					delete(sent, got)
				}
				mu.Unlock()
			}
			return nil
		})
	}
	producer := testenv.DialRedis(b, n.jobs)
	for i, tick := 0, time.Tick(time.Second/quietTenants); time.Since(began) < lasts; i++ {
		payload := job(fmt.Sprint("quiet", i%quietTenants), i)
		mu.Lock()
		sent[payload] = time.Now()
		mu.Unlock()
		_, err := producer.Do("LPUSH", "queue:default", payload)
		b.check(err)
		<-tick
	}
	time.Sleep(time.Second)
	stop()
	b.check(workers.Wait())
	for _, at := range sent { // These never started.
		waits = append(waits, time.Since(at))
	}
	return waits, worked.Seconds() / threads / time.Since(began).Seconds()
}

// A lineup is a node with a backlog, and what its rounds of fetches have cost.
type lineup struct {
	node
	redis       *testenv.Redis
	rates, cpus []float64
}

func fairCost(b bench) {
	const rounds, fetches = 7, 15_000
	const jobs = rounds*fetches + 20_000
	lineUp := func(fair bool, tenant func(i int) string) *lineup {
		l := &lineup{redis: testenv.StartRedis(b)}
		l.node = b.start(l.redis, testenv.Settings{})
		fill(l.redis, jobs, tenant)
		if fair {
			b.share(l.node, l.redis)
		}
		return l
	}
	mostlyLoud := func(i int) string {
		if i%10 == 0 {
			return fmt.Sprint("quiet", i/10%quietTenants)
		}
		return "loud"
	}
	plain, fair := lineUp(false, mostlyLoud), lineUp(true, mostlyLoud)
	few := lineUp(true, func(i int) string { return strconv.Itoa(i % 10) })
	many := lineUp(true, func(i int) string { return strconv.Itoa(i % 10_000) })
	for range rounds {
		for _, l := range []*lineup{plain, fair, few, many} {
			began, used := time.Now(), l.CPU()+l.redis.CPU()
			b.drain(l.node, fetches)
			l.rates = append(l.rates, fetches/time.Since(began).Seconds())
			l.cpus = append(l.cpus, (l.CPU()+l.redis.CPU()-used).Seconds()*1e6/fetches)
		}
	}
	speed, cost := median(ratios(fair.rates, plain.rates)), median(ratios(many.cpus, few.cpus))
	verdict(speed >= 0.7, "empty jobs a second: %.0f, and %.0f with no rule; ratio %.2f (at least 0.7)",
		median(fair.rates), median(plain.rates), speed)
	fmt.Printf("         the node and Redis use %.0f µs of CPU for a fetch, and %.0f with no rule\n",
		median(fair.cpus), median(plain.cpus))
	verdict(cost <= 1.5, "a fetch takes %.0f µs of CPU with 10,000 tenants, and %.0f with 10; ratio %.2f (at most 1.5)",
		median(many.cpus), median(few.cpus), cost)

	var with, without []float64
	for _, l := range []*lineup{plain, fair} {
		conn := testenv.DialRedis(b, l.jobs)
		_, err := conn.Do("UNLINK", "queue:default")
		b.check(err)
	}
	for range 5 {
		without, with = append(without, b.throughput(plain.node)), append(with, b.throughput(fair.node))
	}
	speed = median(ratios(with, without))
	verdict(speed >= 0.7, "enqueued and fetched with no backlog: %.0f a second, and %.0f with no rule; ratio %.2f",
		median(with), median(without), speed)
}

func ratios(a, b []float64) (each []float64) {
	for i := range a {
		each = append(each, a[i]/b[i])
	}
	return each
}

// drain has the threads fetch so many jobs, and do nothing with them.
func (b bench) drain(n node, jobs int) {
	var workers errgroup.Group
	for range threads {
		conn := testenv.DialRedis(b, n.jobs)
		workers.Go(func() error {
			defer conn.Close()
			for range jobs / threads {
				if got, err := fetch(conn, "2"); got == "" {
					return errors.Join(errors.New("the backlog ran out"), err)
				}
			}
			return nil
		})
	}
	b.check(workers.Wait())
}
