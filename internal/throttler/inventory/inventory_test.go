package inventory

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

func parse(t *testing.T, texts ...string) (urls []*url.URL) {
	for _, text := range texts {
		u, err := url.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		urls = append(urls, u)
	}
	return urls
}

// find checks the hosts, and the error if cause is not empty, at a number of seconds.
func find(t *testing.T, f *Finder, seconds int64, want, cause string) {
	t.Helper()
	hosts, err := f.Find(t.Context(), time.Unix(seconds, 0))
	if got := strings.Join(hosts, " "); got != want || (err != nil) != (cause != "") || !strings.Contains(fmt.Sprint(err), cause) {
		t.Errorf("at %d s: got %q, %v; want %q, %q", seconds, got, err, want, cause)
	}
}

func TestPrimaryForgetsSlowly(t *testing.T) {
	attached, failure := []string{"b:1", "a:1"}, error(nil)
	f := NewFinder(Options{Primary: &Primary{ForgetAfter: time.Minute}}, nil, func(context.Context) ([]string, error) { return attached, failure })
	find(t, f, 0, "a:1 b:1", "")
	attached = []string{"a:1"}
	find(t, f, 59, "a:1 b:1", "")
	find(t, f, 60, "a:1", "")
	attached, failure = nil, errors.New("down")
	find(t, f, 999, "a:1", "down")
}

func TestHAProxy(t *testing.T) {
	nowhere := testenv.Addr(t)
	proxy := testenv.StartHAProxy(t, "pool", "plain "+nowhere, "down "+nowhere+" check inter 1h", "named:3307 "+nowhere, "out "+nowhere+" disabled")
	proxy.Do("set server pool/down health down")
	f := NewFinder(Options{HAProxy: &HAProxy{URLs: parse(t, proxy.URL), Pool: "pool", DefaultPort: 3306}}, http.DefaultClient, nil)
	find(t, f, 0, "down:3306 named:3307 plain:3306", "")
	proxy.Do("set server pool/plain state maint")
	proxy.Do("set server pool/out state ready")
	find(t, f, 1, "down:3306 named:3307 out:3306", "")

	two := NewFinder(Options{HAProxy: &HAProxy{URLs: parse(t, "http://u:hunter2@"+nowhere, proxy.URL+"/?stats"), Pool: "pool"}, Port: 1}, http.DefaultClient, nil)
	find(t, two, 0, "down:1 named:1 out:1", "HAProxy at "+nowhere+": dial")
	proxy.Kill()
	find(t, f, 2, "down:3306 named:3307 out:3306", "HAProxy at")
}

const header = "# pxname,svname,status,\n"

func TestHAProxyStates(t *testing.T) {
	h := HAProxy{Pool: "p", DefaultPort: 1}
	for page, want := range map[string]string{
		header + "p,a,UP,\np,b,UP 1/3,\np,c,NOLB,\np,d,DOWN 1/2,\np,e,DRAIN,\nq,f,UP,\np,BACKEND,UP,\n": "[a:1 d:1] <nil>",
		header + "p,a,UP 1/3,\np,BACKEND,UP,\n":                                                         "steadily up",
		header + "p,a,UP,\np,b,U":                                                                       "not a whole page",
		header + "p,a,UP,\n":                                                                            "no pool",
		"<html>":                                                                                        "not a page",
	} {
		if got := fmt.Sprintln(h.parse([]byte(page))); !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", page, got, want)
		}
	}
}

func FuzzHAProxy(f *testing.F) {
	f.Add(header + "p,a,UP,\np,BACKEND,UP,\n")
	f.Fuzz(func(t *testing.T, page string) {
		if hosts, err := (&HAProxy{Pool: "p"}).parse([]byte(page)); err == nil && !strings.Contains(page, "BACKEND") {
			t.Errorf("%v from a page that was cut short", hosts)
		}
	})
}

// A MariaDB with ProxySQL's table stands in for its admin interface.
func TestProxySQL(t *testing.T) {
	db := testenv.StartMariaDB(t, testenv.MySQLOptions{}).Primary
	db.Exec("CREATE TABLE stats_mysql_connection_pool (hostgroup INT, srv_host TEXT, srv_port INT, status TEXT)",
		`INSERT INTO stats_mysql_connection_pool VALUES (2, 'a', 1, 'ONLINE'), (2, 'b', 2, 'SHUNNED_REPLICATION_LAG'),
		(2, 'c', 3, 'OFFLINE_SOFT'), (1, 'writer', 4, 'ONLINE')`)
	f := NewFinder(Options{ProxySQL: &ProxySQL{URLs: parse(t, "mysql://"+testenv.Addr(t), db.URL+"/app"), Hostgroup: 2, Settle: 10 * time.Second}}, nil, nil)
	find(t, f, 0, "a:1 b:2", "")
	db.Exec("UPDATE stats_mysql_connection_pool SET status = 'ONLINE'")
	find(t, f, 9, "a:1 b:2", "")
	find(t, f, 10, "a:1 b:2 c:3", "")
	db.Kill()
	find(t, f, 11, "a:1 b:2 c:3", "ProxySQL at "+db.Addr)
}

func TestVitess(t *testing.T) {
	vtctld := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/api/keyspace/shop/tablets/-80" && r.URL.Path != "/api/keyspace/shop/tablets/" {
			http.NotFound(w, r)
			return
		}
		_, _ = io.WriteString(w, `[
			{"alias": {"cell": "east"}, "mysql_hostname": "primary", "mysql_port": 1, "type": 1},
			{"alias": {"cell": "east"}, "mysql_hostname": "a", "mysql_port": 2, "type": 2},
			{"alias": {"cell": "west"}, "mysql_hostname": "b", "mysql_port": 3, "type": 2, "stats": {"realtime": {}}},
			{"alias": {"cell": "east"}, "mysql_hostname": "broken", "mysql_port": 4, "type": 2, "stats": {"realtime": {}, "last_error": "x"}},
			{"alias": {"cell": "east"}, "mysql_port": 6, "type": 2},
			{"alias": {"cell": "east"}, "mysql_hostname": "starting", "type": 2},
			{"alias": {"cell": "east"}, "mysql_hostname": "rdonly", "mysql_port": 5, "type": 3}]`)
	}))
	defer vtctld.Close()
	finder := func(base string, v Vitess) *Finder {
		v.URL = parse(t, vtctld.URL+base)[0]
		return NewFinder(Options{Vitess: &v}, vtctld.Client(), nil)
	}
	find(t, finder("", Vitess{Keyspace: "shop", Shard: "-80"}), 0, "a:2 b:3", "")
	find(t, finder("/api/", Vitess{Keyspace: "shop", Cells: []string{"west"}}), 0, "b:3", "")
	find(t, finder("", Vitess{Keyspace: "shpo"}), 0, "", "404")
}
