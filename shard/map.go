package shard

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// Map gives each slot to one of its named shards. It never changes once made,
// and is safe for concurrent use. Make one with [NewMap] or [ParseMap].
type Map struct {
	names  []string      // sorted; may include shards that own nothing
	owners [Slots]uint16 // indexes into names
}

// NewMap divides the slots among shards in even ranges. The order of the names
// does not matter.
func NewMap(names ...string) (*Map, error) {
	m, err := emptyMap(names)
	if err != nil {
		return nil, err
	}
	for slot := range m.owners {
		m.owners[slot] = uint16(slot * len(names) / Slots)
	}
	return m, nil
}

// emptyMap checks the names, and leaves the owners for the caller to fill in.
func emptyMap(names []string) (*Map, error) {
	if len(names) == 0 || len(names) > Slots {
		return nil, fmt.Errorf("shard: a map takes 1 to %d shards, not %d", Slots, len(names))
	}
	m := &Map{names: slices.Sorted(slices.Values(names))}
	for i, name := range m.names {
		switch {
		case name == "":
			return nil, errors.New("shard: a shard has no name")
		case !utf8.ValidString(name):
			return nil, fmt.Errorf("shard: the name %q is not UTF-8", name)
		case i > 0 && name == m.names[i-1]:
			return nil, fmt.Errorf("shard: two shards are named %q", name)
		}
	}
	return m, nil
}

// Names returns the shards' names, sorted.
func (m *Map) Names() []string { return slices.Clone(m.names) }

// Index returns the position in [Map.Names] of the shard that owns slot.
func (m *Map) Index(slot int) int { return int(m.owners[slot]) }

// Owner returns the name of the shard that owns slot.
func (m *Map) Owner(slot int) string { return m.names[m.owners[slot]] }

// Owned returns how many slots the named shard owns.
func (m *Map) Owned(name string) int {
	n := 0
	for slot := range m.owners {
		if m.Owner(slot) == name {
			n++
		}
	}
	return n
}

// Equal reports whether both maps give every slot to a shard of the same name.
// Shards that own nothing make no difference.
func (m *Map) Equal(other *Map) bool {
	for slot := range m.owners {
		if m.Owner(slot) != other.Owner(slot) {
			return false
		}
	}
	return true
}

// Reconcile returns a map of exactly the named shards in which every slot keeps
// its owner, so a new shard owns nothing. Leaving out a shard that owns slots
// is an error, because its keys would be lost.
func (m *Map) Reconcile(names ...string) (*Map, error) {
	next, err := emptyMap(names)
	if err != nil {
		return nil, err
	}
	lost := make([]int, len(m.names))
	for slot, owner := range m.owners {
		index, kept := slices.BinarySearch(next.names, m.names[owner])
		if !kept {
			lost[owner]++
		}
		next.owners[slot] = uint16(index)
	}
	for owner, n := range lost {
		if n > 0 {
			const owns = "shard %q owns %d slots, so it cannot be dropped or renamed"
			err = errors.Join(err, fmt.Errorf(owns, m.names[owner], n))
		}
	}
	if err != nil {
		return nil, err
	}
	return next, nil
}
