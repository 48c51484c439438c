package hll

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// elements returns strings of every length up to 40, with bytes that are not text.
func elements(from, to int) []string {
	var all []string
	for i := from; i < to; i++ {
		all = append(all, fmt.Sprint(i)+strings.Repeat("\xff\x00é", 9)[:i%36])
	}
	return all
}

func sketchOf(elements ...string) *Sketch {
	s := new(Sketch)
	for _, e := range elements {
		s.Add(Hash(e))
	}
	return s
}

func marks(s *Sketch) []Mark { return slices.Collect(s.Marks()) }

func decode(t *testing.T, b []byte) *Sketch {
	t.Helper()
	s, err := Decode(b)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// agree compares a sketch with a key, by Redis's own account of its registers and count.
func agree(t *testing.T, redis *testenv.Redis, key string, s *Sketch) {
	t.Helper()
	if theirs, ours := redis.Do("PFCOUNT", key).Text, fmt.Sprint(s.Count()); theirs != ours {
		t.Errorf("%s: Redis counts %s, and we %s", key, theirs, ours)
	}
	var theirs []Mark
	for i, reply := range redis.Do("PFDEBUG", "GETREG", key).Elems {
		var rank uint8
		if _, _ = fmt.Sscan(reply.Text, &rank); rank > 0 {
			theirs = append(theirs, newMark(i, rank))
		}
	}
	if !slices.Equal(theirs, marks(s)) {
		t.Errorf("%s: the registers differ", key)
	}
}

func TestAgreesWithRedis(t *testing.T) {
	redis := testenv.StartRedis(t)
	for _, n := range []int{0, 1, 100, 1024, 1500, 2500, 50_000} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			ours := sketchOf(elements(0, n)...)
			redis.Do("FLUSHALL")
			redis.Do(append([]string{"PFADD", "theirs"}, elements(0, n)...)...)
			stored, encoded := []byte(redis.Do("GET", "theirs").Text), ours.Encode()
			if sparse := n <= 1500; stored[4] == encodingSparse != sparse || encoded[4] != stored[4] || len(encoded) > len(stored) {
				t.Errorf("Redis has encoding %d in %d bytes, and we %d in %d", stored[4], len(stored), encoded[4], len(encoded))
			}
			agree(t, redis, "theirs", ours)
			agree(t, redis, "theirs", decode(t, stored))
			agree(t, redis, "theirs", decode(t, []byte(redis.Do("GET", "theirs").Text))) // GETREG has made it dense

			redis.Do("MSET", "ours", string(encoded), "merged", string(encoded), "added", string(encoded))
			agree(t, redis, "ours", ours)
			more := elements(n/2, n+300)
			redis.Do(append([]string{"PFADD", "added"}, more...)...)
			redis.Do("SET", "more", string(sketchOf(more...).Encode()))
			redis.Do("PFMERGE", "merged", "more")
			ours.Merge(sketchOf(more...))
			agree(t, redis, "added", ours)
			agree(t, redis, "merged", ours)
		})
	}
	// No set that a test can build has such ranks, or such runs.
	for _, highest := range []uint8{maxSparseRank, maxSparseRank + 1, maxRank} {
		s := new(Sketch)
		for i := range 400 {
			s.Add(newMark(i, uint8(i/7)%highest+1))
		}
		s.Add(newMark(Registers-1, highest))
		redis.Do("SET", "high", string(s.Encode()))
		agree(t, redis, "high", s)
	}
}

// The files are what Redis 7.0.15 stored for user-0, user-1 and so on.
func fixture(t testing.TB, name string) []byte {
	b, err := os.ReadFile("testdata/" + name + ".hll")
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestFixtures(t *testing.T) {
	for name, n := range map[string]int{"sparse": 300, "dense": 100_000} {
		stored, s := fixture(t, name), new(Sketch)
		for i := range n {
			s.Add(Hash(fmt.Sprint("user-", i)))
		}
		if !bytes.Equal(s.Encode(), stored) || !slices.Equal(marks(decode(t, stored)), marks(s)) {
			t.Errorf("the %s sketch differs from its fixture", name)
		}
	}
}

func TestErrorIsAsStated(t *testing.T) {
	var squares, samples float64
	for trial := range 12 {
		s := new(Sketch)
		for i := 1; i <= 60_000; i++ {
			if s.Add(Hash(fmt.Sprint(trial, "/", i))); i%10_000 == 0 {
				squares, samples = squares+math.Pow(float64(s.Count())/float64(i)-1, 2), samples+1
			}
		}
	}
	if rms := math.Sqrt(squares / samples); rms > 0.01 {
		t.Errorf("the standard error is %.2f%%", 100*rms)
	}
}

func TestUnionReportsNoChange(t *testing.T) {
	for _, n := range []int{10, 5000} {
		stored := sketchOf(elements(0, 2*n)...).Encode()
		if union, err := Union(stored, sketchOf(elements(0, n)...)); union != nil || err != nil {
			t.Errorf("a subset of %d changed the sketch, or gave %v", n, err)
		}
		if union, _ := Union(stored, sketchOf(elements(2*n, 3*n)...)); !bytes.Equal(union, sketchOf(elements(0, 3*n)...).Encode()) {
			t.Errorf("the union with %d more is wrong", n)
		}
	}
}

func TestDamageIsRefused(t *testing.T) {
	head := func(encoding byte) string { return string(header(encoding, headerSize)) }
	for stored, want := range map[string]string{
		"HYLL":                                  "no HYLL header",
		"sixteen or more bytes":                 "no HYLL header",
		head(2):                                 "unknown encoding 2",
		head(0) + "x":                           "17 bytes",
		head(0) + strings.Repeat("\xff", 12288): "register of 63",
		head(1):                                 "do not add up",
		head(1) + "\x7f":                        "middle of a run",
		head(1) + "\x7f\xff\x00":                "do not add up",
		head(1) + "\x7f\xfe\x83":                "do not add up",

		// The register past the end is also the one that makes the sketch dense.
		head(1) + strings.Repeat("\x80", maxSparse-1) + "\x7b\xff\x81": "do not add up",
	} {
		if _, err := Decode([]byte(stored)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.24q gave %v, want %q", stored, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(fixture(f, "sparse"))
	f.Add(fixture(f, "dense"))
	f.Add(sketchOf("a").Encode())
	f.Fuzz(func(t *testing.T, b []byte) {
		s, err := Decode(b)
		if err != nil {
			return
		}
		again := decode(t, s.Encode())
		if !slices.Equal(marks(again), marks(s)) || again.Merge(s) || s.Count() < 0 || s.Empty() != (s.Count() == 0) {
			t.Errorf("a sketch that counts %d does not survive encoding", s.Count())
		}
	})
}
