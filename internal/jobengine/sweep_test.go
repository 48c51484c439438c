package jobengine_test

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
	"github.com/heatsink/heatsink/test/testenv"
)

// flood queues so many of a's jobs, with one of b's after every 99, and returns each tenant's.
func flood(t *testing.T, redis *testenv.Redis, count int) (unwanted, wanted []string) {
	unwanted, wanted = batch("a", count), batch("b", count/99)
	var all []string
	for i, payload := range unwanted {
		if all = append(all, payload); i%99 == 98 {
			all = append(all, wanted[i/99])
		}
	}
	enqueue(t, redis.Dial(), all...)
	return unwanted, wanted
}

func TestSweepUnderTrafficKeepsOrder(t *testing.T) {
	n := start(t, jobengine.Options{})
	unwanted, wanted := flood(t, n.redis, 9900)
	n.rule(quarantine("a"))
	conn := n.dial()
	var ran, fresh []string
	for i := range 2 * len(wanted) {
		if i < len(wanted) {
			fresh = append(fresh, job("c", i))
			enqueue(t, conn, job("c", i))
		}
		ran = append(ran, fetch(t, conn))
	}
	sameJobs(t, ran, slices.Concat(wanted, fresh))
	n.awaitHeld(jobengine.Quarantined, len(unwanted))
	equal(t, "matched", must(n.Matched(t.Context()))["stop-a"], int64(len(unwanted)))
}

func TestAQueueWithNoMatchIsOnlyRead(t *testing.T) {
	n := start(t, jobengine.Options{})
	enqueue(t, n.redis.Dial(), batch("b", 100)...)
	n.rule(quarantine("a"))
	await(t, "the queue was read", true, func() bool { return n.redis.Calls("lrange") >= 2 })
	n.stop()
	equal(t, "the number of LTRIMs", n.redis.Calls("ltrim"), 0)
}

// To Redis, a node that is cut off for good is one that was killed.
func TestAnotherNodeFinishesTheSweepOfADeadOne(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	relay := testenv.StartRelay(t, redis.Addr)
	unwanted, wanted := flood(t, redis, 9900)
	relay.HoldReplyTo(`"a-5000"`)
	dying := startOn(t, redis, "redis://"+relay.Addr, jobengine.Options{}, quarantine("a"))
	await(t, "the sweep is midway", true, func() bool { return relay.Holding(testenv.ToClient) })
	relay.Refuse()
	relay.Cut()
	dying.stop()
	equal(t, "some wanted jobs are aside", redis.Do("EXISTS", "heatsink:v1:aside:default").String(), "1")

	n := startOn(t, redis, redis.URL(), jobengine.Options{}, quarantine("a"))
	n.awaitHeld(jobengine.Quarantined, len(unwanted))
	awaitQueue(t, redis, "default", wanted)
	n.rule()
	must(n.Replay(t.Context(), "sam", jobengine.Filter{}, 0, nil))
	awaitQueue(t, redis, "default", slices.Concat(wanted, unwanted))
}

func TestStoppingMidSweepLeavesNothingAside(t *testing.T) {
	n := start(t, jobengine.Options{})
	unwanted, wanted := flood(t, n.redis, 9900)
	n.rule(quarantine("a"))
	await(t, "the sweep has begun", true, func() bool { return n.Stats.Swept.Load() > 200 })
	n.stop()
	left := queued(n.redis, "default")
	equal(t, "queued and swept", len(left)+int(n.Stats.Swept.Load()), len(unwanted)+len(wanted))
	sameJobs(t, slices.DeleteFunc(left, func(p string) bool { return strings.Contains(p, `"a-`) }), wanted)
}

func TestStoppingUnderLoadLosesNothing(t *testing.T) {
	shell := testenv.StartRedis(t)
	opts := jobengine.Options{Shells: map[string]string{"buffer": shell.URL()}}
	rules := []jobs.Rule{{ID: "r", Action: jobs.Reroute, Tenant: "a", Shell: "buffer"}, limit("b", 500)}
	n := start(t, opts, rules...)
	var all []string
	for i := range 2000 {
		all = append(all, job("a", i), job("b", i), job("c", i))
	}
	enqueue(t, n.redis.Dial(), all...)
	ran := make([][]string, 4)
	var workers sync.WaitGroup
	for i := range ran {
		conn := n.dial()
		workers.Go(func() {
			for {
				reply, err := conn.Do("BRPOP", "queue:default", "0")
				if err != nil {
					return
				}
				if len(reply.Elems) == 2 {
					ran[i] = append(ran[i], reply.Elems[1].Text)
				}
			}
		})
	}
	await(t, "work is under way", true, func() bool { return n.Stats.Fetched.Load() > 100 })
	n.stop()
	workers.Wait()

	next := startOn(t, n.redis, n.redis.URL(), opts)
	must(next.Evacuate(t.Context(), 0, nil))
	sameJobs(t, sorted(slices.Concat(slices.Concat(ran...), queued(n.redis, "default"), queued(shell, "default"))), sorted(all))
}

func TestAFetchedJobIsStoredOnceThoughTheReplyIsLost(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	relay := testenv.StartRelay(t, redis.Addr)
	n := startOn(t, redis, "redis://"+relay.Addr, jobengine.Options{}, quarantine("a"))
	worker := n.dial()
	must(0, worker.Send([]string{"BRPOP", "queue:default", "0"}))
	n.awaitBlocked(1)
	must(n.Held(t.Context(), jobengine.Filter{})) // Redis has the script now.
	relay.DropReplyTo(`"a-0"`)
	must(redis.Dial().Do("LPUSH", "queue:default", job("a", 0), job("b", 0)))
	equal(t, "the job", must(worker.Receive()).Elems[1].Text, job("b", 0))
	equal(t, "quarantined", n.held(jobengine.Quarantined), 1)
	equal(t, "queued", len(queued(redis, "default")), 0)
}

func TestALostReplyFromAShellDuplicatesButNeverLoses(t *testing.T) {
	shell := testenv.StartRedis(t)
	relay := testenv.StartRelay(t, shell.Addr)
	n := start(t, jobengine.Options{Shells: map[string]string{"buffer": "redis://" + relay.Addr}})
	enqueue(t, n.dial(), batch("a", 600)...)
	relay.DropReplyTo(`"a-300"`)
	n.rule(jobs.Rule{ID: "r", Action: jobs.Reroute, Tenant: "a", Shell: "buffer"})
	await(t, "the distinct jobs in the shell", 600, func() int { return len(slices.Compact(sorted(queued(shell, "default")))) })
	n.awaitHeld("", 0)
	if got := len(queued(shell, "default")); got <= 600 {
		t.Errorf("the shell has %d jobs, so no reply was lost", got)
	}
}

func TestADestinationOfTheWrongTypeLosesNothing(t *testing.T) {
	n := start(t, jobengine.Options{})
	n.redis.Do("SET", "queue:slow", "not a list")
	enqueue(t, n.dial(), batch("a", 3)...)
	n.rule(jobs.Rule{ID: "r", Action: jobs.Reroute, Tenant: "a", ToQueue: "slow"})
	equal(t, "a fetch", must(n.dial().Do("BRPOP", "queue:default", "0.3")).String(), "(nil)")
	equal(t, "a push fails", must(n.dial().Do("LPUSH", "queue:default", job("b", 0), job("a", 3))).IsError(), true)
	sameJobs(t, queued(n.redis, "default"), batch("a", 3))
}
