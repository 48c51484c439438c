package probe

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func at(tick int) time.Time {
	return time.Unix(1e9, 0).Add(time.Duration(tick) * 100 * time.Millisecond)
}

// step is one poll. A head of zero is a primary that cannot be seen.
type step struct{ head, received, applied uint64 }

func poll(l *Lag, tick int, s step, estimate float64) Reading {
	link := Link{Stream: "s", Received: s.received, Applied: s.applied, Estimate: estimate}
	return l.update(at(tick), at(tick), []Link{link}, func(Link) (Head, bool) {
		return Head{Stream: "s", Position: s.head, At: at(tick)}, s.head > 0
	})
}

func TestLag(t *testing.T) {
	for name, tc := range map[string]struct {
		steps    []step
		estimate float64
		want     float64
		atLeast  bool
	}{
		"idle":                           {steps: []step{{5, 5, 5}, {5, 5, 5}}, estimate: 37},
		"first write after idling":       {steps: []step{{5, 5, 5}, {5, 5, 5}, {6, 6, 5}, {6, 6, 5}}, estimate: 38, want: 0.1},
		"stuck receiving":                {steps: []step{{5, 5, 5}, {6, 5, 5}, {7, 5, 5}, {8, 5, 5}}, want: 0.2},
		"stuck applying, no primary":     {steps: []step{{0, 5, 5}, {0, 6, 5}, {0, 7, 5}, {0, 8, 5}}, want: 0.2},
		"behind at the start":            {steps: []step{{9, 9, 1}}, estimate: 7, want: 7},
		"behind, and cannot say how far": {steps: []step{{9, 9, 1}, {9, 9, 2}}, estimate: -1, want: 0.1, atLeast: true},
		"not receiving at the start":     {steps: []step{{9, 1, 1}}, atLeast: true},
		"the primary comes into view":    {steps: []step{{0, 1, 1}, {9, 1, 1}}, atLeast: true},
		"the log is reset":               {steps: []step{{90, 90, 90}, {95, 90, 90}, {3, 3, 3}, {3, 3, 3}}},
	} {
		var l Lag
		var got Reading
		for tick, s := range tc.steps {
			got = poll(&l, tick, s, tc.estimate)
		}
		if math.Abs(got.Value-tc.want) > 1e-9 || got.AtLeast != tc.atLeast {
			t.Errorf("%s: got %+v, want %v with AtLeast %v", name, got, tc.want, tc.atLeast)
		}
	}
}

func TestLagMatchesAFullHistory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var l Lag
		s, heads := step{1, 1, 1}, []uint64{1}
		poll(&l, 0, s, -1)
		for tick := 1; tick < 60; tick++ {
			s.head += rapid.Uint64Range(0, 3).Draw(t, "written")
			s.received = rapid.Uint64Range(s.received, s.head).Draw(t, "received")
			s.applied = rapid.Uint64Range(s.applied, s.received).Draw(t, "applied")
			heads = append(heads, s.head)
			want := 0.0
			for then := tick; heads[then] > s.applied; then-- {
				want = at(tick).Sub(at(then)).Seconds()
			}
			if got := poll(&l, tick, s, -1); got.Value != want || got.AtLeast {
				t.Fatalf("tick %d: got %+v, want %v", tick, got, want)
			}
		}
	})
}

func TestALongTrailIsBoundedAndNeverUnderstates(t *testing.T) {
	var l Lag
	const ticks = 5 * maxMarks
	for tick := range uint64(ticks) {
		poll(&l, int(tick), step{tick + 1, tick + 1, 1}, -1)
	}
	got := poll(&l, ticks, step{ticks, ticks, ticks / 2}, -1)
	if want := float64(ticks/2) / 10; got.Value < want || got.Value > want+5 {
		t.Errorf("lag %v, want just over %v", got.Value, want)
	}
	for _, trail := range l.trails {
		if len(trail.marks) > maxMarks {
			t.Errorf("%d marks", len(trail.marks))
		}
	}
}

func TestGTIDsShowWhatTheCheckpointDoesNot(t *testing.T) {
	var r receipts
	for i, tc := range []struct {
		received            uint64
		retrieved, executed string
		want                uint64
	}{
		{100, "a:5-6", "a:1-5,\nb:1-9", 10},
		{200, "a:5-8:tag:1", "a:1-6:8,\nb:1-9", 100},
		{200, "a:5-8:tag:1", "a:1-8,\nb:1-9", 100},
		{200, "a:5-8:tag:1", "a:1-8:tag:1,\nb:1-9", 200},
		{300, "", "", 10},
	} {
		if got := r.refine(Link{Received: tc.received, Applied: 10}, tc.retrieved, tc.executed); got != tc.want {
			t.Errorf("poll %d: applied %d, want %d", i, got, tc.want)
		}
	}
}

func TestBinlogPositionsSort(t *testing.T) {
	var last uint64
	for _, p := range [][2]string{{"b.1.000009", "4"}, {"b.1.000009", "5000000000"}, {"b.1.999999", "4"}, {"b.1.1000000", "4"}} {
		got, err := binlogPosition(p[0], p[1])
		if err != nil || got <= last {
			t.Errorf("%v gives %d, %v, after %d", p, got, err, last)
		}
		last = got
	}
}

func FuzzReplies(f *testing.F) {
	f.Add("a:1-5:tag:7,\nb:2")
	f.Add(`[{"metric":{"instance":"x"},"value":[1,"NaN"]}]`)
	f.Add(`[1,"2"]`)
	f.Fuzz(func(t *testing.T, text string) {
		if set := parseGTIDs(text); !set.contains(set) {
			t.Errorf("%v does not contain itself", set)
		}
		for _, resultType := range []string{"scalar", "vector"} {
			if value, _, err := worstSeries(resultType, json.RawMessage(text)); err == nil && (math.IsNaN(value) || math.IsInf(value, 0)) {
				t.Errorf("%v passed for a number", value)
			}
		}
	})
}
