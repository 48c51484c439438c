package tournament

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestMergeIsAStableSort(t *testing.T) {
	type item struct {
		key    string
		stream int
	}
	random := rand.New(rand.NewPCG(1, 1))
	for round := range 400 {
		reverse := round%2 == 1
		order := func(a, b item) int {
			if reverse {
				a.key, b.key = b.key, a.key
			}
			return cmp.Or(cmp.Compare(a.key, b.key), a.stream-b.stream)
		}
		streams := make([][]item, random.IntN(20))
		var want []item
		for i := range streams {
			for range random.IntN(6) { // runs of 0x00 and 0xff, on both sides of the head's length
				run := func() string { return strings.Repeat("\x00\xff"[random.IntN(2):][:1], random.IntN(4)*6) }
				streams[i] = append(streams[i], item{run() + run(), i})
			}
			slices.SortFunc(streams[i], order)
			want = append(want, streams[i]...)
		}
		slices.SortFunc(want, order)

		next := func(i int) (key []byte) {
			if len(streams[i]) > 0 {
				key, streams[i] = append([]byte{}, streams[i][0].key...), streams[i][1:]
			}
			return key
		}
		var firsts [][]byte
		for i := range streams {
			firsts = append(firsts, next(i))
		}
		var got []item
		tree := New(firsts, reverse)
		for i, key := tree.First(); key != nil; i, key = tree.First() {
			got = append(got, item{string(key), i})
			key = next(i)
			tree.Advance(key, HeadOf(key))
		}
		if !slices.Equal(got, want) {
			t.Fatalf("round %d:\n got %v\nwant %v", round, got, want)
		}
	}
}
