package jobengine_test

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestEnqueueSplitsABulkPush(t *testing.T) {
	drop := quarantine("c")
	drop.Drop = true
	n := start(t, jobengine.Options{}, quarantine("a"), drop, jobs.Rule{ID: "class", Action: jobs.Quarantine, Class: "Bad*"})
	app, noTenant := n.dial(), `{"class":"BadJob","args":[]}`
	reply := must(app.Do("lpush", "queue:default", job("b", 0), job("a", 0), "not json", job("c", 0), noTenant, job("b", 1)))
	equal(t, "the reply", reply.String(), "3")
	sameJobs(t, queued(n.redis, "default"), []string{job("b", 0), "not json", job("b", 1)})
	equal(t, "quarantined", n.held(jobengine.Quarantined), 2)
	equal(t, "dropped", must(n.Matched(t.Context()))["stop-c"], 1)
	s := &n.Stats
	equal(t, "enqueued, unparsed, with no tenant", [3]uint64{s.Enqueued.Load(), s.Unparsed.Load(), s.NoTenant.Load()}, [3]uint64{6, 1, 1})
	equal(t, "fetched, withheld or swept", s.Fetched.Load()+s.Withheld.Load()+s.Swept.Load(), 0)
	equal(t, "the first job", fetch(t, app), job("b", 0))
	equal(t, "the second", fetch(t, app), "not json")
}

func TestEnqueueInATransaction(t *testing.T) {
	n := start(t, jobengine.Options{}, quarantine("a"))
	app := n.dial()
	for _, end := range [][2]string{{"DISCARD", "OK"}, {"EXEC", "[1 1]"}} {
		equal(t, "quarantined", n.held(jobengine.Quarantined), 0)
		must(app.Do("MULTI"))
		must(app.Do("INCR", "n"))
		equal(t, "LPUSH", must(app.Do("LPUSH", "queue:default", job("a", 0), job("b", 0))).String(), "QUEUED")
		equal(t, end[0], must(app.Do(end[0])).String(), end[1])
	}
	equal(t, "quarantined", n.held(jobengine.Quarantined), 1)
}

func TestNamespaceDatabaseAndRESP3(t *testing.T) {
	n := start(t, jobengine.Options{Namespace: "shop", DB: 2}, quarantine("a"))
	app := n.dial()
	must(app.Do("HELLO", "3"))
	equal(t, "a push to another database", must(app.Do("LPUSH", "shop:queue:default", job("a", 0))).String(), "1")
	must(app.Do("SELECT", "2"))
	equal(t, "a push outside the namespace", must(app.Do("LPUSH", "queue:default", job("a", 0))).String(), "1")
	equal(t, "a push", must(app.Do("LPUSH", "shop:queue:default", job("a", 0))).String(), "0")
	equal(t, "a requeue", must(app.Do("RPUSH", "shop:queue:default", job("a", 1))).String(), "1")
	equal(t, "the type of BRPOP's reply", must(app.Do("BRPOP", "shop:queue:default", "0.2")).Kind, '_')
	n.awaitHeld(jobengine.Quarantined, 2)
}

func TestAClientGetsNoMoreThanRedisAllows(t *testing.T) {
	n := start(t, jobengine.Options{}, quarantine("a"))
	n.redis.Do("ACL", "SETUSER", "worker", "on", ">secret", "~queue:default", "~queue:other", "+@all")
	enqueue(t, n.redis.Dial(), job("b", 0))
	conn := n.dial()
	must(conn.Do("AUTH", "worker", "secret"))
	equal(t, "the job", fetch(t, conn), job("b", 0))
	for _, command := range [][]string{{"BRPOP", "queue:secret", "1"}, {"LPUSH", "queue:secret", job("a", 0)}} {
		if reply := must(conn.Do(command...)); !strings.HasPrefix(reply.Text, "NOPERM") {
			t.Errorf("%s: %v", command[0], reply)
		}
	}
}

func TestANewRuleReachesAWorkerThatIsAlreadyBlocked(t *testing.T) {
	n := start(t, jobengine.Options{})
	worker := n.dial()
	must(0, worker.Send([]string{"BRPOP", "queue:default", "0"}))
	n.awaitBlocked(1)
	n.rule(quarantine("a"))
	enqueue(t, n.redis.Dial(), job("a", 0), job("b", 0))
	equal(t, "the job", must(worker.Receive()).Elems[1].Text, job("b", 0))
	equal(t, "quarantined", n.held(jobengine.Quarantined), 1)
}

func TestWorkersIdleWhenEveryJobIsHeld(t *testing.T) {
	n := start(t, jobengine.Options{}, quarantine("a"))
	enqueue(t, n.redis.Dial(), batch("a", 200)...)
	worker, began := n.dial(), time.Now()
	equal(t, "the reply", must(worker.Do("BRPOP", "queue:default", "1")).String(), "(nil)")
	if waited := time.Since(began); waited < 990*time.Millisecond {
		t.Errorf("the fetch came back empty after %v", waited)
	}
	n.awaitHeld(jobengine.Quarantined, 200)
	before := n.redis.Calls("rpop")
	must(0, worker.Send([]string{"BRPOP", "queue:default", "0"}))
	n.awaitBlocked(1)
	enqueue(t, n.dial(), job("a", 200), job("b", 0))
	equal(t, "the job", must(worker.Receive()).Elems[1].Text, job("b", 0))
	equal(t, "the number of pops", n.redis.Calls("rpop")-before, 1)
}

func TestADeadWorkerSwallowsNoJob(t *testing.T) {
	n := start(t, jobengine.Options{}, quarantine("a"))
	worker := n.dial()
	must(0, worker.Send([]string{"BRPOP", "queue:default", "0"}))
	n.awaitBlocked(1)
	worker.Close()
	n.awaitBlocked(0)
	enqueue(t, n.dial(), batch("b", 3)...)
	sameJobs(t, queued(n.redis, "default"), batch("b", 3))
}

func TestRerouteToAQueue(t *testing.T) {
	n := start(t, jobengine.Options{})
	rule := jobs.Rule{ID: "r", Action: jobs.Reroute, Tenant: "a", ToQueue: "slow"}
	heartbeat(n.redis, "default", time.Now())
	if err := n.Check(t.Context(), rule); !errors.Is(err, jobengine.ErrRefused) || !strings.Contains(err.Error(), `"slow"`) {
		t.Fatalf("a queue that nobody serves: %v", err)
	}
	heartbeat(n.redis, "slow", time.Now())
	must(0, n.Check(t.Context(), rule))

	enqueue(t, n.dial(), job("a", 0), job("b", 0))
	n.rule(rule)
	awaitQueue(t, n.redis, "slow", batch("a", 1))
	enqueue(t, n.dial(), job("a", 1))
	awaitQueue(t, n.redis, "default", batch("b", 1))
	equal(t, "slow is listed", n.redis.Do("SISMEMBER", "queues", "slow").String(), "1")
	for i := range 2 {
		equal(t, "the fetch", must(n.dial().Do("BRPOP", "queue:slow", "0")).String(), "[queue:slow "+job("a", i)+"]")
	}
}

func TestRerouteToAShellThatIsFullThenDown(t *testing.T) {
	shell := testenv.StartRedis(t)
	n := start(t, jobengine.Options{Shells: map[string]string{"buffer": shell.URL()}})
	rule := jobs.Rule{ID: "r", Action: jobs.Reroute, Tenant: "a", Shell: "buffer"}
	enqueue(t, n.dial(), batch("a", 500)...)
	heartbeat(shell, "elsewhere", time.Now())
	if err := n.Check(t.Context(), rule); !errors.Is(err, jobengine.ErrRefused) {
		t.Fatalf("a shell that does not serve the jobs' queue: %v", err)
	}
	heartbeat(shell, "default", time.Now())
	must(0, n.Check(t.Context(), rule))

	shell.Do("CONFIG", "SET", "maxmemory", "1")
	n.rule(rule)
	await(t, "the shell has refused", true, func() bool { return strings.Contains(shell.Do("INFO", "errorstats").Text, "OOM") })
	n.awaitHeld(jobengine.Outbound, 500)
	equal(t, "a fetch", must(n.dial().Do("BRPOP", "queue:default", "0.05")).String(), "(nil)")
	shell.Do("CONFIG", "SET", "maxmemory", "0")
	awaitQueue(t, shell, "default", batch("a", 500))
	n.awaitHeld(jobengine.Outbound, 0)

	shell.Kill()
	enqueue(t, n.dial(), batch("a", 5)...)
	equal(t, "outbound", n.held(jobengine.Outbound), 5)
	n.rule()
	awaitQueue(t, n.redis, "default", batch("a", 5))
}

func TestPostponeWaitsForTheTenantsStore(t *testing.T) {
	const least = 300 * time.Millisecond
	var lagging atomic.Bool
	var asked atomic.Int64
	lagging.Store(true)
	n := start(t, jobengine.Options{MinPostpone: least, Health: func(_, tenant string) (time.Duration, bool) {
		asked.Add(1)
		return 0, tenant != "a" || !lagging.Load()
	}}, jobs.Rule{ID: "p", Action: jobs.Postpone, Class: "SyncJob", Store: jobs.AutoStore})
	app := n.dial()
	enqueue(t, app, job("a", 0), job("b", 0))
	equal(t, "the job", fetch(t, app), job("b", 0))
	before := asked.Load()
	await(t, "the store was asked again", true, func() bool { return asked.Load() > before+1 })
	equal(t, "parked", n.held(jobengine.Parked), 1)

	began := time.Now()
	enqueue(t, app, job("a", 1))
	lagging.Store(false)
	sameJobs(t, []string{fetch(t, app), fetch(t, app)}, batch("a", 2))
	if waited := time.Since(began); waited < least-time.Millisecond {
		t.Errorf("the job was postponed for only %v", waited)
	}
}

func TestTopAndDryRun(t *testing.T) {
	n := start(t, jobengine.Options{})
	other := startOn(t, n.redis, n.redis.URL(), jobengine.Options{})
	enqueue(t, n.dial(), slices.Concat(batch("b", 30), batch("a", 20))...)
	enqueue(t, other.dial(), batch("a", 20)...)
	must(other.dial().Do("ZADD", "retry", "1798212889.0033", job("a", 0)))
	must(other.Top(t.Context())) // It shares its counts.

	top := must(n.Top(t.Context()))
	top[0].Rate = 0
	equal(t, "the first line", top[0], jobengine.Load{Class: "SyncJob", Tenant: "a", Enqueued: 40, Failures: 1, Backlog: 40})
	dry := must(n.DryRun(t.Context(), quarantine("b")))
	equal(t, "the kinds matched", len(dry), 1)
	equal(t, "their backlog and traffic", [2]int64{dry[0].Backlog, dry[0].Enqueued}, [2]int64{30, 30})
	equal(t, "queued", len(queued(n.redis, "default")), 70)
}

func TestTopFindsTheCulpritAmongManyTenants(t *testing.T) {
	n := start(t, jobengine.Options{})
	var payloads []string
	for i := range 8000 {
		payloads = append(payloads, job("t"+time.Duration(i).String(), i), job("a", i))
	}
	enqueue(t, n.dial(), payloads...)
	top := must(n.Top(t.Context()))[0]
	if top.Tenant != "a" || top.Enqueued < 7900 || top.Backlog != 8000 {
		t.Errorf("the first line is %+v", top)
	}
}
