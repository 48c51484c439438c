package jobtest

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

// spin keeps Redis busy for ARGV[1] microseconds.
const spin = `local function now() local t = redis.call('TIME') return t[1] * 1e6 + t[2] end
	local stop = now() + ARGV[1]
	while now() < stop do for i = 1, 1e5 do end end`

func TestNoJobIsLostToALongScript(t *testing.T) {
	t.Parallel()
	const queued, scheduled = 1000, 200
	// A loaded machine could stretch the script past the 5 s at which Redis answers BUSY and Sidekiq gives up.
	r := start(t, wire, nil, testenv.RedisOptions{Args: []string{"--lua-time-limit", "60000"}})
	worker := r.sidekiq(testenv.SidekiqOptions{Concurrency: 10, Setup: `
		Sidekiq.configure_server { |config| config.redis = {url: ENV["REDIS_URL"], network_timeout: 60} }`})
	for i := range scheduled {
		r.redis.Do("ZADD", "schedule", "1", testenv.SidekiqJob("default", "RecordJob", "later", i))
	}
	r.push(batch("now", queued)...)
	r.Await("", 1)
	r.redis.Do("EVAL", spin, "0", "4500000")
	r.awaitOnce("now", queued)
	r.awaitOnce("later", scheduled)
	if out := worker.Output(); strings.Contains(out, "ERROR") || strings.Contains(out, "heatsink:") {
		t.Errorf("the worker met errors:\n%.3000s", out)
	}
}

func TestJobPoppedAfterItsTimeoutGoesBack(t *testing.T) {
	t.Parallel()
	for _, pop := range [][]string{{"BRPOP", "queue:default", "0.05"}, {"RPOP", "queue:default"}} {
		t.Run(pop[0], func(t *testing.T) {
			t.Parallel()
			r := start(t, wire, settings{"jobs.timeout": "300ms"})
			worker := testenv.DialRedis(t, r.queues)
			await(t, "an empty pop", "(nil)", func() string { return must(worker.Do(pop...)).String() })
			job := batch("a", 1)[0]
			r.redis.Do("LPUSH", "queue:default", job)
			r.redis.Freeze()
			contains(t, must(worker.Do(pop...)).String(), "timed out")
			r.redis.Resume()
			await(t, "the job to be fetched again", true, func() bool {
				return strings.Contains(must(worker.Do(pop...)).String(), job)
			})
		})
	}
}

func TestJobsFollowTheirAddressToANewPrimary(t *testing.T) {
	t.Parallel()
	old, next := testenv.StartRedis(t), testenv.StartRedis(t)
	relay := testenv.StartRelay(t, old.Addr)
	r := start(t, wire, settings{"jobs.redis": "redis://" + relay.Addr})
	r.sidekiq(testenv.SidekiqOptions{})
	r.rule(rule{Action: "quarantine", Tenant: "held"})
	r.push(batch("before", 5)...)
	r.awaitOnce("before", 5)

	relay.Point(next.Addr)
	old.Do("REPLICAOF", "127.0.0.1", fmt.Sprint(next.Port))
	r.push(append(batch("after", 5), batch("held", 3)...)...)
	r.awaitOnce("after", 5)
	r.awaitHeld(filter{}, 3)
}

func TestNodeStartsWithTheJobsRedisDown(t *testing.T) {
	t.Parallel()
	queues, cache := testenv.StartRedis(t), testenv.StartRedis(t)
	queues.Kill()
	r := start(t, wire, settings{"jobs.redis": queues.URL(), "redis": testenv.Shards(cache.URL())})
	equal(t, "the key proxy", must(testenv.DialRedis(t, r.node.Addr).Do("SET", "k", "1")).String(), "OK")
	app := testenv.DialRedis(t, r.queues)
	contains(t, must(app.Do("PING")).String(), "shard jobs is unreachable")

	queues.Restart()
	await(t, "the jobs' port", "PONG", func() string { return must(app.Do("PING")).String() })
	r.sidekiq(testenv.SidekiqOptions{})
	r.push(batch("a", 3)...)
	r.awaitOnce("a", 3)
}

func TestNodeStopsWhileTheJobsRedisIsFrozen(t *testing.T) {
	t.Parallel()
	r := start(t, wire, settings{"drain": settings{"timeout": "200ms"}})
	r.rule(rule{Action: "quarantine", Tenant: "held"})
	worker := testenv.DialRedis(t, r.queues)
	r.check(worker.Send([]string{"BRPOP", "queue:default", "0"}))
	await(t, "the worker to block", "1", func() string { return r.redis.Do("INFO").Field("blocked_clients") })
	r.redis.Freeze()
	time.Sleep(time.Second) // for the engine's loops to be waiting too
	equal(t, "the exit status", r.node.Stop(syscall.SIGTERM), 0)
}
