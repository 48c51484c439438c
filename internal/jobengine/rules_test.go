package jobengine_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestACutoverParksATenantAndThenItsShellTakesOver(t *testing.T) {
	shell := testenv.StartRedis(t)
	n := start(t, jobengine.Options{Shells: map[string]string{"big": shell.URL()}}, quarantine("c"))
	conn, all := n.dial(), batch("a", 40)
	enqueue(t, conn, append(all[:20:20], job("b", 0))...)
	n.Place(map[string]string{"a": "big", "c": "big"}, map[string]string{"a": "x1", "c": "x2"})
	n.awaitHeld(jobengine.Parked, 20)
	enqueue(t, conn, append(all[20:], job("c", 0))...)
	equal(t, "the job", fetch(t, conn), job("b", 0))
	// Jobs that arrive as a sweep ends join the queue, and are held a moment later.
	n.awaitHeld(jobengine.Parked, 40)
	n.awaitHeld(jobengine.Quarantined, 1)
	equal(t, "its rule", must(n.Find(t.Context(), "a-30"))[0].Rule, "cutover:x1")
	n.rule()
	if _, err := n.Evacuate(t.Context(), 0, nil); !errors.Is(err, jobengine.ErrRefused) {
		t.Fatalf("evacuating during a cutover: %v", err)
	}

	n.Place(map[string]string{"a": "big", "c": "big"}, nil)
	awaitQueue(t, shell, "default", batch("a", 40))
	n.awaitHeld(jobengine.Outbound, 0)
	equal(t, "its rule", must(n.Find(t.Context(), "a-30"))[0].Rule, "shell:big")
	must(n.Evacuate(t.Context(), 0, nil))
	sameJobs(t, queued(shell, "default"), append(batch("a", 40), job("c", 0)))
}

func TestARatePacesJobsOnTheirWayToTheirShell(t *testing.T) {
	shell := testenv.StartRedis(t)
	n := start(t, jobengine.Options{Shells: map[string]string{"big": shell.URL()}}, limit("a", tenAnHour))
	n.Place(map[string]string{"a": "big"}, nil)
	enqueue(t, n.dial(), batch("a", 100)...)
	awaitQueue(t, shell, "default", batch("a", 1))
	equal(t, "parked", n.held(jobengine.Parked), 99)
	n.rule(limit("a", 1000))
	awaitQueue(t, shell, "default", batch("a", 100))
	equal(t, "queued here", len(queued(n.redis, "default")), 0)
}

func TestAShellInAnotherDatabase(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	n := startOn(t, redis, redis.URL(), jobengine.Options{Shells: map[string]string{"buffer": redis.URL() + "/3"}},
		jobs.Rule{ID: "r", Action: jobs.Reroute, Tenant: "a", Shell: "buffer"})
	enqueue(t, n.dial(), job("a", 0))
	worker := redis.Dial()
	must(worker.Do("SELECT", "3"))
	equal(t, "the job", fetch(t, worker), job("a", 0))
}

func TestWorkGoesOnWhileTheSeparateQuarantineIsDown(t *testing.T) {
	n := start(t, jobengine.Options{Quarantine: "redis://" + testenv.Addr(t)}, quarantine("a"), quarantine("b"))
	enqueue(t, n.dial(), slices.Concat(batch("a", 5), batch("b", 7))...)
	n.rule()
	purged, err := n.Purge(t.Context(), jobengine.Filter{Tenant: "b"}, nil)
	equal(t, "the purge is unfinished", err != nil, true)
	equal(t, "purged", purged.Done, 7)
	_, err = n.Replay(t.Context(), "sam", jobengine.Filter{}, 0, nil)
	equal(t, "the replay is unfinished", err != nil, true)
	sameJobs(t, queued(n.redis, "default"), batch("a", 5))
}
