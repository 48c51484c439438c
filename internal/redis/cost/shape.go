package cost

import (
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/command"
)

// A page is one shard's noted calls between two audits.
type page struct {
	shapes map[uint64]*shape
	counts map[*command.Info]int // of shapes
}

func newPage() page { return page{map[uint64]*shape{}, map[*command.Info]int{}} }

// A shape is calls that are alike.
type shape struct {
	cmd    *command.Info
	keys   []string
	tenant string
	// watched means that prompt calls were noted too, and not only the large and the late.
	watched bool

	notes              int // each of which may stand for several calls
	sent, saved, bytes int
	// Of the calls that were sent: what their sizes suggest and what they took in all, and the least and most of one.
	sized, took, least, most time.Duration
	senders                  []sender

	// The audit sets the rest.
	proven  bool          // it has been late too often for that to be chance
	logged  int           // calls that are in the slow log
	spent   time.Duration // by Redis, on the calls that were sent
	longest time.Duration // in the slow log
}

// A sender is one client's part in a shape.
type sender struct {
	id         int64
	addr, name string
	calls      int
	most       time.Duration // that one of them took
}

const (
	// maxOversize is how many times longer than its size suggests a call is believed to take, on its timing alone.
	maxOversize = 4
	maxSenders  = 8
)

func (sh *shape) add(s sighting) {
	sh.notes++
	sh.bytes += s.weight * s.bytes
	if s.saved {
		sh.saved += s.weight
	} else {
		sh.sent += s.weight
		sh.sized += time.Duration(s.weight) * min(max(s.took, s.sized), maxOversize*s.sized)
		sh.took += time.Duration(s.weight) * s.took
		sh.least, sh.most = min(sh.least, s.took), max(sh.most, s.took)
	}

	client := s.Batch.Client
	id := client.ID()
	i := slices.IndexFunc(sh.senders, func(known sender) bool { return known.id == id })
	if i < 0 {
		if len(sh.senders) == maxSenders {
			return
		}
		addr, name := client.Who()
		i, sh.senders = len(sh.senders), append(sh.senders, sender{id: id, addr: addr, name: name})
	}
	sh.senders[i].calls += s.weight
	sh.senders[i].most = max(sh.senders[i].most, s.took)
}

// discount takes the network's part out of the calls' times.
func (sh *shape) discount(roundTrip time.Duration) {
	sh.least = max(sh.least-roundTrip, 0)
	sh.took = max(sh.took-time.Duration(sh.sent)*roundTrip, 0)
}

// each is what one call takes Redis.
func (sh *shape) each() time.Duration { return sh.spent / time.Duration(max(sh.sent, 1)) }
