package proxytest

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

const inOwnNetwork = "HEATSINK_PROXYTEST_OWN_NETWORK"

// rerunInOwnNetwork runs the test again in a new network namespace, and reports true,
// unless this is that run.
func rerunInOwnNetwork(t *testing.T) bool {
	t.Helper()
	if os.Getenv(inOwnNetwork) != "" {
		ip(t, "link set lo up")
		// A rule can then come before the one that delivers to loopback.
		ip(t, "rule add pref 10 lookup local")
		ip(t, "rule del pref 0")
		return false
	}
	testenv.Binary(t, "ip")
	testenv.Binary(t, "redis-server")
	self, err := os.Executable()
	must(t, err)
	var out strings.Builder
	cmd := exec.CommandContext(t.Context(), self, "-test.run=^"+t.Name()+"$", "-test.v")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), inOwnNetwork+"=1"), &out, &out
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if err := cmd.Start(); err != nil {
		t.Skipf("this user cannot make a network namespace: %v", err)
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	if strings.Contains(out.String(), "--- SKIP") {
		t.Skip(out.String())
	}
	t.Log(out.String())
	return true
}

func ip(t *testing.T, args string) {
	t.Helper()
	out, err := exec.Command(testenv.Binary(t, "ip"), strings.Fields(args)...).CombinedOutput()
	if err != nil {
		t.Skipf("this kernel does not allow ip %s: %s", args, out)
	}
}

// silence drops every packet that a server's host would send for it.
func silence(t *testing.T, redis *testenv.Redis) (restore func()) {
	t.Helper()
	rule := fmt.Sprintf("pref 5 ipproto tcp sport %d blackhole", redis.Port)
	ip(t, "rule add "+rule)
	return func() { ip(t, "rule del "+rule) }
}

func TestDeadHostIsNoticedAndFrozenOneIsWaitedFor(t *testing.T) {
	t.Parallel()
	if rerunInOwnNetwork(t) {
		return
	}
	const unreachable = "(error) ERR heatsink: shard a is unreachable *"
	// More than the buffers between two processes hold.
	huge := "SET big " + strings.Repeat("x", 32<<20)

	t.Run("dead", func(t *testing.T) {
		t.Parallel()
		n, redis := startProxy(t)
		writer, reader, worker, subscriber := n.dial(), n.dial(), n.dial(), n.dial()
		writer.want("SET k 1", "OK")
		reader.warm(redis, "GET k", "1")
		subscriber.want("SUBSCRIBE news", "[subscribe news 1]")
		worker.send("BRPOP q 0")
		awaitHeld(t, redis, 1)

		restore, began := silence(t, redis), time.Now()
		writer.send("INCR n")
		reader.send("GET k")
		for _, c := range []*client{writer, worker, reader} {
			c.expect(unreachable)
			t.Log("an error after", time.Since(began))
		}
		if reply, err := subscriber.Receive(); err == nil || os.IsTimeout(err) {
			t.Errorf("the subscriber got %v, %v", reply, err)
		}
		restore()
		writer.until("SET k 2", "OK")
		reader.want("GET k", "2")
	})

	t.Run("frozen with its buffers full, and then dead", func(t *testing.T) {
		t.Parallel()
		n, redis := startProxy(t)
		c := n.dial()
		c.want(huge, "OK") // The next one finds a link that has signed in.
		redis.Freeze()
		c.send(huge)
		time.Sleep(time.Second)
		silence(t, redis)
		c.expect(unreachable)
	})

	t.Run("frozen with its buffers and its backlog full", func(t *testing.T) {
		t.Parallel()
		redis := testenv.StartRedis(t, testenv.RedisOptions{Args: []string{"--tcp-backlog", "4"}})
		n := startNode(t, testenv.Shards(redis.URL()))
		c := n.dial()
		c.want(huge, "OK")
		var workers []*client
		for range 10 {
			workers = append(workers, n.dial())
			workers[len(workers)-1].want("PING", "PONG")
		}
		redis.Freeze()
		c.send(huge)
		for _, worker := range workers {
			worker.send("BRPOP q 0.01")
		}
		// By then, the kernel's questions about the full buffer are further apart than a dead host takes.
		time.Sleep(13 * time.Second)
		redis.Resume()
		c.expect("OK")
		for _, worker := range workers {
			worker.expect("(nil)")
		}
	})
}
