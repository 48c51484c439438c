package server

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

// dialStore returns the settings of a store called main with a threshold of 1,
// and what sets its value.
func dialStore(t *testing.T, pacing bool) (yaml string, set func(string)) {
	var value atomic.Value
	value.Store("0.5")
	prometheus := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"data":{"resultType":"vector","result":[{"metric":{"instance":"db1"},"value":[0,"%s"]}]}}`, value.Load())
	}))
	t.Cleanup(prometheus.Close)
	return fmt.Sprintf(`
stores:
  main:
    type: mysql
    pacing: %v
    timeout: 1m
    signals:
      delay: {prometheus: %q, query: delay, is_lag: true, max: 1, interval: 50ms}
`, pacing, prometheus.URL), func(v string) { value.Store(v) }
}

const checkMain = "/check/app/mysql/main"

func (n *testNode) awaitStatus(path string, status int) {
	n.t.Helper()
	testenv.Eventually(n.t, fmt.Sprint(path, " to give ", status), func() error {
		if reply := n.request("GET "+path, ""); reply.status != status {
			return fmt.Errorf("%d: %s", reply.status, reply.body)
		}
		return nil
	})
}

// transcript sends each line's path by GET and by HEAD. The rest of the line is
// the status and a pattern for the body.
func (n *testNode) transcript(text string) {
	n.t.Helper()
	for line := range strings.Lines(strings.TrimSpace(text)) {
		fields := strings.Fields(line)
		get, head := n.request("GET "+fields[0], ""), n.request("HEAD "+fields[0], "")
		pattern := regexp.MustCompile(strings.Join(fields[2:], " "))
		if fmt.Sprint(get.status) != fields[1] || head.status != get.status || !pattern.MatchString(strings.TrimSpace(get.body)) {
			n.t.Errorf("%s: GET %d, HEAD %d, %s", strings.TrimSpace(line), get.status, head.status, get.body)
		}
	}
}

func TestFrenoChecks(t *testing.T) {
	yaml, set := dialStore(t, false)
	n := startTestNode(t, yaml)
	n.awaitStatus(checkMain, 200)
	n.transcript(`
		/check/app/mysql/main                       200 ^{"StatusCode":200,"Value":0.5,"Threshold":1,"Message":""}$
		/check/app/mysql/main?p=low                 200
		/check/app/mysql/main/                      200
		/CHECK/app/mysql/main                       200
		/check/app/mysql                            404 page not found
		/check//mysql/main                          417 "no app indicated"
		/check/app//main                            404
		/check/app/mysql/nope                       404 "StatusCode":404,"Value":0,"Threshold":0,"Message":"No such metric".*server has main
		/check-if-exists/app/mysql/main             200 "Value":0.5
		/check-if-exists/app/mysql/nope             200 "StatusCode":200.*No such metric
		/check-if-exists/app/oracle/main            200
		/check/app/oracle/main                      404 its type is mysql
		/check-read/app/mysql/main/0.5              200 "Threshold":0.5
		/check-read/app/mysql/main/0.4              429 "Value":0.5,"Threshold":0.4,"Message":"Threshold exceeded"
		/check-read/app/mysql/main/0                200 "Threshold":1
		/check-read/app/mysql/main/-1               200 "Threshold":1
		/check-read/app/mysql/main/NaN              200 "Threshold":1
		/check-read/app/mysql/main/Inf              500 not a number
		/check-read/app/mysql/main/soon             500 ^{"StatusCode":500,"Message":
		/check-read/app/mysql/nope/1                404
		/check-read-if-exists/app/mysql/nope/1      200
		/check-read-if-exists/app/mysql/main/0.1    429
		/check/` + strings.Repeat("a", 200) + `/mysql/main 500 limit of 128`)
	for line, status := range map[string]int{"POST " + checkMain: 405, "OPTIONS " + checkMain: 200} {
		if reply := n.request(line, ""); reply.status != status || !strings.Contains(reply.header.Get("Allow"), "HEAD") {
			t.Errorf("%s: %+v", line, reply)
		}
	}

	set("2.5")
	n.awaitStatus("/check-read/app/mysql/main/0", 429)
	n.transcript(`
		/check/app/mysql/main?p=low      429
		/check-read/app/mysql/main/3     200 "Value":2.5,"Threshold":3
		/check-if-exists/app/mysql/main  429
		/check/app/mysql/main            429 "Value":2.5,"Threshold":1,"Message":"Threshold exceeded","Reason":"delay on db1 is 2.5, over 1","Signal":"delay","Host":"db1","WaitSeconds":1}`)
	if h := n.request("HEAD "+checkMain, "").header; h.Get("Retry-After") != "1" || h.Get("Heatsink-Reason") != "delay on db1 is 2.5, over 1" {
		t.Errorf("headers %v", h)
	}
	// One caller's priority must not leak into another's check.
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 20 {
				n.request("HEAD "+checkMain+"?p=low", "")
				if status := n.request("HEAD "+checkMain, "").status; status != 429 {
					t.Errorf("normal priority got %d", status)
				}
			}
		})
	}
	wg.Wait()
	testenv.Eventually(t, "low priority to yield", func() error {
		n.request("HEAD "+checkMain, "")
		if reply := n.request("GET "+checkMain+"?p=low", ""); reply.status != 417 {
			return fmt.Errorf("%+v", reply)
		}
		return nil
	})

	set("NaN")
	n.awaitStatus(checkMain, 500)
	n.transcript(`
		/check-if-exists/app/mysql/main          500 "Value":0,"Threshold":1,"Message":".*not a number
		/check-read-if-exists/app/mysql/main/99  500
		/aggregated-metrics                      200 "mysql/main":"error: `)
}

func TestIfExistsDoesNotFailOpen(t *testing.T) {
	n := startTestNode(t, fmt.Sprintf(`
stores:
  main:
    discover: {from: haproxy, urls: ["%s"], pool: readers, login: "mysql://u:hunter2@127.0.0.1"}
`, testenv.Addr(t)))
	n.transcript(`/check-if-exists/app/mysql/main 500`)
	testenv.Eventually(t, "the cause", func() error {
		if body := n.request("GET "+checkMain, "").body; !strings.Contains(body, `"No hosts found"`) || !strings.Contains(body, "HAProxy at") {
			return fmt.Errorf("%s", body)
		}
		return nil
	})
	n.transcript(`
		/check-if-exists/app/mysql/main 500
		/metrics-health                 200 ^{}$`)
	if all := n.logs.String() + n.request("GET /v1/stores", "").body; strings.Contains(all, "hunter2") {
		t.Error(all)
	}
}

func TestFrenoRulesAndReports(t *testing.T) {
	yaml, _ := dialStore(t, false)
	n := startTestNode(t, yaml+"node: one")
	n.awaitStatus(checkMain, 200)
	n.request("GET /check/relayed/mysql/main", "", "X-Forwarded-For", "192.0.2.7, 192.0.2.8")
	n.transcript(`
		/throttled-apps                        200 ^{}$
		/throttle-app/app                      200 ^{"StatusCode":200,"Message":"OK"}$
		/check/app/mysql/main                  417 "Value":0.5,"Threshold":1,"Message":"App denied"
		/check-if-exists/app/mysql/nope        417
		/check-read/app/mysql/main/7           417 "Threshold":7
		/check/other/mysql/main                200
		/throttle-app/app/ttl/5/ratio/0        200
		/check/app/mysql/main                  200
		/throttle-app/app/ratio/0.25           200
		/throttle-app/app/ttl/5                200
		/throttled-apps                        200 ^{"app":{"ExpireAt":"2[^"]*","Ratio":0.25}}$
		/throttle-app/app                      200
		/throttled-apps                        200 "ExpireAt":"0001-01-01T00:00:00Z","Ratio":0.25
		/throttle-app/app/ratio/1.5            500 from 0 to 1
		/throttle-app/app/ratio/NaN            500 from 0 to 1
		/throttle-app/app/ttl/1.5              500 whole number
		/throttle-app/app?store_name=nope      500 no store
		/throttle-app/app?store_name=main      200
		/debug/vars                            200 "throttled_states.app":0.25
		/throttle-app/app/ttl/-1               200
		/unthrottle-app/app                    200
		/throttled-apps                        200 ^{"app/main":{[^}]*}}$
		/check/app/mysql/main                  417
		/unthrottle-app/app?store_name=main    200
		/check/app/mysql/main                  200
		/skip-host/db9/ttl/soon                500 ^{"StatusCode":500,"Message":"[^}]*"}$
		/skipped-hosts                         200 ^{}$
		/skip-host/127.0.0.1                   200
		/skip-host/db9/ttl/5                   200
		/skipped-hosts                         200 ^{"127.0.0.1":"2[^"]*","db9":"2[^"]*"}$`)
	var skipped map[string]time.Time
	if err := json.Unmarshal([]byte(n.request("GET /skipped-hosts", "").body), &skipped); err != nil || skipped["127.0.0.1"].Sub(skipped["db9"]).Round(5*time.Minute) != 55*time.Minute {
		t.Errorf("%v, %v", skipped, err)
	}
	n.awaitStatus(checkMain, 500)
	n.transcript(`/recover-host/127.0.0.1 200`)
	n.awaitStatus(checkMain, 200)
	n.transcript(`
		/recent-apps                    200 "app/127.0.0.1":{"CheckedAtEpoch":\d+,"MinutesSinceChecked":\d}.*"relayed/192.0.2.7, 192.0.2.8"
		/recent-apps/30                 200 "other/127.0.0.1"
		/recent-apps/lately             500
		/aggregated-metrics             200 ^{"mysql/main":"0.500000"}$
		/aggregated-metrics?brief=true  200 ^{"mysql/main":"0.500"}$
		/metrics-health                 200 ^{"mysql/main":{"LastHealthyAt":"2[^"]*","SecondsSinceLastHealthy":\d+}}$
		/lb-check                       200 "Message":"OK"
		/_ping                          200 "Message":"OK"
		/status                         200 "Message":"OK"
		/leader-check                   200 ^"HTTP 200"$
		/raft/leader                    200 ^"one"$
		/consensus/leader               200 ^"one"$
		/raft/state                     200 ^"Leader"$
		/consensus/state                200 ^"Leader"$
		/consensus/status               200 "IsLeader":true.*"ServiceID":"one"
		/hostname                       200 ^".+"$
		/help                           200 "/check/:app/:storeType/:storeName"
		/config/memcache                200 "MemcacheServers":\[\]
		/debug/metrics                  200 "aggregated.mysql.main":0.5.*"check.any.mysql.main.error".*"check.other.mysql.main.total":2,.*"probes.total"`)
}

func TestFrenoRoutesAndTheToken(t *testing.T) {
	const token = "0123456789abcdef"
	yaml, _ := dialStore(t, false)
	yaml += "token: " + token + "\n"
	n := startTestNode(t, yaml)
	n.awaitStatus(checkMain, 200)
	n.transcript(`
		/v1/stores/main/check?app=a 200 "ok":true
		/lb-check                   200
		/leader-check               200
		/metrics-health             200
		/throttle-app/app           401
		/unthrottle-app/app         401
		/skip-host/db               401
		/recover-host/db            401
		/recent-apps                401
		/v1/stores                  401
		/check/app/mysql/main       200`)
	n.request("GET /throttle-app/app", "", "Authorization", "Bearer "+token)
	n.transcript(`/check/app/mysql/main 417`)

	n = startTestNode(t, yaml+"freno: {open_admin: true}")
	if reply := n.request("GET /throttle-app/app", "", "Sec-Fetch-Site", "cross-site"); reply.status != 403 {
		t.Errorf("from another site: %+v", reply)
	}
	n.transcript(`
		/throttled-apps   200 ^{}$
		/throttle-app/app 200
		/v1/stores        401`)
}
