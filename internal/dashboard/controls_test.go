package dashboard_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/test/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func enter() chromedp.Action[chromedp.Void] { return chromedp.KeyEvent("\r") }

func clientOf(t *testing.T, node *testenv.Node, token string) *heatsink.Client {
	api, err := heatsink.NewClient(node.URL, heatsink.Options{Token: token, Actor: "sam"})
	must(t, err)
	return api
}

func storeOn(redis *testenv.Redis) testenv.Settings {
	signal := testenv.Settings{"query": "connected_clients", "max": 500}
	return testenv.Settings{"primary": redis.URL(), "signals": testenv.Settings{"clients": signal}}
}

// repeat runs a step twenty times a second, until the test ends.
func repeat(t *testing.T, step func(ctx context.Context)) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for range clock.Ticks(t.Context(), 50*time.Millisecond) {
			step(t.Context())
		}
	})
}

func useControls(t *testing.T, chromium, binary string) {
	const ana, wall = "ana-" + token, "wall-" + token
	redis := testenv.StartRedis(t)
	node := testenv.StartNode(t, binary, testenv.Settings{
		"tokens": testenv.Settings{
			"ana":  testenv.Settings{"token": ana, "role": "operator"},
			"wall": testenv.Settings{"token": wall, "role": "viewer"},
		},
		"redis":   testenv.Shards(redis.URL()),
		"hot":     testenv.Settings{"threshold": "10/s"},
		"tenants": testenv.Settings{"key": "t:<tenant>:*"},
		"stores":  testenv.Settings{"main": storeOn(redis), "other": storeOn(redis)},
	})
	api, conn := clientOf(t, node, ana), testenv.DialRedis(t, node.Addr)
	// With homes, they keep their rows through a second without traffic.
	_, err := api.Assign(t.Context(),
		heatsink.Assignment{Tenant: "acme", Store: new("main")}, heatsink.Assignment{Tenant: "globex", Store: new("main")})
	must(t, err)
	const model = `App\Models\User:1`
	var busiest atomic.Value
	busiest.Store("acme")
	repeat(t, func(context.Context) {
		more := fmt.Sprint("t:", busiest.Load(), ":1")
		for _, key := range []string{model, "t:acme:1", "t:globex:1", more, more} {
			_, _ = conn.Do("MGET", key, key, key, key)
		}
	})
	repeat(t, func(ctx context.Context) {
		for _, store := range []string{"main", "other"} {
			check, _ := http.NewRequestWithContext(ctx, http.MethodGet, node.URL+"/v1/stores/"+store+"/check?app=backfill", nil)
			if reply, err := http.DefaultClient.Do(check); err == nil {
				reply.Body.Close()
			}
		}
	})
	b := openBrowser(t, chromium, node.URL+"/#tenants")
	b.types("#sign-in input", ana+"\r")
	b.sees("#holder", "ana")
	field := func(name string) string { return `#intervene [name="` + name + `"]` }
	preview := func(want string) {
		t.Helper()
		// It is of the last second, in which a loaded machine may have sent nothing.
		testenv.Eventually(t, "the preview", func() error {
			b.press(`#intervene [value="preview"]`)
			b.sees("#preview", "Nothing was changed")
			if got := b.eval(element("#preview") + ".innerText"); !strings.Contains(got, want) {
				return errors.New(got)
			}
			return nil
		})
	}
	create := func(level string, want ...string) {
		t.Helper()
		b.press(`#intervene [value="create"]`)
		b.sees("#outcome"+level, want...)
	}
	intervene := func(kind string) {
		b.press("header [data-intervene]")
		b.eval(element(field("kind")) + `.value = "` + kind + `", ` + element("#intervene form") + `.dispatchEvent(new Event("input"))`)
	}

	t.Log("aiming at a row while the ranking changes, and a notice appears above it")
	const acme, globex = "#tenant-61636d65", "#tenant-676c6f626578"
	b.sees("#top-tenants tbody tr", "acme")
	b.sees(globex)
	place := func() string { return b.eval("Math.round(" + element(globex) + ".getBoundingClientRect().top)") }
	aimed := place()
	y, _ := strconv.ParseFloat(aimed, 64)
	b.do(chromedp.MouseEvent("mouseMoved", 600, y+10))
	busiest.Store("globex")
	b.until(element(globex+" .number") + ".innerText > 1.5 * " + element(acme+" .number") + ".innerText")
	b.press("#pause")
	b.sees("#connection", "Paused")
	if got := place(); got != aimed {
		t.Errorf("the row moved from %s to %s", aimed, got)
	}
	b.press("#pause")
	b.do(chromedp.MouseEvent("mouseMoved", 1, 1))
	b.sees("#top-tenants tbody tr", "globex")

	t.Log("capping a mistyped name, a padded one, and the same again")
	b.press(acme + " [data-intervene]")
	b.types(field("rate"), "1000/s")
	b.fill(field("tenant"), "acmee")
	preview("Nothing matches: no tenant named acmee")
	create(".warn", "In force as", "Nothing matches")
	b.press(acme + " [data-intervene]")
	b.types(field("rate"), "2000/s")
	b.fill(field("tenant"), " acme ")
	create("", "the cap on acme, at 2000/s.")
	b.press(acme + " [data-intervene]")
	b.types(field("rate"), "2952/h")
	b.types(field("for"), "5m")
	preview("ends when undone), which returns when this one expires")
	create("", "at 0.82/s", "It replaces the cap on acme, at 2000/s")
	b.sees(acme, "capped at 0.82/s")
	b.snap("tenants")
	b.press(acme + " [data-undo]")
	b.sees("#confirm", "Undo the cap on acme, at 0.82/s?", "Bring back the cap on acme, at 2000/s")
	b.snap("undo")
	b.types(`#confirm [name="reason"]`, "too low\r")
	b.sees(acme, "capped at 2000/s")

	t.Log("denying an app on one store")
	b.visit("stores")
	b.press(`[aria-label="Deny backfill on other"]`)
	create("", "the denial of backfill/other")
	b.sees(`tr:has([aria-label="Deny backfill on other"])`, "Undo deny")
	if got := b.eval(`document.querySelectorAll("#checkers [data-undo]").length`); got != "1" {
		t.Errorf("%s rows are denied", got)
	}
	b.snap("stores")

	t.Log("excluding a key with backslashes, and pinning under a bypass")
	b.visit("keys")
	row := fmt.Sprintf("#key-%x", model)
	b.sees(row, "cached")
	intervene("exclude")
	b.types(field("key"), model)
	preview("It matches 1 of the busiest keys")
	create("", "the exclusion of "+model)
	b.sees(row, "excluded", "Undo exclude")
	intervene("bypass")
	create(".ok", "the bypass of all keys")
	intervene("pin")
	b.types(field("key"), "t:globex:1")
	preview("The bypass wins")

	t.Log("creating while the node hangs")
	node.Freeze()
	b.press(`#intervene [value="create"]`)
	b.sees("#preview", "did not answer", "You can try again")
	node.Resume()
	create(".warn", "the pin on t:globex:1", "The bypass wins")
	b.snap("keys")
	b.visit("interventions")
	b.snap("interventions")

	t.Log("reading the history as a viewer")
	for i := range 60 {
		_, err := api.Intervene(t.Context(), heatsink.InterventionRequest{Kind: "pin", Target: "k" + strconv.Itoa(i)})
		must(t, err)
	}
	b.press("#sign-out")
	b.types("#sign-in input", wall+"\r")
	b.sees("#holder", "wall, who can only look")
	for _, view := range views() {
		b.visit(view)
		shown := `[...document.querySelectorAll("button")].filter((b) => b.checkVisibility()).map((b) => b.innerText)`
		if got := b.eval(shown); got != "Sign out,Pause" && got != "Sign out,Pause,Filter" {
			t.Errorf("%s offers %s", view, got)
		}
	}
	b.visit("history")
	b.sees("#history", "the pin on k59")
	b.press("#older")
	b.sees("#history", "the cap on acmee", "Newest")
	b.types(`#filters [name="text"]`, "TOO LOW\r")
	b.until(`document.querySelectorAll("#history tbody tr").length === 2`)
	b.sees("#history", "undone: the cap on acme, at 0.82/s", "returned", "ana\ttoo low")
	b.snap("history-filtered")
}
