package jobtest

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/cli"
	"github.com/heatsink/heatsink/test/testenv"
	"github.com/heatsink/heatsink/test/testenv/asynqworker"
)

var full = flag.Bool("full", false, "sweep a million jobs, replay 50,000 and kill a node 100 times, which takes minutes")

// asHeatsink makes the test binary be heatsink, so that it needs no second build.
const asHeatsink = "HEATSINK_JOBTEST_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asHeatsink) != "" {
		os.Exit(cli.Main())
	}
	asynqworker.Main()
	// These tests mostly wait. A -parallel flag still overrides this.
	if err := flag.Set("test.parallel", fmt.Sprint(max(4, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
	m.Run()
}

type (
	settings = testenv.Settings
	rule     = heatsink.JobRule
	filter   = heatsink.JobFilter
)

// A rig is a node and the jobs' Redis, with one journal for all their workers.
type rig struct {
	*testenv.Journal
	t      *testing.T
	redis  *testenv.Redis
	node   *testenv.Node
	client *heatsink.Client
	// queues is where Sidekiq connects: the node, or with middleware Redis itself.
	queues string
	system string
}

// The ways in which jobs meet the rules.
const (
	wire    = "wire"
	gem     = "gem"
	asynqMW = "asynq"
)

// start makes a rig. Keys of config that start with "jobs." go in that section.
func start(t *testing.T, system string, config settings, redis ...testenv.RedisOptions) *rig {
	t.Helper()
	if system != asynqMW && config["jobs.system"] == nil {
		testenv.Binary(t, "sidekiq")
	}
	r := &rig{Journal: testenv.NewJournal(t), t: t, redis: testenv.StartRedis(t, redis...), system: system}
	r.queues = r.redis.Addr
	jobs := settings{"redis": r.redis.URL()}
	if system == asynqMW {
		jobs["system"] = "asynq"
	} else {
		jobs["tenant"] = settings{"default": "args.0", "ReportJob": "globalid.Account", "CurrentJob": "cattr.tenant_id"}
	}
	if system == wire {
		r.queues = testenv.Addr(t)
		jobs["listen"] = r.queues
	}
	all := settings{"jobs": jobs}
	for key, value := range config {
		if name, ok := strings.CutPrefix(key, "jobs."); ok {
			jobs[name] = value
		} else {
			all[key] = value
		}
	}
	maps.DeleteFunc(jobs, func(_ string, value any) bool { return value == nil })
	r.node = testenv.StartNode(t, must(os.Executable()), all, asHeatsink+"=1")
	r.client = must(heatsink.NewClient(r.node.URL, heatsink.Options{}))
	t.Cleanup(func() { checkOutput(t, r.node.Process) })
	return r
}

func checkOutput(t *testing.T, p *testenv.Process) {
	out := p.Output()
	for _, sign := range []string{"WARNING: DATA RACE", "panic", "fatal error:"} {
		if i := strings.Index(out, sign); i >= 0 {
			t.Errorf("a process reported:\n%.6000s", out[i:])
		}
	}
}

// each runs a test on each system, in parallel.
func each(t *testing.T, systems []string, test func(t *testing.T, system string)) {
	t.Parallel()
	for _, system := range systems {
		t.Run(system, func(t *testing.T) {
			t.Parallel()
			test(t, system)
		})
	}
}

// sidekiq starts a worker. With the gem, install has more arguments for its install method.
func (r *rig) sidekiq(o testenv.SidekiqOptions, install ...string) *testenv.Sidekiq {
	r.t.Helper()
	o.Redis, o.Journal = cmp.Or(o.Redis, "redis://"+r.queues), r.Journal
	if r.system == gem {
		o.Env = append([]string{"HEATSINK_SERVER=" + r.node.URL, "GEM_LIB=" + must(filepath.Abs("../../ruby/lib"))}, o.Env...)
		o.Setup += `
			$LOAD_PATH << ENV.fetch("GEM_LIB")
			require "heatsink/sidekiq"
			Heatsink::Sidekiq.install(timeout: 60, ` + strings.Join(install, ", ") + ")"
	}
	return testenv.StartSidekiq(r.t, o)
}

// batch returns n RecordJobs, labelled from 0.
func batch(tenant string, n int) []string {
	payloads := make([]string, n)
	for i := range payloads {
		payloads[i] = testenv.SidekiqJob("default", "RecordJob", tenant, i)
	}
	return payloads
}

// push enqueues Sidekiq jobs as the app would.
func (r *rig) push(payloads ...string) {
	r.t.Helper()
	conn := testenv.DialRedis(r.t, r.queues)
	defer conn.Close()
	r.check(conn.Enqueue("default", payloads...))
}

// heatsink runs the command, which must succeed, and returns its stdout.
func (r *rig) heatsink(args ...string) string {
	r.t.Helper()
	out, stderr, err := r.try(args...)
	if err != nil {
		r.t.Fatalf("heatsink %q: %v\n%s", args, err, stderr)
	}
	return out
}

func (r *rig) try(args ...string) (stdout, stderr string, err error) {
	var errors strings.Builder
	cmd := exec.CommandContext(r.t.Context(), must(os.Executable()), args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), asHeatsink+"=1", "HEATSINK_SERVER="+r.node.URL, "GORACE=atexit_sleep_ms=0"), &errors
	out, err := cmd.Output()
	return strings.TrimSpace(string(out)), errors.String(), err
}

func (r *rig) rule(rule rule) string {
	r.t.Helper()
	made, err := r.client.AddJobRule(r.t.Context(), rule, "", 0)
	r.check(err)
	return made.ID
}

func (r *rig) undo(id string) {
	r.t.Helper()
	_, err := r.client.Undo(r.t.Context(), id)
	r.check(err)
}

func (r *rig) held(f filter) int {
	r.t.Helper()
	held, err := r.client.HeldJobs(r.t.Context(), f)
	r.check(err)
	return int(held.Total)
}

func (r *rig) awaitHeld(f filter, n int) {
	r.t.Helper()
	await(r.t, fmt.Sprintf("held jobs like %+v", f), n, func() int { return r.held(f) })
}

// awaitOnce waits for n of a tenant's jobs, and fails if there are more or one ran twice.
func (r *rig) awaitOnce(tenant string, n int) []testenv.Run {
	r.t.Helper()
	runs, labels := r.Await(tenant, n), map[string]int{}
	for _, run := range runs {
		labels[run.Label]++
	}
	if maps.DeleteFunc(labels, func(_ string, times int) bool { return times == 1 }); len(labels) > 0 || len(runs) != n {
		r.t.Errorf("tenant %s has had %d runs, not %d; these more than once: %v", tenant, len(runs), n, labels)
	}
	return runs
}

// signal returns the path of a file that does not exist, and a function that creates it.
func (r *rig) signal() (path string, give func()) {
	path = filepath.Join(r.t.TempDir(), "signal")
	return path, func() { r.check(os.WriteFile(path, nil, 0o600)) }
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func await[T comparable](t *testing.T, what string, want T, get func() T) {
	t.Helper()
	testenv.Eventually(t, what, func() error {
		if got := get(); got != want {
			return fmt.Errorf("got %v, want %v", got, want)
		}
		return nil
	})
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%.3000s", part, text)
		}
	}
}

// must is for what fails only if the test itself is wrong.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
