package cli

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// These tests stop a node's process in the middle of its work, and account for every job.
// A relay keeps a reply from the node, so that the signal comes at the worst moment.

// crashBacklog is how many jobs they queue. `make compat` asks for a million.
func crashBacklog(t *testing.T) int {
	t.Helper()
	n, err := strconv.Atoi(cmp.Or(os.Getenv("HEATSINK_BACKLOG"), "3000"))
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// mostInOneStep is how many jobs a crash can copy to a second Redis.
const mostInOneStep = 256

// queuedJobs returns the default queue in the order that it would be fetched.
func queuedJobs(redis *testenv.Redis) (payloads []string) {
	for _, v := range slices.Backward(redis.Do("LRANGE", "queue:default", "0", "-1").Elems) {
		payloads = append(payloads, v.Text)
	}
	return payloads
}

func awaitHeldJobs(t *testing.T, n jobNode, want int) {
	t.Helper()
	awaitText(t, fmt.Sprintf(`"total":%d,`, want), func() string { return mustCommand(t, n.Node, "jobs", "held", "--json") })
}

// tallyJobs returns how many of want are missing from got, and how many more got has.
func tallyJobs(got, want []string) (lost, extra int) {
	balance := make(map[string]int, len(want))
	for _, payload := range want {
		balance[payload]--
	}
	for _, payload := range got {
		balance[payload]++
	}
	for _, n := range balance {
		lost, extra = lost+max(-n, 0), extra+max(n, 0)
	}
	return lost, extra
}

func sameJobSet(t *testing.T, got, want []string) {
	t.Helper()
	if lost, extra := tallyJobs(got, want); lost+extra > 0 {
		t.Errorf("of %d jobs, %d are lost and %d are extra", len(want), lost, extra)
	}
}

// crash kills the node once the relay holds a reply for it, and starts it again.
func crash(t *testing.T, n jobNode, relay *testenv.Relay, whileDown func()) {
	t.Helper()
	awaitText(t, "true", func() string { return strconv.FormatBool(relay.Holding(testenv.ToClient)) })
	n.Kill()
	relay.Cut()
	whileDown()
	n.Restart()
}

// fetchAll runs workers until the node hangs up, and returns what waits for them and gives each one's jobs.
func fetchAll(t *testing.T, n jobNode, workers int) (wait func() [][]string) {
	var running sync.WaitGroup
	ran := make([][]string, workers)
	for i := range ran {
		conn := testenv.DialRedis(t, n.jobs)
		running.Go(func() {
			for {
				reply, err := conn.Do("BRPOP", "queue:default", "2")
				if err != nil {
					return
				}
				if len(reply.Elems) == 2 {
					ran[i] = append(ran[i], reply.Elems[1].Text)
				}
			}
		})
	}
	return func() [][]string {
		running.Wait()
		return ran
	}
}

func TestKillDuringASweep(t *testing.T) {
	t.Parallel()
	for _, workers := range []int{0, 1} {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			t.Parallel()
			redis, size := testenv.StartRedis(t), crashBacklog(t)
			relay := testenv.StartRelay(t, redis.Addr)
			n := serveJobs(t, "redis://"+relay.Addr, testenv.Settings{})
			all, wanted := sidekiqJobs("Report", "42", size), sidekiqJobs("Mail", "7", size/100)
			for i, payload := range wanted {
				all[100*i+99] = payload
			}
			pushJobs(t, redis.Addr, all)
			relay.HoldReplyTo(fmt.Sprintf(`"Report-42-%d"`, size/2))
			id := mustRule(t, n.Node, "quarantine", "--class", "Report")
			wait := fetchAll(t, n, workers)
			crash(t, n, relay, func() {
				if left := len(queuedJobs(redis)); left == 0 || left > size/2 {
					t.Errorf("the kill came with %d of %d jobs queued", left, size)
				}
			})
			ran := slices.Concat(wait()...)
			awaitText(t, "true", func() string {
				left, _ := strconv.Atoi(redis.Do("LLEN", "queue:default").Text)
				return strconv.FormatBool(left >= len(wanted)-len(ran) && left <= len(wanted)-len(ran)+2*workers &&
					redis.Do("EXISTS", "heatsink:v1:sweeping", "heatsink:v1:takers").Text == "0")
			})

			again := func(payload string) bool { return slices.Contains(ran, payload) }
			allowed := append(slices.Clone(ran), slices.DeleteFunc(queuedJobs(redis), again)...)
			rest := wanted
			for _, payload := range allowed {
				at := slices.Index(rest, payload)
				if at < 0 {
					t.Fatalf("out of order, or not allowed: %s", payload)
				}
				rest = rest[at+1:]
			}
			mustCommand(t, n.Node, "undo", id)
			mustCommand(t, n.Node, "jobs", "evacuate")
			lost, extra := tallyJobs(append(ran, queuedJobs(redis)...), all)
			if t.Logf("%d lost, %d extra", lost, extra); lost > 0 || extra > 2*workers {
				t.Error("nothing may lose a job, and only a worker's last fetches may copy one")
			}
		})
	}
}

func TestKillDuringAReroute(t *testing.T) {
	t.Parallel()
	redis, shell, size := testenv.StartRedis(t), testenv.StartRedis(t), crashBacklog(t)
	relay := testenv.StartRelay(t, shell.Addr)
	n := serveJobs(t, redis.URL(), testenv.Settings{"shells": testenv.Settings{"buffer": testenv.Settings{"redis": "redis://" + relay.Addr}}})
	all := sidekiqJobs("Report", "42", size)
	pushJobs(t, redis.Addr, all)
	pretendWorker(shell, "default")
	relay.HoldReplyTo(fmt.Sprintf(`"Report-42-%d"`, size/2))
	mustCommand(t, n.Node, "jobs", "rule", "reroute", "--tenant", "42", "--shell", "buffer")
	crash(t, n, relay, func() {})
	awaitText(t, "0", func() string { return redis.Do("EXISTS", "queue:default", "heatsink:v1:outbound").Text })
	if lost, extra := tallyJobs(queuedJobs(shell), all); lost > 0 || extra == 0 || extra > mostInOneStep {
		t.Errorf("%d lost and %d extra; want none lost, and one step's jobs twice", lost, extra)
	}
}

func TestKillDuringAReplay(t *testing.T) {
	t.Parallel()
	for name, copies := range map[string]int{"one Redis": 0, "separate quarantine": mostInOneStep} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis, size, section := testenv.StartRedis(t), crashBacklog(t), testenv.Settings{}
			if copies > 0 {
				section["quarantine"] = testenv.StartRedis(t).URL()
			}
			relay := testenv.StartRelay(t, redis.Addr)
			n := serveJobs(t, "redis://"+relay.Addr, testenv.Settings{"jobs": section})
			id, all := mustRule(t, n.Node, "quarantine", "--class", "Report"), sidekiqJobs("Report", "42", size)
			pushJobs(t, n.jobs, all)
			if copies > 0 {
				awaitText(t, "0", func() string { return redis.Do("EXISTS", "heatsink:v1:quarantined").Text })
			}
			mustCommand(t, n.Node, "undo", id)

			relay.HoldReplyTo(fmt.Sprintf(`"Report-42-%d"`, size/2))
			replay := []string{"jobs", "replay", "--rate", "1000000/s"}
			var first sync.WaitGroup
			first.Go(func() {
				if out, status := command(t, n.Node, replay...); status != exitFailure || !strings.Contains(out, "run the command again") {
					t.Errorf("a replay whose node died: status %d: %s", status, out)
				}
			})
			crash(t, n, relay, first.Wait)
			mustCommand(t, n.Node, replay...)
			if lost, extra := tallyJobs(queuedJobs(redis), all); lost > 0 || extra > copies {
				t.Errorf("%d lost and %d extra; want none lost, and at most %d extra", lost, extra, copies)
			}
		})
	}
}

func TestTerminatingANodeLosesNoJob(t *testing.T) {
	t.Parallel()
	redis, shell, size := testenv.StartRedis(t), testenv.StartRedis(t), crashBacklog(t)/4
	pretendWorker(shell, "default")
	n := serveJobs(t, redis.URL(), testenv.Settings{
		"jobs": testenv.Settings{"quarantine": shell.URL() + "/1"}, "drain": testenv.Settings{"timeout": "1m"},
		"shells": testenv.Settings{"buffer": testenv.Settings{"redis": shell.URL()}},
	})
	mustCommand(t, n.Node, "jobs", "rule", "quarantine", "--tenant", "0")
	mustCommand(t, n.Node, "jobs", "rule", "reroute", "--tenant", "1", "--shell", "buffer")
	mustCommand(t, n.Node, "jobs", "rule", "limit", "--tenant", "2", "--rate", "200/s")
	var all, ran []string
	for round := range 3 {
		flood := sidekiqJobs(fmt.Sprint("Job", round), "any", size)
		for i := range flood {
			flood[i] = strings.Replace(flood[i], "any", strconv.Itoa(i%4), 1)
		}
		all = append(all, flood...)
		wait := fetchAll(t, n, 8)
		pushJobs(t, redis.Addr, flood)
		awaitText(t, "true", func() string { return strconv.FormatBool(n.Metric("heatsink_jobs_fetched_total") > 0) })
		if status := n.Stop(syscall.SIGTERM); status != exitOK {
			t.Fatalf("exit status %d", status)
		}
		ran = append(ran, slices.Concat(wait()...)...)
		n.Restart()
	}
	mustCommand(t, n.Node, "jobs", "evacuate", "--undo-rules")
	sameJobSet(t, slices.Concat(ran, queuedJobs(redis), queuedJobs(shell)), all)
}

func TestANodeStopsThoughRedisWillNotTakeAJobBack(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	n := serveJobs(t, redis.URL(), testenv.Settings{"drain": testenv.Settings{"timeout": "100ms"}})
	mustCommand(t, n.Node, "jobs", "rule", "quarantine", "--class", "Report")
	app, all := redis.Dial(), sidekiqJobs("Report", "42", 1)
	redis.Do("ACL", "SETUSER", "default", "-lpush", "-rpush")
	redis.Do("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all")
	if err := app.Send([]string{"AUTH", "app", "secret"}, []string{"LPUSH", "queue:default", all[0]}); err != nil {
		t.Fatal(err)
	}
	fetchAll(t, n, 1)
	awaitText(t, "heatsink_jobs_withheld_total 1", func() string { return n.Get("/metrics") })
	n.Stop(syscall.SIGTERM)

	redis.Do("ACL", "SETUSER", "default", "+@all")
	n.Restart()
	mustCommand(t, n.Node, "jobs", "evacuate", "--undo-rules")
	sameJobSet(t, queuedJobs(redis), all)
}
