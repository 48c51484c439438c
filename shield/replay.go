package shield

import (
	"encoding/binary"
	"sync"
	"time"
)

// maxSeen bounds each half of a replayGuard at a few megabytes.
const maxSeen = 200_000

// A replayGuard remembers the requests that have been served, for as long as their
// time would be accepted. A busy instance remembers at least the latest maxSeen.
type replayGuard struct {
	mu            sync.Mutex
	latest, older map[uint64]struct{}
	since         time.Time // when latest was begun
}

// admit reports whether a request's signature is new, and remembers it.
func (g *replayGuard) admit(signature []byte, now time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	id := binary.BigEndian.Uint64(signature)
	_, inLatest := g.latest[id]
	_, inOlder := g.older[id]
	if inLatest || inOlder {
		return false
	}
	if len(g.latest) == maxSeen || now.Sub(g.since) > 2*maxSkew {
		g.latest, g.older, g.since = map[uint64]struct{}{}, g.latest, now
	}
	g.latest[id] = struct{}{}
	return true
}
