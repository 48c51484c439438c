package jobengine_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
	"github.com/heatsink/heatsink/test/testenv"
)

func fair() jobs.Rule { return jobs.Rule{ID: "fair", Action: jobs.Fair, All: true} }

// awaitTakenIn waits until a queue's own list has only the job whose turn it is.
func awaitTakenIn(t *testing.T, redis *testenv.Redis, queue string) {
	t.Helper()
	await(t, "the length of the list itself", "1", func() string { return redis.Do("LLEN", "queue:"+queue).Text })
}

func fetchMany(t *testing.T, conn *testenv.RedisConn, n int) (ran []string) {
	t.Helper()
	for range n {
		ran = append(ran, fetch(t, conn))
	}
	return ran
}

func of(tenant string, payloads []string) []string {
	return slices.DeleteFunc(slices.Clone(payloads), func(p string) bool {
		return gjson.Get(p, "args.0").Str != tenant
	})
}

func inClass(class string, payloads []string) []string {
	renamed := make([]string, len(payloads))
	for i, p := range payloads {
		renamed[i] = strings.Replace(p, `"SyncJob","jid":"`, `"`+class+`","jid":"`+class, 1)
	}
	return renamed
}

func near(t *testing.T, what string, got, want, slack int) {
	t.Helper()
	if got < want-slack || got > want+slack {
		t.Fatalf("%s is %d, want %d ± %d", what, got, want, slack)
	}
}

// awaitOrdinary waits until nothing of a fair queue is left but its list.
func awaitOrdinary(t *testing.T, redis *testenv.Redis) {
	t.Helper()
	await(t, "what is left of the lanes", "[]", func() string {
		var left []string
		for _, kind := range []string{"lane:", "times:", "turns:", "ages:", "spent:", "starts:", "fair:", "shared"} {
			for _, key := range redis.Do("KEYS", "heatsink:v1:"+kind+"*").Elems {
				left = append(left, key.Text)
			}
		}
		return fmt.Sprint(left)
	})
}

func TestTenantsTakeTurnsInABacklogThatWasThere(t *testing.T) {
	n := start(t, jobengine.Options{})
	conn, loud, quiet, late := n.dial(), batch("loud", 600), batch("a b/é", 20), batch("late", 5)
	enqueue(t, conn, slices.Concat(loud, quiet)...)
	n.rule(fair())
	awaitTakenIn(t, n.redis, "default")
	equal(t, "held jobs", n.held(""), 0)
	equal(t, "where a job in a lane is", must(n.Find(t.Context(), "loud-500"))[0].State, jobengine.Queued)
	equal(t, "the backlog", must(n.Top(t.Context()))[0].Backlog, 600)

	ran := fetchMany(t, conn, 42)
	sameJobs(t, of("a b/é", ran), quiet)
	ran = append(ran, fetchMany(t, conn, 100)...)
	enqueue(t, conn, late...)
	awaitTakenIn(t, n.redis, "default")
	next := fetchMany(t, conn, 6)
	near(t, "the turns of a tenant that was idle, which has saved up none", len(of("late", next)), 3, 1)
	ran = slices.Concat(ran, next, fetchMany(t, conn, 625-len(ran)-len(next)))
	sameJobs(t, of("loud", ran), loud)
	sameJobs(t, of("late", ran), late)
	awaitOrdinary(t, n.redis)
}

func TestJobsWithNoTenantTakeTurnsByClass(t *testing.T) {
	n := start(t, jobengine.Options{}, fair())
	conn, mail := n.dial(), inClass("MailJob", batch("", 5))
	enqueue(t, conn, slices.Concat(batch("", 300), mail, []string{"not a job"})...)
	awaitTakenIn(t, n.redis, "default")
	ran := fetchMany(t, conn, 13)
	for _, want := range append(mail, "not a job") {
		equal(t, "whether it ran: "+want, slices.Contains(ran, want), true)
	}
}

func TestAStreamOfNewTenantsStarvesNoOne(t *testing.T) {
	n := start(t, jobengine.Options{}, fair())
	conn, backlog := n.dial(), append(batch("loud", 50), job("z", 0))
	for i := range 8 {
		backlog = append(backlog, job(fmt.Sprint("a", i), 0))
	}
	enqueue(t, conn, backlog...)
	var ran []string
	for i := range 60 {
		enqueue(t, conn, job(fmt.Sprint("b", i), 0))
		awaitTakenIn(t, n.redis, "default")
		ran = append(ran, fetch(t, conn))
	}
	equal(t, "the starts of the tenant whose name is last", len(of("z", ran)), 1)
	near(t, "the starts of the tenant with a backlog", len(of("loud", ran)), 6, 3)
}

func TestWeightsChangeShares(t *testing.T) {
	n := start(t, jobengine.Options{}, fair())
	n.SetWeights(map[string]float64{"gold": 3, "free": 0.5})
	conn := n.dial()
	enqueue(t, conn, slices.Concat(batch("free", 500), batch("plain", 500), batch("gold", 500))...)
	awaitTakenIn(t, n.redis, "default")
	await(t, "prices", "1", func() string { return n.redis.Do("EXISTS", "heatsink:v1:costs:queue:default").Text })
	ran := fetchMany(t, conn, 450)
	for tenant, want := range map[string]int{"gold": 300, "plain": 100, "free": 50} {
		near(t, "the starts of "+tenant, len(of(tenant, ran)), want, 4)
	}
}

func TestFairQueuesKeepTheirPriorities(t *testing.T) {
	n := start(t, jobengine.Options{}, fair())
	conn, high := n.dial(), slices.Concat(batch("a", 50), batch("b", 50))
	enqueue(t, conn, batch("c", 50)...)
	must(conn.Do("SADD", "queues", "other"))
	must(conn.Do(append([]string{"LPUSH", "queue:other"}, high...)...))
	awaitTakenIn(t, n.redis, "default")
	awaitTakenIn(t, n.redis, "other")
	for range high {
		equal(t, "the queue", must(conn.Do("BRPOP", "queue:other", "queue:default", "1")).Elems[0].Text, "queue:other")
	}
	equal(t, "the first of the lower queue", fetch(t, conn), job("c", 0))
}

func TestAJobThatIsPutBackGoesFirst(t *testing.T) {
	n := start(t, jobengine.Options{}, fair())
	conn := n.dial()
	enqueue(t, conn, batch("a", 10)...)
	awaitTakenIn(t, n.redis, "default")
	must(conn.Do("RPUSH", "queue:default", fetch(t, conn)))
	enqueue(t, conn, job("a", 10))
	await(t, "the list itself", "2", func() string { return n.redis.Do("LLEN", "queue:default").Text })
	sameJobs(t, fetchMany(t, conn, 11), batch("a", 11))
}

func TestWorkersThatPopTheListItselfAreFed(t *testing.T) {
	n := start(t, jobengine.Options{}, fair())
	loud, quiet := batch("loud", 1500), batch("quiet", 20)
	enqueue(t, n.redis.Dial(), slices.Concat(loud, quiet)...)
	awaitTakenIn(t, n.redis, "default")
	ran := work(t, n.redis, 1520)
	sameJobs(t, of("quiet", ran[:42]), quiet)
	sameJobs(t, of("loud", ran), loud)
}

func TestTwoNodesShareOneFairQueue(t *testing.T) {
	a := start(t, jobengine.Options{}, fair())
	b := startOn(t, a.redis, a.redis.URL(), jobengine.Options{}, fair())
	var (
		producers sync.WaitGroup
		all       []string
	)
	for i, n := range []*node{a, b, a, b} {
		conn, payloads := n.dial(), batch(strconv.Itoa(i), 150)
		all = append(all, payloads...)
		producers.Go(func() {
			for some := range slices.Chunk(payloads, 7) {
				enqueue(t, conn, some...)
			}
		})
	}
	var ran []string
	for conns := []*testenv.RedisConn{a.dial(), b.dial()}; len(ran) < len(all); {
		ran = append(ran, fetch(t, conns[len(ran)%2]))
	}
	producers.Wait()
	for i := range 4 {
		sameJobs(t, of(strconv.Itoa(i), ran), of(strconv.Itoa(i), all))
	}
	awaitOrdinary(t, a.redis)
}

func TestUndoLeavesAnOrdinaryQueue(t *testing.T) {
	n := start(t, jobengine.Options{}, fair())
	conn, all := n.dial(), slices.Concat(batch("loud", 3000), batch("quiet", 30))
	enqueue(t, conn, all...)
	awaitTakenIn(t, n.redis, "default")
	n.stop()

	// The node that took the jobs in has gone, and this one never had the rule.
	other := startOn(t, n.redis, n.redis.URL(), jobengine.Options{})
	must(other.Evacuate(t.Context(), 0, nil))
	sameJobs(t, queued(n.redis, "default"), all)
	awaitOrdinary(t, n.redis)
}

func TestWorkersKeepTheOrderWhileARuleComesAndGoes(t *testing.T) {
	n := start(t, jobengine.Options{})
	conn, all := n.dial(), slices.Concat(batch("a", 4000), batch("b", 4000))
	enqueue(t, conn, all...)
	n.rule(fair())
	var ran []string
	step := func(list string) func() bool {
		return func() bool {
			ran = append(ran, fetch(t, conn))
			return n.redis.Do("EXISTS", list).Text == "1"
		}
	}
	await(t, "whether b has a lane", true, step("heatsink:v1:lane:queue:default b/"))
	n.rule()
	await(t, "whether there are lanes", false, step("heatsink:v1:shared"))
	ran = append(ran, queued(n.redis, "default")...)
	sameJobs(t, slices.Concat(of("a", ran), of("b", ran)), all)
}

func TestOtherRulesReachTheLanes(t *testing.T) {
	mixed := slices.Concat(batch("mixed", 300), inClass("BadJob", batch("mixed", 300)), batch("mixed", 600)[300:])
	bad := jobs.Rule{ID: "bad", Action: jobs.Quarantine, Class: "BadJob"}
	for name, c := range map[string]struct {
		rule        jobs.Rule
		held, stays []string
	}{
		"a whole lane":   {quarantine("loud"), batch("loud", 701), mixed},
		"part of a lane": {bad, mixed[300:600], slices.Concat(batch("loud", 701), batch("mixed", 600))},
	} {
		t.Run(name, func(t *testing.T) {
			n := start(t, jobengine.Options{}, fair())
			conn := n.dial()
			enqueue(t, conn, slices.Concat(batch("loud", 700), mixed)...)
			awaitTakenIn(t, n.redis, "default")
			n.rule(fair(), c.rule)
			enqueue(t, conn, job("loud", 700))
			n.awaitHeld(jobengine.Quarantined, len(c.held))
			equal(t, "the length", must(conn.Do("LLEN", "queue:default")).Text, strconv.Itoa(len(c.stays)))
			ran := fetchMany(t, conn, len(c.stays))
			sameJobs(t, slices.Concat(of("loud", ran), of("mixed", ran)), c.stays)

			n.rule(fair())
			must(n.Replay(t.Context(), "sam", jobengine.Filter{}, 0, nil))
			sameJobs(t, fetchMany(t, conn, len(c.held)), c.held)
		})
	}
}

func TestALimitAboveTheWorkersPaceGivesNoMoreTurns(t *testing.T) {
	n := start(t, jobengine.Options{}, fair(), limit("loud", 2000))
	conn := n.dial()
	enqueue(t, conn, batch("quiet", 100)...)
	awaitTakenIn(t, n.redis, "default")
	enqueue(t, conn, batch("loud", 100)...)
	n.awaitHeld(jobengine.Parked, 36)
	awaitTakenIn(t, n.redis, "default")
	ran := fetchMany(t, conn, 100)
	near(t, "the starts of the tenant with no limit", len(of("quiet", ran)), 50, 2)
	ran = append(ran, fetchMany(t, conn, 100)...)
	sameJobs(t, of("loud", ran), batch("loud", 100))
}

func TestTheWorkersTimeIsShared(t *testing.T) {
	n := start(t, jobengine.Options{}, fair())
	conn := n.dial()
	enqueue(t, conn, slices.Concat(batch("slow", 3000), batch("quick", 3000))...)
	awaitTakenIn(t, n.redis, "default")
	// With as many starts each, the slow jobs have nine of ten workers.
	running := append(batch("slow", 9), job("quick", 0))
	await(t, "whether there are prices", "1", func() string {
		heartbeat(n.redis, "default", time.Now().Add(time.Second), running...)
		fetchMany(t, conn, 2)
		return n.redis.Do("EXISTS", "heatsink:v1:costs:queue:default").Text
	})
	n.redis.Do("DEL", "processes")
	// It is about 50 after one window, and 150 if only starts are shared.
	near(t, "the starts of slow jobs among 300", len(of("slow", fetchMany(t, conn, 300))), 60, 50)
}

func TestManyLanesAreAllCounted(t *testing.T) {
	n := start(t, jobengine.Options{}, fair())
	payloads := batch("loud", 100)
	for tenant := range 700 {
		payloads = append(payloads, batch(strconv.Itoa(tenant), 2)...)
	}
	enqueue(t, n.redis.Dial(), payloads...)
	awaitTakenIn(t, n.redis, "default")
	await(t, "whether the node has seen that", true, func() bool {
		all, _ := n.Queues()
		return len(all) == 1 && all[0].Depth == 1500
	})
	for name, loads := range map[string][]jobengine.Load{
		"Top": must(n.Top(t.Context())), "Glance": must(n.Glance(t.Context())),
	} {
		var all, loud int64
		for _, l := range loads {
			all += l.Backlog
			if l.Tenant == "loud" {
				loud += l.Backlog
			}
		}
		equal(t, name+"'s count of all jobs and of the longest lane's", [2]int64{all, loud}, [2]int64{1500, 100})
	}
}

func TestLanesThatOneJobStandsForAreEstimatedExceptInADryRun(t *testing.T) {
	n := start(t, jobengine.Options{}, fair())
	var payloads []string
	for tenant := range 1100 {
		payloads = append(payloads, batch(strconv.Itoa(tenant), 2)...)
	}
	enqueue(t, n.redis.Dial(), payloads...)
	awaitTakenIn(t, n.redis, "default")
	for estimated, loads := range map[bool][]jobengine.Load{
		true: must(n.Top(t.Context())), false: must(n.DryRun(t.Context(), fair())),
	} {
		equal(t, "the number of tenants", len(loads), 1100)
		for _, l := range loads {
			equal(t, "the backlog of "+l.Tenant, l.Backlog, 2)
			equal(t, "whether it is an estimate", l.Estimated, estimated)
		}
	}
}

func TestAFullRedisStillDealsItsJobs(t *testing.T) {
	n := start(t, jobengine.Options{})
	conn := n.dial()
	enqueue(t, conn, slices.Concat(batch("loud", 500), batch("quiet", 5))...)
	n.redis.Do("CONFIG", "SET", "maxmemory", "1")
	n.rule(fair())
	awaitTakenIn(t, n.redis, "default")
	equal(t, "the length", must(conn.Do("LLEN", "queue:default")).Text, "505")
	equal(t, "removed", must(conn.Do("LREM", "queue:default", "1", job("loud", 0))).Text, "1")
	sameJobs(t, of("quiet", fetchMany(t, conn, 12)), batch("quiet", 5))
}
