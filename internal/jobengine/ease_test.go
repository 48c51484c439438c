package jobengine_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/jobengine"
)

// park has a limit hold so many of a's jobs, and returns them.
func (n *node) park(count int) []string {
	n.rule(limit("a", tenAnHour))
	worker, all := n.dial(), batch("a", count+1)
	enqueue(n.t, worker, all...)
	equal(n.t, "the first job", fetch(n.t, worker), all[0])
	n.awaitHeld(jobengine.Parked, count)
	return all[1:]
}

// awaitLooks waits until parked jobs have been looked at so many more times.
func (n *node) awaitLooks(looks int) {
	before := n.redis.Calls("llen")
	await(n.t, "the queue has been looked at", true, func() bool { return n.redis.Calls("llen") >= before+2*looks })
}

func TestParkedJobsReturnAsWorkersTakeThem(t *testing.T) {
	n := start(t, jobengine.Options{})
	parked, worker := n.park(500), n.dial()
	n.rule()
	n.awaitLooks(10)
	sameJobs(t, queued(n.redis, "default"), parked[:2])

	enqueue(t, worker, job("b", 0))
	ran := work(t, n.redis, len(parked)+1)
	sameJobs(t, ran, slices.Insert(parked, 2, job("b", 0)))
}

func TestParkedJobsReturnToAQueueThatOthersKeepLong(t *testing.T) {
	n := start(t, jobengine.Options{})
	n.park(100)
	app := n.dial()
	enqueue(t, app, batch("b", 1000)...)
	n.rule()
	n.awaitLooks(2)
	equal(t, "parked while the workers stand still", n.held(jobengine.Parked), 100)
	work(t, n.redis, 100)
	await(t, "some have returned", true, func() bool { return n.held(jobengine.Parked) < 70 })
	if length := len(queued(n.redis, "default")); length > 1000 {
		t.Errorf("the queue has grown to %d", length)
	}
}

func TestAQueueWithNoWorkerHoldsUpNoOther(t *testing.T) {
	n := start(t, jobengine.Options{}, limit("a", tenAnHour))
	must(n.dial().Do(append([]string{"LPUSH", "queue:abandoned"}, batch("a", 50)...)...))
	await(t, "the first job's turn", 1, func() int { return len(queued(n.redis, "abandoned")) })
	enqueue(t, n.dial(), batch("a", 50)...)
	n.rule()
	sameJobs(t, work(t, n.redis, 50), batch("a", 50))
}

func TestParkedJobsTrickleWhileTheirStoreIsUnhealthy(t *testing.T) {
	var healthy atomic.Bool
	n := start(t, jobengine.Options{Strained: func(string) bool { return !healthy.Load() }})
	parked, began := n.park(300), time.Now()
	n.rule()
	sameJobs(t, work(t, n.redis, 3), parked[:3])
	if took := time.Since(began); took < 2*time.Second {
		t.Errorf("three jobs took %v", took)
	}
	healthy.Store(true)
	sameJobs(t, work(t, n.redis, 297), parked[3:])
}

func TestAWorkerThatSleepsWhenItFindsNothingGetsEveryTurn(t *testing.T) {
	const rate, count = 10, 30
	n := start(t, jobengine.Options{}, limit("a", rate))
	worker, began := n.dial(), time.Now()
	enqueue(t, worker, batch("a", count)...)
	var ran []string
	misses := 0
	for len(ran) < count {
		reply := must(worker.Do("RPOPLPUSH", "queue:default", "working"))
		if reply.Null {
			misses++
			time.Sleep(500 * time.Millisecond)
			continue
		}
		ran = append(ran, reply.Text)
		must(worker.Do("LREM", "working", "1", reply.Text))
	}
	sameJobs(t, sorted(ran), sorted(batch("a", count)))
	if took := time.Since(began); misses > 3 || took < (count-5)*time.Second/rate {
		t.Errorf("%d jobs at %d a second took %v, and the worker found nothing %d times", count, rate, took, misses)
	}
}

func TestAWorkerIsNotKeptFromItsOtherQueues(t *testing.T) {
	n := start(t, jobengine.Options{}, limit("a", 2))
	worker := n.dial()
	must(worker.Do("RPOP", "queue:default"))
	must(worker.Do("RPOP", "queue:other"))
	enqueue(t, worker, batch("a", 1000)...)
	n.redis.Do("LPUSH", "queue:other", job("b", 0))
	for limited := 0; !must(worker.Do("RPOP", "queue:default")).Null; limited++ {
		if limited == 5 {
			t.Fatal("the worker never gets to its second queue")
		}
	}
}

func TestLaterJobsStartLast(t *testing.T) {
	const backlog, later = 5000, 20
	all := batch("a", backlog+later)
	t.Parallel()
	for name, push := range map[string]func(n *node, payload string){
		"wire": func(n *node, payload string) { enqueue(n.t, n.dial(), payload) },
		"middleware": func(n *node, payload string) {
			if must(n.Admit(n.t.Context(), apiv1.JobOffer{Payload: payload, Phase: "enqueue"})).Verdict == "run" {
				enqueue(n.t, n.redis.Dial(), payload)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := start(t, jobengine.Options{})
			enqueue(t, n.redis.Dial(), all[:backlog]...)
			n.rule(limit("a", tenAnHour))
			for _, payload := range all[backlog:] {
				push(n, payload)
			}
			n.awaitHeld(jobengine.Parked, len(all)-1)
			awaitQueue(t, n.redis, "default", all[:1])
			n.rule()
			must(n.Evacuate(t.Context(), 0, nil))
			got := queued(n.redis, "default")
			sameJobs(t, sorted(got[backlog:]), sorted(all[backlog:]))
		})
	}
}

func TestLaterJobsStartLastWhenALimitIsReplaced(t *testing.T) {
	n := start(t, jobengine.Options{})
	parked, app, next := n.park(5000), n.dial(), limit("a", tenAnHour)
	next.ID = "next"
	n.rule(next)
	await(t, "the first job's turn", 1, func() int { return len(queued(n.redis, "default")) })
	enqueue(t, app, job("a", 9999))
	await(t, "jobs of the new limit", 5000, func() (count int64) {
		for _, g := range must(n.Held(t.Context(), jobengine.Filter{Rule: "next"})) {
			count += g.Count
		}
		return count
	})
	n.rule()
	must(n.Evacuate(t.Context(), 0, nil))
	got := queued(n.redis, "default")
	equal(t, "the last job", got[len(got)-1], job("a", 9999))
	sameJobs(t, sorted(got[:len(got)-1]), sorted(parked))
}

func TestTheJobsOfAnUnknownRuleStayHeld(t *testing.T) {
	n := start(t, jobengine.Options{})
	parked := n.park(10)
	n.stop()
	var asked atomic.Int32
	fresh := startOn(t, n.redis, n.redis.URL(), jobengine.Options{Ended: func(string) bool {
		asked.Add(1)
		return false
	}})
	await(t, "the node has had its doubts", true, func() bool { return asked.Load() > 1 })
	group := must(fresh.Held(t.Context(), jobengine.Filter{}))[0]
	equal(t, "parked", group.Count, 10)
	equal(t, "it says why", strings.Contains(group.Stuck, "replay --rule slow-a"), true)
	must(fresh.Replay(t.Context(), "sam", jobengine.Filter{Rule: "slow-a"}, 0, nil))
	sameJobs(t, queued(n.redis, "default"), parked)
}
