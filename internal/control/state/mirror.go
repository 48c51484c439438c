package state

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
)

// entry is a stored record or, with a nil value, its deletion.
type entry struct {
	key   string
	value []byte
	rev   int64
	ttl   time.Duration // known only to the local engine
	seen  time.Time
}

// mirror is all records, in memory. One engine writes it and anyone reads it.
type mirror struct {
	mu sync.RWMutex
	// Entries are grouped by the first part of their key, so that listing a small table does not walk a large one.
	groups   map[string]map[string]entry
	writes   map[string]int64 // by group
	rev      int64
	advanced chan struct{}            // closed and replaced by each apply
	watchers map[chan struct{}]string // to the prefix watched
}

func newMirror(entries []entry, rev int64) *mirror {
	m := &mirror{
		groups: map[string]map[string]entry{}, writes: map[string]int64{},
		advanced: make(chan struct{}), watchers: map[chan struct{}]string{},
	}
	m.apply(entries, rev)
	return m
}

func groupOf(key string) string {
	group, _, _ := strings.Cut(key, "/")
	return group
}

func (m *mirror) get(key string) (entry, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	e, ok := m.groups[groupOf(key)][key]
	return e, ok
}

// list takes a prefix that is empty or holds a slash.
func (m *mirror) list(prefix string) []entry {
	var found []entry
	m.mu.RLock()
	for name, group := range m.groups {
		if prefix != "" && name != groupOf(prefix) {
			continue
		}
		for key, e := range group {
			if strings.HasPrefix(key, prefix) {
				found = append(found, e)
			}
		}
	}
	m.mu.RUnlock()
	slices.SortFunc(found, func(a, b entry) int { return strings.Compare(a.key, b.key) })
	return found
}

// revision returns how far the mirror is, and a channel that closes when it moves on.
func (m *mirror) revision() (int64, <-chan struct{}) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.rev, m.advanced
}

// holds reports whether the conditions of ops are true of the mirror.
func (m *mirror) holds(ops []Op) bool {
	for _, op := range ops {
		if e, _ := m.get(op.key); op.ifRev != nil && e.rev != *op.ifRev {
			return false
		}
	}
	return true
}

func (m *mirror) apply(changes []entry, rev int64) {
	now := time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range changes {
		group := groupOf(e.key)
		m.writes[group]++
		if m.groups[group] == nil {
			m.groups[group] = map[string]entry{}
		}
		if e.value == nil {
			delete(m.groups[group], e.key)
		} else {
			e.seen = now
			m.groups[group][e.key] = e
		}
		for signal, prefix := range m.watchers {
			if strings.HasPrefix(e.key, prefix) {
				clock.Nudge(signal)
			}
		}
	}
	m.rev = rev
	close(m.advanced)
	m.advanced = make(chan struct{})
}

// changesTo returns the writes that would make the mirror equal to target.
func (m *mirror) changesTo(target map[string]entry) []entry {
	var changes []entry
	for _, e := range m.list("") {
		if _, kept := target[e.key]; !kept {
			changes = append(changes, entry{key: e.key})
		}
	}
	for key, e := range target {
		if old, _ := m.get(key); old.rev != e.rev || !slices.Equal(old.value, e.value) {
			changes = append(changes, e)
		}
	}
	return changes
}

func (m *mirror) watch(ctx context.Context, prefix string) <-chan struct{} {
	signal := make(chan struct{}, 1)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watchers[signal] = prefix
	context.AfterFunc(ctx, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.watchers, signal)
	})
	return signal
}
