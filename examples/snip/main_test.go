package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// start runs `snip serve` until stop, which returns once it has flushed.
func start(t *testing.T, flags ...string) (base string, stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	output, out := io.Pipe()
	done := make(chan error, 1)
	go func() {
		done <- run(ctx, out, append([]string{"serve", "-listen", "127.0.0.1:0"}, flags...))
		_ = out.Close()
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	line, err := bufio.NewReader(output).ReadString('\n')
	if err != nil {
		t.Fatal("it did not start")
	}
	return strings.TrimSpace(strings.TrimPrefix(line, "Snip is at ")), stop
}

// send posts a link to shorten, or with none makes a GET. It returns the status, and the Location or else the body.
func send(t *testing.T, address, link string, headers ...string) (int, string) {
	t.Helper()
	method, form := http.MethodGet, ""
	if link != "" {
		method, form = http.MethodPost, url.Values{"url": {link}}.Encode()
	}
	req, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(form))
	if err != nil {
		t.Fatal(err)
	}
	req.Close = true
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	if location := resp.Header.Get("Location"); location != "" {
		return resp.StatusCode, location
	}
	return resp.StatusCode, strings.TrimSpace(string(body))
}

func testServe(t *testing.T, flags ...string) {
	base, stop := start(t, flags...)
	const target = "https://example.com/a?b=';--"
	status, short := send(t, base+"/links", " "+target+"\n")
	if status != http.StatusCreated {
		t.Fatalf("got %d %s", status, short)
	}
	for _, who := range [][2]string{{"DE", "ada"}, {"DE", "ada"}, {"DE", "bo"}, {"<b>", "cy"}} {
		if status, location := send(t, short, "", countryHeader, who[0], "User-Agent",
			who[1]); status != http.StatusFound || location != target {
			t.Errorf("got %d %s", status, location)
		}
	}
	for _, path := range []string{"/aaaaaaaa", "/aaaaaaaa/stats", "/%00%ff"} {
		if status, _ := send(t, base+path, ""); status != http.StatusNotFound {
			t.Errorf("%s: got %d", path, status)
		}
	}
	for _, bad := range []string{"javascript:alert(1)", "example.com", "https://a/?\xff",
		"https://a/" + strings.Repeat("x", 3000)} {
		if status, _ := send(t, base+"/links", bad); status != http.StatusBadRequest {
			t.Errorf("%.30q: got %d", bad, status)
		}
	}

	stop()
	restarted, _ := start(t, flags...)
	const want = `{"url":"` + target + `","clicks":4,"visitors_by_country":{"DE":2,"unknown":1}}`
	if _, got := send(t, restarted+strings.TrimPrefix(short, base)+"/stats", ""); got != want {
		t.Errorf("after a restart, got %s", got)
	}
}

func testViral(t *testing.T, flags ...string) {
	const clicks = 400
	var out strings.Builder
	if err := run(t.Context(), &out, append([]string{"viral", "-clicks", fmt.Sprint(clicks)}, flags...)); err != nil {
		t.Fatal(err)
	}
	for name, ok := range map[string]func(off, on int) bool{
		"queries":            func(off, on int) bool { return off == clicks && on > 0 && on < off },
		"write transactions": func(off, on int) bool { return off == clicks && on > 0 && on < off },
		"clicks counted":     func(off, on int) bool { return off == clicks && on == clicks },
		"visitors counted":   func(off, on int) bool { return off == clicks/2 && on > off-10 && on < off+10 },
	} {
		figures := append(regexp.MustCompile(`(\d+) +(\d+) +`+name).FindStringSubmatch(out.String()), "", "", "")
		off, _ := strconv.Atoi(figures[1])
		if on, _ := strconv.Atoi(figures[2]); !ok(off, on) {
			t.Errorf("%s are wrong in:\n%s", name, &out)
		}
	}
}

func TestOnSQLite(t *testing.T) {
	t.Parallel()
	testServe(t, "-data", t.TempDir()+"/a ?#dir")
	testViral(t)
}

func TestOnPostgresAndRedis(t *testing.T) {
	t.Parallel()
	postgres, tier := testenv.StartPostgres(t).Primary, testenv.StartRedis(t)
	postgres.Exec("CREATE DATABASE second")
	second, err := url.Parse(postgres.URL)
	if err != nil {
		t.Fatal(err)
	}
	second.Path = "/second"
	flags := []string{"-postgres", postgres.URL, "-postgres", second.String(), "-redis", tier.URL()}
	testServe(t, flags...)
	testViral(t, flags...)
	if tier.Calls("get") == 0 {
		t.Error("the tier was not used")
	}
	if err := run(t.Context(), io.Discard,
		[]string{"viral", "-postgres", postgres.URL}); !strings.Contains(fmt.Sprint(err), "holds the shards 0-127") {
		t.Errorf("with a database left out, got %v", err)
	}
}

func TestTwoInstancesAsPeers(t *testing.T) {
	t.Setenv("SNIP_SECRET", "sixteen bytes or more")
	data, addrs := t.TempDir(), []string{testenv.Addr(t), testenv.Addr(t)}
	var stops []func()
	for _, addr := range addrs { // the second owns every key
		_, stop := start(t, "-data", data, "-listen", addr, "-self", "http://"+addr, "-peer", "http://"+addrs[1]+"/")
		stops = append(stops, stop)
	}
	if status, _ := send(t, "http://"+addrs[1]+peerPath, "unsigned"); status != http.StatusForbidden {
		t.Errorf("the peers' route answered %d", status)
	}
	_, short := send(t, "http://"+addrs[0]+"/links", "https://example.com/")
	for _, state := range []string{"up", "gone"} {
		if status, _ := send(t, short, ""); status != http.StatusFound {
			t.Errorf("with the owner %s, got %d", state, status)
		}
		stops[1]()
	}
}

func TestOneFlagReportsEveryPackage(t *testing.T) {
	t.Parallel()
	var last atomic.Value
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		last.Store(string(body))
	}))
	t.Cleanup(server.Close)
	start(t, "-data", t.TempDir(), "-heatsink", server.URL)
	testenv.Eventually(t, "a report", func() error {
		for _, kind := range []string{"shard", "shield", "counter", "rollup"} {
			if report := fmt.Sprint(last.Load()); !strings.Contains(report, `"kind":"`+kind+`"`) {
				return fmt.Errorf("%s is missing from %s", kind, report)
			}
		}
		return nil
	})
}
