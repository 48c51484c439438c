package tenanttest

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

// startHAProxy runs the rule in docs/guides/shells.md, before backends that answer with their names.
func startHAProxy(t *testing.T, mapFile, admin, web string) *testenv.Process {
	doc, err := os.ReadFile("../../docs/guides/shells.md")
	must(t, err)
	_, rule, _ := strings.Cut(string(doc), "use_backend ")
	rule, _, _ = strings.Cut(rule, "\n")
	config := fmt.Sprintf(`global
  maxconn 64
  stats socket %s level admin
defaults
  mode http
  timeout connect 1m
  timeout client 1m
  timeout server 1m
frontend web
  bind %s
  use_backend %s
`, admin, web, strings.ReplaceAll(rule, "/etc/haproxy/tenants.map", mapFile))
	for _, shell := range []string{"one", "two"} {
		config += "backend shell_" + shell + "\n  http-request return status 200 content-type text/plain string " + shell + "\n"
	}
	file := filepath.Join(t.TempDir(), "haproxy.cfg")
	must(t, os.WriteFile(file, []byte(config), 0o600))
	return testenv.Start(t, testenv.Command{Path: testenv.Binary(t, "haproxy"), Args: []string{"-db", "-f", file}, Ready: testenv.Listening(web)})
}

func TestShells(t *testing.T) {
	t.Parallel()
	testenv.Binary(t, "haproxy")
	a, b, jobs, jobsOfTwo := testenv.StartRedis(t), testenv.StartRedis(t), testenv.StartRedis(t), testenv.StartRedis(t)
	dir, err := os.MkdirTemp("", "") //nolint:usetesting // t.TempDir can be too long for a socket
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	// HAProxy starts from an empty file, so all that it knows has come through its socket.
	empty, written, admin := filepath.Join(dir, "empty.map"), filepath.Join(dir, "tenants.map"), filepath.Join(dir, "admin")
	must(t, os.WriteFile(empty, nil, 0o600))
	web, jobsAddr := testenv.Addr(t), testenv.Addr(t)
	n := testenv.StartNode(t, program(t, "heatsink"), settings{
		"redis":   settings{"shards": settings{"a": a.URL(), "b": b.URL()}, "timeout": "1m"},
		"tenants": settings{"key": "t:<tenant>:*"},
		"jobs":    settings{"redis": jobs.URL(), "listen": jobsAddr, "tenant": settings{"default": "args.0"}, "timeout": "1m"},
		"shells": settings{
			"one":    settings{"shards": []string{"a"}, "capacity": 600},
			"two":    settings{"shards": []string{"b"}, "capacity": "100000/s", "redis": jobsOfTwo.URL()},
			"buffer": settings{"redis": jobsOfTwo.URL() + "/1"},
		},
		"haproxy": settings{"sockets": []string{admin}, "map": empty, "file": written},
	})
	run(t, n, "tenant assign acme --shell one", 0)
	run(t, n, "tenant assign acme --shell three", 1, `no shell "three"`)

	t.Run("a full shell gets a suggestion", func(t *testing.T) {
		run(t, n, "shell list", 0, "buffer 0 0 60,000 0% own -", "one 1 0 600 0% shared a", "Home for a new tenant: two")
		send(t, n, "t:acme:{a}") // on shard b, but the directory decides
		testenv.Eventually(t, "shell one to fill", func() error {
			return lacks(run(t, n, "shell list", 0), "% full shared a", "two 0 0 6,000,000", "To relieve one: move tenant acme", "to shell two, and its keys to shard b")
		})
		send(t, n, "no tenant {a}")
		until(t, "a shard's other keys to count for its shell", func() bool { return n.Metric(`heatsink_shell_requests_per_minute{shell="two"}`) > 0 })
	})

	must(t, lacks(n.Get("/v1/shells"), "HAProxy's map at "+admin+" may be out of date"))
	haproxy := startHAProxy(t, empty, admin, web)
	shellOf := func(tenant string) string {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+web, nil)
		must(t, err)
		req.Close = true
		req.Header.Set("X-Tenant", tenant)
		resp, err := http.DefaultClient.Do(req)
		must(t, err)
		defer resp.Body.Close()
		shell, err := io.ReadAll(resp.Body)
		must(t, err)
		return string(shell)
	}

	t.Log("web requests and jobs follow a change of shell")
	app := testenv.DialRedis(t, jobsAddr)
	must(t, app.Enqueue("default", testenv.SidekiqJob("default", "RecordJob", "acme", "queued before")))
	run(t, n, "tenant assign acme --shell two", 0)
	must(t, app.Enqueue("default", testenv.SidekiqJob("default", "RecordJob", "acme", "after"), testenv.SidekiqJob("default", "RecordJob", "acme2", "stays")))
	until(t, "HAProxy to follow", func() bool { return shellOf("acme") == "two" })
	until(t, "the jobs to follow", func() bool { return jobsOfTwo.Do("LLEN", "queue:default").Text == "2" })
	must(t, lacks(jobs.Do("LRANGE", "queue:default", "0", "-1").String(), "stays"))

	t.Log("any name is plain text, and no request goes astray while a large map is replaced")
	odd, two := []string{"#1 shop", "a;clear map #0", `a\ b`, "café", "a+b", "100%", "*", "<<", "~._-"}, "two"
	var many []heatsink.Assignment
	for i := range 2000 {
		many = append(many, heatsink.Assignment{Tenant: fmt.Sprint("tenant-", i), Shell: &two})
	}
	for _, name := range odd {
		many = append(many, heatsink.Assignment{Tenant: name, Shell: &two})
	}
	assigned := make(chan error, 1)
	go func(client *heatsink.Client) {
		_, err := client.Assign(t.Context(), many...)
		assigned <- err
	}(clientOf(t, n.URL))
	until(t, "the import to reach HAProxy", func() bool {
		if got := shellOf("acme"); got != "two" {
			t.Fatalf("acme went to %q", got)
		}
		return shellOf(odd[len(odd)-1]) == "two"
	})
	must(t, <-assigned)
	for _, name := range odd {
		if shellOf(name) != "two" || shellOf(name+"2") != "one" {
			t.Errorf("%q goes to %s, and %q to %s", name, shellOf(name), name+"2", shellOf(name+"2"))
		}
	}

	t.Log("a restart is noticed, and so is a removal")
	haproxy.Restart()
	until(t, "the map to return", func() bool { return shellOf("tenant-1999") == "two" })
	start(t, n.URL, "tenant", "assign", "acme", "--shell", "").ends(0)
	until(t, "acme to leave", func() bool { return shellOf("acme") == "one" })

	t.Log("the file serves an HAProxy that no node can reach")
	printed := run(t, n, "shell map", 0)
	until(t, "the file", func() bool { text, _ := os.ReadFile(written); return string(text) == printed })
	web = testenv.Addr(t)
	startHAProxy(t, written, admin+"2", web)
	if shellOf("#1 shop") != "two" || n.Get("/v1/shells/map") != printed {
		t.Errorf("#1 shop goes to %s", shellOf("#1 shop"))
	}
}
