package server

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestHeldJobsAreCountedOrSaidToBeUnknown(t *testing.T) {
	redis := testenv.StartRedis(t)
	n := startTestNode(t, fmt.Sprintf("redis: {shards: {a: %q}}\njobs: {system: sidekiq}", redis.URL()))
	if _, err := n.client().AddJobRule(t.Context(), heatsink.JobRule{Action: "quarantine", Class: "Bad"}, "", 0); err != nil {
		t.Fatal(err)
	}
	job := func(class string) string { return testenv.SidekiqJob("default", class) }
	if err := testenv.DialRedis(t, n.RedisAddr()).Enqueue("default", job("Bad"), job("Good"), job("Bad")); err != nil {
		t.Fatal(err)
	}
	var metrics string
	testenv.Eventually(t, "the held jobs to be counted", func() error {
		if metrics = n.request("GET /metrics", "").body; !strings.Contains(metrics, `heatsink_jobs_held{state="quarantined"} 2`+"\n") {
			return fmt.Errorf("the metrics are %s", metrics)
		}
		return nil
	})
	wantText(t, metrics, "heatsink_jobs_held_known 1", `heatsink_jobs_held{state="parked"} 0`, `heatsink_jobs_held_oldest_seconds{state="parked"} 0`+"\n")
	if strings.Contains(metrics, `heatsink_jobs_held_oldest_seconds{state="quarantined"} 0`+"\n") {
		t.Error("the quarantined jobs have no age")
	}

	redis.Freeze()
	defer redis.Resume()
	metrics = n.request("GET /metrics", "").body
	if wantText(t, metrics, "heatsink_jobs_held_known 0"); strings.Contains(metrics, "heatsink_jobs_held{") {
		t.Error("a count was given without Redis")
	}
}
