package server

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

const testToken = "a-token-for-these-tests"

func TestEveryDocumentedRouteNeedsTheToken(t *testing.T) {
	t.Parallel()
	n := startTestNode(t, "token: "+testToken)
	var doc struct {
		Paths map[string]map[string]struct{ Security *[]any }
	}
	if err := json.Unmarshal([]byte(n.request("GET /v1/openapi.json", "", "Authorization", "Bearer "+testToken).body), &doc); err != nil {
		t.Fatal(err)
	}
	if len(doc.Paths["/v1/interventions"]) != 2 {
		t.Fatalf("the document has %v", doc.Paths)
	}
	routes := []string{"GET /metrics", "GET /v1/openapi.json"}
	for path, methods := range doc.Paths {
		for method, op := range methods {
			if op.Security == nil {
				routes = append(routes, strings.ToUpper(method)+" "+path)
			} else if !strings.Contains(path, "/check") {
				t.Errorf("%s %s is open", method, path)
			}
		}
	}
	for _, route := range routes {
		if got := n.request(route, "{}"); got.status != http.StatusUnauthorized {
			t.Errorf("%s: %v", route, got)
		}
	}
	for _, route := range []string{"GET /healthz", "GET /readyz"} {
		if got := n.request(route, ""); got.status != http.StatusOK {
			t.Errorf("%s: %v", route, got)
		}
	}
}

func TestErrorsAreProblems(t *testing.T) {
	t.Parallel()
	n := startTestNode(t, "")
	for _, c := range []struct {
		route, body string
		want        int
	}{
		{"GET /v1/nothing", "", 404},
		{"PUT /v1/interventions", "", 405},
		{"DELETE /v1/interventions/nosuchid", "", 404},
		{"POST /v1/interventions", `{"kind":`, 400},
		{"POST /v1/interventions", `{"kind":"nosuchkind"}`, 422},
		{"POST /v1/interventions", `{"kind":"bypass","for":"10m"}`, 422},
		{"POST /v1/interventions", `{"kind":"bypass","for_seconds":-1}`, 422},
		{"POST /v1/interventions", `{"kind":"bypass","for_seconds":1e30}`, 422},
	} {
		got := n.request(c.route, c.body)
		var problem apiv1.Problem
		if err := json.Unmarshal([]byte(got.body), &problem); err != nil || got.status != c.want || problem.Status != c.want ||
			problem.Detail == "" || got.header.Get("Content-Type") != "application/problem+json" {
			t.Errorf("%s %s: %v", c.route, c.body, got)
		}
	}
	wantText(t, n.request("GET /v1/history", "").body, `{"events":[]}`)
}

func TestReload(t *testing.T) {
	t.Parallel()
	n := startTestNode(t, "token: "+testToken)
	scrape := func(token string) testReply { return n.request("GET /metrics", "", "Authorization", "Bearer "+token) }

	const next = "the-token-that-comes-next"
	if n.reload("token: "+next+"\nhot: {mode: nope}") || scrape(testToken).status != 200 || scrape(next).status != 401 {
		t.Error("part of a bad file was applied")
	}
	wantText(t, &n.logs, "the old one stays", "heatsink.yaml:2: hot.mode")
	wantText(t, scrape(testToken).body, "heatsink_config_reload_ok 0")

	if !n.reload("token: "+next+"\nnode: other") || scrape(testToken).status != 401 || scrape(next).status != 200 {
		t.Error("the new token is not in force")
	}
	wantText(t, &n.logs, `need a restart" settings=node`)
	wantText(t, scrape(next).body, "heatsink_config_reload_ok 1")
	for _, line := range regexp.MustCompile(`(?m)^[^#].*`).FindAllString(scrape(next).body, -1) {
		if !strings.HasPrefix(line, "heatsink_") {
			t.Errorf("metric %s", line)
		}
	}
}

func TestReloadReplacesTheCertificate(t *testing.T) {
	t.Parallel()
	yaml := func(c *testenv.Certs) string {
		return fmt.Sprintf("tls: {http: {cert: %q, key: %q, client_ca: %q}}", c.CertFile, c.KeyFile, c.CAFile)
	}
	first, second := testenv.NewCerts(t), testenv.NewCerts(t)
	n := startTestNode(t, yaml(first))
	call := func(cfg *tls.Config) error {
		client, err := heatsink.NewClient(n.URL(), heatsink.Options{
			HTTPClient: &http.Client{Transport: &http.Transport{TLSClientConfig: cfg, DisableKeepAlives: true}},
		})
		if err == nil {
			_, err = client.Active(t.Context())
		}
		return err
	}
	if err := call(first.ClientConfig()); err != nil {
		t.Fatal(err)
	}
	if call(&tls.Config{RootCAs: first.ClientConfig().RootCAs}) == nil {
		t.Error("a client with no certificate was served")
	}
	n.reload(yaml(second))
	wantText(t, call(first.ClientConfig()), "unknown authority")
	if err := call(second.ClientConfig()); err != nil {
		t.Error(err)
	}
}

func TestPortInUse(t *testing.T) {
	t.Parallel()
	taken, dir := startTestNode(t, "").port.Addr().String(), t.TempDir()
	_, err := tryTestNode(t, dir, "http: "+taken)
	wantText(t, err, taken+" is already in use", "--http")
	if _, err := tryTestNode(t, dir, ""); err != nil {
		t.Errorf("the failed start kept the directory: %v", err)
	}
}
