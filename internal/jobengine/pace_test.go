package jobengine_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
)

func TestAPaceThatOneNodeSetsHoldsOnAnother(t *testing.T) {
	rule := jobs.Rule{ID: "adapts", Action: jobs.Limit, Tenant: "a", Adapt: "main"}
	leader := start(t, jobengine.Options{}, rule)
	other := startOn(t, leader.redis, leader.redis.URL(), jobengine.Options{}, rule)
	set := func(pace jobengine.Pace) {
		equal(t, "the error", leader.SetPace(t.Context(), rule.ID, pace), nil)
		for _, n := range []*node{leader, other} {
			await(t, "the pace", pace, func() jobengine.Pace { return n.Pace(rule.ID) })
		}
	}
	set(jobengine.Pace{Rate: tenAnHour})
	worker := other.dial()
	enqueue(t, worker, batch("a", 50)...)
	equal(t, "the first job", fetch(t, worker), job("a", 0))
	other.awaitHeld(jobengine.Parked, 49)

	set(jobengine.Pace{Rate: 1000}) // The next turn was six minutes away.
	for range 49 {
		fetch(t, worker)
	}
	leader.rule()
	await(t, "paces", "0", func() string { return leader.redis.Do("HLEN", "heatsink:v1:paces").String() })
}

func TestTopRanksByTheWorkersHeld(t *testing.T) {
	n := start(t, jobengine.Options{})
	enqueue(t, n.dial(), batch("busy", 500)...)
	heartbeat(n.redis, "default", time.Now(), job("chance", 0))
	for i := range 3 {
		began := time.Now().Add(-time.Duration(i+1) * time.Minute).Unix()
		n.redis.Do("HSET", "host:1:work", fmt.Sprint("t", i), fmt.Sprintf(`{"queue":"default","payload":%q,"run_at":%d}`, job("hog", i), began))
	}
	top := must(n.Top(t.Context()))
	equal(t, "the order", fmt.Sprintln(top[0].Tenant, top[1].Tenant, top[2].Tenant), "hog busy chance\n")
	equal(t, "running", top[0].Running, 3)
	equal(t, "the oldest", (time.Duration(top[0].OldestSeconds) * time.Second).Truncate(time.Minute), 3*time.Minute)

	waiting, _, err := n.Waiting(t.Context())
	equal(t, "the error", err, nil)
	equal(t, "waiting", int(waiting[jobs.Job{Class: "SyncJob", Tenant: "busy"}]+0.5), 500)
}
