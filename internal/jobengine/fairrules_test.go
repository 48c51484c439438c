package jobengine_test

import (
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
	"github.com/heatsink/heatsink/test/testenv"
)

// A store is what a postpone rule waits for.
type store struct{ lags atomic.Bool }

func (s *store) options() jobengine.Options {
	health := func(string, string) (time.Duration, bool) { return 0, !s.lags.Load() }
	return jobengine.Options{Health: health, MinPostpone: 50 * time.Millisecond}
}

func postpone(tenant string) jobs.Rule {
	return jobs.Rule{ID: "wait-" + tenant, Action: jobs.Postpone, Tenant: tenant, Store: "main"}
}

func TestPostponedJobsLeaveAFairQueueAndReturnToTheirTurns(t *testing.T) {
	t.Parallel()
	order := []string{"the fair rule", "the postpone rule", "the lag", "the jobs"}
	for _, last := range order {
		t.Run(last+" last", func(t *testing.T) {
			var main store
			n := start(t, main.options())
			conn, waits, loud := n.dial(), batch("waits", 300), batch("loud", 400)
			var rules []jobs.Rule
			add := func(r jobs.Rule) {
				rules = append(rules, r)
				n.rule(rules...)
			}
			steps := map[string]func(){
				"the fair rule":     func() { add(fair()) },
				"the postpone rule": func() { add(postpone("waits")) },
				"the lag":           func() { main.lags.Store(true) },
				"the jobs":          func() { enqueue(t, conn, slices.Concat(waits, loud)...) },
			}
			for _, name := range order {
				if name != last {
					steps[name]()
				}
			}
			if last == "the postpone rule" || last == "the lag" {
				awaitTakenIn(t, n.redis, "default")
			}
			steps[last]()
			arrange := sorted // One that a worker has popped is parked a moment later, perhaps behind younger ones.
			if last != "the lag" {
				arrange = slices.Clone
				n.awaitHeld(jobengine.Parked, len(waits))
			}
			sameJobs(t, fetchMany(t, conn, 100), loud[:100])
			n.awaitHeld(jobengine.Parked, len(waits))
			awaitTakenIn(t, n.redis, "default")
			equal(t, "the length", must(conn.Do("LLEN", "queue:default")).Text, "300")

			main.lags.Store(false)
			await(t, "whether some return though the other's backlog does not shrink", true, func() bool {
				return n.held(jobengine.Parked) < len(waits)
			})
			ran := fetchMany(t, conn, 600)
			sameJobs(t, arrange(of("waits", ran)), arrange(waits))
			sameJobs(t, of("loud", ran), loud[100:])
			awaitOrdinary(t, n.redis)
		})
	}
}

func TestJobsAreReroutedFromOneFairQueueToTurnsInAnother(t *testing.T) {
	t.Parallel()
	moves := slices.Concat(batch("a", 400), batch("b", 5))
	byClass := jobs.Rule{ID: "move", Action: jobs.Reroute, Class: "MovedJob", ToQueue: "other"}
	for _, backlog := range []bool{false, true} {
		t.Run("backlog "+strconv.FormatBool(backlog), func(t *testing.T) {
			n := start(t, jobengine.Options{}, fair())
			if !backlog {
				n.rule(fair(), byClass)
			}
			conn, moved, stays := n.dial(), inClass("MovedJob", moves), batch("a", 100)
			enqueue(t, conn, slices.Concat(moved[:200], stays, moved[200:])...)
			awaitTakenIn(t, n.redis, "default")
			n.rule(fair(), byClass)
			for queue, want := range map[string]string{"default": "100", "other": "405"} {
				await(t, "the length of "+queue, want, func() string { return must(conn.Do("LLEN", "queue:"+queue)).Text })
			}
			awaitTakenIn(t, n.redis, "other")
			equal(t, "the rule that moved it", must(n.Find(t.Context(), "MovedJoba-300"))[0].Rule, "move")
			var ran []string
			for range moved {
				ran = append(ran, must(conn.Do("RPOP", "queue:other")).Text)
			}
			sameJobs(t, of("b", ran[:14]), of("b", moved))
			sameJobs(t, of("a", ran), of("a", moved))
			sameJobs(t, fetchMany(t, conn, len(stays)), stays)
			equal(t, "the rule's count", must(n.Matched(t.Context()))["move"], 405)
			awaitOrdinary(t, n.redis)
		})
	}
}

func TestALaneIsReroutedToAShell(t *testing.T) {
	t.Parallel()
	redis, shell := testenv.StartRedis(t), testenv.StartRedis(t)
	n := startOn(t, redis, redis.URL(), jobengine.Options{Shells: map[string]string{"iso": shell.URL()}}, fair())
	conn, loud, quiet := n.dial(), batch("loud", 601), batch("quiet", 20)
	enqueue(t, conn, slices.Concat(loud[:600], quiet)...)
	awaitTakenIn(t, redis, "default")
	n.rule(fair(), jobs.Rule{ID: "move", Action: jobs.Reroute, Tenant: "loud", Shell: "iso"})
	enqueue(t, conn, loud[600])
	awaitQueue(t, shell, "default", loud)
	sameJobs(t, fetchMany(t, conn, len(quiet)), quiet)
	awaitOrdinary(t, redis)
}

func TestEachJobOfAFairQueueRunsOnceWhileOtherRulesComeAndGo(t *testing.T) {
	var main store
	a := start(t, main.options())
	b := startOn(t, a.redis, a.redis.URL(), main.options())
	move := jobs.Rule{ID: "move", Action: jobs.Reroute, Tenant: "1", ToQueue: "other"}
	conns := []*testenv.RedisConn{a.dial(), b.dial()}
	var all, ran []string
	work := func() {
		if reply := must(conns[len(ran)%2].Do("BRPOP", "queue:other", "queue:default", "0.01")); len(reply.Elems) == 2 {
			ran = append(ran, reply.Elems[1].Text)
		}
	}
	for round := range 24 {
		rules := [][]jobs.Rule{{postpone("0")}, {postpone("0"), move}, {move}, nil}[round%4]
		a.rule(append(rules, fair())...)
		b.rule(append(rules, fair())...)
		main.lags.Store(round%3 != 0)
		for i := range 90 {
			all = append(all, job(strconv.Itoa(i%3), len(all)))
		}
		enqueue(t, conns[round%2], all[len(all)-90:]...)
		for range 40 {
			work()
		}
	}
	await(t, "the number that ran", len(all), func() int {
		for before := -1; before < len(ran); work() {
			before = len(ran)
		}
		return len(ran)
	})
	sameJobs(t, sorted(ran), sorted(all))
	awaitOrdinary(t, a.redis)
}
