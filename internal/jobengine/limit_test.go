package jobengine_test

import (
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
	"github.com/heatsink/heatsink/test/testenv"
)

const tenAnHour = 10.0 / 3600

func TestALimitWrittenAfterTheFlood(t *testing.T) {
	n := start(t, jobengine.Options{})
	enqueue(t, n.dial(), slices.Concat(batch("a", 1000), batch("b", 10))...)
	n.rule(limit("a", tenAnHour))
	worker := n.dial()
	var ran []string
	for range 11 {
		ran = append(ran, fetch(t, worker))
	}
	sameJobs(t, sorted(ran)[1:], batch("b", 10))
	n.awaitHeld(jobengine.Parked, 999)

	n.rule(limit("a", 2000))
	for range 999 {
		ran = append(ran, fetch(t, worker))
	}
	sameJobs(t, sorted(ran), sorted(slices.Concat(batch("a", 1000), batch("b", 10))))
	equal(t, "held", n.held(""), 0)
}

func TestALimitThatWorkersCannotReachStarvesNobody(t *testing.T) {
	const rate, ahead = 200, 50
	n := start(t, jobengine.Options{}, limit("a", rate))
	worker := n.dial()
	enqueue(t, worker, batch("a", 1000)...)
	await(t, "the passes that are out", ahead, n.passes)
	enqueue(t, worker, batch("b", 2)...)
	for before := 0; fetch(t, worker) != job("b", 1); before++ {
		if before > 3*ahead {
			t.Fatalf("%d limited jobs have started, and the other tenant still waits", before)
		}
		await(t, "the passes that are out", ahead, n.passes)
	}
}

func (n *node) passes() int {
	return len(n.redis.Do("ZRANGE", "heatsink:v1:passes:slow-a/", "0", "-1").Elems)
}

func TestTurnsDoNotPileUpWhileASweepHasTheQueueAside(t *testing.T) {
	const rate, ahead = 200, 50
	n := start(t, jobengine.Options{}, limit("a", rate))
	enqueue(t, n.dial(), batch("a", 1000)...)
	await(t, "the passes that are out", ahead, n.passes)
	n.redis.Do("RENAME", "queue:default", "heatsink:v1:aside:default")
	looks := n.redis.Calls("lindex")
	await(t, "the limit has had further turns", true, func() bool { return n.redis.Calls("lindex") > looks+3 })
	equal(t, "the passes that are out", n.passes(), ahead)
}

func TestALimitedJobDoesNotWaitAgainBehindALongQueue(t *testing.T) {
	n := start(t, jobengine.Options{}, limit("a", 1))
	enqueue(t, n.dial(), append(batch("b", 100), job("a", 0))...)
	awaitQueue(t, n.redis, "default", append(batch("a", 1), batch("b", 100)...))
}

func TestNodesShareARate(t *testing.T) {
	const rate, count = 40, 40
	n := start(t, jobengine.Options{}, limit("a", rate))
	other := startOn(t, n.redis, n.redis.URL(), jobengine.Options{}, limit("a", rate))
	workers, began := []*testenv.RedisConn{n.dial(), other.dial()}, time.Now()
	enqueue(t, workers[0], batch("a", count)...)
	var ran []string
	for i := range count {
		ran = append(ran, fetch(t, workers[i%2]))
	}
	sameJobs(t, sorted(ran), sorted(batch("a", count)))
	if took := time.Since(began); took < 850*time.Millisecond {
		t.Errorf("%d jobs at %d a second took %v", count, rate, took)
	}
}

func TestEachJobIsParkedOnce(t *testing.T) {
	rule := jobs.Rule{ID: "each", Action: jobs.Limit, Class: "SyncJob", Rate: tenAnHour, PerTenant: true}
	n := start(t, jobengine.Options{}, rule)
	worker := n.dial()
	enqueue(t, worker, slices.Concat(batch("a", 500), batch("b", 500))...)
	sameJobs(t, sorted([]string{fetch(t, worker), fetch(t, worker)}), []string{job("a", 0), job("b", 0)})
	pushes := n.redis.Calls("lpush") + n.redis.Calls("rpush")
	equal(t, "a third fetch", must(worker.Do("BRPOP", "queue:default", "1")).String(), "(nil)")
	equal(t, "pushes while they wait", n.redis.Calls("lpush")+n.redis.Calls("rpush"), pushes)
	equal(t, "times parked", must(n.Matched(t.Context()))["each"], 1000)

	n.rule()
	equal(t, "the distinct jobs after the undo", len(slices.Compact(sorted(work(t, n.redis, 998)))), 998)
}

func TestACloserLimitTakesOverParkedJobs(t *testing.T) {
	all := jobs.Rule{ID: "all", Action: jobs.Limit, Class: "SyncJob", Rate: tenAnHour}
	n := start(t, jobengine.Options{}, all)
	worker := n.dial()
	enqueue(t, worker, batch("a", 5)...)
	equal(t, "the job", fetch(t, worker), job("a", 0))
	enqueue(t, worker, batch("b", 5)...)
	n.rule(all, limit("b", 1000))
	var ran []string
	for range 5 {
		ran = append(ran, fetch(t, worker))
	}
	sameJobs(t, sorted(ran), batch("b", 5))
}

func TestJobsOfARuleThatEndedWhileNoNodeRan(t *testing.T) {
	n := start(t, jobengine.Options{}, jobs.Rule{ID: "p", Action: jobs.Postpone, Tenant: "a", Store: "main"})
	enqueue(t, n.dial(), batch("a", 300)...)
	n.stop()
	equal(t, "queued", len(queued(n.redis, "default")), 0)
	startOn(t, n.redis, n.redis.URL(), jobengine.Options{})
	sameJobs(t, work(t, n.redis, 300), batch("a", 300))
}

func oneAtATime() jobs.Rule {
	return jobs.Rule{ID: "one", Action: jobs.Limit, Tenant: "a", Concurrency: 1}
}

func TestConcurrencyOnTheWireFollowsHeartbeats(t *testing.T) {
	n := start(t, jobengine.Options{}, oneAtATime())
	worker, later := n.dial(), time.Now().Add(time.Hour)
	heartbeat(n.redis, "default", later, job("a", 0))
	enqueue(t, worker, batch("a", 2)...)
	equal(t, "the job", fetch(t, worker), job("a", 0))
	await(t, "heartbeats were read twice", true, func() bool { return n.redis.Calls("hvals") > 2 })
	equal(t, "parked", n.held(jobengine.Parked), 1)
	equal(t, "its state", must(n.Find(t.Context(), "a-0"))[0].State, jobengine.Running)
	heartbeat(n.redis, "default", later)
	equal(t, "the job", fetch(t, worker), job("a", 1))
}

func (n *node) offer(payload string, lease time.Duration) apiv1.JobVerdict {
	return must(n.Admit(n.t.Context(), apiv1.JobOffer{Payload: payload, Phase: "run", LeaseSeconds: lease.Seconds()}))
}

func TestMiddlewareSlotsAreExact(t *testing.T) {
	n := start(t, jobengine.Options{}, oneAtATime())
	ctx, worker := t.Context(), n.redis.Dial()
	first := n.offer(job("a", 0), time.Hour)
	equal(t, "the first runs", first.Verdict, "run")
	equal(t, "the second", n.offer(job("a", 1), time.Hour), apiv1.JobVerdict{Verdict: "held", Rule: "one", Action: "limit"})
	equal(t, "the third runs", n.offer(job("a", 2), time.Hour).Verdict, "held")
	equal(t, "renewed", must(n.Renew(ctx, first.Lease, 3600)), true)
	must(0, n.Free(ctx, first.Lease))
	equal(t, "renewed once freed", must(n.Renew(ctx, first.Lease, 3600)), false)

	// The second worker dies, and never frees its slot.
	equal(t, "the job", fetch(t, worker), job("a", 1))
	equal(t, "it runs", n.offer(job("a", 1), 100*time.Millisecond).Verdict, "run")
	equal(t, "the job", fetch(t, worker), job("a", 2))
	equal(t, "it runs", n.offer(job("a", 2), time.Hour).Verdict, "run")
}

func TestProxyAndMiddlewareChargeOnce(t *testing.T) {
	rule := oneAtATime()
	rule.Rate = tenAnHour
	n := start(t, jobengine.Options{}, rule)
	worker := n.dial()
	enqueue(t, worker, batch("a", 2)...)
	equal(t, "the fetched job runs", n.offer(fetch(t, worker), time.Hour).Verdict, "run")
}

func TestJobsOfAnotherSystemGoBackThroughDeliver(t *testing.T) {
	var calls atomic.Int32
	delivered := make(chan jobengine.Delivery, 2)
	n := start(t, jobengine.Options{System: courierSystem{deliver: func(d jobengine.Delivery) error {
		if calls.Add(1) == 1 {
			return errors.New("not now")
		}
		delivered <- d
		return nil
	}}}, oneAtATime(), quarantine("b"))
	offer := func(tenant, phase, token string) apiv1.JobVerdict {
		return must(n.Admit(t.Context(), apiv1.JobOffer{
			JID: "id " + tenant, Class: "email/send", Tenant: tenant, Queue: "mail",
			Payload: "\xff\n\x00", Phase: phase, Token: token,
		}))
	}
	expect := func(id string) {
		await(t, "deliveries", 1, func() int { return len(delivered) })
		d := <-delivered
		equal(t, "the delivery", [3]string{d.Queue, d.ID, string(d.Payload)}, [3]string{"mail", id, "\xff\n\x00"})
	}
	equal(t, "a limited job is enqueued", offer("a", "enqueue", "").Verdict, "held")
	expect("id a")
	equal(t, "it starts", offer("a", "run", "").Verdict, "run")

	offer("b", "run", "same")
	offer("b", "run", "same")
	equal(t, "the rule that holds it", must(n.Find(t.Context(), "id b"))[0].Rule, "stop-b")
	n.rule()
	equal(t, "replayed", must(n.Replay(t.Context(), "sam", jobengine.Filter{}, 0, nil)).Done, 1)
	expect("id b")
}

func TestANodeCutOffLeavesTheJobsOfARuleThatItLacks(t *testing.T) {
	n := start(t, jobengine.Options{}, limit("a", tenAnHour), limit("b", tenAnHour))
	worker := n.dial()
	enqueue(t, worker, slices.Concat(batch("a", 10), batch("b", 10))...)
	fetch(t, worker)
	fetch(t, worker)
	n.stop()

	var looks atomic.Int32
	var current atomic.Bool
	stale := func() bool { looks.Add(1); return !current.Load() }
	cutOff := startOn(t, n.redis, n.redis.URL(), jobengine.Options{Stale: stale}, limit("b", tenAnHour))
	cutOff.rule() // The one that it has expires, as it does without etcd.
	sameJobs(t, work(t, n.redis, 9), batch("b", 10)[1:])
	looks.Store(0)
	await(t, "the grace for a new rule is over", true, func() bool { return looks.Load() > 45 || cutOff.held("") == 0 })
	equal(t, "parked", cutOff.held(jobengine.Parked), 9)

	current.Store(true)
	sameJobs(t, work(t, n.redis, 9), batch("a", 10)[1:])
}

func TestARepeatedOfferIsStillHeldAfterItsRuleHasEnded(t *testing.T) {
	n := start(t, jobengine.Options{}, jobs.Rule{ID: "p", Action: jobs.Postpone, Tenant: "a", Store: "main"})
	offer := apiv1.JobOffer{Payload: job("a", 0), Phase: "run", Token: "once"}
	equal(t, "it runs", must(n.Admit(t.Context(), offer)).Verdict, "held")
	n.rule()
	awaitQueue(t, n.redis, "default", batch("a", 1))
	equal(t, "it runs as well as being queued", must(n.Admit(t.Context(), offer)).Verdict, "held")
}

func TestEvacuatingAnotherSystemsParkedJobsDeliversEachOnce(t *testing.T) {
	const count = 50
	var deliveries atomic.Int32
	var n *node
	n = start(t, jobengine.Options{System: courierSystem{deliver: func(jobengine.Delivery) error {
		// A slow delivery, during which the releaser gets to the bin.
		for n.held(jobengine.Parked) > 0 && t.Context().Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		deliveries.Add(1)
		return nil
	}}}, jobs.Rule{ID: "p", Action: jobs.Postpone, Tenant: "a", Store: "main"})
	for i := range count {
		offer := apiv1.JobOffer{JID: strconv.Itoa(i), Class: "send", Tenant: "a", Payload: "task", Phase: "run"}
		must(n.Admit(t.Context(), offer))
	}
	n.redis.Do("DEL", "heatsink:v1:due") // The releaser is late.
	n.rule()
	gate := n.redis.Do("SMEMBERS", "heatsink:v1:parked").Elems[0].Text
	catchUp := sync.OnceFunc(func() { n.redis.Do("ZADD", "heatsink:v1:due", "0", gate) })
	must(n.Evacuate(t.Context(), 0, func(jobengine.Progress) { catchUp() }))
	equal(t, "deliveries", deliveries.Load(), count)
}
