package jobengine_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
	"github.com/heatsink/heatsink/test/testenv"
)

// pops has every way to take one job from the default queue.
var pops = []string{
	"BRPOP queue:other queue:default 5", "BLPOP queue:default 5", "RPOP queue:default", "LPOP queue:default",
	"RPOP queue:default 1", "LMPOP 2 queue:other queue:default RIGHT", "BLMPOP 5 1 queue:default left COUNT 1",
	"RPOPLPUSH queue:default working", "BRPOPLPUSH queue:default working 5",
	"LMOVE queue:default queue:sq|host|default RIGHT LEFT", "BLMOVE queue:default working LEFT RIGHT 5",
}

// supported skips a command that this Redis is too old for.
func supported(t *testing.T, redis *testenv.Redis, command string) []string {
	words := strings.Fields(command)
	if redis.Do("COMMAND", "INFO", words[0]).Elems[0].Null {
		t.Skip("this Redis has no", words[0])
	}
	return words
}

// copies counts the jobs that nodes are keeping.
func copies(redis *testenv.Redis) (n int) {
	for _, key := range redis.Do("KEYS", "heatsink:v1:taken:*").Elems {
		n += must(strconv.Atoi(redis.Do("HLEN", key.Text).Text))
	}
	return n
}

func awaitCopies(t *testing.T, redis *testenv.Redis, want int) {
	t.Helper()
	await(t, "the number of copies", want, func() int { return copies(redis) })
}

func TestAJobIsKeptUntilItsWorkerShowsThatItHasIt(t *testing.T) {
	n := start(t, jobengine.Options{})
	for sign, give := range map[string]func(*testenv.RedisConn){
		"another command": func(c *testenv.RedisConn) { must(c.Do("PING")) },
		"a clean close":   func(c *testenv.RedisConn) { c.Close() },
	} {
		worker := n.dial()
		enqueue(t, worker, job("a", 0))
		fetch(t, worker)
		equal(t, "copies before "+sign, copies(n.redis), 1)
		give(worker)
		awaitCopies(t, n.redis, 0)
		equal(t, "queued after "+sign, len(queued(n.redis, "default")), 0)
	}
}

func TestAWorkerThatStaysSilentHasItsJob(t *testing.T) {
	n := start(t, jobengine.Options{})
	startOn(t, n.redis, n.redis.URL(), jobengine.Options{}) // It must not take the first for dead.
	worker := n.dial()
	enqueue(t, worker, job("a", 0))
	fetch(t, worker)
	awaitCopies(t, n.redis, 0)
	equal(t, "queued", len(queued(n.redis, "default")), 0)
}

func TestAJobThatWasNeverReadGoesBack(t *testing.T) {
	n := start(t, jobengine.Options{})
	enqueue(t, n.dial(), batch("a", 3)...)
	for _, command := range append(pops, "LPOP queue:default 2", "RPOP queue:default 9") {
		t.Run(command, func(t *testing.T) {
			worker, before := n.dial(), n.Stats.Fetched.Load()
			must(0, worker.Send(supported(t, n.redis, command)))
			await(t, "the job is handed out", true, func() bool { return n.Stats.Fetched.Load() > before })
			worker.Close()
			awaitQueue(t, n.redis, "default", batch("a", 3))
			equal(t, "the worker's lists", n.redis.Do("EXISTS", "working", "queue:sq|host|default").Text, "0")
		})
	}
}

// To Redis, a node that is cut off for good is one that was killed.
func TestAnotherNodePutsBackTheJobsOfADeadOne(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	relay := testenv.StartRelay(t, redis.Addr)
	dying := startOn(t, redis, "redis://"+relay.Addr, jobengine.Options{})
	enqueue(t, redis.Dial(), batch("a", 12)...)
	redis.Do("ZADD", "schedule", "17.25", job("b", 0))
	redis.Do("ZADD", "retry", "18", job("b", 1))
	for range 11 {
		fetch(t, dying.dial())
	}
	for _, poll := range pollers {
		poll(dying.dial(), "schedule")
		poll(dying.dial(), "retry")
	}
	equal(t, "sets left", redis.Do("EXISTS", "schedule", "retry").Text, "0")
	relay.Refuse()
	dying.stop()

	n := startOn(t, redis, redis.URL(), jobengine.Options{})
	must(n.Evacuate(t.Context(), 0, nil))
	sameJobs(t, queued(redis, "default"), batch("a", 12))
	equal(t, "the scheduled job's time", redis.Do("ZSCORE", "schedule", job("b", 0)).Text, "17.25")
	equal(t, "the retry's time", redis.Do("ZSCORE", "retry", job("b", 1)).Text, "18")
	equal(t, "keys left", len(redis.Do("KEYS", "heatsink:v1:take*").Elems), 0)
}

func TestAJobThatIsPoppedAfterTheTimeoutGoesBack(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	relay := testenv.StartRelay(t, redis.Addr)
	n := startOn(t, redis, "", jobengine.Options{Backend: open(t, "redis://"+relay.Addr, 2*time.Second)})
	worker := n.dial()
	must(worker.Do("RPOP", "queue:default")) // Redis has the script now.
	enqueue(t, redis.Dial(), batch("a", 2)...)
	relay.HoldReplyTo("queue:default")
	equal(t, "the fetch fails", must(worker.Do("RPOP", "queue:default")).IsError(), true)
	equal(t, "pops", redis.Calls("rpop"), 1)
	relay.Restore()
	awaitQueue(t, redis, "default", batch("a", 2))
}

// pollers take a job that is due as each version of Sidekiq does, and return "" if there is none.
var pollers = map[string]func(c *testenv.RedisConn, set string) string{
	"to 6.2": func(c *testenv.RedisConn, set string) string {
		due := must(c.Do("zrangebyscore", set, "-inf", "100.5", "LIMIT", "0", "100")).Elems
		if len(due) == 0 || must(c.Do("zrem", set, due[0].Text)).Text != "1" {
			return ""
		}
		return due[0].Text
	},
	"6.3 on":  pollWith(`redis.call("zrangebyscore", KEYS[1], "-inf", ARGV[1], "limit", 0, 1)`),
	"7 and 8": pollWith(`redis.call("zrange", KEYS[1], "-inf", ARGV[1], "byscore", "limit", 0, 1)`),
}

func pollWith(read string) func(*testenv.RedisConn, string) string {
	return func(c *testenv.RedisConn, set string) string {
		script := "local due = " + read + `[1] if due then redis.call("zrem", KEYS[1], due) return due end`
		reply := must(c.Do("EVALSHA", must(c.Do("SCRIPT", "LOAD", script)).Text, "1", set, "100.5"))
		if reply.Null {
			return ""
		}
		return reply.Text
	}
}

func TestAPolledJobIsKeptUntilItIsEnqueued(t *testing.T) {
	t.Parallel()
	for version, poll := range pollers {
		t.Run(version, func(t *testing.T) {
			n := start(t, jobengine.Options{})
			scheduled := func() string { return n.redis.Do("ZCARD", "schedule").Text }
			for i := range 3 {
				n.redis.Do("ZADD", "schedule", strconv.Itoa(i), job("a", i))
			}
			n.redis.Do("ZADD", "schedule", "200", job("b", 0))

			poller := n.dial()
			equal(t, "the job", poll(poller, "schedule"), job("a", 0))
			must(poller.Do("PING"))
			poller.Close()
			await(t, "scheduled after the poller has gone", "4", scheduled)

			poller = n.dial()
			n.redis.Do("SET", "queue:broken", "not a list")
			must(poller.Do("LPUSH", "queue:broken", poll(poller, "schedule")))
			await(t, "scheduled after the enqueue has failed", "4", scheduled)

			enqueue(t, poller, poll(poller, "schedule"))
			equal(t, "a job that middleware drops", poll(poller, "schedule"), job("a", 1))
			enqueue(t, n.dial(), poll(poller, "schedule"))
			equal(t, "a job that is not due", poll(poller, "schedule"), "")
			equal(t, "a deletion", must(poller.Do("ZREM", "schedule", job("b", 0))).Text, "1")
			n.stop()
			equal(t, "scheduled", scheduled(), "0")
			equal(t, "copies", copies(n.redis), 0)
			sameJobs(t, queued(n.redis, "default"), []string{job("a", 0), job("a", 2)})
		})
	}
}

func TestAUserWithOnlyTheAppsKeysHasItsJobsKept(t *testing.T) {
	n := start(t, jobengine.Options{}, quarantine("a"))
	n.redis.Do("ACL", "SETUSER", "worker", "on", ">secret", "~queue:*", "~schedule", "+@all")
	n.redis.Do("ZADD", "schedule", "1", job("c", 0))
	worker := n.dial()
	must(worker.Do("AUTH", "worker", "secret"))
	equal(t, "the polled job", pollers["7 and 8"](worker, "schedule"), job("c", 0))
	must(worker.Do("RPUSH", "queue:default", job("b", 0), job("a", 0)))
	equal(t, "the job", fetch(t, worker), job("b", 0))
	equal(t, "copies", copies(n.redis), 2)
}

func TestWorkersAreServedWhereRedisHasNoScripts(t *testing.T) {
	n := start(t, jobengine.Options{})
	n.redis.Do("ACL", "SETUSER", "default", "-@scripting")
	worker := n.dial()
	enqueue(t, worker, job("a", 0))
	equal(t, "the job", fetch(t, worker), job("a", 0))
}

func TestAWaitingWorkerIsServedWithoutBLMOVE(t *testing.T) {
	n := start(t, jobengine.Options{})
	n.redis.Do("ACL", "SETUSER", "default", "-blmove")
	worker := n.dial()
	must(0, worker.Send([]string{"BRPOP", "queue:default", "0"}))
	await(t, "the queue is polled", true, func() bool { return n.redis.Calls("llen") > 3 })
	enqueue(t, n.redis.Dial(), job("a", 0))
	equal(t, "the job", must(worker.Receive()).Elems[1].Text, job("a", 0))
}

func TestRulesHoldForEveryPop(t *testing.T) {
	t.Parallel()
	for _, command := range pops {
		t.Run(command, func(t *testing.T) {
			n := start(t, jobengine.Options{}, quarantine("a"))
			worker, words := n.dial(), supported(t, n.redis, command)
			for i, commands := range [][][]string{{words}, {{"MULTI"}, words, {"EXEC"}}} {
				// The queue is not listed, so no sweep comes first.
				n.redis.Do("LPUSH", "queue:default", job("a", 0), job("b", i), job("a", 1))
				must(0, worker.Send(commands...))
				var reply string
				for range commands {
					reply = must(worker.Receive()).String()
				}
				if !strings.Contains(reply, job("b", i)) {
					t.Fatalf("the reply is %s", reply)
				}
				// No sweep need come for the job behind it either, so the worker asks again.
				equal(t, "the next pop", must(worker.Do("RPOP", "queue:default")).String(), "(nil)")
				n.awaitHeld(jobengine.Quarantined, 2*i+2)
			}
			for _, list := range []string{"working", "queue:sq|host|default"} {
				if got := n.redis.Do("LRANGE", list, "0", "-1").String(); strings.Contains(got, `"a-`) {
					t.Errorf("%s has %s", list, got)
				}
			}
		})
	}
}

// With no rule in force, nothing may tell the node from Redis.
func TestPopsAnswerAsRedisDoes(t *testing.T) {
	n := start(t, jobengine.Options{})
	plain, random := testenv.StartRedis(t), rand.New(rand.NewPCG(1, 2))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	key := func() string { return pick("queue:a", "queue:a", "queue:b", "queue:text", "list") }
	side := func() string { return pick("LEFT", "right", "RIGHT", "up") }
	count := func() string { return pick("1", "2", "7", "0", "-1", "x") }
	wait := func() string { return pick("0.002", "0.002", "0.002", "-1", "nan", "") }
	conns := []*testenv.RedisConn{n.dial(), plain.Dial()}
	for i := range 400 {
		commands := [][]string{[][]string{
			{"LPUSH", key(), job("a", i), "\r\n\x00" + strconv.Itoa(i)}, {"LPUSH", key(), job("a", i), ""},
			{pick("LPOP", "RPOP"), key()}, {pick("LPOP", "RPOP"), key(), count()},
			{pick("BLPOP", "BRPOP"), key(), key(), wait()}, {"RPOPLPUSH", key(), key()},
			{"BRPOPLPUSH", key(), key(), wait()}, {"LMOVE", key(), key(), side(), side()},
			{"BLMOVE", key(), key(), side(), side(), wait()}, {"LMPOP", pick("2", "2", "1"), key(), key(), side()},
			{"BLMPOP", wait(), "1", key(), side(), "COUNT", count()},
		}[random.IntN(11)]}
		switch {
		case i == 0:
			commands = [][]string{{"SET", "queue:text", "x"}, {"SADD", "queues", "b"}}
		case i == 200:
			commands = [][]string{{"HELLO", "3"}}
		case random.IntN(3) == 0:
			commands = slices.Concat([][]string{{"MULTI"}}, commands, [][]string{{"LLEN", "queue:a"}, {"EXEC"}})
		}
		commands = append(commands, []string{"LRANGE", "queue:a", "0", "-1"}, []string{"LRANGE", "list", "0", "-1"})
		var replies [2]string
		for at, conn := range conns {
			must(0, conn.Send(commands...))
			for range commands {
				reply := must(conn.Receive())
				replies[at] += fmt.Sprintf("%c%v\n", reply.Kind, reply)
			}
		}
		if i != 200 {
			equal(t, fmt.Sprintf("the reply to %q", commands), replies[0], replies[1])
		}
	}
}

func TestAUserWithOnlyTheAppsKeysCanEnqueueUnderARule(t *testing.T) {
	n := start(t, jobengine.Options{}, quarantine("a"))
	n.redis.Do("ACL", "SETUSER", "app", "on", ">secret", "~queue*", "+@all")
	app := n.dial()
	must(app.Do("AUTH", "app", "secret"))
	enqueue(t, app, job("a", 0), job("b", 0))
	n.awaitHeld(jobengine.Quarantined, 1)
	equal(t, "the job", fetch(t, app), job("b", 0))
}

func TestAQuarantineThatEvictsIsGivenNoJob(t *testing.T) {
	separate := testenv.StartRedis(t)
	separate.Do("CONFIG", "SET", "maxmemory", "100mb", "maxmemory-policy", "allkeys-lru")
	n := start(t, jobengine.Options{Quarantine: separate.URL()}, quarantine("a"))
	enqueue(t, n.dial(), job("a", 0))
	await(t, "the quarantine was asked", true, func() bool {
		return strings.Contains(separate.Do("CLIENT", "LIST").Text, "cmd=info")
	})
	where := func() bool { return separate.Do("EXISTS", "heatsink:v1:quarantined").Text == "1" }
	equal(t, "the job is in the separate quarantine", where(), false)
	separate.Do("CONFIG", "SET", "maxmemory-policy", "noeviction")
	await(t, "the job is in the separate quarantine", true, where)
}

func TestADemotedRedisLosesNoJob(t *testing.T) {
	n := start(t, jobengine.Options{})
	worker := n.dial()
	enqueue(t, worker, batch("a", 2)...)
	equal(t, "the job", fetch(t, worker), job("a", 0))
	host, port, _ := strings.Cut(testenv.Addr(t), ":")
	n.redis.Do("REPLICAOF", host, port)
	if reply := must(worker.Do("BRPOP", "queue:default", "1")); !strings.Contains(reply.Text, "READONLY") {
		t.Errorf("a fetch from a replica: %v", reply)
	}
	n.redis.Do("REPLICAOF", "NO", "ONE")
	equal(t, "the job", fetch(t, worker), job("a", 1))
	n.stop()
	equal(t, "queued or kept", len(queued(n.redis, "default"))+copies(n.redis), 0)
}

func TestAJobGoesBackIfItsReplyCannotBeWritten(t *testing.T) {
	taken, reset := make(chan struct{}), make(chan struct{})
	n := start(t, jobengine.Options{Observe: func(jobs.Job, bool) {
		close(taken)
		<-reset
	}})
	enqueue(t, n.redis.Dial(), job("a", 0))
	worker := must(net.DialTCP("tcp", nil, must(net.ResolveTCPAddr("tcp", n.addr))))
	must(worker.Write([]byte("MULTI\r\nRPOP queue:default\r\nEXEC\r\n")))
	<-taken
	must(0, errors.Join(worker.SetLinger(0), worker.Close()))
	close(reset)
	awaitQueue(t, n.redis, "default", batch("a", 1))
}
