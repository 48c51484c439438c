package server

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/config"
)

// testNode is a Server running in this process until the test ends.
type testNode struct {
	*Server
	t    *testing.T
	dir  string
	logs syncBuffer
	// stop drains the node and waits for it.
	stop func()
}

// startTestNode runs a configuration, which it gives free loopback ports and a data directory.
func startTestNode(t *testing.T, yaml string) *testNode {
	t.Helper()
	n, err := tryTestNode(t, t.TempDir(), yaml)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func tryTestNode(t *testing.T, dir, yaml string) (*testNode, error) {
	n := &testNode{t: t, dir: dir}
	cfg, err := n.load(yaml)
	if err != nil {
		return nil, err
	}
	if n.Server, err = New(t.Context(), Options{Config: cfg, Logger: slog.New(slog.NewTextHandler(&n.logs, nil)), Version: "test"}); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	done := make(chan error)
	go func() { done <- n.Run(ctx) }()
	n.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() {
		if n.stop(); t.Failed() {
			t.Log(n.logs.String())
		}
	})
	return n, nil
}

func (n *testNode) load(yaml string) (*config.Config, error) {
	path := filepath.Join(n.dir, "heatsink.yaml")
	if err := os.WriteFile(path, []byte(cmp.Or(yaml, "{}")), 0o600); err != nil {
		return nil, err
	}
	return config.Load(path, func(cfg *config.Config) error {
		cfg.Data = filepath.Join(n.dir, "data")
		if !cfg.Given("listen") {
			cfg.Listen = "127.0.0.1:0"
		}
		if !cfg.Given("http") {
			cfg.HTTP = "127.0.0.1:0"
		}
		return nil
	})
}

func (n *testNode) reload(yaml string) bool {
	return n.Reload(func() (*config.Config, error) { return n.load(yaml) })
}

func (n *testNode) client() *heatsink.Client {
	n.t.Helper()
	client, err := heatsink.NewClient(n.URL(), heatsink.Options{Token: n.current.Load().Token.Reveal(), Actor: "tester"})
	if err != nil {
		n.t.Fatal(err)
	}
	return client
}

type testReply struct {
	status int
	header http.Header
	body   string
}

// request sends "METHOD /path" with headers given as name, value, name, value.
func (n *testNode) request(line, body string, headers ...string) testReply {
	n.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	req, err := http.NewRequestWithContext(n.t.Context(), method, n.URL()+path, strings.NewReader(body))
	if err != nil {
		n.t.Fatal(err)
	}
	req.Close = true
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		n.t.Fatal(err)
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		n.t.Fatal(err)
	}
	return testReply{resp.StatusCode, resp.Header, string(text)}
}

func wantText(t *testing.T, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("%q is missing from:\n%v", part, got)
		}
	}
}

type syncBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
