package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

func idleRules(b bench) {
	none, many := b.start(testenv.StartRedis(b), testenv.Settings{}), b.start(testenv.StartRedis(b), testenv.Settings{})
	for i := range 1000 {
		name := fmt.Sprint("other", i)
		r := []heatsink.JobRule{
			{Class: name}, {Class: "*" + name + "*"}, {Class: "Sync*", Tenant: name}, {Tenant: name}, {Queue: name},
		}[i%5]
		r.Action = "quarantine"
		b.rule(many, r)
	}
	var without, with, ratios []float64
	for i := range 7 {
		without, with = append(without, b.throughput(none)), append(with, b.throughput(many))
		ratios = append(ratios, with[i]/without[i])
	}
	fmt.Printf("  %.0f jobs a second with no rules, %.0f with them\n", median(without), median(with))
	verdict(median(ratios) >= 0.8, "ratio: %.2f (at least 0.8)", median(ratios))
}

func keeping(b bench) {
	if b.released == "" {
		fmt.Println("  skipped: it needs -released")
		return
	}
	earlier := b
	earlier.binary = b.released
	nodes, servers := [2]node{}, [2]*testenv.Redis{testenv.StartRedis(b), testenv.StartRedis(b)}
	for i, build := range []bench{earlier, b} {
		nodes[i] = build.start(servers[i], testenv.Settings{})
	}
	for _, load := range []struct {
		name string
		run  func(node) float64
	}{
		{"25 workers that wait for 4 producers", func(n node) float64 { return b.workers(n, 4000, 1) }},
		{"25 clients that each enqueue and fetch", b.throughput},
		{"25 workers on a backlog", func(n node) float64 { return b.workers(n, 8000, 1000) }},
	} {
		var before, after, ratios []float64
		var cpu [2]time.Duration
		var jobs [2]float64
		measure := func(i int) float64 {
			began, used := time.Now(), nodes[i].CPU()+servers[i].CPU()
			rate := load.run(nodes[i])
			cpu[i] += nodes[i].CPU() + servers[i].CPU() - used
			jobs[i] += rate * time.Since(began).Seconds()
			return rate
		}
		for i := range 7 {
			before, after = append(before, measure(0)), append(after, measure(1))
			ratios = append(ratios, after[i]/before[i])
		}
		verdict(median(ratios) >= 0.8, "%s: %.0f jobs a second, from %.0f; ratio %.2f (at least 0.8)",
			load.name, median(after), median(before), median(ratios))
		fmt.Printf("         the node and Redis use %.0f µs of CPU for a job, from %.0f\n",
			cpu[1].Seconds()*1e6/jobs[1], cpu[0].Seconds()*1e6/jobs[0])
	}
}

// workers has 25 clients fetch so many jobs, which 4 others enqueue in batches of a size.
func (b bench) workers(n node, jobs, size int) float64 {
	var clients errgroup.Group
	began, payloads := time.Now(), slices.Repeat([]string{job("1", 1)}, size)
	start := func(count, times int, do func(*testenv.RedisConn) error) {
		for range count {
			conn := testenv.DialRedis(b, n.jobs)
			clients.Go(func() (err error) {
				defer conn.Close()
				for i := 0; i < times && err == nil; i++ {
					err = do(conn)
				}
				return err
			})
		}
	}
	start(4, jobs/4/size, func(conn *testenv.RedisConn) error {
		_, err := conn.Do(append([]string{"LPUSH", "queue:default"}, payloads...)...)
		return err
	})
	start(25, jobs/25, func(conn *testenv.RedisConn) error {
		if got, err := fetch(conn, "10"); got == "" {
			return errors.Join(errors.New("a job did not come back"), err)
		}
		return nil
	})
	b.check(clients.Wait())
	return float64(jobs) / time.Since(began).Seconds()
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// throughput has 25 clients each enqueue a job and fetch one, over and over.
func (b bench) throughput(n node) float64 {
	var (
		clients errgroup.Group
		done    atomic.Int64
	)
	began := time.Now()
	for c := range 25 {
		conn, payload := testenv.DialRedis(b, n.jobs), job(strconv.Itoa(c), c)
		clients.Go(func() error {
			defer conn.Close()
			for time.Since(began) < b.duration {
				err := conn.Send([]string{"SADD", "queues", "default"}, []string{"LPUSH", "queue:default", payload})
				_, first := conn.Receive()
				_, second := conn.Receive()
				got, third := fetch(conn, "2")
				if err := errors.Join(err, first, second, third); err != nil || got == "" {
					return errors.Join(errors.New("a job did not come back"), err)
				}
				done.Add(1)
			}
			return nil
		})
	}
	b.check(clients.Wait())
	return float64(done.Load()) / time.Since(began).Seconds()
}

func backlog(b bench) {
	redis := testenv.StartRedis(b)
	n := b.start(redis, testenv.Settings{})
	fill(redis, b.backlog, func(i int) string {
		if i%100 == 99 {
			return "quiet"
		}
		return strconv.Itoa(i % max(b.tenants, 1))
	})
	wanted := b.backlog / 100
	redis.Do("CONFIG", "SET", "slowlog-log-slower-than", "1000", "slowlog-max-len", "100000")
	redis.Do("SLOWLOG", "RESET")

	idle, began := n.Memory(), time.Now()
	b.rule(n, heatsink.JobRule{Action: "quarantine", Class: "SyncJob"})
	var early, peak int64 // the node's memory in the first fifth, and in all
	restored := func() bool { return redis.Do("LLEN", "queue:default").Text == strconv.Itoa(wanted) }
	for held := int64(0); held < int64(b.backlog-wanted) || !restored(); {
		if time.Since(began) > 2*testenv.Patience {
			b.Fatalf("only %d jobs were quarantined", held)
		}
		time.Sleep(50 * time.Millisecond)
		rules, err := n.CountedJobRules(context.Background())
		b.check(err)
		held, peak = rules[0].Matched, max(peak, n.Memory())
		if early == 0 || held < int64(b.backlog/5) {
			early = peak
		}
	}
	rate := float64(b.backlog-wanted) / time.Since(began).Seconds()

	slowest := 1000
	for _, call := range redis.Do("SLOWLOG", "GET", "100000").Elems {
		micros, _ := strconv.Atoi(call.Elems[2].Text)
		slowest = max(slowest, micros)
	}
	verdict(rate >= 50_000, "%d jobs at %.0f a second (at least 50,000)", b.backlog, rate)
	verdict(slowest <= 10_000, "no Redis call over %.1f ms (at most 10)", float64(slowest)/1000)
	verdict(peak <= early+early/4, "node memory: %d MiB idle, %d after a fifth, %d at most (flat: within a quarter)",
		idle>>20, early>>20, peak>>20)
}

func quietTenant(b bench) {
	redis := testenv.StartRedis(b)
	n := b.start(redis, testenv.Settings{})
	fill(redis, 50_000, func(int) string { return "loud" })
	redis.Do("LPUSH", "queue:default", job("quiet", 50_000))
	worker, began := testenv.DialRedis(b, n.jobs), time.Now()
	b.rule(n, heatsink.JobRule{Action: "limit", Tenant: "loud", Rate: 1})
	var (
		waited time.Duration
		loud   int
	)
	for waited == 0 || time.Since(began) < 5*time.Second {
		got, err := fetch(worker, "0.2")
		b.check(err)
		switch {
		case strings.Contains(got, "quiet"):
			waited = time.Since(began)
		case got != "":
			loud++
		case time.Since(began) > testenv.Patience:
			b.Fatalf("the quiet tenant's job never started")
		}
	}
	fmt.Printf("  the limited tenant started %d jobs in %.1f s, at one a second\n", loud, time.Since(began).Seconds())
	verdict(waited <= 2*time.Second, "it starts %.2f s after the rule is asked for (at most 2)", waited.Seconds())
}

func newRule(b bench) {
	redis, etcd := testenv.StartRedis(b), testenv.StartEtcd(b, nil)
	var nodes []node
	for i := range 2 {
		config := testenv.Settings{"etcd": []string{etcd.URL}, "node": fmt.Sprint("node", i)}
		nodes = append(nodes, b.start(redis, config))
	}
	var worst time.Duration
	for round := range 3 {
		tenant := fmt.Sprint("loud", round)
		redis.Do("DEL", "queue:default")
		fill(redis, 20_000, func(int) string { return tenant })
		var workers errgroup.Group
		last := make([]time.Time, 8)
		for i := range last {
			conn := testenv.DialRedis(b, nodes[i%2].jobs)
			workers.Go(func() error {
				for {
					if got, err := fetch(conn, "1.5"); got == "" {
						return err
					}
					last[i] = time.Now()
					time.Sleep(2 * time.Millisecond) // the job
				}
			})
		}
		time.Sleep(200 * time.Millisecond)
		asked := time.Now()
		b.rule(nodes[round%2], heatsink.JobRule{Action: "quarantine", Tenant: tenant})
		b.check(workers.Wait())
		worst = max(worst, slices.MaxFunc(last, time.Time.Compare).Sub(asked))
	}
	verdict(worst <= time.Second, "the last job starts %.0f ms after the rule is asked for (at most 1,000)",
		worst.Seconds()*1000)
}
