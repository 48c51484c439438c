package hotkey

import (
	"maps"
	"sync"
	"time"
)

// leases is the keys that this node's clients have lately missed.
type leases struct {
	mu      sync.RWMutex
	gaps    map[gapKey]*gap
	holders map[int64]time.Time // client ids, until their leases end
}

type gapKey struct {
	db   int
	name string
}

// A gap is one key, from a miss until it is filled.
type gap struct {
	gapKey
	turn   chan struct{} // holds a token while someone polls
	filled chan struct{}

	// These are guarded by leases.mu.
	lapses   int
	forgetAt time.Time
}

// open returns the gap for a key that was missed, or nil if it gets no lease.
func (ls *leases) open(key gapKey, wait time.Duration) *gap {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	g := ls.gaps[key]
	if g == nil {
		if len(ls.gaps) >= maxGaps {
			return nil
		}
		if ls.gaps == nil {
			ls.gaps, ls.holders = map[gapKey]*gap{}, map[int64]time.Time{}
		}
		g = &gap{gapKey: key, turn: make(chan struct{}, 1), filled: make(chan struct{})}
		ls.gaps[key] = g
	}
	if g.lapses >= maxLapses {
		g.forgetAt = time.Now().Add(absentFor)
		return nil
	}
	g.forgetAt = time.Now().Add((maxLapses + 1) * wait)
	return g
}

// absent counts a lapse if there was one, and reports whether the key is taken not to exist.
func (ls *leases) absent(g *gap, lapsed bool) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if lapsed {
		g.lapses++
		if g.lapses >= maxLapses {
			g.forgetAt = time.Now().Add(absentFor)
		}
	}
	return g.lapses >= maxLapses
}

// fill ends a gap, and reports whether this call was the one to.
func (ls *leases) fill(g *gap) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	select {
	case <-g.filled:
		return false
	default:
	}
	close(g.filled)
	if ls.gaps[g.gapKey] == g {
		delete(ls.gaps, g.gapKey)
	}
	return true
}

func (ls *leases) grant(client int64, wait time.Duration) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.holders[client] = time.Now().Add(wait)
}

func (ls *leases) holds(client int64) bool {
	ls.mu.RLock()
	defer ls.mu.RUnlock()
	return time.Now().Before(ls.holders[client])
}

func (ls *leases) sweep(now time.Time) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	maps.DeleteFunc(ls.gaps, func(_ gapKey, g *gap) bool { return now.After(g.forgetAt) })
	maps.DeleteFunc(ls.holders, func(_ int64, until time.Time) bool { return now.After(until) })
}
