package shard_test

import (
	"math/rand/v2"
	"testing"

	"github.com/heatsink/heatsink/shard"
)

func TestRebalanceIsEvenAndMovesFewSlots(t *testing.T) {
	names := []string{"a", "b", "c", "d", "e", "f", "g"}
	m, err := shard.NewMap(names...)
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 20 {
		random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		takers := names[:1+random.IntN(len(names))]
		next, err := m.Rebalance(takers...)
		if err != nil {
			t.Fatal(err)
		}
		owned, gained, moved := 0, 0, 0
		for _, name := range takers {
			if extra := next.Owned(name) - shard.Slots/len(takers); extra < 0 || extra > 1 {
				t.Fatalf("%s, one of %d, owns %d slots", name, len(takers), next.Owned(name))
			}
			owned, gained = owned+next.Owned(name), gained+max(0, next.Owned(name)-m.Owned(name))
		}
		for slot := range shard.Slots {
			if m.Owner(slot) != next.Owner(slot) {
				moved++
			}
		}
		if owned != shard.Slots || moved != gained {
			t.Fatalf("%v own %d slots; %d moved where %d had to", takers, owned, moved, gained)
		}
		m = next
	}
	for _, takers := range [][]string{nil, {"a", "unknown"}} {
		if _, err := m.Rebalance(takers...); err == nil {
			t.Errorf("rebalancing over %q succeeded", takers)
		}
	}
}
