package jobengine_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
	"github.com/heatsink/heatsink/test/testenv"
)

func backlogs(loads []jobengine.Load) (counts [3]int64) {
	for _, l := range loads {
		if i := strings.Index("abc", l.Tenant); i >= 0 {
			counts[i] = l.Backlog
		}
	}
	return counts
}

func TestALongQueueIsCountedOnceAndIsAnEstimateUntilThen(t *testing.T) {
	n := start(t, jobengine.Options{})
	enqueue(t, n.redis.Dial(), slices.Concat(batch("a", 100), batch("b", 250), batch("c", 200), batch("a", 29_900))...)
	want := [3]int64{30_000, 250, 200}
	await(t, "whether the counts are estimates", false, func() bool {
		top := must(n.Top(t.Context()))
		if !top[0].Estimated {
			equal(t, "the counts", backlogs(top), want)
		}
		return top[0].Estimated
	})

	n.redis.Do("CONFIG", "RESETSTAT")
	equal(t, "the counts", backlogs(must(n.Top(t.Context()))), want)
	equal(t, "the pages read again", n.redis.Do("INFO", "commandstats").Field("cmdstat_lrange"), "")

	// The length stays the same.
	work(t, n.redis, 100)
	enqueue(t, n.redis.Dial(), batch("c", 100)...)
	all := jobs.Rule{Action: jobs.Quarantine, All: true}
	equal(t, "the counts", backlogs(must(n.DryRun(t.Context(), all))), [3]int64{29_900, 250, 300})
}

func TestPushesDoNotSpoilACount(t *testing.T) {
	n := start(t, jobengine.Options{})
	enqueue(t, n.redis.Dial(), slices.Concat(batch("a", 6000), batch("b", 250), batch("c", 6000))...)
	ctx, stop := context.WithCancel(t.Context())
	var pusher sync.WaitGroup
	defer pusher.Wait()
	defer stop()
	conn := n.redis.Dial()
	pusher.Go(func() {
		for i := 0; ctx.Err() == nil && i < 50_000; i++ {
			must(conn.Do("LPUSH", "queue:default", job("new", i)))
		}
	})
	all := jobs.Rule{Action: jobs.Quarantine, All: true}
	equal(t, "the counts", backlogs(must(n.DryRun(t.Context(), all))), [3]int64{6000, 250, 6000})
}

func TestJobsWithNoTenantAreHeldAndReplayedAlone(t *testing.T) {
	none := jobs.Rule{ID: "none", Action: jobs.Quarantine, Class: "SyncJob", NoTenant: true}
	n := start(t, jobengine.Options{}, none)
	enqueue(t, n.dial(), slices.Concat(batch("", 15), batch("a", 500))...)
	n.awaitHeld(jobengine.Quarantined, 15)
	awaitQueue(t, n.redis, "default", batch("a", 500))
	dry := must(n.DryRun(t.Context(), none))
	equal(t, "the kinds matched", len(dry), 1)
	equal(t, "their held jobs", dry[0].Held, 15)

	n.rule(none, quarantine("a"))
	n.awaitHeld(jobengine.Quarantined, 515)
	n.rule()
	equal(t, "replayed", must(n.Replay(t.Context(), "sam", jobengine.Filter{NoTenant: true}, 0, nil)).Done, 15)
	n.awaitHeld(jobengine.Quarantined, 500)
}

func TestAReplayRunsAloneAndAnyNodeCanStopIt(t *testing.T) {
	n := start(t, jobengine.Options{}, quarantine("a"), quarantine("b"))
	enqueue(t, n.dial(), slices.Concat(batch("a", 2000), batch("b", 5))...)
	n.awaitHeld(jobengine.Quarantined, 2005)
	n.rule()
	other := startOn(t, n.redis, n.redis.URL(), jobengine.Options{})

	var first jobengine.Progress
	ended := make(chan error)
	go func() {
		var err error
		first, err = n.Replay(t.Context(), "sam", jobengine.Filter{Tenant: "a"}, 10, nil)
		ended <- err
	}()
	var running []jobengine.Replaying
	testenv.Eventually(t, "the replay shows its progress", func() error {
		running = must(other.Replays(t.Context()))
		if len(running) != 1 || running[0].Done == 0 || running[0].Total != 2000 {
			return errors.New("it does not")
		}
		return nil
	})
	_, err := other.Replay(t.Context(), "kim", jobengine.Filter{}, 0, nil)
	if !errors.Is(err, jobengine.ErrRefused) || !strings.Contains(err.Error(), "sam is replaying these jobs already") {
		t.Errorf("a second replay: %v", err)
	}
	equal(t, "others replayed", must(other.Replay(t.Context(), "kim", jobengine.Filter{Tenant: "b"}, 0, nil)).Done, 5)

	equal(t, "found", must(other.StopReplay(t.Context(), running[0].ID, "kim")), true)
	if err := <-ended; !errors.Is(err, jobengine.ErrStopped) || err.Error() != "stopped by kim" {
		t.Fatalf("the replay ended with %v", err)
	}
	equal(t, "found again", must(other.StopReplay(t.Context(), running[0].ID, "kim")), false)
	equal(t, "the rest", must(other.Replay(t.Context(), "kim", jobengine.Filter{}, 0, nil)).Done, 2000-first.Done)
	sameJobs(t, sorted(queued(n.redis, "default")), sorted(slices.Concat(batch("a", 2000), batch("b", 5))))
}
