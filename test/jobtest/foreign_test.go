package jobtest

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// notes makes a rule, and returns what the command says beside its ID. A dry run must say the same.
func (r *rig) notes() string {
	r.t.Helper()
	_, notes, err := r.try("jobs", "rule", "quarantine", "--class", "Other")
	r.check(err)
	_, dry, err := r.try("jobs", "rule", "quarantine", "--class", "Other", "--dry-run")
	r.check(err)
	equal(r.t, "the notes of a dry run", dry, notes)
	return notes
}

func TestARuleSaysWhichJobsItCannotSee(t *testing.T) {
	t.Parallel()
	r := start(t, wire, nil)
	conn := testenv.DialRedis(t, r.queues)
	must(conn.Do("LPUSH", "recent:queue:visits", `{"class": "economy"}`))
	must(conn.Do("EVAL", "return 1", "1", "user:meta"))
	equal(t, "lines with no job", strings.Count(r.notes(), "\n"), 1)
	contains(t, r.notes(), "No sidekiq job has been seen yet")

	r.push(batch("a", 1)...)
	must(conn.Do("RPUSH", "queue:default", batch("a", 1)[0]))
	equal(t, "notes with only Sidekiq's jobs", r.notes(), "")

	for want, command := range map[string][]string{
		"Celery jobs pass":            {"LPUSH", "celery", testenv.CeleryTask("celery", "shop.record")},
		"RQ jobs pass":                {"RPUSH", "rq:queue:default", "0b0e4a3c"},
		"Resque jobs pass":            {"RPUSH", "resque:queue:mail", `{"class":"Mail","args":[1]}`},
		"BullMQ jobs pass":            {"EVAL", "return 1", "4", "bull:q:wait", "bull:q:meta", "bull:q:id", "bull:q:events"},
		"Sidekiq jobs pass in queues": {"LPUSH", "shop:queue:default", batch("a", 1)[0]},
	} {
		equal(t, want+" already", strings.Contains(r.notes(), want), false)
		must(conn.Do(command...))
		contains(t, r.notes(), want)
	}
}

func TestARuleSaysWhenCeleryUsesAQueueThatIsNotListed(t *testing.T) {
	r := startCelery(t, nil)
	r.check(testenv.DialRedis(t, r.queues).Publish("mail", testenv.CeleryTask("mail", "shop.record")))
	r.push(batch("a", 1)...)
	contains(t, r.notes(), "No celery job has been seen", "Check jobs.queues", "Sidekiq jobs pass")
}

// sharded starts a node in front of three shards.
func sharded(t *testing.T) string {
	t.Helper()
	var urls []string
	for range 3 {
		urls = append(urls, testenv.StartRedis(t).URL())
	}
	node := testenv.StartNode(t, must(os.Executable()), settings{"redis": testenv.Shards(urls...)}, asHeatsink+"=1")
	t.Cleanup(func() { checkOutput(t, node.Process) })
	return "redis://" + node.Addr
}

func TestCeleryWorksBehindShardsWithATag(t *testing.T) {
	t.Parallel()
	url, tag := sharded(t), settings{"global_keyprefix": "{celery}:"}
	w := testenv.StartCelery(t, testenv.CeleryOptions{Redis: url, Concurrency: 2, Queues: []string{"celery", "bulk"},
		Settings: settings{
			"result_backend": url, "task_acks_late": true,
			"broker_transport_options": tag, "result_backend_transport_options": tag,
		},
		Setup: `
import celery
if celery.VERSION < (5, 3):  # Its results take no prefix.
    app.conf.result_backend = "` + testenv.StartRedis(t).URL() + `"`,
	})
	contains(t, w.Python(`
from celery import chord
for i in range(10): record.apply_async(("a", i), priority=i, queue="bulk", countdown=i / 10)
for _ in range(8): chord([record.s("part", i) for i in range(3)])(report.s(shop_id="sum")).get(timeout=60)
print(app.control.ping(timeout=60, limit=1))`), "pong")
	equal(t, "tasks", len(w.Await("a", 10)), 10)
	equal(t, "a chord's results", w.Await("sum", 8)[7].Label, "[0, 1, 2]")
	equal(t, "errors", strings.Contains(w.Output(), "CROSSSLOT"), false)
}

// bullMQ runs jobs of several kinds under a prefix, and returns what it prints.
func bullMQ(t *testing.T, url, prefix string) string {
	t.Helper()
	modules := os.Getenv("HEATSINK_NODE_MODULES")
	if modules == "" {
		t.Skip("HEATSINK_NODE_MODULES is not set; `make compat-bullmq` installs BullMQ")
	}
	cmd := exec.CommandContext(t.Context(), testenv.Binary(t, "node"), "testdata/bullmq.cjs", url, prefix)
	cmd.Env = append(os.Environ(), "NODE_PATH="+modules)
	out, _ := cmd.CombinedOutput()
	return strings.TrimSpace(string(out))
}

const bullMQRan = "child delayed parent plain retried urgent"

func TestBullMQWorksBehindShardsWithATag(t *testing.T) {
	t.Parallel()
	url := sharded(t)
	equal(t, "with a tag", bullMQ(t, url, "{bull}"), bullMQRan)
	contains(t, bullMQ(t, url, "bull"), "CROSSSLOT")
}

func TestARuleSaysThatBullMQPasses(t *testing.T) {
	t.Parallel()
	r := start(t, wire, nil)
	equal(t, "jobs", bullMQ(t, "redis://"+r.queues, "bull"), bullMQRan)
	contains(t, r.notes(), "BullMQ jobs pass")
}
