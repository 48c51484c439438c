package shard

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

const formatVersion = 1

// storedMap is a Map as JSON: for each shard, its slots as [first, last] ranges.
type storedMap struct {
	Version int                `json:"version"`
	Shards  map[string][][]int `json:"shards"`
}

// MarshalJSON returns the map's stored form, which [ParseMap] reads. The same
// shards and owners always give the same bytes.
func (m *Map) MarshalJSON() ([]byte, error) {
	stored := storedMap{Version: formatVersion, Shards: map[string][][]int{}}
	for _, name := range m.names {
		stored.Shards[name] = [][]int{}
	}
	first := 0
	for slot := range Slots {
		if slot == Slots-1 || m.owners[slot+1] != m.owners[slot] {
			name := m.Owner(slot)
			stored.Shards[name] = append(stored.Shards[name], []int{first, slot})
			first = slot + 1
		}
	}
	return json.Marshal(stored)
}

// ParseMap reads what [Map.MarshalJSON] wrote. It refuses a map from a later
// version, and one in which a slot has no owner or two.
func ParseMap(data []byte) (*Map, error) {
	var stored storedMap
	err := json.Unmarshal(data, &stored)
	switch {
	case stored.Version > formatVersion: // first, since a later format need not fit ours
		return nil, fmt.Errorf("shard: the slot map has version %d, and this program reads up to %d; upgrade it",
			stored.Version, formatVersion)
	case err != nil:
		return nil, fmt.Errorf("shard: reading the slot map: %w", err)
	case stored.Version < 1:
		return nil, errors.New("shard: the slot map has no version")
	}
	m, err := emptyMap(slices.Collect(maps.Keys(stored.Shards)))
	if err != nil {
		return nil, err
	}
	owned := make([]bool, Slots)
	for index, name := range m.names {
		for _, r := range stored.Shards[name] {
			if len(r) != 2 || r[0] < 0 || r[0] > r[1] || r[1] >= Slots {
				return nil, fmt.Errorf("shard: the slot map gives %q the invalid range %v", name, r)
			}
			for slot := r[0]; slot <= r[1]; slot++ {
				if owned[slot] {
					return nil, fmt.Errorf("shard: the slot map gives slot %d to both %q and %q",
						slot, m.Owner(slot), name)
				}
				owned[slot], m.owners[slot] = true, uint16(index)
			}
		}
	}
	if slot := slices.Index(owned, false); slot >= 0 {
		return nil, fmt.Errorf("shard: the slot map gives slot %d to no shard", slot)
	}
	return m, nil
}
