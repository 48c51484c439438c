package jobtest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

// keptRate fails if more jobs have started than one a second allows. It sets no
// bound that a slow machine could miss.
func (r *rig) keptRate(tenant string, since time.Time) {
	r.t.Helper()
	if n := len(r.Runs(tenant)); float64(n) > time.Since(since).Seconds()+2 {
		r.t.Errorf("%d jobs have started in %v", n, time.Since(since))
	}
}

func TestALimitWrittenAfterTheFlood(t *testing.T) {
	each(t, []string{wire, gem}, func(t *testing.T, system string) {
		r := start(t, system, nil)
		r.push(append(batch("a", 1000), batch("b", 10)...)...)
		began := time.Now()
		r.rule(rule{Action: "limit", Tenant: "a", Rate: 1})
		r.sidekiq(testenv.SidekiqOptions{})
		r.awaitOnce("b", 10)
		r.keptRate("a", began)

		r.rule(rule{Action: "limit", Tenant: "a", Rate: 1000})
		r.awaitOnce("a", 1000)
		equal(t, "jobs still held", r.held(filter{}), 0)
	})
}

func TestAQuietTenantBehind50000LimitedJobs(t *testing.T) {
	t.Parallel()
	r := start(t, wire, nil)
	r.sidekiq(testenv.SidekiqOptions{Concurrency: 1})
	busy, free := r.signal()
	r.push(testenv.SidekiqJob("default", "WaitJob", "c", "", busy))
	r.check(r.redis.Dial().Enqueue("default", append(batch("a", 50_000), batch("b", 1)...)...))

	began := time.Now()
	r.rule(rule{Action: "limit", Tenant: "a", Rate: 1})
	free()
	t.Logf("the quiet tenant's job started %v after the rule", r.awaitOnce("b", 1)[0].Start.Sub(began))
	r.Await("a", len(r.Runs("a"))+2)
	r.keptRate("a", began)
}

func TestHeldJobsCostNoTraffic(t *testing.T) {
	t.Parallel()
	const threads = 4
	r := start(t, wire, nil)
	r.push(batch("a", 500)...)
	r.rule(rule{Action: "limit", Tenant: "a", Rate: 10.0 / 3600})
	r.sidekiq(testenv.SidekiqOptions{Concurrency: threads})
	r.awaitOnce("a", 1)
	r.awaitHeld(filter{State: "parked"}, 499)

	// An idle fetch looks at the queue, and at what a sweep may have set aside.
	fetched := func() int { return r.redis.Calls("llen") - r.redis.Calls("blmove") }
	began, fetches, pushes := time.Now(), fetched(), r.redis.Calls("lpush")+r.redis.Calls("rpush")
	waits := r.redis.Calls("blmove") // Each lasts a second.
	await(t, "each thread to fetch twice", true, func() bool { return r.redis.Calls("blmove") >= waits+5 })
	// Sidekiq's fetch blocks for two seconds. One that was under way may be sent again.
	if n := (fetched() - fetches) / 2; float64(n) > threads*(time.Since(began).Seconds()/2+2) {
		t.Errorf("idle workers fetched %d times in %v", n, time.Since(began))
	}
	equal(t, "pushes while all is parked", r.redis.Calls("lpush")+r.redis.Calls("rpush"), pushes)
	equal(t, "times that a job was parked", must(r.client.CountedJobRules(t.Context()))[0].Matched, 500)

	r.push(batch("b", 1)...)
	r.awaitOnce("b", 1)
}

func TestARunawayJobFillsRedis(t *testing.T) {
	each(t, []string{"same Redis", "separate"}, func(t *testing.T, quarantine string) {
		config := settings{}
		if quarantine == "separate" {
			config["jobs.quarantine"] = testenv.StartRedis(t).URL()
		}
		r := start(t, wire, config)
		r.sidekiq(testenv.SidekiqOptions{Queues: []string{"default", "low"}, Concurrency: 2, Setup: "Sidekiq.logger.level = Logger::FATAL"})
		used := func() int { return must(strconv.Atoi(r.redis.Do("INFO", "memory").Field("used_memory"))) }
		limit := used() + 3<<20
		r.redis.Do("CONFIG", "SET", "maxmemory", strconv.Itoa(limit))

		// The flood starves the other queue. Failed floods retry, so it never dies out.
		flood := testenv.SidekiqJob("default", "FloodJob", "a", strings.Repeat("x", 4000))
		r.push(slices.Repeat([]string{flood}, 8)...)
		r.check(r.redis.Dial().Enqueue("low", testenv.SidekiqJob("low", "RecordJob", "b", "behind")))
		await(t, "Redis to fill", true, func() bool { return r.redis.Do("INFO", "errorstats").Field("errorstat_OOM") != "" })
		equal(t, "other jobs that ran during the flood", len(r.Runs("b")), 0)

		r.rule(rule{Action: "quarantine", Class: "FloodJob"})
		r.awaitOnce("b", 1)
		floods := len(r.Runs("a"))
		await(t, "the queue's length", "0", func() string { return r.redis.Do("LLEN", "queue:default").Text })
		if quarantine == "separate" {
			await(t, "memory to be freed", true, func() bool { return used() < limit-1<<20 })
			r.push(batch("c", 1)...)
			r.awaitOnce("c", 1)
		}
		// The other thread may have had one in hand.
		if more, held := len(r.Runs("a"))-floods, r.held(filter{Class: "FloodJob"}); more > 1 || held < 100 {
			t.Errorf("the flood ran %d more times, and %d of its jobs are held", more, held)
		}
	})
}

func TestTheNodeIsKilledWhileItSweepsUnderTraffic(t *testing.T) {
	t.Parallel()
	backlog := 30_000
	if *full {
		backlog = 1_000_000
	}
	r := start(t, wire, nil)
	r.sidekiq(testenv.SidekiqOptions{Concurrency: 1})
	busy, free := r.signal()
	r.push(testenv.SidekiqJob("default", "WaitJob", "c", "", busy))
	wanted, unwanted := 0, 0
	mix := func(n int) []string {
		wanted, unwanted = wanted+1, unwanted+n-1
		return append(batch("a", n-1), testenv.SidekiqJob("default", "RecordJob", "b", wanted))
	}
	for direct := r.redis.Dial(); wanted+unwanted < backlog; {
		r.check(direct.Enqueue("default", mix(100)...))
	}

	r.rule(rule{Action: "quarantine", Tenant: "a"})
	free()
	await(t, "the sweep to be under way", true, func() bool {
		r.push(mix(2)...)
		return must(strconv.Atoi(r.redis.Do("LLEN", "queue:default").Text)) < backlog*9/10
	})
	r.node.Kill()
	t.Logf("the node died with %s of %d jobs still in the queue", r.redis.Do("LLEN", "queue:default"), backlog)
	r.node.Restart()
	r.push(mix(2)...)

	var order []int
	await(t, "the wanted jobs that have run", wanted, func() int {
		order = nil
		for _, run := range r.Runs("b") {
			order = append(order, must(strconv.Atoi(run.Label)))
		}
		return len(slices.Compact(slices.Sorted(slices.Values(order))))
	})
	// The crash may delay or repeat the one job that the one thread had last fetched.
	late := 0
	for i := 1; i < len(order); i++ {
		if order[i-1] >= order[i] {
			late++
		}
	}
	if late > 1 || len(order) > wanted+1 {
		t.Errorf("the wanted jobs ran in the order %v", order)
	}
	r.awaitHeld(filter{}, unwanted)
	equal(t, "unwanted jobs that ran", len(r.Runs("a")), 0)
}

func TestReplayingMoreThanSidekiqsDeadSetHolds(t *testing.T) {
	t.Parallel()
	n, rate := 11_000, 5000
	if *full {
		n, rate = 50_000, 500
	}
	r := start(t, wire, nil)
	r.sidekiq(testenv.SidekiqOptions{})
	id := r.rule(rule{Action: "quarantine", Tenant: "a"})
	r.push(batch("a", n)...)
	equal(t, "jobs listed", r.held(filter{Tenant: "a"}), n)

	r.undo(id)
	began := time.Now()
	r.heatsink("jobs", "replay", "--tenant", "a", "--rate", fmt.Sprint(rate, "/s"))
	if took := time.Since(began); took.Seconds() < 0.9*float64(n)/float64(rate) {
		t.Errorf("the replay took only %v", took)
	}
	await(t, "the queue's length", "0", func() string { return r.redis.Do("LLEN", "queue:default").Text })
	r.awaitOnce("a", n)
	equal(t, "jobs still held", r.held(filter{}), 0)
}

func TestAWorkerThatDiesWhileBlockedSwallowsNoJob(t *testing.T) {
	t.Parallel()
	r := start(t, wire, nil)
	r.rule(rule{Action: "quarantine", Tenant: "other"})
	// A fetch that timed out by itself would hide one that the node had left behind.
	worker := r.sidekiq(testenv.SidekiqOptions{Concurrency: 3, Setup: `
		require "sidekiq/fetch"
		Sidekiq::BasicFetch.send(:remove_const, :TIMEOUT)
		Sidekiq::BasicFetch::TIMEOUT = 600`})
	blocked := func() string { return r.redis.Do("INFO", "clients").Field("blocked_clients") }
	await(t, "the one connection that waits for all three", "1", blocked)
	worker.Kill()
	await(t, "blocked fetches", "0", blocked)

	r.push(batch("a", 5)...)
	r.sidekiq(testenv.SidekiqOptions{})
	r.awaitOnce("a", 5)
}
