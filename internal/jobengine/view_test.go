package jobengine_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/test/testenv"
)

func texts(reply testenv.Reply) (all []string) {
	for _, v := range reply.Elems {
		all = append(all, v.Text)
	}
	return all
}

// A plain list with the same jobs in the same order must give the same replies.
func TestListCommandsSeeAFairQueueAsOneList(t *testing.T) {
	n := start(t, jobengine.Options{}, fair())
	conn, random := n.dial(), rand.New(rand.NewPCG(1, 2))
	var waiting []string // oldest first
	position := func() string { return strconv.Itoa(random.IntN(2*len(waiting)+6) - len(waiting) - 3) }
	for round := range 40 {
		for i := range 1 + random.IntN(8) {
			waiting = append(waiting, job(strconv.Itoa(random.IntN(5)), 10*round+i))
			enqueue(t, conn, waiting[len(waiting)-1])
		}
		awaitTakenIn(t, n.redis, "default")
		gone := waiting[random.IntN(len(waiting))]
		if round%2 == 0 {
			gone = fetch(t, conn)
		} else {
			count := strconv.Itoa(random.IntN(5) - 2)
			equal(t, "LREM "+count, must(conn.Do("LREM", "queue:default", count, gone)).Text, "1")
			equal(t, "LREM again", must(conn.Do("LREM", "queue:default", count, gone)).Text, "0")
		}
		waiting = slices.DeleteFunc(waiting, func(p string) bool { return p == gone })

		whole := texts(must(conn.Do("LRANGE", "queue:default", "0", "-1")))
		sameJobs(t, sorted(whole), sorted(waiting))
		if len(whole) == 0 {
			continue
		}
		equal(t, "the last job", whole[len(whole)-1], waiting[0])
		n.redis.Do("DEL", "plain")
		n.redis.Do(append([]string{"RPUSH", "plain"}, whole...)...)
		for range 10 {
			for _, c := range [][]string{{"LLEN"}, {"LINDEX", position()}, {"LRANGE", position(), position()}} {
				ask := func(key string) string {
					return must(conn.Do(slices.Insert(slices.Clone(c), 1, key)...)).String()
				}
				equal(t, fmt.Sprint(c), ask("queue:default"), ask("plain"))
			}
		}
	}
}

func TestListCommandsAtTheirEdges(t *testing.T) {
	n := start(t, jobengine.Options{}, fair())
	conn, twin := n.dial(), job("a", 0)
	const most, least = "9223372036854775807", "-9223372036854775808"
	must(conn.Do("HELLO", "3"))
	n.redis.Do("SET", "queue:text", "x")
	enqueue(t, conn, twin, twin, job("b", 0), twin, twin, twin)
	awaitTakenIn(t, n.redis, "default")
	for _, c := range [][2]string{
		{"LRANGE queue:default 2 1", "[]"},
		{"LRANGE queue:default " + most + " " + most, "[]"},
		{"LRANGE queue:default " + least + " " + least, "[]"},
		{"LRANGE queue:default 0 x", "not an integer"},
		{"LLEN queue:default more", "wrong number"},
		{"LLEN queue:text", "WRONGTYPE"},
		{"LREM queue:default 2 " + twin, "2"},
		{"LREM queue:default -1 " + twin, "1"},
		{"LLEN queue:default", "3"},
		{"LREM queue:default " + most + " " + twin, "2"},
		{"LRANGE queue:default " + least + " " + most, "[" + job("b", 0) + "]"},
		{"DEL queue:text queue:none", "1"},
	} {
		if got := must(conn.Do(strings.Fields(c[0])...)).String(); !strings.Contains(got, c[1]) {
			t.Fatalf("%s gave %s, want %s", c[0], got, c[1])
		}
	}
	for _, at := range []string{"1", "-2", most, least} {
		equal(t, "the kind of LINDEX "+at, must(conn.Do("LINDEX", "queue:default", at)).Kind, '_')
	}
}

func TestClearingAFairQueueInATransaction(t *testing.T) {
	for name, user := range map[string][]string{"all keys": {"~*"}, "only the app's keys": {"~queue*"}} {
		t.Run(name, func(t *testing.T) {
			n := start(t, jobengine.Options{}, fair())
			n.redis.Do(append([]string{"ACL", "SETUSER", "app", "on", ">secret", "+@all"}, user...)...)
			conn := n.dial()
			must(conn.Do("AUTH", "app", "secret"))
			enqueue(t, conn, slices.Concat(batch("a", 100), batch("b", 100))...)
			awaitTakenIn(t, n.redis, "default")
			for _, c := range []string{
				"MULTI", "LLEN queue:default", "LINDEX queue:default -1", "UNLINK queue:default", "SREM queues default",
				"LLEN queue:default",
			} {
				must(conn.Do(strings.Fields(c)...))
			}
			equal(t, "the replies", must(conn.Do("EXEC")).String(), "[200 "+job("a", 0)+" 1 1 0]")
			awaitOrdinary(t, n.redis)
		})
	}
}

func TestAUserWhoMayNotDeleteAQueueDeletesNoLane(t *testing.T) {
	n := start(t, jobengine.Options{}, fair())
	n.redis.Do("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all", "-del", "-lrem")
	conn := n.dial()
	must(conn.Do("AUTH", "app", "secret"))
	enqueue(t, conn, batch("a", 10)...)
	awaitTakenIn(t, n.redis, "default")
	equal(t, "whether DEL is refused", must(conn.Do("DEL", "queue:default")).IsError(), true)
	equal(t, "whether LREM is refused", must(conn.Do("LREM", "queue:default", "1", job("a", 3))).IsError(), true)
	sameJobs(t, fetchMany(t, conn, 10), batch("a", 10))
}

func TestUsersWithFewCommandsSeeAndEmptyAFairQueue(t *testing.T) {
	n := start(t, jobengine.Options{}, fair())
	signIn := func(user string, rights ...string) *testenv.RedisConn {
		n.redis.Do(append([]string{"ACL", "SETUSER", user, "on", ">secret"}, rights...)...)
		conn := n.dial()
		must(conn.Do("AUTH", user, "secret"))
		return conn
	}
	enqueue(t, n.dial(), batch("a", 20)...)
	awaitTakenIn(t, n.redis, "default")
	scaler := signIn("scaler", "~queue:*", "+llen", "+ping")
	equal(t, "the length", must(scaler.Do("LLEN", "queue:default")).Text, "20")
	equal(t, "whether LINDEX is refused", must(scaler.Do("LINDEX", "queue:default", "0")).IsError(), true)
	sameJobs(t, fetchMany(t, signIn("worker", "~*", "+@all", "-hincrby"), 20), batch("a", 20))
}

func TestAQueuesDepthAndWaitAreTheSameOnceItIsFair(t *testing.T) {
	hourAgo := time.Now().Add(-time.Hour)
	for name, c := range map[string]struct {
		stamp string
		least time.Duration
	}{
		"seconds":      {fmt.Sprintf(`{"enqueued_at":%d.5,`, hourAgo.Unix()-1), time.Hour},
		"milliseconds": {fmt.Sprintf(`{"enqueued_at":%d,`, hourAgo.UnixMilli()), time.Hour},
		"no time":      {"{", 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			n := start(t, jobengine.Options{})
			old := batch("old", 300)
			for i := range old {
				old[i] = c.stamp + old[i][1:]
			}
			enqueue(t, n.dial(), old...)
			state := func() (q jobengine.QueueState) {
				if all, _ := n.Queues(); len(all) == 1 {
					q = all[0]
				}
				return q
			}
			await(t, "whether they have waited", true, func() bool { return state().Wait >= c.least })
			enqueue(t, n.dial(), batch("new", 2)...)
			n.rule(fair())
			awaitTakenIn(t, n.redis, "default")
			await(t, "the depth", 302, func() int { return state().Depth })
			top := must(n.Top(t.Context()))
			oldest := time.Duration(top[0].WaitSeconds * float64(time.Second))
			for what, wait := range map[string]time.Duration{"the queue": state().Wait, "old": oldest} {
				if wait < c.least || wait > c.least+2*testenv.Patience {
					t.Errorf("the wait of %s is %v, want just over %v", what, wait, c.least)
				}
			}
			if top[1].WaitSeconds >= top[0].WaitSeconds {
				t.Errorf("the new jobs have waited %v, and the old %v", top[1].WaitSeconds, top[0].WaitSeconds)
			}
		})
	}
}
