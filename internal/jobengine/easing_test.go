package jobengine

import (
	"testing"
	"time"
)

func TestEachLaneIsEasedByItsOwnLength(t *testing.T) {
	e, now := &easing{fills: map[string]fill{}}, time.Now()
	e.room(now, "long", 1000, false)
	if room := e.room(now, "empty", 0, false); room != minWindow {
		t.Errorf("an empty lane beside a long one starts with %d jobs, and not %d", room, minWindow)
	}
	e.record(now, "empty", 0, minWindow)
	if room := e.room(now, "long", 900, false); room != 50 {
		t.Errorf("a lane that has shrunk by 100 takes %d jobs, and not 50", room)
	}
	if room := e.room(now, "other", 0, true); room != 0 {
		t.Errorf("under strain, a lane takes %d jobs just after another has", room)
	}
}
