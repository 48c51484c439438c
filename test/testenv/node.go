package testenv

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// Settings is a Heatsink configuration, or a section of one.
type Settings = map[string]any

// Shards returns a redis section for standalone shards, named a, b, c and so on.
func Shards(urls ...string) Settings {
	shards := Settings{}
	for i, url := range urls {
		shards[string(rune('a'+i))] = url
	}
	return Settings{"shards": shards}
}

// Settings returns a redis section for the cluster.
func (c *Cluster) Settings() Settings { return Settings{"cluster": c.URLs()} }

// Settings returns a redis section for the Sentinels.
func (s *Sentinel) Settings() Settings {
	var urls []string
	for _, sentinel := range s.Sentinels {
		urls = append(urls, sentinel.URL())
	}
	section := Settings{"name": s.Name, "addrs": urls}
	if password := s.Primary.opts.Password; password != "" {
		section["password"] = password
	}
	return Settings{"sentinel": section}
}

// BuildHeatsink compiles the heatsink program, unless HEATSINK_BINARY names
// one, and returns its path.
func BuildHeatsink(t T) string {
	t.Helper()
	if path := os.Getenv("HEATSINK_BINARY"); path != "" {
		return path
	}
	path := filepath.Join(t.TempDir(), "heatsink")
	build := exec.Command("go", "build", "-o", path, "github.com/heatsink/heatsink/cmd/heatsink")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", build, err, out)
	}
	return path
}

// Node is a running `heatsink serve`.
type Node struct {
	*Process
	Addr string // for Redis clients
	URL  string // of the HTTP API

	t    T
	dir  string
	http string
}

// StartNode runs binary with a configuration, to which it adds listen, http and
// data, and waits until the node is ready. env is added to the environment.
func StartNode(t T, binary string, config Settings, env ...string) *Node {
	t.Helper()
	return StartNodeWithFlags(t, binary, config, nil, env...)
}

// StartNodeWithFlags is [StartNode] with more flags for serve.
func StartNodeWithFlags(t T, binary string, config Settings, flags []string, env ...string) *Node {
	t.Helper()
	n := &Node{Addr: Addr(t), t: t, dir: t.TempDir(), http: Addr(t)}
	n.URL = "http://" + n.http
	n.Configure(config)
	n.Process = Start(t, Command{
		Path: binary, Args: append([]string{"serve", "--config", "heatsink.yaml"}, flags...), Env: env, Dir: n.dir,
		Ready: func() error {
			_, err := httpGet(nil, n.URL+"/readyz")
			return err
		},
	})
	return n
}

// Configure replaces the configuration file, for the next SIGHUP or restart.
func (n *Node) Configure(config Settings) {
	n.t.Helper()
	full := Settings{"listen": n.Addr, "http": n.http, "data": "data"}
	maps.Copy(full, config)
	text, err := json.MarshalIndent(full, "", "  ") // JSON is YAML
	must(n.t, err)
	must(n.t, os.WriteFile(filepath.Join(n.dir, "heatsink.yaml"), text, 0o600))
}

// Get returns the body at an HTTP path, which must answer 200.
func (n *Node) Get(path string) string {
	n.t.Helper()
	body, err := httpGet(nil, n.URL+path)
	must(n.t, err)
	return body
}

// Metric returns the value of a series in /metrics, named with any labels.
func (n *Node) Metric(series string) float64 {
	n.t.Helper()
	for line := range strings.Lines(n.Get("/metrics")) {
		if text, ok := strings.CutPrefix(line, series+" "); ok {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			must(n.t, err)
			return value
		}
	}
	n.t.Fatalf("/metrics has no %s", series)
	return 0
}

// httpGet returns the body at url. It verifies TLS against certs, if not nil.
func httpGet(certs *Certs, url string) (string, error) {
	transport := &http.Transport{DisableKeepAlives: true}
	if certs != nil {
		transport.TLSClientConfig = certs.ClientConfig()
	}
	resp, err := (&http.Client{Transport: transport, Timeout: Patience / 4}).Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, resp.Status, body)
	}
	return string(body), err
}
