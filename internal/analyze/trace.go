package analyze

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
)

const (
	// sampleSize and longestName bound the memory that a trace takes.
	sampleSize  = 1 << 19
	longestName = 200
)

// A Trace is a log's requests, or an even sample of them, in order of time.
type Trace struct {
	requests []request
	keys     []string // distinct, sorted as a store would
	owners   []string // distinct values of the tenant or client column

	format  string
	columns Columns
	total   int64
	timed   bool
	// ownerKind is "tenant" if the log or the user named the tenants, "client"
	// if the log has only its callers, and otherwise empty.
	ownerKind string
	notes     []string
	weighing  weighing
}

type request struct {
	at         int64 // nanoseconds
	line       int
	key, owner int32 // indexes in keys and owners; owner is -1 if there is none
	access     access
}

type access uint8

const (
	unknown access = iota
	read
	write
)

// An entry is a request as a log gives it.
type entry struct {
	request
	keyName, ownerName string
}

// A sampler keeps each entry with the same chance, which it halves whenever it is full.
type sampler struct {
	size     int
	entries  []entry
	seen     int64
	halvings int
	random   *rand.Rand // seeded, so that a log always gets the same report
}

func (s *sampler) add(e entry) {
	s.seen++
	if s.random.Uint64()&(1<<s.halvings-1) != 0 {
		return
	}
	e.keyName, e.ownerName = keep(e.keyName), keep(e.ownerName)
	s.entries = append(s.entries, e)
	if len(s.entries) == s.size {
		s.entries = slices.DeleteFunc(s.entries, func(entry) bool { return s.random.IntN(2) == 0 })
		s.halvings++
	}
}

// keep copies a name out of its line. A long one is cut, and kept distinct by its hash.
func keep(name string) string {
	if len(name) > longestName {
		return fmt.Sprintf("%s...%x", name[:longestName], xxhash.Sum64String(name))
	}
	return strings.Clone(name)
}

// fill gives t the sample, with names turned into indexes.
func (s *sampler) fill(t *Trace) {
	var keyIndex, ownerIndex map[string]int32
	t.keys, keyIndex = s.distinct(func(e entry) string { return e.keyName })
	t.owners, ownerIndex = s.distinct(func(e entry) string { return e.ownerName })
	t.total, t.requests = s.seen, make([]request, len(s.entries))
	for i, e := range s.entries {
		e.key, e.owner = keyIndex[e.keyName], -1
		if e.ownerName != "" {
			e.owner = ownerIndex[e.ownerName]
		}
		t.requests[i] = e.request
	}
	t.timed = t.timed && len(t.requests) > 0
	if t.timed {
		slices.SortStableFunc(t.requests, func(a, b request) int { return cmp.Compare(a.at, b.at) })
		t.timed = t.span() > 0
	}
}

func (s *sampler) distinct(name func(entry) string) ([]string, map[string]int32) {
	index := map[string]int32{}
	for _, e := range s.entries {
		index[name(e)] = 0
	}
	names := slices.Sorted(maps.Keys(index))
	for i, name := range names {
		index[name] = int32(i)
	}
	return names, index
}

func (t *Trace) keyText(key int32) string { return apiv1.EscapeKey(t.keys[key]) }

// A tally is how many requests a key or a tenant got.
type tally struct {
	id    int32
	count int
}

// rank counts requests by id, busiest first. A negative id is not counted.
func rank(requests []request, id func(request) int32) []tally {
	counts := map[int32]int{}
	for _, r := range requests {
		if i := id(r); i >= 0 {
			counts[i]++
		}
	}
	ranked := make([]tally, 0, len(counts))
	for id, count := range counts {
		ranked = append(ranked, tally{id, count})
	}
	slices.SortFunc(ranked, func(a, b tally) int { return cmp.Or(b.count-a.count, int(a.id-b.id)) })
	return ranked
}

func topKeys(requests []request, n int) []tally {
	ranked := rank(requests, func(r request) int32 { return r.key })
	return ranked[:min(n, len(ranked))]
}
