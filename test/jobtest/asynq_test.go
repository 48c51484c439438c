package jobtest

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/heatsink/heatsink/test/testenv"
	"github.com/heatsink/heatsink/test/testenv/asynqworker"
)

func (r *rig) inspector() *asynq.Inspector {
	inspector := asynq.NewInspector(asynq.RedisClientOpt{Addr: r.redis.Addr})
	r.t.Cleanup(func() { _ = inspector.Close() })
	return inspector
}

// awaitLetGo waits until asynq has no task left in its default queue.
func (r *rig) awaitLetGo() {
	r.t.Helper()
	await(r.t, "asynq's tasks", "[]", func() string { return r.redis.Do("KEYS", "asynq:{default}:t:*").String() })
}

func TestTheHeldJobCommandsOnAsynq(t *testing.T) {
	t.Parallel()
	r := start(t, asynqMW, settings{"jobs.quarantine": testenv.StartRedis(t).URL()})
	r.worker(asynqworker.Options{})
	id := r.heatsink("jobs", "rule", "quarantine", "--class", "report:*")
	r.enqueue("replayed", 30, "")
	r.enqueue("purged", 3, "")
	// On its last attempt, any error from the middleware would archive it.
	last := r.task(map[string]string{"tenant": "evacuated"}, []byte("readable"), asynq.MaxRetry(0))
	later := r.task(nil, nil, asynq.ProcessIn(time.Hour), asynq.Queue("later"))
	r.awaitLetGo()
	await(t, "the move to the quarantine", "[]", func() string { return r.redis.Do("KEYS", "*:bin:*").String() })

	equal(t, "held tasks", r.held(filter{}), 34)
	contains(t, strings.Split(r.heatsink("jobs", "top"), "\n")[1], "report:build", "replayed")
	contains(t, r.heatsink("jobs", "held"), "report:build", "replayed", "30")
	contains(t, r.heatsink("jobs", "find", last, "--json"), "quarantined", id, "readable")
	contains(t, r.heatsink("jobs", "find", later), "scheduled", "later")

	r.undo(id)
	r.heatsink("jobs", "purge", "--tenant", "purged", "--yes")
	r.heatsink("jobs", "replay", "--tenant", "replayed")
	r.awaitOnce("replayed", 30)
	equal(t, "held tasks", r.held(filter{}), 1)
	r.heatsink("jobs", "evacuate")
	equal(t, "the task's ID", r.awaitOnce("evacuated", 1)[0].JID, last)

	r.heatsink("jobs", "rule", "quarantine", "--tenant", "dropped", "--drop", "--yes")
	r.enqueue("dropped", 2, "")
	r.awaitLetGo()
	equal(t, "held tasks", r.held(filter{}), 0)
	equal(t, "tasks that ran", len(r.Runs("")), 31)
}

func describe(info *asynq.TaskInfo) string {
	return fmt.Sprintf("%s %s %q %v retries=%d timeout=%v retention=%v deadline=%d",
		info.ID, info.Type, info.Payload, info.Headers, info.MaxRetry-info.Retried, info.Timeout, info.Retention, info.Deadline.Unix())
}

func TestAHeldTaskKeepsItsOptions(t *testing.T) {
	t.Parallel()
	r := start(t, asynqMW, nil)
	r.worker(asynqworker.Options{})
	inspector := r.inspector()
	fixed, fix := r.signal()
	id := r.task(map[string]string{"tenant": "a", "need": fixed}, []byte("\xff\n\x00"),
		asynq.MaxRetry(3), asynq.Timeout(time.Hour), asynq.Deadline(time.Now().Add(2*time.Hour)), asynq.Retention(3*time.Hour))
	info := func() *asynq.TaskInfo { return must(inspector.GetTaskInfo("default", id)) }
	await(t, "the task to fail", asynq.TaskStateRetry, func() asynq.TaskState { return info().State })
	before := describe(info())

	rule := r.rule(rule{Action: "quarantine", Tenant: "a"})
	r.check(inspector.RunTask("default", id))
	r.awaitLetGo()
	fix()
	r.undo(rule)
	r.heatsink("jobs", "replay")
	r.awaitOnce("a", 1)
	equal(t, "the task", describe(info()), before)
	contains(t, before, "retries=2")
}

func TestAHeldTaskWhoseIDWasTakenMeanwhile(t *testing.T) {
	t.Parallel()
	r := start(t, asynqMW, nil)
	r.worker(asynqworker.Options{})
	id := r.rule(rule{Action: "quarantine", Tenant: "a"})
	same, old, fresh := map[string]string{"tenant": "a", "label": "same"}, map[string]string{"tenant": "a", "label": "old"}, map[string]string{"tenant": "a", "label": "new"}
	r.task(same, nil, asynq.TaskID("1"))
	r.task(old, nil, asynq.TaskID("2"))
	r.awaitLetGo()

	inspector := r.inspector()
	r.check(inspector.PauseQueue("default"))
	r.undo(id)
	r.task(same, nil, asynq.TaskID("1"))
	r.task(fresh, nil, asynq.TaskID("2"))
	r.heatsink("jobs", "replay")
	equal(t, "pending tasks", r.redis.Do("LLEN", "asynq:{default}:pending").Text, "3")
	r.check(inspector.UnpauseQueue("default"))
	r.awaitOnce("a", 3)
}

func TestReroutingTasks(t *testing.T) {
	t.Parallel()
	shell := testenv.StartRedis(t)
	r := start(t, asynqMW, settings{"shells": settings{"buffer": settings{"redis": shell.URL()}}})
	r.worker(asynqworker.Options{Queues: []string{"default", "slow"}})
	r.refused("no live worker", "jobs", "rule", "reroute", "--tenant", "a", "--to", "nowhere")
	r.refused("no live worker", "jobs", "rule", "reroute", "--tenant", "b", "--shell", "buffer")
	// The shell's worker has the middleware too, and must not send its tasks round again.
	r.worker(asynqworker.Options{Redis: shell.Addr, Queues: []string{"buffered"}, Wait: true})
	r.rule(rule{Action: "reroute", Tenant: "a", ToQueue: "slow"})
	r.rule(rule{Action: "reroute", Tenant: "b", Shell: "buffer", ToQueue: "buffered"})
	for _, tenant := range []string{"a", "b", "c"} {
		r.enqueue(tenant, 10, "")
	}
	r.ranIn(10, map[string]string{"a": "slow", "b": "buffered", "c": "default"})
}

func TestAWorkerOnAnotherRedisIsToldSo(t *testing.T) {
	t.Parallel()
	r := start(t, asynqMW, settings{"jobs.database": 1})
	worker := r.worker(asynqworker.Options{})
	r.rule(rule{Action: "quarantine", Tenant: "a"})
	r.enqueue("a", 1, "")
	r.awaitOnce("a", 1)
	contains(t, worker.Output(), "jobs.database")
}

func TestHeldTaskFormatVersion1(t *testing.T) {
	t.Parallel()
	r := start(t, asynqMW, nil)
	const bin = "quarantined/quarantine/r1//asynq/default/report:build/a"
	id := 0
	for line := range strings.Lines(string(must(os.ReadFile("testdata/asynq-v1.jsonl")))) {
		id++
		r.redis.Do("LPUSH", "heatsink:v1:bin:"+bin, fmt.Sprintf("1798212887000 %d\n%s", id, strings.TrimSpace(line)))
	}
	r.redis.Do("SADD", "heatsink:v1:quarantined", bin)

	r.refused("format version 2", "jobs", "replay")
	equal(t, "tasks still held", r.held(filter{}), 1)
	inspector := r.inspector()
	equal(t, "the first", describe(must(inspector.GetTaskInfo("default", "1"))),
		`1 report:build "{\"id\":9007199254740993}" map[tenant:a] retries=2 timeout=1m0s retention=1h0m0s deadline=4102444800`)
	contains(t, describe(must(inspector.GetTaskInfo("default", "2"))), `2 report:build "\xff\n\x00" map[] retries=0 timeout=30m0s retention=0s`)
}
