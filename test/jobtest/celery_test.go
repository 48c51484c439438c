package jobtest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

// startCelery makes a rig for Celery. Its tasks name their tenants in each of the three ways.
func startCelery(t *testing.T, config settings) *rig {
	t.Helper()
	t.Parallel()
	all := settings{
		"jobs.system": "celery", "jobs.queues": []string{"celery", "slow"},
		"jobs.tenant": settings{"default": "args.0", "shop.report": "kwargs.shop_id", "shop.wait": "headers.tenant"},
	}
	maps.Copy(all, config)
	return start(t, wire, all)
}

// celery starts a worker, which must not come to log an error that Heatsink could have caused.
func (r *rig) celery(o testenv.CeleryOptions) *testenv.Celery {
	r.t.Helper()
	o.Redis, o.Journal = cmp.Or(o.Redis, "redis://"+r.queues), r.Journal
	o.Concurrency = cmp.Or(o.Concurrency, 2)
	w := testenv.StartCelery(r.t, o)
	r.t.Cleanup(func() {
		for _, sign := range []string{"command error", "Cannot decode", "Unrecoverable", "Could not restore"} {
			if strings.Contains(w.Output(), sign) {
				r.t.Errorf("the worker logged %q", sign)
			}
		}
	})
	return w
}

// publish enqueues n of shop.record, labelled from 0.
func (r *rig) publish(tenant string, n int, seconds float64) {
	r.t.Helper()
	messages := make([]string, n)
	for i := range messages {
		messages[i] = testenv.CeleryTask("celery", "shop.record", tenant, i, seconds)
	}
	conn := testenv.DialRedis(r.t, r.queues)
	defer conn.Close()
	r.check(conn.Publish("celery", messages...))
}

func (r *rig) awaitState(id, state string) (found heatsink.JobLocation) {
	r.t.Helper()
	await(r.t, "the state of "+id, state, func() string {
		all, _ := r.client.FindJob(r.t.Context(), id)
		if len(all.Locations) != 1 {
			return fmt.Sprint(all)
		}
		found = all.Locations[0]
		return found.State
	})
	return found
}

func (r *rig) replay() {
	r.t.Helper()
	_, err := r.client.ReplayJobs(r.t.Context(), filter{}, 0, nil)
	r.check(err)
}

func labelsOf(runs []testenv.Run) string {
	var all []string
	for _, run := range runs {
		all = append(all, run.Label)
	}
	return strings.Join(all, " ")
}

func TestCeleryTasksAreHeldByTenantInAnyFormAndReplayed(t *testing.T) {
	r := startCelery(t, nil)
	w := r.celery(testenv.CeleryOptions{Settings: settings{"accept_content": []string{"json", "pickle"}}})
	const tenant = "0b0e4a3c-6f0c-4c5e-9d55-0123456789ab"
	byTenant := r.rule(rule{Action: "quarantine", Tenant: tenant})
	byName := r.rule(rule{Action: "quarantine", Class: "shop.fa*"})
	id := w.Python(`
import uuid
t = uuid.UUID("` + tenant + `")
print(record.delay(t, "args").id)
report.delay("kwargs", shop_id=str(t))
wait.apply_async((t, "header", "/"), headers={"tenant": str(t)})
wait.apply_async((t, "pickle", "/"), headers={"tenant": str(t)}, serializer="pickle")
record.apply_async((t, "zipped"), compression="gzip")
record.delay(t, float("nan"))
fail.apply_async((t, "named", "/"), serializer="pickle")
record.apply_async(("other", "unread"), serializer="pickle")
app.amqp.create_task_message = app.amqp.as_task_v1
record.delay(t, "v1")
record.delay("other", "last")`)
	r.awaitOnce("other", 2)
	equal(t, "held by tenant", r.held(filter{Rule: byTenant}), 7)
	equal(t, "held by name", r.held(filter{Rule: byName}), 1)
	equal(t, "runs", len(r.Runs(tenant)), 0)
	equal(t, "class", r.awaitState(id, "quarantined").Class, "shop.record")
	contains(t, r.heatsink("jobs", "top"), "shop.report", tenant)

	r.undo(byTenant)
	r.undo(byName)
	r.replay()
	r.awaitOnce(tenant, 8)
}

func TestCeleryPrioritiesSurviveBeingHeld(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]settings{
		"default": {},
		"manual":  {"sep": ":", "priority_steps": []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, "global_keyprefix": "shop:"},
	} {
		t.Run(name, func(t *testing.T) {
			config := settings{"jobs.database": 3}
			if name == "manual" {
				config["jobs.namespace"] = "shop"
			}
			r := startCelery(t, config)
			w := r.celery(testenv.CeleryOptions{Redis: "redis://" + r.queues + "/3", Concurrency: 1, Settings: settings{
				"broker_transport_options": options, "task_acks_late": true, "worker_prefetch_multiplier": 1,
			}})
			path, open := r.signal()
			blocker := w.Python(`print(wait.delay("first", 0, "` + path + `").id)`)
			r.awaitState(blocker, "running")
			w.Python(`for p in (9, 0, 6, 3): record.apply_async(("big", p), priority=p)`)

			id := r.rule(rule{Action: "quarantine", Queue: "celery", Tenant: "big"})
			r.awaitHeld(filter{Queue: "celery"}, 4)
			held := must(r.client.HeldJobs(t.Context(), filter{}))
			equal(t, "groups", len(held.Groups), 1)
			r.undo(id)
			r.replay()
			open()
			equal(t, "order", labelsOf(r.awaitOnce("big", 4)), "0 3 6 9")
		})
	}
}

func TestARuleCountsTheCeleryTasksPastItAndMeetsThemWhenTheyReturn(t *testing.T) {
	r := startCelery(t, nil)
	w := r.celery(testenv.CeleryOptions{Concurrency: 1})
	path, open := r.signal()
	ids := strings.Fields(w.Python(`
print(wait.apply_async(("big", "first", "` + path + `"), headers={"tenant": "big"}).id)
print(record.apply_async(("big", "later"), countdown=3600).id)
for i in range(10): print(record.delay("big", i).id)`))
	equal(t, "tenant from a header", r.awaitState(ids[0], "running").Tenant, "big")
	r.awaitState(ids[1], "scheduled")
	r.awaitState(ids[5], "prefetched")
	r.awaitState(ids[6], "queued")

	_, notes, err := r.try("jobs", "rule", "quarantine", "--tenant", "big")
	r.check(err)
	equal(t, "notes", strings.TrimSpace(notes),
		"6 tasks are already past the rule, in workers: 4 prefetched, 1 waiting for an ETA, 1 running.")
	r.awaitHeld(filter{}, 6)

	open()
	r.Await("big", 5)
	r.check(syscall.Kill(w.PID(), syscall.SIGTERM))
	r.awaitState(ids[1], "quarantined")
	r.awaitOnce("big", 5)
}

func TestADeadCeleryWorkersTasksReturnAndMeetTheRules(t *testing.T) {
	r := startCelery(t, nil)
	late := settings{"task_acks_late": true, "broker_transport_options": settings{"visibility_timeout": 1}}
	w := r.celery(testenv.CeleryOptions{Settings: settings{"task_acks_late": true}})
	path, open := r.signal()
	id := w.Python(`print(wait.apply_async(("big", 0, "` + path + `"), headers={"tenant": "big"}).id)`)
	r.awaitState(id, "running")
	w.Kill()
	// A worker looks for overdue tasks as it starts, and then not for 100 s. So this one must be overdue already.
	r.redis.Do("ZADD", "unacked_index", "1", r.redis.Do("ZRANGE", "unacked_index", "0", "0").Elems[0].Text)
	made := r.rule(rule{Action: "quarantine", Tenant: "big"})
	r.celery(testenv.CeleryOptions{Settings: late})
	r.awaitState(id, "quarantined")
	open()
	r.undo(made)
	r.replay()
	r.awaitOnce("big", 1)
}

func TestACeleryRerouteHoldsThroughRetriesAndReachesAShell(t *testing.T) {
	shell := testenv.StartRedis(t)
	r := startCelery(t, settings{"shells": settings{"buffer": settings{"redis": shell.URL()}}})
	w := r.celery(testenv.CeleryOptions{})
	_, refusal, _ := r.try("jobs", "rule", "reroute", "--tenant", "big", "--to", "slow")
	contains(t, refusal, `no live worker serves queue "slow"`)
	_, refusal, _ = r.try("jobs", "rule", "reroute", "--tenant", "big", "--shell", "buffer")
	contains(t, refusal, "no live worker serves shell buffer")
	_, refusal, _ = r.try("jobs", "rule", "quarantine", "--queue", "bulk")
	contains(t, refusal, "not in jobs.queues")

	r.celery(testenv.CeleryOptions{Queues: []string{"slow"}})
	r.celery(testenv.CeleryOptions{Redis: shell.URL(), Queues: []string{"celery", "far"}})
	r.rule(rule{Action: "reroute", Tenant: "big", ToQueue: "slow"})
	r.rule(rule{Action: "reroute", Tenant: "huge", Shell: "buffer"})
	path, mend := r.signal()
	w.Python(`
fail.apply_async(("big", 0, "` + path + `"), priority=6)
record.apply_async(("huge", 0), priority=3)`)
	await(t, "retries", true, func() bool { return len(r.Runs("big")) >= 3 })
	mend()
	r.Await("big", 1)
	for _, run := range r.Runs("big") {
		equal(t, "the queue of a try", run.Queue, "slow")
	}
	equal(t, "the shell's worker", r.awaitOnce("huge", 1)[0].Queue, "celery,far")
	loads := must(r.client.TopJobs(t.Context()))
	equal(t, "failures", int(loads[0].Failures), len(r.Runs("big"))-1)
}

func TestCeleryChainsChordsAndControlWorkUnderRules(t *testing.T) {
	r := startCelery(t, nil)
	w := r.celery(testenv.CeleryOptions{Args: []string{"--task-events"}, Settings: settings{
		"result_backend": "redis://" + r.queues,
	}})
	id := r.rule(rule{Action: "quarantine", All: true})
	contains(t, w.Python(`
from celery import chain, chord
chain(record.s("chain", "link"), report.s(shop_id="chain"))()
chord([record.s("chord", i) for i in range(3)])(report.s(shop_id="chord"))
print(app.control.ping(timeout=60, limit=1))
with app.connection() as connection:
    def heard(event):
        print(event["type"])
        events.should_stop = True
    events = app.events.Receiver(connection, handlers={"worker-heartbeat": heard})
    events.capture(timeout=60)`), "pong", "worker-heartbeat")
	equal(t, "held", r.held(filter{}), 4)

	ends := r.rule(rule{Action: "quarantine", Class: "shop.report"})
	r.undo(id)
	r.replay()
	r.awaitHeld(filter{Class: "shop.report"}, 2)
	r.undo(ends)
	r.replay()
	equal(t, "chain", labelsOf(r.Await("chain", 2)), "link link")
	equal(t, "chord", r.awaitOnce("chord", 4)[3].Label, "[0, 1, 2]")

	w.Python(`record.delay("broken", 0, "not a number").get(timeout=60, propagate=False)`)
	loads := must(r.client.TopJobs(t.Context()))
	broken := slices.IndexFunc(loads, func(l heatsink.JobLoad) bool { return l.Tenant == "broken" })
	equal(t, "failures with no retry", loads[broken].Failures, 1)
}

func TestCeleryLimitsCountTasksFromTheirETAAndUntilTheyEnd(t *testing.T) {
	r := startCelery(t, nil)
	w := r.celery(testenv.CeleryOptions{Concurrency: 4})
	r.rule(rule{Action: "limit", Tenant: "paced", Rate: 2})
	narrow := r.rule(rule{Action: "limit", Tenant: "narrow", Concurrency: 1})
	began := time.Now()
	id := w.Python(`
for i in range(6): record.apply_async(("paced", i), countdown=3)
for i in range(2): record.delay("narrow", i, 3)
print(record.apply_async(("narrow", "tomorrow"), countdown=86400).id)`)

	paced := r.awaitOnce("paced", 6)
	if early := paced[0].Start.Sub(began); early < 3*time.Second {
		t.Errorf("a task with a countdown of 3 s started after %v", early)
	}
	if last := paced[5].Start.Sub(began); last < 5*time.Second {
		t.Errorf("6 tasks that were due after 3 s had started after %v, at 2 a second", last)
	}
	runs := r.awaitOnce("narrow", 2)
	if gap := runs[1].Start.Sub(runs[0].End); gap < 0 || gap > 45*time.Second {
		t.Errorf("with room for one, a task started %v after the last had ended", gap)
	}
	parked := r.awaitState(id, "parked")
	r.undo(narrow)
	_, eta, _ := strings.Cut(parked.Payload, `"eta": `)
	contains(t, r.awaitState(id, "scheduled").Payload, eta[:30])
}

func TestCeleryTasksThatComeDueTogetherTakeTurns(t *testing.T) {
	r := startCelery(t, nil)
	r.celery(testenv.CeleryOptions{})
	r.rule(rule{Action: "fair", Queue: "celery"})
	publish := func(tenant string, n int, eta time.Time) {
		messages, header := make([]string, n), `"eta":"`+eta.Format("2006-01-02T15:04:05.000000-07:00")+`","lang":`
		for i := range messages {
			task := testenv.CeleryTask("celery", "shop.record", tenant, i, 0.1)
			messages[i] = strings.Replace(task, `"lang":`, header, 1)
		}
		r.check(testenv.DialRedis(t, r.queues).Publish("celery", messages...))
	}
	publish("later", 15, time.Now().Add(10*time.Minute))
	held := must(r.client.HeldJobs(t.Context(), filter{}))
	equal(t, "parked tasks, past the first ten", held.Total, 5)

	const n = 1000
	publish("big", n, time.Now().Add(3*time.Second))
	r.Await("big", 20)
	publish("quiet", 12, time.Now().Add(time.Second))
	r.awaitOnce("quiet", 12)
	if ran := len(r.Runs("big")); ran > n/2 {
		t.Errorf("%d of the flood's %d tasks ran before another tenant's", ran, n)
	}
	later := must(r.client.HeldJobs(t.Context(), filter{Tenant: "later"}))
	equal(t, "tasks that are still not due", later.Total, 5)
	equal(t, "whether their wait has yet to begin", later.Groups[0].Oldest.After(held.Groups[0].Oldest), true)
}

func TestCeleryWorkersThatRefuseJSONAreNotAsked(t *testing.T) {
	r := startCelery(t, nil)
	w := r.celery(testenv.CeleryOptions{Queues: []string{"celery", "unlisted"}, Settings: settings{
		"task_serializer": "pickle", "accept_content": []string{"pickle"},
	}})
	id := r.rule(rule{Action: "quarantine", Class: "shop.record"})
	w.Python(`record.delay("big", 0)`)
	r.awaitHeld(filter{}, 1)
	r.undo(id)
	r.rule(rule{Action: "reroute", Class: "shop.record", ToQueue: "unlisted"})
	r.replay()
	r.awaitOnce("big", 1)
}

func TestKillingANodeLosesNoCeleryTask(t *testing.T) {
	r := startCelery(t, nil)
	r.celery(testenv.CeleryOptions{})
	const n = 300
	r.rule(rule{Action: "limit", Tenant: "big", Rate: 100})
	r.publish("big", n, 0)
	r.Await("big", n/3)
	r.node.Restart()
	r.celery(testenv.CeleryOptions{}) // Celery 5.2 may stop consuming if its connection breaks while it takes a task.
	// What the worker had fetched when its connection broke is in unacked, and Celery returns it in an hour.
	await(t, "tasks that ran or that Celery keeps", n, func() int {
		seen := map[string]bool{}
		for _, run := range r.Runs("big") {
			seen[run.Label] = true
		}
		unacked, _ := strconv.Atoi(r.redis.Do("HLEN", "unacked").Text)
		return min(n, len(seen)+unacked)
	})
}

func TestAPostponedCeleryTaskKeepsItsBytes(t *testing.T) {
	down := settings{"main": settings{"primary": "postgres://" + testenv.Addr(t), "replicas": []string{testenv.Addr(t)}}}
	r := startCelery(t, settings{"stores": down})
	id := r.rule(rule{Action: "postpone", Queue: "celery", Store: "main"})
	message := testenv.CeleryTask("celery", "shop.record", "big", 0)
	r.check(testenv.DialRedis(t, r.queues).Publish("celery\x06\x166", message))
	r.awaitHeld(filter{State: "parked"}, 1)
	r.undo(id)
	await(t, "the list of its priority", message, func() string { return r.redis.Do("LINDEX", "celery\x06\x166", "0").Text })
}

func TestAFloodedCeleryQueueIsMadeFairWithinEachPriority(t *testing.T) {
	r := startCelery(t, settings{"autopilot": "act"})
	w := r.celery(testenv.CeleryOptions{})
	const n, low = 5000, "celery\x06\x163"
	flood := make([]string, n)
	for i := range flood {
		flood[i] = testenv.CeleryTask("celery", "shop.record", "acme", i, 0.1)
	}
	r.check(testenv.DialRedis(t, r.queues).Publish(low, flood...))
	last := w.Python(`
for i in range(3): record.apply_async(("quiet", i), priority=3)
print(record.apply_async(("last", 0), priority=9).id)`)
	r.awaitOnce("quiet", 3)
	in := must(r.client.Incidents(t.Context())).Incidents[0]
	equal(t, "the incident", in.Kind+" "+in.Subject+" "+in.Culprit.Text, "queue_flood celery tenant acme")
	r.awaitState(last, "queued")

	size := w.Python(`
with app.connection() as connection: print(connection.default_channel.queue_declare("celery", passive=True)[1])`)
	if got := must(strconv.Atoi(size)); got < n/2 || got > n {
		t.Errorf("Celery counts %d tasks in the queue, of about %d", got, n)
	}
	w.Python(`app.control.purge()`)
	equal(t, "lanes that are left", len(r.redis.Do("KEYS", "*lane*").Elems), 0)
}
