package server

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

const asForm = "application/x-www-form-urlencoded"

func TestDashboardExplainsEachEmptyView(t *testing.T) {
	t.Parallel()
	n := startTestNode(t, "")
	for view, want := range map[string][]string{
		"overview":      {"Nothing is wrong", "runs no Redis proxy", "does not control jobs", "No database is watched", "tenants.key"},
		"keys":          {"runs no Redis proxy", "No program reports"},
		"tenants":       {"tenants.key", "No shell is configured", "No keys have moved"},
		"stores":        {"No database is watched"},
		"jobs":          {"does not control jobs"},
		"incidents":     {"There has been none"},
		"interventions": {"Nothing has been done yet"},
	} {
		wantText(t, n.request("GET /dashboard/"+view, "").body, want...)
	}
	wantText(t, n.request("GET /dashboard/preview", "").body, "no such view")
}

func TestDashboardIsNotGreenWhileTheNodeIsBlind(t *testing.T) {
	t.Parallel()
	lose := func(t *testing.T, yaml, verdict string, needed *testenv.Process) {
		n := startTestNode(t, yaml)
		wantText(t, n.request("GET /dashboard/overview", "").body, "Nothing is wrong")
		needed.Kill()
		testenv.Eventually(t, "the verdict to change", func() error {
			if !strings.Contains(n.request("GET /dashboard/overview?fresh", "").body, verdict) {
				return errors.New("it has not")
			}
			return nil
		})
	}
	t.Run("etcd, with no proxy", func(t *testing.T) {
		t.Parallel()
		etcd := testenv.StartEtcd(t, nil)
		lose(t, fmt.Sprintf("etcd: [%q]", etcd.URL), "Part of the fleet cannot be seen", etcd.Process)
	})
	t.Run("the jobs' Redis", func(t *testing.T) {
		t.Parallel()
		redis := testenv.StartRedis(t)
		lose(t, fmt.Sprintf("jobs: {redis: %q}", redis.URL()), "Something needs a look", redis.Process)
	})
}

func TestDashboardIsGuardedLikeTheAPI(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef"
	n := startTestNode(t, "token: "+token)
	for _, c := range []struct {
		line    string
		headers []string
		want    int
	}{
		{"GET /", nil, http.StatusOK},
		{"GET /assets/page.js", nil, http.StatusOK},
		{"GET /dashboard/overview", nil, http.StatusUnauthorized},
		{"POST /dashboard/preview", nil, http.StatusUnauthorized},
		{"POST /dashboard/create", nil, http.StatusUnauthorized},
		{"GET /dashboard/overview", []string{"Authorization", "Bearer " + token}, http.StatusOK},
		{"POST /dashboard/create", []string{"Authorization", "Bearer " + token, "Sec-Fetch-Site", "cross-site"}, http.StatusForbidden},
	} {
		reply := n.request(c.line, "kind=deny&app=backfill", append(c.headers, "Content-Type", asForm)...)
		if reply.status != c.want {
			t.Errorf("%s %q: %d, want %d", c.line, c.headers, reply.status, c.want)
		} else if c.want == http.StatusOK {
			wantText(t, reply.header.Get("Content-Security-Policy"), "default-src 'self'", "frame-ancestors 'none'")
		}
	}
	if active, err := n.client().Active(t.Context()); len(active) != 0 || err != nil {
		t.Errorf("in force: %v, %v", active, err)
	}
}

func TestDashboardPreviewsAndCreatesEachKind(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t).URL()
	n := startTestNode(t, fmt.Sprintf(`
redis: {shards: {a: %q}}
tenants: {key: "t:<tenant>:*"}
stores: {main: {primary: %[1]q, signals: {clients: {query: connected_clients, max: 500}}}}
jobs: {tenant: {default: args.0}}`, redis))
	conn := testenv.DialRedis(t, n.RedisAddr())
	for _, c := range []struct{ form, preview, created string }{
		{"kind=pin&key=t:acme:1", "t:acme:1</span> has", "the pin on t:acme:1. It ends when undone"},
		{"kind=exclude&key=t:*&for=2h", "It matches 1 of the busiest keys", "the exclusion of t:*. It ends in 2h0m"},
		{"kind=exclude&key=other:*", "Nothing matches", "the exclusion of other:*"},
		{"kind=bypass", "more would reach Redis", "bypass"},
		{"kind=deny&app=backfill", "Nothing matches: backfill has not checked", "the denial of backfill"},
		{"kind=limit&class=A&rate=600/m&concurrency=2&per_tenant=on", "No job matches", "the limit on class=A, 2 at once, for each tenant, at 10/s"},
		{"kind=postpone&all=on&store=main", "No job matches", "the postponing of all"},
		{"kind=cap&tenant=acme&rate=+9000/s+", "of which 0 would be over the cap", "the cap on acme, at 9000/s"},
	} {
		testenv.Eventually(t, c.form, func() error {
			for range 50 {
				if _, err := conn.Do("GET", "t:acme:1"); err != nil {
					return err
				}
			}
			if reply := n.request("POST /dashboard/preview", c.form, "Content-Type", asForm); !strings.Contains(reply.body, c.preview) {
				return errors.New(reply.body)
			}
			return nil
		})
		wantText(t, n.request("POST /dashboard/create", c.form, "Content-Type", asForm).body, c.created)
	}
	wantText(t, n.request("POST /dashboard/create", "kind=quarantine", "Content-Type", asForm).body, "every job")
}
