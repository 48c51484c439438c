package cli

import (
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/heatsink/heatsink/test/testenv"
)

// A jobNode is "heatsink serve" with a port for jobs.
type jobNode struct {
	*testenv.Node
	jobs string
}

// serveJobs starts a node before the Redis at url. It completes the settings, which Configure can then take.
func serveJobs(t *testing.T, url string, settings testenv.Settings) jobNode {
	t.Helper()
	binary, err := exec.LookPath("heatsink") // put there by TestMain
	if err != nil {
		t.Fatal(err)
	}
	n := jobNode{jobs: testenv.Addr(t)}
	section := testenv.Settings{"listen": n.jobs, "redis": url, "timeout": "1m", "tenant": testenv.Settings{"default": "args.0"}}
	if given, ok := settings["jobs"].(testenv.Settings); ok {
		maps.Copy(section, given)
	}
	settings["jobs"] = section
	n.Node = testenv.StartNode(t, binary, settings, "GORACE=atexit_sleep_ms=0")
	return n
}

// sidekiqJobs returns payloads that a JSON round trip would damage. Their IDs are CLASS-TENANT-N.
func sidekiqJobs(class, tenant string, n int) []string {
	payloads := make([]string, n)
	for i := range payloads {
		payloads[i] = fmt.Sprintf(`{"queue":"default","class":%q,"args":[%q,9007199254740993,1.0],"jid":"%[1]s-%[2]s-%d"}`, class, tenant, i)
	}
	return payloads
}

func pushJobs(t *testing.T, addr string, payloads []string) {
	t.Helper()
	conn := testenv.DialRedis(t, addr)
	defer conn.Close()
	commands := [][]string{{"SADD", "queues", "default"}}
	for some := range slices.Chunk(payloads, 1000) {
		commands = append(commands, append([]string{"LPUSH", "queue:default"}, some...))
	}
	for _, args := range commands {
		if reply, err := conn.Do(args...); err != nil || reply.IsError() {
			t.Fatalf("%s: %v, %v", args[0], reply, err)
		}
	}
}

// pretendWorker writes a heartbeat, so that a reroute to the queue is accepted.
func pretendWorker(redis *testenv.Redis, queue string) {
	redis.Do("SADD", "processes", "host:"+queue)
	redis.Do("HSET", "host:"+queue, "info", fmt.Sprintf(`{"queues":[%q]}`, queue), "quiet", "false", "beat", "1")
}

// TestJobScripts runs each transcript against its own node, with a separate quarantine, the shells
// buffer and gone, and the stores fine and down. The transcripts have these commands:
//
//	enqueue ADDR CLASS TENANT N   pushes N jobs
//	redis ADDR ARG...             prints Redis's reply
//	metrics                       prints the node's metrics
//	until REGEXP COMMAND...       repeats redis or heatsink until its output matches
//	keep NAME                     puts the last output in a variable
func TestJobScripts(t *testing.T) {
	t.Parallel()
	store := testenv.StartRedis(t, testenv.RedisOptions{Args: []string{"--repl-diskless-sync-delay", "0"}})
	testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: store})
	params := scriptParams("testdata/jobs")
	setup := params.Setup
	params.Setup = func(env *testscript.Env) error {
		source, other, nobody := testenv.StartRedis(t), testenv.StartRedis(t), "redis://"+testenv.Addr(t)
		pretendWorker(source, "slow")
		pretendWorker(other, "default")
		n := serveJobs(t, source.URL(), testenv.Settings{
			"jobs":   testenv.Settings{"quarantine": other.URL() + "/1", "min_postpone": "100ms"},
			"shells": testenv.Settings{"buffer": testenv.Settings{"redis": other.URL()}, "gone": testenv.Settings{"redis": nobody}},
			"stores": testenv.Settings{"fine": testenv.Settings{"primary": store.URL(), "max_lag": "1h"}, "down": testenv.Settings{"primary": nobody}},
		})
		env.Values["node"] = n
		env.Vars = append(env.Vars, "HEATSINK_SERVER="+n.URL, "NODE="+n.jobs, "SOURCE="+source.Addr, "OTHER="+other.Addr)
		return setup(env)
	}
	output := func(ts *testscript.TestScript, args []string) string {
		if args[0] == "heatsink" {
			out, _ := command(t, ts.Value("node").(jobNode).Node, args[1:]...)
			return out
		}
		conn := testenv.DialRedis(t, args[1])
		defer conn.Close()
		reply, err := conn.Do(args[2:]...)
		ts.Check(err)
		return reply.String()
	}
	for name, run := range map[string]func(*testscript.TestScript, []string) string{
		"redis": func(ts *testscript.TestScript, args []string) string {
			return output(ts, slices.Insert(args, 0, "redis"))
		},
		"metrics": func(ts *testscript.TestScript, _ []string) string { return ts.Value("node").(jobNode).Get("/metrics") },
		"enqueue": func(ts *testscript.TestScript, args []string) string {
			n, err := strconv.Atoi(args[3])
			ts.Check(err)
			pushJobs(t, args[0], sidekiqJobs(args[1], args[2], n))
			return ""
		},
		"keep": func(ts *testscript.TestScript, args []string) string {
			ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
			return ""
		},
		"until": func(ts *testscript.TestScript, args []string) string {
			for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
				if out := output(ts, args[1:]); regexp.MustCompile("(?m)" + args[0]).MatchString(out) {
					return out
				} else if time.Since(began) > testenv.Patience {
					ts.Fatalf("it never matched:\n%s", out)
				}
			}
		},
	} {
		params.Cmds[name] = func(ts *testscript.TestScript, _ bool, args []string) {
			out := run(ts, args)
			_, err := fmt.Fprintln(ts.Stdout(), out)
			ts.Check(err)
		}
	}
	testscript.Run(t, params)
}

func TestAReloadTeachesWhereTenantsAre(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	settings := testenv.Settings{"jobs": testenv.Settings{"tenant": testenv.Settings{}}}
	n := serveJobs(t, redis.URL(), settings)
	pushJobs(t, n.jobs, sidekiqJobs("Report", "42", 3))
	rule := []string{"jobs", "rule", "quarantine", "--tenant", "42"}
	if out, status := command(t, n.Node, rule...); status != exitFailure || !strings.Contains(out, "jobs.tenant") {
		t.Errorf("a rule for a tenant that no job can have: status %d: %s", status, out)
	}
	if got := n.Metric("heatsink_jobs_no_tenant_total"); got != 3 {
		t.Errorf("%v jobs were counted as having no tenant", got)
	}

	settings["jobs"].(testenv.Settings)["tenant"] = testenv.Settings{"Report": "args.0"}
	n.Configure(settings)
	n.Signal(syscall.SIGHUP)
	awaitText(t, "configuration reloaded", n.Output)
	mustCommand(t, n.Node, rule...)
	awaitHeldJobs(t, n, 3)
	if strings.Contains(n.Output(), "need a restart") {
		t.Error(n.Output())
	}
}

// mustRule makes a job rule and returns its ID, which follows any notes.
func mustRule(t *testing.T, n *testenv.Node, args ...string) string {
	t.Helper()
	out := mustCommand(t, n, append([]string{"jobs", "rule"}, args...)...)
	return out[strings.LastIndex(out, "\n")+1:]
}

func TestAPacedReplayReturnsEveryJob(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	n, all := serveJobs(t, redis.URL(), testenv.Settings{}), sidekiqJobs("Report", "42", crashBacklog(t)/20)
	id := mustRule(t, n.Node, "quarantine", "--class", "Report")
	pushJobs(t, n.jobs, all)
	awaitHeldJobs(t, n, len(all))
	mustCommand(t, n.Node, "undo", id)
	began := time.Now()
	mustCommand(t, n.Node, "jobs", "replay", "--rate", "500/s")
	const firstStep = 25
	if took := time.Since(began); took < time.Duration(len(all)-firstStep)*time.Second/500 {
		t.Errorf("%d jobs took only %v", len(all), took)
	}
	if !slices.Equal(queuedJobs(redis), all) {
		t.Error("the queue does not have every job, in order")
	}
}

func TestJobsShareTheKeyProxysPort(t *testing.T) {
	t.Parallel()
	n := serveNode(t, testenv.Settings{"redis": testenv.Shards(testenv.StartRedis(t).URL()), "jobs": testenv.Settings{"system": "sidekiq"}})
	mustCommand(t, n, "hot", "pin", "queue:default")
	mustCommand(t, n, "jobs", "rule", "quarantine", "--class", "Report")
	conn, mail := testenv.DialRedis(t, n.Addr), sidekiqJobs("Mail", "7", 1)
	wantReply(t, conn, "0", "LLEN", "queue:default")
	pushJobs(t, n.Addr, append(sidekiqJobs("Report", "42", 2), mail...))
	wantReply(t, conn, "1", "LLEN", "queue:default")
	wantReply(t, conn, "[queue:default "+mail[0]+"]", "BRPOP", "queue:default", "0")
	wantReply(t, conn, "0", "LLEN", "queue:default")
}

func TestAFleetSharesRulesAndLimits(t *testing.T) {
	t.Parallel()
	redis, etcd := testenv.StartRedis(t), testenv.StartEtcd(t, nil)
	a := serveJobs(t, redis.URL(), testenv.Settings{"etcd": []string{etcd.URL}})
	b := serveJobs(t, redis.URL(), testenv.Settings{"etcd": []string{etcd.URL}})
	id := mustRule(t, a.Node, "limit", "--tenant", "42", "--rate", "1/h")
	awaitText(t, id, func() string { return mustCommand(t, b.Node, "jobs", "rule", "list") })
	reports := sidekiqJobs("Report", "42", 20)
	pushJobs(t, a.jobs, reports[:10])
	pushJobs(t, b.jobs, reports[10:])

	workerA, workerB := testenv.DialRedis(t, a.jobs), testenv.DialRedis(t, b.jobs)
	wantReply(t, workerB, "[queue:default "+reports[0]+"]", "BRPOP", "queue:default", "0")
	wantReply(t, workerA, "(nil)", "BRPOP", "queue:default", "0.3")
	awaitHeldJobs(t, a, 19)
	awaitText(t, `"enqueued":20,`, func() string { return mustCommand(t, a.Node, "jobs", "top", "--json") })

	mustCommand(t, b.Node, "undo", id)
	awaitText(t, "No job rule", func() string { return mustCommand(t, a.Node, "jobs", "rule", "list") })
	var returned []string
	for range reports[1:] {
		reply, err := workerA.Do("BRPOP", "queue:default", "50")
		if err != nil {
			t.Fatal(err)
		}
		returned = append(returned, strings.TrimSuffix(strings.TrimPrefix(reply.String(), "[queue:default "), "]"))
	}
	awaitHeldJobs(t, a, 0)
	sameJobSet(t, append(returned, queuedJobs(redis)...), reports[1:])
}
