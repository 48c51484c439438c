package hotkey

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/command"
)

const stripes = 1 << 16

// writesInFlight counts the writes that have been admitted and are not done, by
// the hash of the key. It covers cold keys too, because of this schedule:
//
//	writer: SET k 2 is admitted while k is cold, and is slow on its way
//	reader: k turns hot; GET k returns 1, which is cached
//	writer: gets OK, sends GET k, and is told 1
//
// A writer counts itself and then looks for the key in the table. A view is
// opened for a key in the table, and only if the count is 0. So either the view
// is refused, or the writer finds it and ends it.
type writesInFlight struct {
	stripes  [stripes]atomic.Int32
	sweeping atomic.Int32 // such as FLUSHALL, which name every key
}

func (w *writesInFlight) touch(k *key) bool {
	return w.stripes[k.hash%stripes].Load() > 0 || w.sweeping.Load() > 0
}

func (s *Stage) markWrites(b *call.Batch, n *notes) {
	for _, c := range b.Calls[:b.ReadsFrom] {
		note := &n.calls[c.Index]
		// A call that was taken over comes by again if its handler sends it.
		if c.Fate() != call.Pass {
			continue
		}
		note.sweeping = c.Cmd.Is(command.Sweeping)
		if note.sweeping {
			s.writes.sweeping.Add(1)
		}
		if !c.Cmd.Is(command.Write) {
			continue
		}
		note.stripes.from = int32(len(n.stripes))
		for _, at := range c.Keys {
			stripe := uint16(maphash.Bytes(s.seed, c.Args[at]))
			s.writes.stripes[stripe].Add(1)
			n.stripes = append(n.stripes, stripe)
		}
		note.stripes.to = int32(len(n.stripes))
	}
}

// announceWrites ends the views of the hot keys that the batch writes.
func (s *Stage) announceWrites(b *call.Batch, n *notes) {
	for _, c := range b.Calls[:b.ReadsFrom] {
		note := &n.calls[c.Index]
		if note.sweeping {
			for _, k := range n.table.keys {
				s.announce(k, c, n)
			}
		}
		if note.stripes.from == note.stripes.to {
			continue
		}
		for _, at := range c.Keys {
			if k := n.table.keys[string(c.Args[at])]; k != nil {
				s.announce(k, c, n)
			}
		}
	}
}

func (s *Stage) announce(k *key, c *call.Call, n *notes) {
	k.mu.Lock()
	released := k.announce()
	k.admitWrite(c, n)
	k.mu.Unlock()
	if released != nil {
		// The holds end with calls that are on their way to the same shard, and
		// there will be no new ones while this write is in flight.
		<-released
		c.Batch.Now = time.Now()
	}
}
