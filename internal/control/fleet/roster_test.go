package fleet

import (
	"testing"
	"time"
)

func TestWhoIsMissed(t *testing.T) {
	now := time.Now()
	own := presence{Name: "a", Started: now.Add(-time.Hour), At: now}
	// heard is when this node saw the report, and dated when the report says that it was made.
	node := func(name string, started, dated, heard time.Duration) Entry[presence] {
		return Entry[presence]{Report: presence{name, now.Add(-started), now.Add(-dated)}, Age: heard}
	}
	const s = time.Second
	dead := node("b", time.Hour, 9*s, 9*s)
	for name, c := range map[string]struct {
		others []Entry[presence]
		want   string
	}{
		"alive":               {[]Entry[presence]{node("b", time.Hour, s, s/2)}, ""},
		"alive, a slow clock": {[]Entry[presence]{node("b", time.Hour, time.Minute, s/2)}, ""},
		"just dead":           {[]Entry[presence]{node("b", time.Hour, 2*s, s)}, "node b has stopped reporting"},
		"dead, a fast clock":  {[]Entry[presence]{node("b", time.Hour, -time.Minute, 2*s)}, "node b has stopped reporting"},
		"restarted":           {[]Entry[presence]{dead, node("b", 5*s, 0, 0)}, ""},
		"a namesake lives":    {[]Entry[presence]{dead, node("b", time.Hour, 0, 0)}, "node b has stopped reporting"},
		"two":                 {[]Entry[presence]{node("c", time.Hour, 5*s, 5*s), dead}, "nodes b and c have stopped reporting"},
	} {
		if got := missing(own, c.others); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
