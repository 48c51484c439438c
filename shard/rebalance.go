package shard

import (
	"cmp"
	"fmt"
	"slices"
)

// Rebalance returns a map in which the named shards own even shares of the slots,
// and the map's other shards own none. As few slots change owner as can. It only
// plans: whoever uses the result must first move the keys.
func (m *Map) Rebalance(names ...string) (*Map, error) {
	takers, err := emptyMap(names)
	if err != nil {
		return nil, err
	}
	owned := make([]int, len(m.names))
	for _, owner := range m.owners {
		owned[owner]++
	}
	var order []int
	for _, name := range takers.names {
		index, known := slices.BinarySearch(m.names, name)
		if !known {
			return nil, fmt.Errorf("shard: the map has no shard named %q", name)
		}
		order = append(order, index)
	}
	// The slots that do not divide evenly stay with those that have most.
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(owned[b], owned[a]) })
	room := make([]int, len(m.names))
	for rank, index := range order {
		room[index] = (Slots + len(order) - 1 - rank) / len(order)
	}

	next := *m
	var loose []int
	for slot, owner := range m.owners {
		if room[owner] == 0 {
			loose = append(loose, slot)
		} else {
			room[owner]--
		}
	}
	for index, n := range room {
		for _, slot := range loose[:n] {
			next.owners[slot] = uint16(index)
		}
		loose = loose[n:]
	}
	return &next, nil
}
