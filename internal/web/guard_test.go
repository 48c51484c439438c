package web

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/config"
)

const testToken = "a-token-for-these-tests"

func TestGuard(t *testing.T) {
	const bearer = "Authorization: Bearer " + testToken
	for _, c := range []struct {
		token   config.Secret
		needs   Access
		headers string
		want    int
	}{
		{"", Changes, "", 200},
		{"", Changes, "Host: LOCALHOST:8087", 200},
		{"", Changes, "Host: [::1]:8087", 200},
		{"", Changes, "Host: heatsink.test.", 200},
		{"", Changes, "Host: other.test", 403},
		{"", Reads, "Host: other.test", 403},
		{"", Open, "Host: other.test", 200},
		{"", Changes, "Origin: http://127.0.0.1:8087", 200},
		{"", Changes, "Origin: http://127.0.0.1:3000", 403},
		{"", Changes, "Origin: null", 403},
		{"", Changes, "Sec-Fetch-Site: cross-site", 403},
		{"", Changes, "Sec-Fetch-Site: same-origin", 200},
		{testToken, Open, "", 200},
		{testToken, Reads, "", 401},
		{testToken, Reads, bearer + "x", 401},
		{testToken, Reads, "Authorization: Bearer", 401},
		{testToken, Reads, bearer + "|Host: other.test", 200},
		{testToken, Changes, bearer, 200},
		{testToken, Changes, bearer + "|Host: other.test", 403},
		{testToken, Changes, bearer + "|Origin: https://other.test", 403},
		{testToken, ChangesOpenly, "", 200},
		{testToken, ChangesOpenly, "Origin: https://other.test", 403},
	} {
		g, err := NewRouter(&config.Config{HTTP: "127.0.0.1:8087", Token: c.token, HTTPHosts: []string{"Heatsink.test"}})
		if err != nil {
			t.Fatal(err)
		}
		req := httptest.NewRequest(http.MethodGet, "http://127.0.0.1:8087/", nil)
		for header := range strings.SplitSeq(c.headers, "|") {
			if name, value, _ := strings.Cut(header, ": "); name == "Host" {
				req.Host = value
			} else {
				req.Header.Set(name, value)
			}
		}
		reply, served := httptest.NewRecorder(), false
		g.Protect(c.needs, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served = true })).ServeHTTP(reply, req)
		if reply.Code != c.want || served != (c.want == 200) {
			t.Errorf("%+v: status %d, served %v", c, reply.Code, served)
		}
	}
}

func TestReloadCannotOpenAPublicAddress(t *testing.T) {
	g, err := NewRouter(&config.Config{HTTP: "0.0.0.0:8087", Token: testToken})
	if err != nil {
		t.Fatal(err)
	}
	_, err = g.Reload(&config.Config{HTTP: "127.0.0.1:8087"})
	if !strings.Contains(fmt.Sprint(err), "0.0.0.0:8087 is not loopback") {
		t.Error(err)
	}
}

func TestNamedTokens(t *testing.T) {
	g, err := NewRouter(&config.Config{HTTP: "0.0.0.0:8087", Token: testToken, Tokens: map[string]config.NamedToken{
		"ana é":   {Token: "of-ana", Role: config.RoleOperator},
		"grafana": {Token: "of-grafana", Role: config.RoleViewer},
	}})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		token, claims string
		needs         Access
		want          string
	}{
		{"of-ana", "bo", Changes, "200 ana é"},
		{"of-grafana", "bo", Reads, "200 grafana"},
		{"of-grafana", "bo", Changes, "403 "},
		{"of-grafana", "bo", ChangesOpenly, "403 "},
		{"of-nobody", "bo", Reads, "401 "},
		{testToken, "bo", Changes, "200 bo"},
		{testToken, "autopilot", Changes, "200 autopilot (unverified)"},
		{testToken, "Ana%20%C3%A9", Changes, "200 Ana é (unverified)"},
	} {
		req := httptest.NewRequest(http.MethodGet, "http://127.0.0.1:8087/", nil)
		req.Header.Set("Authorization", "Bearer "+c.token)
		req.Header.Set("Heatsink-Actor", c.claims)
		reply, actor := httptest.NewRecorder(), ""
		g.Protect(c.needs, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			actor = Caller{Header: r.Header.Get("Heatsink-Actor")}.Actor()
		})).ServeHTTP(reply, req)
		if got := fmt.Sprint(reply.Code, " ", actor); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
