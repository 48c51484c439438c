package dashboard_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

const (
	token = "sesame-0123456789abcdef"
	// markup is the name of a tenant, of a class and of a reason.
	markup = `<img src=x>"'</td>`
)

// TestInABrowser has a few long stories, since a browser and a baseline for autopilot are slow to come by.
func TestInABrowser(t *testing.T) {
	t.Parallel()
	chromium, binary := testenv.Binary(t, "chromium"), testenv.BuildHeatsink(t)
	for name, story := range map[string]func(t *testing.T, chromium, binary string){
		"OnCall": onCall, "Jobs": handleJobs, "Controls": useControls, "Outages": meetOutages,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			story(t, chromium, binary)
		})
	}
}

func onCall(t *testing.T, chromium, binary string) {
	queues := testenv.StartRedis(t)
	node := testenv.StartNode(t, binary, testenv.Settings{
		"token":     token,
		"redis":     testenv.Shards(testenv.StartRedis(t).URL(), testenv.StartRedis(t).URL()),
		"tenants":   testenv.Settings{"key": "t:<tenant>:*"},
		"stores":    testenv.Settings{"cache": testenv.Settings{"primary": queues.URL(), "signals": testenv.Settings{"clients": testenv.Settings{"query": "connected_clients", "max": 500}}}},
		"jobs":      testenv.Settings{"redis": queues.URL(), "tenant": testenv.Settings{"default": "args.0"}},
		"incidents": testenv.Settings{"min_rate": "100/s"},
	})
	api, err := heatsink.NewClient(node.URL, heatsink.Options{Token: token})
	if err != nil {
		t.Fatal(err)
	}
	flooding, stopTraffic := startTraffic(t, node)
	b := openBrowser(t, chromium, node.URL)

	t.Log("signing in")
	b.types("#sign-in input", "wrong\r")
	b.sees("#sign-in-problem", "That token is wrong")
	b.types("#sign-in input", token+"\r")
	b.sees("#verdict", "Nothing is wrong", "Autopilot only suggests")
	b.visit("stores")
	b.sees("#signals", "cache: clients", "threshold of 500")
	b.sees(".chart svg path")

	t.Log("quarantining a job, and replaying it")
	payload := testenv.SidekiqJob("default", markup+"[1]*", "42")
	if err := queues.Dial().Enqueue("default", payload); err != nil {
		t.Fatal(err)
	}
	b.visit("jobs")
	b.sees("#top-jobs", markup)
	b.press("#top-jobs [data-intervene]")
	b.types(`#intervene [name="for"]`, "soon\r")
	b.sees("#preview", "Refused: the duration must be like 10m")
	b.types(`#intervene [name="for"]`, "\b\b\b\b1h\t"+markup+"\r")
	b.sees("#preview", "would match 1 job in the queues now", "Nothing was changed")
	wantActive(t, api)
	b.press(`#intervene [value="create"]`)
	b.sees("#held", markup, "quarantined")
	wantActive(t, api, "quarantine by dashboard: "+markup)

	b.sees("#held button", "Undo quarantine") // a replay would only be held again
	b.visit("interventions")
	b.press("#active button")
	b.do(chromedp.KeyEvent("\x1b"))
	b.until(`!` + element("#confirm") + `.open`)
	wantActive(t, api, "quarantine by dashboard: "+markup)
	b.press("#active button")
	b.press("#agree")
	b.sees("#latest", "undone", markup)
	b.visit("jobs")
	b.press("#held [data-replay]")
	b.press("#agree")
	b.sees("#outcome", "Replayed 1 job.")
	if got := queues.Do("LINDEX", "queue:default", "0").String(); got != strconv.Quote(payload) && got != payload {
		t.Errorf("the queue holds %s, not %s", got, payload)
	}

	t.Log("meeting an incident")
	b.visit("overview")
	// Seven samples of the heat map take longer than autopilot does to learn what is usual.
	b.until(`[...document.querySelectorAll(".heat svg:first-of-type rect")].reduce((n, r) => n + r.width.baseVal.value, 0) >= 7`)
	flooding.Store(true)
	b.sees("#verdict", "1 incident is open")
	b.sees(".incident", "tenant "+markup, "Nothing yet", "heatsink tenant cap")
	b.snap("incident-open")
	b.press(".incident summary")
	b.press(".incident [data-apply]")
	b.press("#agree")
	b.sees("#verdict", "1 incident is contained")
	b.sees(".incident details", "Applied by dashboard") // still unfolded
	if active, _ := api.Active(t.Context()); len(active) != 1 || active[0].Kind != "cap" || active[0].Target != markup {
		t.Fatalf("in force: %v", active)
	}

	b.sees(".incident", "flooded Redis with", "Now", "its cap refuses")
	b.snap("incident-contained")
	b.until(`[...document.querySelectorAll(".heat .number")].every((n) => Number(n.innerText) < 400)`) // what is refused is no load

	t.Log("looking at every view on a phone")
	b.do(chromedp.EmulateViewport(360, 740))
	for _, view := range views() {
		b.visit(view)
		b.snap("phone-" + view)
		if got := b.eval(`[document.documentElement.scrollWidth <= innerWidth, document.querySelectorAll("main img").length]`); got != "true,0" {
			t.Errorf("%s: fits the screen, and images made from text: %s", view, got)
		}
	}
	b.sees("#active", "by dashboard: incident ")
	b.press(".incident [data-undo]")
	b.press("#agree")
	b.sees(".incident", "ended by dashboard")
	wantActive(t, api)

	t.Log("capping the culprit by hand")
	b.visit("tenants")
	b.press(`#top-tenants [aria-label^="Cap <img"]`)
	b.types(`#intervene [name="rate"]`, "10/h")
	b.types(`#intervene [name="actor"]`, "Zoë")
	b.press(`#intervene [value="create"]`)
	b.sees("#top-tenants", "capped at 10/h", "refused", "Undo cap")
	b.visit("overview")
	b.sees(".incident", "by Zoë")
	b.sees("#verdict", "is capped: ", "requests a second are refused")

	t.Log("losing the server, and getting it back")
	stopTraffic()
	b.types(`#briefs a[href="#jobs"]`, "")
	node.Kill()
	b.sees("#connection", "Disconnected from the server", "What you see is from")
	node.Restart()
	b.until(element("#connection") + `.hidden && !` + element("main.stale"))
	if got := b.eval("document.activeElement.hash"); got != "#jobs" {
		t.Errorf("the focus moved to %s", got)
	}
	if outside := b.eval(`performance.getEntriesByType("resource").map((r) => r.name).filter((url) => !url.startsWith(location.origin))`); outside != "" {
		t.Errorf("the page asked for %s", outside)
	}
}

func wantActive(t *testing.T, api *heatsink.Client, want ...string) {
	t.Helper()
	active, err := api.Active(t.Context())
	var got []string
	for _, iv := range active {
		got = append(got, fmt.Sprintf("%s by %s: %s", iv.Kind, iv.Actor, iv.Reason))
	}
	if err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("in force: %q (%v), want %q", got, err, want)
	}
}

// startTraffic runs a quiet tenant, and one that floods on request.
func startTraffic(t *testing.T, node *testenv.Node) (flooding *atomic.Bool, stop func()) {
	flooding = new(atomic.Bool)
	ctx, cancel := context.WithCancel(t.Context())
	var senders sync.WaitGroup
	send := func(tenant string, each func() int) {
		conn := testenv.DialRedis(t, node.Addr)
		senders.Go(func() {
			for n, tick := 0, time.Tick(50*time.Millisecond); ctx.Err() == nil; <-tick {
				var batch [][]string
				for range each() {
					n++
					batch = append(batch, []string{"GET", "t:" + tenant + ":" + strconv.Itoa(n%5000)})
				}
				err := conn.Send(batch...)
				for i := 0; i < len(batch) && err == nil; i++ {
					_, err = conn.Receive()
				}
				if err != nil {
					t.Errorf("tenant %s: %v", tenant, err)
					return
				}
			}
		})
	}
	send("quiet", func() int { return 1 })
	send(markup, func() int { return map[bool]int{true: 100}[flooding.Load()] })
	stop = func() {
		cancel()
		senders.Wait()
	}
	t.Cleanup(stop)
	return flooding, stop
}
