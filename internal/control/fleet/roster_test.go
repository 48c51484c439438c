package fleet

import (
	"testing"
	"time"
)

func TestWhoIsMissed(t *testing.T) {
	now := time.Now()
	// dated is the age that a report gives itself, and heard the age that this node has seen.
	node := func(name string, dated, heard time.Duration) Entry[time.Time] {
		return Entry[time.Time]{Report: now.Add(-dated), Age: heard, node: name}
	}
	const s = time.Second
	type entries = []Entry[time.Time]
	for name, c := range map[string]struct {
		others entries
		want   string
	}{
		"alive":               {entries{node("b", s, s/2)}, ""},
		"alive, a slow clock": {entries{node("b", time.Minute, s/2)}, ""},
		"just dead":           {entries{node("b", 2*s, s)}, "node b has stopped reporting"},
		"dead, a fast clock":  {entries{node("b", -time.Minute, 2*s)}, "node b has stopped reporting"},
		"two":                 {entries{node("c", 5*s, 5*s), node("b", 9*s, 9*s)}, "nodes b and c have stopped reporting"},
	} {
		if got := missing(now, c.others); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
