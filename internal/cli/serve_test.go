package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

// serveNode runs "heatsink serve" as a process of its own.
func serveNode(t *testing.T, settings testenv.Settings) *testenv.Node {
	t.Helper()
	binary, err := exec.LookPath("heatsink") // put there by TestMain
	if err != nil {
		t.Fatal(err)
	}
	settings["redis"].(testenv.Settings)["timeout"] = "1m" // for a busy machine
	return testenv.StartNode(t, binary, settings, "GORACE=atexit_sleep_ms=0")
}

// command runs a command line against a node, and returns its output and exit status.
func command(t *testing.T, n *testenv.Node, args ...string) (string, int) {
	t.Helper()
	var out bytes.Buffer
	status := run(t.Context(), append(args, "--server", n.URL), &console{out: &out, err: &out})
	return strings.TrimSpace(out.String()), status
}

func mustCommand(t *testing.T, n *testenv.Node, args ...string) string {
	t.Helper()
	out, status := command(t, n, args...)
	if status != exitOK {
		t.Fatalf("%v: status %d: %s", args, status, out)
	}
	return out
}

func awaitText(t *testing.T, want string, read func() string) {
	t.Helper()
	testenv.Eventually(t, want, func() error {
		if got := read(); !strings.Contains(got, want) {
			return fmt.Errorf("it is missing from:\n%s", got)
		}
		return nil
	})
}

func wantReply(t *testing.T, conn *testenv.RedisConn, want string, args ...string) {
	t.Helper()
	if got, err := conn.Do(args...); err != nil || got.String() != want {
		t.Fatalf("%v: got %v, %v; want %s", args, got, err, want)
	}
}

func TestANodeWithoutAProxyKeepsEveryCore(t *testing.T) {
	t.Parallel()
	node := testenv.StartNode(t, "heatsink", nil, "GORACE=atexit_sleep_ms=0")
	if got, want := node.Metric("heatsink_go_sched_gomaxprocs_threads"), float64(runtime.GOMAXPROCS(0)); got != want {
		t.Errorf("it runs on %v cores, want %v", got, want)
	}
}

// TestProxyScripts runs each transcript against its own node, in front of two real shards.
func TestProxyScripts(t *testing.T) {
	t.Parallel()
	testenv.Binary(t, "redis-server")
	params := scriptParams("testdata/proxy")
	setup := params.Setup
	params.Setup = func(env *testscript.Env) error {
		a, b := testenv.StartRedis(t), testenv.StartRedis(t, testenv.RedisOptions{Password: "hunter2"})
		node := serveNode(t, testenv.Settings{"redis": testenv.Shards(a.URL(), b.URL())})
		env.Vars = append(env.Vars, "HEATSINK_SERVER="+node.URL, "HEATSINK_ACTOR=ana", "NODE="+node.Addr,
			"A="+a.Addr, "B="+b.Addr, "NOBODY="+testenv.Addr(t))
		return setup(env)
	}
	testscript.Run(t, params)
}

func TestFleetSurvivesLosingEverything(t *testing.T) {
	t.Parallel()
	etcd := testenv.StartEtcd(t, nil)
	settings := testenv.Settings{"etcd": []string{etcd.URL}, "redis": testenv.Shards(testenv.StartRedis(t).URL(), testenv.StartRedis(t).URL())}
	a, b := serveNode(t, settings), serveNode(t, settings)
	active := func(n *testenv.Node) func() string {
		return func() string { return mustCommand(t, n, "active", "--json") }
	}
	top := func(n *testenv.Node) func() string {
		return func() string { return mustCommand(t, n, "top") }
	}
	// Between them these keys are on both shards.
	clicks := 0
	click := func(n *testenv.Node) {
		t.Helper()
		clicks++
		conn := testenv.DialRedis(t, n.Addr)
		for _, key := range []string{"a", "b", "c", "d"} {
			wantReply(t, conn, fmt.Sprint(clicks), "INCR", key)
		}
	}

	mustCommand(t, a, "hot", "pin", "a", "--for", "1h", "--reason", "launch")
	bypass := mustCommand(t, a, "hot", "bypass")
	awaitText(t, bypass, active(b))
	click(a)
	a.Kill()
	click(b)
	mustCommand(t, b, "hot", "exclude", "session:*")
	want := active(b)()

	etcd.Kill()
	awaitText(t, "etcd is unavailable", top(b))
	click(b)
	if out, status := command(t, b, "hot", "bypass"); status != exitFailure || !strings.Contains(out, "nothing was changed") || !strings.Contains(out, "SIGHUP") {
		t.Errorf("a bypass without etcd: status %d: %s", status, out)
	}
	b.Kill()
	a.Restart()
	b.Restart()
	click(a)
	click(b)
	if got := active(b)(); got != want {
		t.Errorf("restarted without etcd:\n got %s\nwant %s", got, want)
	}
	if got := top(a)(); !strings.HasPrefix(got, "bypass") {
		t.Errorf("the bypass is not in force after the restart:\n%s", got)
	}

	etcd.Restart()
	awaitText(t, want, active(a))
	awaitText(t, "Undone", func() string {
		out, _ := command(t, a, "undo", bypass)
		return out
	})
	testenv.Eventually(t, "both nodes to protect", func() error {
		var got apiv1.Top
		if err := json.Unmarshal([]byte(mustCommand(t, b, "top", "--json")), &got); err != nil {
			return err
		}
		if len(got.Nodes) != 2 || slices.ContainsFunc(got.Nodes, func(n apiv1.Node) bool { return n.Mode != apiv1.ModeProtect }) {
			return fmt.Errorf("nodes: %+v", got.Nodes)
		}
		return nil
	})
	click(a)
	click(b)
}

func TestSignals(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	settings := testenv.Settings{"redis": testenv.Shards(redis.URL()), "hot": testenv.Settings{"mode": "observe"}, "log": testenv.Settings{"format": "json"}}
	n := serveNode(t, settings)
	conn := testenv.DialRedis(t, n.Addr)
	wantReply(t, conn, "1", "INCR", "n")
	reload := func(hot testenv.Settings, wantLog, wantMode string) {
		t.Helper()
		settings["hot"] = hot
		n.Configure(settings)
		n.Signal(syscall.SIGHUP)
		awaitText(t, wantLog, n.Output)
		if got := mustCommand(t, n, "top"); !strings.HasPrefix(got, wantMode) {
			t.Errorf("want mode %s:\n%s", wantMode, got)
		}
	}
	reload(testenv.Settings{"mode": "protect", "treshold": "1/s"}, "did you mean threshold?", "observe")
	wantReply(t, conn, "2", "INCR", "n")
	settings["drain"] = testenv.Settings{"delay": "1h"}
	reload(testenv.Settings{"mode": "protect"}, `"configuration reloaded"`, "protect")
	wantReply(t, conn, "3", "INCR", "n")

	n.Signal(syscall.SIGTERM)
	awaitText(t, "503", func() string {
		resp, err := http.Get(n.URL + "/readyz")
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		return resp.Status
	})
	n.Get("/healthz")
	wantReply(t, testenv.DialRedis(t, n.Addr), "4", "INCR", "n")
	for line := range strings.Lines(n.Output()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("log line %q", line)
		}
	}
	n.Stop(syscall.SIGTERM) // a second signal does not wait for the hour
}

func TestDrainAnswersWhatIsInFlight(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	n := serveNode(t, testenv.Settings{"redis": testenv.Shards(redis.URL()), "drain": testenv.Settings{"timeout": "1m"}})
	conn := testenv.DialRedis(t, n.Addr)
	redis.Do("CLIENT", "PAUSE", "60000", "WRITE")
	if err := conn.Send([]string{"INCR", "n"}); err != nil {
		t.Fatal(err)
	}
	awaitText(t, "blocked_clients:1", func() string { return redis.Do("INFO", "clients").String() })

	n.Signal(syscall.SIGTERM)
	awaitText(t, "draining", n.Output)
	redis.Do("CLIENT", "UNPAUSE")
	if got, err := conn.Receive(); err != nil || got.String() != "1" {
		t.Errorf("got %v, %v", got, err)
	}
	if status := n.Stop(0); status != exitOK { // signal 0 only waits
		t.Errorf("exit status %d", status)
	}
}
