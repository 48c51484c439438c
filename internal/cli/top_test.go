package cli

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/heatsink/heatsink"
)

func sampleTop() heatsink.Top {
	viral := heatsink.Load{Requests: 50_000, Reads: 50_000, Bytes: 3_200_000, Saved: 49_950}
	return heatsink.Top{
		Total: heatsink.Load{Requests: 60_000, Saved: 49_950},
		Skew:  1.01,
		Nodes: []heatsink.Node{
			{Name: "web-1", Mode: "protect", Clients: 12, SavedTotal: 1_500_000, Load: viral, Notices: []string{"on both", "\x1b[31mon one"}},
			{Name: "web-2", Mode: "protect", Clients: 3, Load: heatsink.Load{Requests: 10_000}, Notices: []string{"on both"}},
		},
		Shards: []heatsink.ShardLoad{
			{Name: "a", Load: heatsink.Load{Requests: 55_000, Saved: 49_950}},
			{Name: "b", Load: heatsink.Load{Requests: 5000}},
		},
		Keys: []heatsink.KeyLoad{
			{Key: "link:viral", Shard: "a", Hot: true, Actions: []string{"cached"}, Load: viral},
			{Key: "日本\x1b[2J", Truncated: true, Shard: "b", Load: heatsink.Load{Writes: 7}},
		},
	}
}

func TestTopPage(t *testing.T) {
	page := topPage{top: sampleTop(), width: math.MaxInt}
	const want = `protect   60.0k requests/s   50.0k/s saved (83%), 1.5M in all   skew 1.0
! on both
! web-1: \x1b[31mon one

NODE   MODE     CLIENTS  REQ/S  SAVED/S
web-1  protect       12  50.0k    50.0k
web-2  protect        3  10.0k        0

SHARD  REQ/S  TO REDIS/S  █ to Redis  ░ saved
a      55.0k        5050  ████░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░
b       5000        5000  ████

READS/S  WRITES/S  BYTES/S  SAVED/S  SHARD  ACTION  KEY
  50.0k         0     3.2M    50.0k  a      cached  link:viral
      0         7        0        0  b      -       日本\x1b[2J…`
	if got := page.plain(); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestTopScreen(t *testing.T) {
	top := sampleTop()
	for i := range 98 {
		top.Keys = append(top.Keys, heatsink.KeyLoad{Key: fmt.Sprint("key:", i, ":", strings.Repeat("長", 60))})
		top.Shards = append(top.Shards, heatsink.ShardLoad{Name: fmt.Sprint("idle", i)})
	}
	screen := &topScreen{top: top, opts: heatsink.TopOptions{Sort: "requests"}}
	for _, size := range []tea.WindowSizeMsg{{Width: 1, Height: 1}, {Width: 30, Height: 8}, {Width: 200, Height: 70}, {Width: 80, Height: 24}} {
		screen.Update(size)
		lines := strings.Split(screen.View().Content, "\n")
		for _, line := range lines {
			if len(lines) != size.Height || ansi.StringWidth(line) > size.Width {
				t.Fatalf("at %v: %d lines, one being %q", size, len(lines), line)
			}
		}
	}
	after := func(msg tea.Msg, shown, hidden string) {
		t.Helper()
		screen.Update(msg)
		if view := screen.View().Content; !strings.Contains(view, shown) || strings.Contains(view, hidden) {
			t.Errorf("after %.40v, want %q and no %q:\n%s", fmt.Sprint(msg), shown, hidden, view)
		}
	}
	after(tea.KeyPressMsg{Code: tea.KeyEnd}, "key:97:", "link:viral")
	after(tea.KeyPressMsg{Code: 's', Text: "s"}, "sort: reads", "key:97:")
	after(errors.New("connection refused"), "DISCONNECTED", "No key")
	after(top, "link:viral", "DISCONNECTED")
	after(tea.KeyPressMsg{Code: tea.KeySpace}, "PAUSED", "No key")
	after(heatsink.Top{}, "link:viral", "No key")
	if _, cmd := screen.Update(tea.KeyPressMsg{Code: 'q', Text: "q"}); cmd == nil || cmd() != tea.Quit() {
		t.Error("q does not quit")
	}
}
