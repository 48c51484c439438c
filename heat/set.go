package heat

import (
	"maps"
	"slices"
)

// Set is the keys that were hot at one moment: the hottest 1,024 at most, none
// longer than 1,024 bytes. It never changes.
type Set struct {
	keys map[string]struct{}
}

// Has reports whether key is in the set. It does not allocate.
func (s *Set) Has(key []byte) bool {
	_, ok := s.keys[string(key)]
	return ok
}

// Len returns the number of keys.
func (s *Set) Len() int { return len(s.keys) }

// Keys returns the keys, sorted.
func (s *Set) Keys() []string { return slices.Sorted(maps.Keys(s.keys)) }
