package extsort

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// The smallest memory makes enough runs to be merged in levels, and the largest makes one.
func TestSorterAgreesWithAMap(t *testing.T) {
	for _, memory := range []int{4 << 10, 256 << 10, 64 << 20} {
		random := rand.New(rand.NewPCG(1, uint64(memory)))
		key := func() string { // long shared prefixes, and zeros where padding would be
			k := strings.Repeat("\x00", random.IntN(3)*7)
			for range 1 + random.IntN(6) {
				k += "\x00\x01\xff"[random.IntN(3):][:1]
			}
			return k
		}
		s := New(t.TempDir(), memory)
		defer s.Close()
		want := map[string][]engine.Cell{}
		for i := range 15_000 {
			k, cells := key(), []engine.Cell{{Column: fmt.Sprint(random.IntN(3)), Value: fmt.Append(nil, i)}}
			want[k] = engine.Normalize(append(want[k], cells...))
			if err := s.Add(t.Context(), []byte(k), engine.AppendCells(nil, cells)); err != nil {
				t.Fatal(err)
			}
		}
		if err := s.Finish(t.Context()); err != nil || len(s.runs) > fanIn {
			t.Fatalf("%d runs: %v", len(s.runs), err)
		}
		for _, bounds := range [][2]string{{}, {key(), ""}, {"", key()}, {"\x00\x01", "\x01\x00"}} {
			keys := slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(k string) bool { return k < bounds[0] || bounds[1] != "" && k >= bounds[1] })
			err := s.Each(t.Context(), []byte(bounds[0]), []byte(bounds[1]), func(key, cells []byte) error {
				if len(keys) == 0 || string(key) != keys[0] || !bytes.Equal(cells, engine.AppendCells(nil, want[keys[0]])) {
					return fmt.Errorf("got %q with %q", key, cells)
				}
				keys = keys[1:]
				return nil
			})
			if err != nil || len(keys) > 0 {
				t.Fatalf("memory %d, bounds %q: %v, with %d keys to come", memory, bounds, err, len(keys))
			}
		}
	}
}
