package proxy

import (
	"math/rand/v2"
	"strconv"
	"sync"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A SCAN over shards goes through them in turn. Its cursor holds, from the low end:
//
//	10 bits  the shard's position in the topology
//	38 bits  the shard's own cursor; all 54 that are left if keys cannot move
//	 5 bits  a count of switches, which keeps the whole exact as a double
//
// A move takes keys to shards that a scan has passed, so after a switch it starts again.
const (
	scanBits    = 10
	switchShift = 48
	switchMarks = 1 << 5
	// keptShard, in the place of a shard, says that the rest is a ticket for keptCursors.
	keptShard = 1<<scanBits - 1
)

// A scanPlace is where a scan goes on.
type scanPlace struct {
	shard  int
	cursor uint64
}

func scanMark(t *backend.Topology) uint64 { return uint64(t.Switches()%switchMarks) << switchShift }

func (s *session) planScan(r *round, e *errand, st *step) {
	if len(e.Args) < 2 {
		return
	}
	cursor, err := strconv.ParseUint(string(e.Args[1]), 10, 64)
	if r.topology.Switches() > 0 {
		cursor ^= scanMark(r.topology)
		if cursor>>switchShift != 0 {
			cursor = 0
		}
	}
	at, known := scanPlace{int(cursor & keptShard), cursor >> scanBits}, true
	if at.shard == keptShard {
		at, known = s.server.cursors.find(at.cursor)
	}
	switch {
	case !known:
		e.Answer(resp.Errorf("ERR invalid cursor: it has expired, or is from another Heatsink node"))
	case err != nil || at.shard >= len(r.topology.ScanOrder):
		e.Answer(resp.Errorf("ERR invalid cursor"))
	default:
		st.join, st.scanned = joinScan, at.shard
		e.Shard, e.Args[1] = r.topology.ScanOrder[at.shard], strconv.AppendUint(nil, at.cursor, 10)
		e.Encode()
	}
}

func (r *round) emitScan(page resp.Raw, at int) {
	cursor, err := strconv.ParseUint(string(page.At(0).Bytes()), 10, 64)
	if err != nil {
		r.write(resp.Errorf("ERR heatsink: shard %s gave a cursor that is not a 64-bit number",
			r.topology.ScanOrder[at].Name()))
		return
	}
	if cursor == 0 {
		at = (at + 1) % len(r.topology.ScanOrder)
	}
	room := 64 - scanBits
	if r.topology.Placement != nil {
		room = switchShift - scanBits
	}
	if cursor>>room != 0 || at >= keptShard {
		cursor, at = r.session.server.cursors.keep(scanPlace{at, cursor}), keptShard
	}
	cursor = cursor<<scanBits | uint64(at)
	if cursor != 0 {
		cursor |= scanMark(r.topology)
	}
	r.writeHeader('*', 2)
	r.write(resp.AppendBulk(nil, strconv.FormatUint(cursor, 10)))
	r.write(page.At(1))
}

// keptCursors has the latest places that did not fit in a cursor: some hosted
// servers use all 64 bits, and clients can take no more than that.
type keptCursors struct {
	mu     sync.Mutex
	places map[uint64]scanPlace
	last   uint64
}

const (
	maxKeptCursors = 1 << 16
	ticketMask     = 1<<(switchShift-scanBits) - 1
)

func (k *keptCursors) keep(p scanPlace) (ticket uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.places == nil {
		// A random start keeps another node's tickets from passing for ours.
		k.places, k.last = map[uint64]scanPlace{}, rand.Uint64()
	}
	k.last = (k.last + 1) & ticketMask
	k.places[k.last] = p
	delete(k.places, (k.last-maxKeptCursors)&ticketMask)
	return k.last
}

func (k *keptCursors) find(ticket uint64) (scanPlace, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	p, ok := k.places[ticket]
	return p, ok
}
