package dashboard_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/heatsink/heatsink/test/testenv"
)

// A browser is one tab of headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context
}

// openBrowser fails the test if the page throws, or breaks its own security policy.
func openBrowser(t *testing.T, chromium, url string) *browser {
	t.Helper()
	ctx, stopBrowser := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(chromium), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(testenv.Patience),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var console sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		console.Wait()
	})
	if err := chromedp.Do(ctx); err != nil {
		t.Fatal(err)
	}
	messages := chromedp.Console(ctx)
	console.Go(func() {
		for message, err := range messages {
			// Chromium logs each refusal, and each request to a server that is down.
			if err == nil && !strings.HasPrefix(message.Text, "Failed to load resource") && !strings.HasPrefix(message.Text, "[DOM]") {
				t.Errorf("the console says: %s", message.Text)
			}
		}
	})
	b := &browser{t, ctx}
	b.do(chromedp.Navigate(url))
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testenv.Patience)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func (b *browser) eval(expression string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	if err != nil {
		b.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

// until waits for an expression to be true.
func (b *browser) until(expression string) {
	b.t.Helper()
	testenv.Eventually(b.t, expression, func() error {
		if got := b.eval(expression); got != "true" {
			return fmt.Errorf("it is %s, on this page:\n%s", got, b.eval("document.body.innerText"))
		}
		return nil
	})
}

func element(selector string) string {
	return "document.querySelector(" + strconv.Quote(selector) + ")"
}

// sees waits until an element is visible, and shows each of the texts.
func (b *browser) sees(selector string, texts ...string) {
	b.t.Helper()
	expression := element(selector) + "?.checkVisibility()"
	for _, text := range texts {
		expression += " && " + element(selector) + ".innerText.includes(" + strconv.Quote(text) + ")"
	}
	b.until(expression)
}

// press works a button or link by keyboard.
func (b *browser) press(selector string) {
	b.t.Helper()
	b.types(selector, "\r")
}

func (b *browser) types(selector, keys string) {
	b.t.Helper()
	b.until("(" + element(selector) + "?.focus(), document.activeElement === " + element(selector) + ")")
	b.do(chromedp.KeyEvent(keys))
}

func (b *browser) visit(view string) {
	b.t.Helper()
	b.press(`nav a[href="#` + view + `"]`)
	b.until(fmt.Sprintf(`%q === "overview" ? !!%s : %s?.innerText.toLowerCase() === %[1]q`, view, element("#verdict"), element("main h1")))
}

// fill replaces what a field holds.
func (b *browser) fill(selector, text string) {
	b.t.Helper()
	b.until("(" + element(selector) + "?.select(), true)")
	b.types(selector, "\b"+text)
}

// snap saves a picture of the page, if HEATSINK_SCREENSHOTS names a folder.
func (b *browser) snap(name string) {
	b.t.Helper()
	dir := os.Getenv("HEATSINK_SCREENSHOTS")
	if dir == "" {
		return
	}
	picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o600)
	}
	if err != nil {
		b.t.Fatal(err)
	}
}

func views() []string {
	return []string{"keys", "tenants", "stores", "jobs", "incidents", "interventions", "history", "overview"}
}
