package spreadid_test

import (
	"bytes"
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heatsink/heatsink/spreadid"
)

func TestDefaultLayoutIsFrozen(t *testing.T) {
	l := spreadid.DefaultLayout()
	got := l.Decode(0b1100_0000<<55 | 86_400_001<<15 | 513<<5 | 17)
	want := spreadid.Parts{Counter: 3, Time: time.Date(2025, 1, 2, 0, 0, 0, 1e6, time.UTC), Machine: 513, Sequence: 17}
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func randomLayout(random *rand.Rand) spreadid.Layout {
	for {
		l := spreadid.DefaultLayout()
		l.CounterBits, l.TimeBits = 1+random.IntN(10), 30+random.IntN(19)
		l.MachineBits, l.SequenceBits = 1+random.IntN(16), random.IntN(8)
		l.MetaBits = 63 - l.CounterBits - l.TimeBits - l.MachineBits - l.SequenceBits
		l.Tick = time.Duration(1+random.IntN(50)) * time.Millisecond
		if l.Validate() == nil {
			return l
		}
	}
}

func TestAnyLayoutDecodesAndFindsItsIDs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		var c clock
		l := randomLayout(random)
		if parsed, err := spreadid.ParseLayout(l.String()); err != nil || parsed != l {
			t.Fatalf("%s parsed as %s, %v", l, parsed, err)
		}
		from := at(random.Int64N(500))
		to := from.Add(time.Duration(1+random.IntN(300)) * time.Millisecond)
		ranges := l.Ranges(from, to)
		g := open(t, &scripted{}, spreadid.Options{Layout: l, Now: c.now})
		for range 20 {
			c.ms.Add(50 + random.Int64N(10))
			meta := uint32(random.Uint64N(1 << l.MetaBits))
			id, err := g.NextWith(t.Context(), meta)
			p := l.Decode(id)
			if age := c.now().Sub(p.Time); err != nil || id < 0 || p.Machine != 1 || p.Meta != meta || age < 0 || age >= l.Tick {
				t.Fatalf("%s: ID %d with meta %d at %s decodes as %+v, %v", l, id, meta, c.now(), p, err)
			}
			found := slices.ContainsFunc(ranges, func(r spreadid.Range) bool { return r.First <= id && id <= r.Last })
			if want := p.Time.Add(l.Tick).After(from) && p.Time.Before(to); found != want {
				t.Fatalf("%s: ID of %s in the ranges of %s to %s: %v", l, p.Time, from, to, found)
			}
		}
	}
}

func TestRangesAtTheEdges(t *testing.T) {
	l := spreadid.DefaultLayout()
	all := l.Ranges(time.Time{}, time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC))
	if len(all) != 256 || all[0].First != 0 || all[255].Last != math.MaxInt64 {
		t.Fatalf("all time gives %v", all)
	}
	if start, stop := all[255].Keys(); bytes.Compare(start, stop) >= 0 {
		t.Errorf("the last range scans from %x to %x", start, stop)
	}
	for _, span := range [][2]time.Time{{at(5), at(5)}, {at(5), at(1)}, {time.Unix(0, 0), l.Epoch}} {
		if got := l.Ranges(span[0], span[1]); got != nil {
			t.Errorf("%v gives %d ranges, want none", span, len(got))
		}
	}
}

func TestSplitsShareOutTheCounter(t *testing.T) {
	l := spreadid.DefaultLayout()
	for regions := 1; regions <= 256; regions++ {
		splits, err := l.Splits(regions)
		if err != nil || len(splits) != regions-1 {
			t.Fatalf("%d regions: %d splits, %v", regions, len(splits), err)
		}
		counts := make([]int, regions)
		for _, r := range l.Ranges(at(0), at(1)) {
			region, _ := slices.BinarySearch(splits, r.First+1)
			counts[region]++
		}
		if slices.Min(counts) == 0 || slices.Max(counts)-slices.Min(counts) > 1 {
			t.Fatalf("%d regions get %v counter values", regions, counts)
		}
	}
	for _, regions := range []int{0, 257} {
		_, err := l.Splits(regions)
		wantError(t, err, "1 to 256 regions")
	}
}

func TestBadLayouts(t *testing.T) {
	for text, want := range map[string]string{
		"meta=8":             "add up to 71 bits",
		"counter=0,meta=8":   "counter must have 1 to 16 bits",
		"tick=1500us":        "whole milliseconds",
		"epoch=yesterday":    "want a date",
		"machine":            "want a number of bits",
		"country=8,machine=": "want counter, time",
	} {
		_, err := spreadid.ParseLayout(text)
		wantError(t, err, want)
	}
}

func TestIDInJSON(t *testing.T) {
	const id = spreadid.ID(738529527931269425)
	if out, err := json.Marshal(id); err != nil || string(out) != `"738529527931269425"` {
		t.Errorf("written as %s, %v", out, err)
	}
	for _, in := range []string{`738529527931269425`, `"738529527931269425"`} {
		var got spreadid.ID
		if err := json.Unmarshal([]byte(in), &got); err != nil || got != id {
			t.Errorf("%s read as %d, %v", in, got, err)
		}
	}
	for _, in := range []string{`7.385295279312694e17`, `-1`, `""`, `true`, `9223372036854775808`} {
		wantError(t, json.Unmarshal([]byte(in), new(spreadid.ID)), "is not an ID")
	}
}

func TestIDAsKey(t *testing.T) {
	if got, err := spreadid.FromKey(spreadid.ID(258).Key()); err != nil || got != 258 {
		t.Errorf("got %d, %v", got, err)
	}
	for _, key := range []string{"", "258", "\x80\x00\x00\x00\x00\x00\x00\x01"} {
		_, err := spreadid.FromKey([]byte(key))
		wantError(t, err, "want 8 bytes")
	}
}

func FuzzParseLayout(f *testing.F) {
	f.Add("machine=5,sequence=2,meta=8,tick=10ms,epoch=2020-02-03")
	f.Fuzz(func(t *testing.T, text string) {
		l, err := spreadid.ParseLayout(text)
		if err != nil {
			return
		}
		if p := l.Decode(math.MaxInt64); p.Machine != 1<<l.MachineBits-1 || !p.Time.After(l.Epoch) {
			t.Errorf("%s: the largest ID decodes as %+v", l, p)
		}
	})
}
