package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

// oddTenant needs quoting in a shell, and escaping in Slack.
const oddTenant = `-o'<b> $(x)`

// TestIncidents has one tenant flood Redis and its jobs load a store, through a real node.
func TestIncidents(t *testing.T) {
	t.Parallel()
	var (
		trouble atomic.Bool
		probes  atomic.Int32
		mu      sync.Mutex
		posted  string
	)
	outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hook/s3cr3t" {
			var message struct{ Text string }
			_ = json.NewDecoder(r.Body).Decode(&message) // a bad one leaves the text missing
			mu.Lock()
			defer mu.Unlock()
			posted += message.Text + "\n"
			return
		}
		probes.Add(1)
		fmt.Fprintf(w, `{"status":"success","data":{"resultType":"scalar","result":[0,"%d"]}}`, map[bool]int{true: 99}[trouble.Load()])
	}))
	t.Cleanup(outside.Close)
	redis := testenv.StartRedis(t)
	n := serveNode(t, testenv.Settings{
		"redis": testenv.Shards(redis.URL()), "tenants": testenv.Settings{"key": "t:<tenant>:*"}, "hot": testenv.Settings{"threshold": "1000000/s"},
		"jobs": testenv.Settings{"tenant": testenv.Settings{"default": "args.0"}},
		"stores": testenv.Settings{"main": testenv.Settings{"type": "mysql", "timeout": "1m", "signals": testenv.Settings{
			"cpu": testenv.Settings{"prometheus": outside.URL, "query": "cpu", "max": 80},
		}}},
		"incidents": testenv.Settings{"webhook": outside.URL + "/hook/s3cr3t", "min_rate": "100/s"},
	})
	if out := mustCommand(t, n, "incidents"); out != "There has been no incident." {
		t.Errorf("at first: %s", out)
	}

	var clients sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer clients.Wait()
	defer stop()
	conn := testenv.DialRedis(t, n.Addr)
	clients.Go(func() {
		for tick := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-tick {
			commands := [][]string{{"GET", "t:globex:1"}}
			if trouble.Load() {
				commands = append(commands, slices.Repeat([][]string{{"GET", "t:" + oddTenant + ":1"}}, 100)...)
				job := testenv.SidekiqJob("default", "Import[1]", oddTenant)
				commands = append(commands, slices.Repeat([][]string{{"LPUSH", "queue:default", job}, {"BRPOP", "queue:default", "0.01"}}, 2)...)
			}
			err := conn.Send(commands...)
			for i := 0; i < len(commands) && err == nil; i++ {
				_, err = conn.Receive()
			}
		}
	})
	testenv.Eventually(t, "a baseline", func() error {
		if seconds := probes.Load(); seconds < 15 {
			return fmt.Errorf("%d seconds have passed", seconds)
		}
		return nil
	})
	trouble.Store(true)

	suggests := func(in apiv1.Incident) bool { return in.Suggestion != nil && in.Culprit.Tenant == oddTenant }
	store, flood := awaitIncident(t, n, apiv1.IncidentStore, suggests), awaitIncident(t, n, apiv1.IncidentFlood, suggests)
	followSuggestion(t, n, store)
	followSuggestion(t, n, flood)

	awaitText(t, `tenant -o'&lt;b&gt; $(x).`, func() string {
		mu.Lock()
		defer mu.Unlock()
		return posted
	})
	if all := n.Output() + n.Get("/metrics") + n.Get("/v1/incidents"); strings.Contains(all, "s3cr3t") || !strings.Contains(all, `heatsink_incidents{kind="unhealthy_store",state="open"} 1`) {
		t.Errorf("want the incident counted, and the webhook's URL nowhere:\n%s", all)
	}
	if out, status := command(t, n, "incidents", "nope"); status != exitFailure || !strings.Contains(out, "no incident with the id") {
		t.Errorf("an unknown id: status %d: %s", status, out)
	}
}

func awaitIncident(t *testing.T, n *testenv.Node, kind string, fits func(apiv1.Incident) bool) (in apiv1.Incident) {
	t.Helper()
	testenv.Eventually(t, kind, func() error {
		var list apiv1.Incidents
		out := mustCommand(t, n, "incidents", "--json")
		if err := json.Unmarshal([]byte(out), &list); err != nil {
			return err
		}
		for _, in = range list.Incidents {
			if in.Kind == kind && fits(in) {
				return nil
			}
		}
		return fmt.Errorf("the incidents are %s", out)
	})
	return in
}

// followSuggestion runs the printed command in a shell, then has the API apply it.
func followSuggestion(t *testing.T, n *testenv.Node, in apiv1.Incident) {
	t.Helper()
	for _, args := range [][]string{{"incidents"}, {"incidents", in.ID}} {
		if out := mustCommand(t, n, args...); !strings.Contains(out, "--reason 'incident "+in.ID+"'") {
			t.Errorf("%v does not give the command:\n%s", args, out)
		}
	}
	shell := exec.Command("sh", "-c", in.Suggestion.Command)
	shell.Env = append(os.Environ(), "HEATSINK_SERVER="+n.URL, "HEATSINK_ACTOR=sam", "GORACE=atexit_sleep_ms=0")
	out, err := shell.Output()
	if err != nil {
		t.Fatalf("%s: %v", in.Suggestion.Command, err)
	}
	typed := awaitIncident(t, n, in.Kind, func(in apiv1.Incident) bool { return in.Action.InForce() && in.Action.Actor == "sam" }).Action.Intervention
	if out, status := command(t, n, "incidents", in.ID, "--apply"); status != exitFailure || !strings.Contains(out, typed) {
		t.Errorf("applying it again: status %d: %s", status, out)
	}

	// The command and the API make the same intervention.
	var first, second apiv1.Intervention
	err = json.Unmarshal([]byte(mustCommand(t, n, "undo", strings.TrimSpace(string(out)), "--json")), &first)
	applied := mustCommand(t, n, "incidents", in.ID, "--apply")
	if err := errors.Join(err, json.Unmarshal([]byte(mustCommand(t, n, "undo", applied, "--json")), &second)); err != nil {
		t.Fatal(err)
	}
	if first.ID != typed || first.Kind != second.Kind || first.Target != second.Target || !maps.Equal(first.Params, second.Params) {
		t.Errorf("the command made %+v, and the API %+v", first, second)
	}
}
