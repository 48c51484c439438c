package jobtest

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

// feed adds jobs to the queue and to each set that has none, and returns how many.
func (r *rig) feed(queued, due int) (total int) {
	empty := func(key string) bool { return r.redis.Do("EXISTS", key).Text == "0" }
	for _, set := range []string{"schedule", "retry"} {
		if !empty(set) {
			continue
		}
		command := []string{"ZADD", set}
		for _, payload := range batch("a", due) {
			command = append(command, "1", payload)
		}
		r.redis.Do(command...)
		total += due
	}
	if empty("queue:default") {
		r.redis.Do(append([]string{"LPUSH", "queue:default"}, batch("a", queued)...)...)
		total += queued
	}
	return total
}

// account waits until Redis has no job left, and returns how many never ran and how many runs were repeats.
func (r *rig) account(total int) (lost, repeats int) {
	await(r.t, "the keys that hold jobs", "0", func() string {
		return r.redis.Do("EXISTS", "queue:default", "schedule", "retry", "heatsink:v1:takers").Text
	})
	runs, jids := r.Runs(""), map[string]bool{}
	for _, run := range runs {
		jids[run.JID] = true
	}
	return total - len(jids), len(runs) - len(jids)
}

func TestKillingANodeLosesNoJob(t *testing.T) {
	t.Parallel()
	const threads = 25
	kills := 3
	if *full {
		kills = 100
	}
	r := start(t, wire, settings{"jobs.timeout": nil})
	r.sidekiq(testenv.SidekiqOptions{Concurrency: threads})
	total := 0
	for i := range kills {
		if i == kills/2 {
			r.rule(rule{Action: "quarantine", Tenant: "nobody"})
		}
		pops, polls := r.redis.Calls("rpop"), r.redis.Calls("zrem")
		testenv.Eventually(t, "the workers and the poller are busy", func() error {
			total += r.feed(400, 50)
			if r.redis.Calls("rpop") < pops+2*threads || r.redis.Calls("zrem") < polls+3 {
				return errors.New("they are not")
			}
			return nil
		})
		r.node.Kill()
		r.node.Restart()
	}
	lost, repeats := r.account(total)
	t.Logf("%d kills, %d jobs: %d lost, %d ran again", kills, total, lost, repeats)
	if lost > 0 || repeats > kills*3*threads {
		t.Error("no job may be lost, and only a few for each thread may run again")
	}
}

func TestAStalledRedisLosesAndRepeatsNoJob(t *testing.T) {
	t.Parallel()
	r := start(t, wire, settings{"jobs.timeout": nil})
	r.sidekiq(testenv.SidekiqOptions{Concurrency: 25})
	total := r.feed(1000, 100)
	r.Await("a", 50)
	r.redis.Do("CLIENT", "PAUSE", "4500")
	lost, repeats := r.account(total)
	equal(t, "lost and repeated jobs", [2]int{lost, repeats}, [2]int{})
}

func TestUndoingALimitKeepsNobodyWaiting(t *testing.T) {
	t.Parallel()
	const parked = 20_000
	r := start(t, wire, nil)
	id := r.rule(rule{Action: "limit", Tenant: "a", Rate: 10.0 / 3600})
	slow := make([]string, parked+1)
	for i := range slow {
		slow[i] = testenv.SidekiqJob("default", "RecordJob", "a", i, 0.02)
	}
	r.push(slow...)
	r.sidekiq(testenv.SidekiqOptions{})
	r.Await("a", 1)
	contains(t, r.heatsink("undo", id), "20,000 parked jobs")

	r.Await("a", 100)
	before := len(r.Runs("a"))
	r.push(batch("b", 1)...)
	started := r.awaitOnce("b", 1)[0].Start
	ahead := slices.DeleteFunc(r.Runs("a")[before:], func(run testenv.Run) bool { return run.Start.After(started) })
	if len(ahead) > 500 {
		t.Errorf("the other tenant's job waited behind %d", len(ahead))
	}
}

// another starts a node on the same Redis, with an empty data directory and no etcd.
func (r *rig) another() *rig { return r.beside(must(os.Executable()), settings{}) }

func (r *rig) beside(program string, config settings) *rig {
	other := *r
	other.queues = testenv.Addr(r.t)
	config["jobs"] = settings{"redis": r.redis.URL(), "listen": other.queues, "tenant": settings{"default": "args.0"}}
	other.node = testenv.StartNode(r.t, program, config, asHeatsink+"=1")
	other.client = must(heatsink.NewClient(other.node.URL, heatsink.Options{}))
	return &other
}

func (r *rig) awaitRules(ids ...string) {
	r.t.Helper()
	await(r.t, "the rules in force", fmt.Sprint(ids), func() string {
		var got []string
		for _, iv := range must(r.client.Active(r.t.Context())) {
			got = append(got, iv.ID)
		}
		return fmt.Sprint(got)
	})
}

func TestRulesHoldOnANodeThatHasNoRecordOfThem(t *testing.T) {
	t.Parallel()
	first := start(t, wire, nil)
	slow := first.rule(rule{Action: "limit", Tenant: "a", Rate: 10.0 / 3600})
	stop := first.rule(rule{Action: "quarantine", Tenant: "b"})
	first.push(batch("a", 50)...)
	first.awaitHeld(filter{State: "parked"}, 49)

	second := first.another()
	second.push(batch("b", 5)...)
	equal(t, "quarantined by the second node", second.held(filter{Rule: stop}), 5)
	second.awaitRules(slow, stop)
	second.undo(stop)
	first.awaitRules(slow)
	slower := first.rule(rule{Action: "limit", Tenant: "a", Rate: 5.0 / 3600})
	second.awaitRules(slower)

	first.node.Kill()
	second.node.Kill()
	third := first.another()
	third.awaitRules(slower)
	third.sidekiq(testenv.SidekiqOptions{})
	third.Await("a", 1)
	if held := third.held(filter{Rule: slower}); held < 48 {
		t.Errorf("only %d jobs are still parked", held)
	}
	third.undo(slower)
	third.awaitOnce("a", 50)

	first.node.Restart() // Its own state still has the rule.
	first.awaitRules()
}

func TestJobsOfARuleThatNobodyKnowsStayHeld(t *testing.T) {
	t.Parallel()
	first := start(t, wire, nil)
	id := first.rule(rule{Action: "limit", Tenant: "a", Rate: 10.0 / 3600})
	first.push(batch("a", 50)...)
	first.awaitHeld(filter{State: "parked"}, 49)
	first.node.Kill()
	first.redis.Do("DEL", "heatsink:v1:rules", "heatsink:v1:edition") // The first release wrote neither.

	began, second := time.Now(), first.another()
	hint := "heatsink jobs replay --rule " + id
	await(t, "the log says why", true, func() bool { return strings.Contains(second.node.Output(), hint) })
	_, stderr, _ := second.try("jobs", "held")
	contains(t, stderr, hint)
	equal(t, fmt.Sprint("parked after ", time.Since(began)), second.held(filter{}), 49)
	second.heatsink("jobs", "replay", "--rule", id)
	equal(t, "queued", second.redis.Do("LLEN", "queue:default").Text, "50")
}

func TestANodeThatStartsBeforeItsRedisCatchesUp(t *testing.T) {
	t.Parallel()
	r := start(t, wire, nil)
	r.rule(rule{Action: "quarantine", Tenant: "a"})
	r.node.Kill()
	r.redis.Kill()
	r.node.Restart()
	r.redis.Restart()
	r.check(r.redis.Dial().Enqueue("default", slices.Concat(batch("a", 20), batch("b", 20))...))
	r.awaitHeld(filter{}, 20)
	r.sidekiq(testenv.SidekiqOptions{})
	r.awaitOnce("b", 20)
	equal(t, "the rule is back in Redis", r.redis.Do("HLEN", "heatsink:v1:rules").Text, "1")
}
