package jobtest

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/heatsink/heatsink/test/testenv"
	"github.com/heatsink/heatsink/test/testenv/asynqworker"
)

var middlewares = []string{gem, asynqMW}

// worker starts a worker of either system, with middleware and four threads.
func (r *rig) worker(o asynqworker.Options) *testenv.Process {
	r.t.Helper()
	o.Server, o.Lease = cmp.Or(o.Server, r.node.URL), cmp.Or(o.Lease, 10*time.Minute)
	if r.system == gem {
		unreachable := map[bool]string{false: ":run", true: ":wait"}[o.Wait]
		return r.sidekiq(testenv.SidekiqOptions{}, "unreachable: "+unreachable, fmt.Sprintf("server: %q, lease: %g", o.Server, o.Lease.Seconds())).Process
	}
	o.Redis, o.Journal = cmp.Or(o.Redis, r.redis.Addr), r.Journal
	p := asynqworker.Start(r.t, o)
	r.t.Cleanup(func() { checkOutput(r.t, p) })
	return p
}

// enqueue adds n jobs of either system. Each runs until a file exists or, with no file, for 30 ms.
func (r *rig) enqueue(tenant string, n int, file string) {
	r.t.Helper()
	for i := range n {
		switch {
		case r.system == asynqMW:
			r.task(map[string]string{"tenant": tenant, "label": strconv.Itoa(i), "sleep": "30ms", "wait": file}, nil)
		case file == "":
			r.push(testenv.SidekiqJob("default", "RecordJob", tenant, i, 0.03))
		default:
			r.push(testenv.SidekiqJob("default", "WaitJob", tenant, i, file))
		}
	}
}

func (r *rig) task(headers map[string]string, payload []byte, opts ...asynq.Option) string {
	r.t.Helper()
	client := asynq.NewClient(asynq.RedisClientOpt{Addr: r.redis.Addr})
	defer client.Close()
	info, err := client.Enqueue(asynq.NewTaskWithHeaders("report:build", payload, headers), opts...)
	r.check(err)
	return info.ID
}

func (r *rig) awaitStarts(tenant string, n int) {
	r.t.Helper()
	await(r.t, "starts for tenant "+tenant, n, func() int { return len(r.Runs(tenant)) })
}

// peak returns the most runs that were under way at one time.
func peak(runs []testenv.Run) (most int) {
	for _, run := range runs {
		n := 0
		for _, other := range runs {
			if !other.Start.After(run.Start) && other.End.After(run.Start) {
				n++
			}
		}
		most = max(most, n)
	}
	return most
}

func TestConcurrencyIsExactAcrossWorkers(t *testing.T) {
	each(t, middlewares, func(t *testing.T, system string) {
		r := start(t, system, nil)
		r.worker(asynqworker.Options{})
		r.worker(asynqworker.Options{})
		r.rule(rule{Action: "limit", All: true, Concurrency: 2, PerTenant: true})
		done, finish := r.signal()
		r.enqueue("a", 6, done)
		r.awaitStarts("a", 2)
		r.awaitHeld(filter{Tenant: "a"}, 4)

		// Jobs that wait their turn hold no thread.
		r.enqueue("b", 40, "")
		if most := peak(r.awaitOnce("b", 40)); most > 2 {
			t.Errorf("%d jobs of one tenant ran at once", most)
		}
		finish()
		equal(t, "jobs at once", peak(r.awaitOnce("a", 6)), 2)
	})
}

func TestADeadWorkersSlotIsFreedByItsLease(t *testing.T) {
	each(t, middlewares, func(t *testing.T, system string) {
		r := start(t, system, nil)
		doomed := r.worker(asynqworker.Options{Lease: 6 * time.Second})
		r.rule(rule{Action: "limit", Tenant: "a", Concurrency: 1})
		never, _ := r.signal()
		r.enqueue("a", 1, never)
		r.awaitStarts("a", 1)
		r.enqueue("a", 1, "")
		r.awaitHeld(filter{}, 1)
		r.worker(asynqworker.Options{})

		slots := r.redis.Do("KEYS", "*:slots:*").Elems[0].Text
		expiry := func() time.Time {
			return time.UnixMilli(must(strconv.ParseInt(r.redis.Do("ZRANGE", slots, "0", "0", "WITHSCORES").Elems[1].Text, 10, 64)))
		}
		first := expiry()
		await(t, "the lease to be renewed", true, func() bool { return expiry().After(first) })
		renewed := expiry()
		doomed.Kill()
		if next := r.Await("a", 1)[0]; next.Start.Before(renewed) {
			t.Errorf("the next job started %v before the lease ended", renewed.Sub(next.Start))
		}
	})
}

func TestWithTheNodeDownJobsRunOrWait(t *testing.T) {
	each(t, middlewares, func(t *testing.T, system string) {
		r := start(t, system, nil)
		r.rule(rule{Action: "quarantine", Tenant: "a"})
		running := r.worker(asynqworker.Options{})
		r.node.Kill()
		r.enqueue("a", 3, "")
		r.awaitOnce("a", 3)
		contains(t, running.Output(), "heatsink: ", "cannot reach")
		running.Kill()

		waiting := r.worker(asynqworker.Options{Wait: true})
		r.enqueue("a", 2, "")
		r.enqueue("b", 2, "")
		await(t, "the worker to miss the node", true, func() bool { return strings.Contains(waiting.Output(), "cannot reach") })
		equal(t, "jobs that have started", len(r.Runs("")), 3)
		r.node.Restart()
		r.awaitOnce("b", 2)
		r.awaitHeld(filter{}, 2)
		equal(t, "quarantined jobs that have run", len(r.Runs("a")), 3)
	})
}

// The node parks a job, and its verdict is lost. The slot then comes free, so the
// job is let out, and the repeated offer must not run it as well.
func TestALostVerdictRunsTheJobOnce(t *testing.T) {
	each(t, middlewares, func(t *testing.T, system string) {
		r := start(t, system, nil)
		relay := testenv.StartRelay(t, strings.TrimPrefix(r.node.URL, "http://"))
		r.worker(asynqworker.Options{Server: "http://" + relay.Addr, Wait: true})
		r.rule(rule{Action: "limit", Queue: "default", Concurrency: 1})
		done, finish := r.signal()
		r.enqueue("first", 1, done)
		r.awaitStarts("first", 1)

		relay.HoldReplyTo("second")
		r.enqueue("second", 1, "")
		r.awaitHeld(filter{}, 1)
		finish()
		if system == gem {
			r.Await("second", 1)
		} else {
			r.Await("first", 1) // Its copy waits until asynq lets go of the original.
		}
		await(t, "slots in use", "[]", func() string { return r.redis.Do("KEYS", "*:slots:*").String() })
		relay.Cut()
		r.Await("second", 1)
		r.enqueue("third", 5, "")
		r.awaitOnce("third", 5)
		r.awaitHeld(filter{}, 0)
		r.awaitOnce("second", 1)
	})
}
