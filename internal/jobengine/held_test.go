package jobengine_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestReplayIsFilteredPacedAndResumable(t *testing.T) {
	const count = 10_500 // more than Sidekiq's dead set would keep
	n := start(t, jobengine.Options{}, quarantine("a"), quarantine("b"))
	enqueue(t, n.dial(), slices.Concat(batch("a", count), batch("b", 3))...)
	equal(t, "quarantined", n.held(jobengine.Quarantined), count+3)
	if _, err := n.Replay(t.Context(), "sam", jobengine.Filter{}, 0, nil); !errors.Is(err, jobengine.ErrRefused) {
		t.Fatalf("a replay under the rule: %v", err)
	}

	n.rule(quarantine("b"))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	began := time.Now()
	first, err := n.Replay(ctx, "sam", jobengine.Filter{Class: "Sync*", Tenant: "a"}, 500, func(p jobengine.Progress) {
		if p.Done >= 250 {
			cancel()
		}
	})
	equal(t, "it was stopped", errors.Is(err, context.Canceled), true)
	equal(t, "its progress", first, jobengine.Progress{Done: 250, Total: count})
	if took := time.Since(began); took < 440*time.Millisecond {
		t.Errorf("250 jobs at 500 a second took %v", took)
	}
	rest := must(n.Replay(t.Context(), "sam", jobengine.Filter{}, 0, nil))
	equal(t, "the rest", rest, jobengine.Progress{Done: count - 250, Total: count - 250, Skipped: 3})
	sameJobs(t, queued(n.redis, "default"), batch("a", count))
}

func TestFindPurgeAndEvacuate(t *testing.T) {
	n := start(t, jobengine.Options{}, quarantine("a"), quarantine("b"), jobs.Rule{ID: "p", Action: jobs.Postpone, Tenant: "c", Store: "main"})
	ctx := t.Context()
	enqueue(t, n.dial(), slices.Concat(batch("a", 20), batch("b", 20), batch("c", 20), batch("d", 20))...)
	n.redis.Do("ZADD", "retry", "1", job("e", 1))
	for id, want := range map[string]string{"a-1": "quarantined stop-a;", "c-1": "parked p;", "d-1": "queued ;", "e-1": "retrying ;", "*": ""} {
		got := ""
		for _, l := range must(n.Find(ctx, id)) {
			got += fmt.Sprintf("%s %s;", l.State, l.Rule)
		}
		equal(t, "the place of "+id, got, want)
	}
	equal(t, "purged", must(n.Purge(ctx, jobengine.Filter{Tenant: "b"}, nil)).Done, 20)
	equal(t, "parked jobs purged unasked", must(n.Purge(ctx, jobengine.Filter{Tenant: "c"}, nil)).Done, 0)

	if _, err := n.Evacuate(ctx, 0, nil); !errors.Is(err, jobengine.ErrRefused) {
		t.Fatalf("evacuating under rules: %v", err)
	}
	n.rule()
	must(n.Evacuate(ctx, 0, nil))
	sameJobs(t, sorted(queued(n.redis, "default")), sorted(slices.Concat(batch("a", 20), batch("c", 20), batch("d", 20))))
	for _, key := range n.redis.Do("KEYS", "heatsink:*").Elems {
		if kind := strings.Split(key.Text, ":")[2]; !slices.Contains([]string{"matched", "traffic", "lock", "paced", "seen"}, kind) {
			t.Errorf("%s is left", key.Text)
		}
	}
}

func usedMemory(redis *testenv.Redis) int {
	return must(strconv.Atoi(redis.Do("INFO", "memory").Field("used_memory")))
}

func TestAFullRedisRecovers(t *testing.T) {
	separate := testenv.StartRedis(t)
	separate.Do("CONFIG", "SET", "maxmemory", "1")
	n := start(t, jobengine.Options{Quarantine: separate.URL()})
	ctx, app := t.Context(), n.dial()
	var flood []string
	for _, payload := range batch("a", 4000) {
		flood = append(flood, payload+strings.Repeat(" ", 2000))
	}
	empty := usedMemory(n.redis)
	enqueue(t, app, append(flood, job("b", 0))...)
	n.redis.Do("CONFIG", "SET", "maxmemory", strconv.Itoa(empty+6<<20))

	// While the quarantine is full too, the jobs are held where they are.
	n.rule(quarantine("a"))
	equal(t, "the job", fetch(t, app), job("b", 0))
	n.awaitHeld(jobengine.Quarantined, 4000)
	if reply := must(app.Do("LPUSH", "queue:default", job("a", 4000))); !strings.Contains(reply.Text, "OOM") {
		t.Fatalf("a push to a full Redis: %v", reply)
	}

	separate.Do("CONFIG", "SET", "maxmemory", "0")
	await(t, "the jobs are all in the quarantine", true, func() bool {
		groups := must(n.Held(ctx, jobengine.Filter{}))
		return len(groups) == 1 && groups[0].Separate && groups[0].Count == 4000
	})
	enqueue(t, app, job("b", 1))
	equal(t, "the job", fetch(t, app), job("b", 1))

	n.redis.Do("CONFIG", "SET", "maxmemory", "0")
	n.rule()
	must(n.Replay(ctx, "sam", jobengine.Filter{}, 0, nil))
	sameJobs(t, sorted(queued(n.redis, "default")), sorted(flood))
}

func TestARunawayJobAtMaxmemory(t *testing.T) {
	n := start(t, jobengine.Options{})
	worker, padding := n.dial(), strings.Repeat(" ", 8000)
	n.redis.Do("CONFIG", "SET", "maxmemory", strconv.Itoa(usedMemory(n.redis)+2<<20))
	enqueue(t, worker, job("a", 0)+padding)
	for i := 1; ; i += 2 { // Each enqueues two more.
		fetch(t, worker)
		if must(worker.Do("LPUSH", "queue:default", job("a", i)+padding, job("a", i+1)+padding)).IsError() {
			break
		}
	}
	runaways := len(queued(n.redis, "default"))
	n.redis.Do("CONFIG", "SET", "maxmemory", "0")
	enqueue(t, worker, batch("b", 3)...)
	n.redis.Do("CONFIG", "SET", "maxmemory", "1")

	n.rule(quarantine("a"))
	sameJobs(t, []string{fetch(t, worker), fetch(t, worker), fetch(t, worker)}, batch("b", 3))
	n.awaitHeld(jobengine.Quarantined, runaways)
	equal(t, "purged", must(n.Purge(t.Context(), jobengine.Filter{}, nil)).Done, int64(runaways))
}

// The fixture is what a release has written. It must never change.
func TestHeldFormatVersion1(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	for line := range strings.Lines(string(must(os.ReadFile("testdata/held-v1.txt")))) {
		var args []string
		for word := range strings.SplitSeq(strings.TrimSpace(line), "\t") {
			args = append(args, strings.ReplaceAll(word, "⏎", "\n"))
		}
		redis.Do(args...)
	}
	rule := jobs.Rule{ID: "r1", Action: jobs.Quarantine, Tenant: "a/b c"}
	n := startOn(t, redis, redis.URL(), jobengine.Options{}, rule)
	const held, parked, aside = `{"class":"Shop::Sync","args":["a/b c"],"jid":"1"}`, `{"class":"Mail","args":[7],"jid":"2"}`, `{"class":"Mail","args":[8],"jid":"3"}`
	awaitQueue(t, redis, "low", []string{aside})
	awaitQueue(t, redis, "mail", []string{parked})

	enqueue(t, n.dial(), held) // It must join the same bin.
	groups := must(n.Held(t.Context(), jobengine.Filter{}))
	equal(t, "the number of groups", len(groups), 1)
	equal(t, "the group", groups[0], jobengine.Group{
		State: jobengine.Quarantined, Action: "quarantine", Rule: "r1",
		Queue: "default", Class: "Shop::Sync", Tenant: "a/b c", Count: 2, Oldest: time.UnixMilli(1798212887000).UTC(),
	})
	n.rule()
	must(n.Replay(t.Context(), "sam", jobengine.Filter{}, 0, nil))
	sameJobs(t, queued(redis, "default"), []string{held, held})
}
