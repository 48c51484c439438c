package backend

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A Routed is the Owner of a request that has RoutedBy. The link's writer calls
// it just before it would send the request, if keys may have moved since.
type Routed interface {
	// Belongs reports whether the request may go to its shard under t.
	Belongs(t *Topology) bool
	// Keyless reports whether it may go there wherever keys are.
	Keyless() bool
	// Declined says that the request will not be sent, before the client's next one is asked.
	Declined()
}

// vet takes the requests that must not be sent out of the queue. It needs l.mu,
// and lets go of it to read the signpost.
//
// Deciding here, under the lock that Drain takes, is what makes a pause harmless:
// a request is either judged by the newest topology or waited for.
func (l *Link) vet() failure {
	var declined []slot
	var reply resp.Raw
	t := l.shard.backend.Topology()
	routed := func(s slot) bool { return s.first.RoutedBy != nil }
	for reply == nil && l.checked < l.shard.signpostDue(t) && slices.ContainsFunc(l.out.slots, routed) {
		l.mu.Unlock()
		reply = l.shard.learnSignpost(l.ctx)
		l.mu.Lock()
		if reply == nil {
			l.checked = l.shard.signpostDue(t)
		}
		t = l.shard.backend.Topology()
	}
	doubtful := reply != nil
	for i := range l.out.slots {
		if by := l.out.slots[i].first.RoutedBy; by != nil {
			doubtful = doubtful || by != t || t.wary
		}
	}
	if doubtful {
		l.out.slots = slices.DeleteFunc(l.out.slots, func(s slot) bool {
			if s.admits(t, reply == nil) {
				return false
			}
			declined = append(declined, s)
			return true
		})
		l.pending.Add(-int64(len(declined)))
	}
	for i, s := range slices.Backward(l.out.slots) {
		if r := s.first; r.RoutedBy != nil {
			l.routed = l.written + int64(i) + 1
			if r.Wait > 0 {
				l.cleared = t.Epoch // It is alone on its link.
			}
			break
		}
	}
	l.written += int64(len(l.out.slots))
	if reply != nil || declined == nil {
		return failure{declined, NotSent, Declined, reply}
	}
	return failure{declined, NotSent, Moved, l.shard.errorReply("is handing the key over to another shard", NotSent)}
}

// admits keeps or declines a slot's members together.
func (s *slot) admits(t *Topology, signpostKnown bool) bool {
	ok := true
	s.each(func(r *Request) {
		if owner, routed := r.Owner.(Routed); routed && r.RoutedBy != nil {
			ok = ok && (signpostKnown || owner.Keyless()) && owner.Belongs(t)
		}
	})
	s.each(func(r *Request) {
		if owner, routed := r.Owner.(Routed); routed && !ok {
			owner.Declined()
		}
	})
	return ok
}

// Vouch says that t allows the command which blocks the link, so Drain need not wait for it.
func (l *Link) Vouch(t *Topology) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cleared = max(l.cleared, t.Epoch)
}

// Drain returns once the clients' requests that have been sent to the shard can
// have no further effect, apart from blocked ones that t allows.
func (s *Shard) Drain(ctx context.Context, t *Topology) error {
	owed := map[*Link]int64{}
	for _, l := range s.allLinks() {
		l.mu.Lock()
		owed[l] = l.routed
		l.mu.Unlock()
	}
	for {
		maps.DeleteFunc(owed, func(l *Link, routed int64) bool {
			l.mu.Lock()
			defer l.mu.Unlock()
			if l.failed {
				_, ending := s.links.Load(l)
				return !ending // By then it is buried, if need be.
			}
			answered := l.written - (l.pending.Load() - int64(len(l.out.slots)))
			return answered >= routed || l.wait > 0 && l.cleared >= t.Epoch
		})
		if len(owed) == 0 && !s.Fenced() {
			return nil
		}
		if clock.Sleep(ctx, 200*time.Microsecond) != nil {
			return ctx.Err()
		}
	}
}

// allLinks returns the shard's links that have not ended.
func (s *Shard) allLinks() (all []*Link) {
	for key := range s.links.Range {
		l, _ := key.(*Link)
		all = append(all, l)
	}
	return all
}

// A journal is the moving keys that this node has written on a shard.
type journal struct {
	mu sync.Mutex
	// keys is true for those of a blocked command, which may write at any time.
	keys map[string]bool
}

// NoteWrite tells the mover of a write that t lets through, if it has asked for that.
func (s *Shard) NoteWrite(t *Topology, key []byte, blocks bool) {
	if p := t.Placement; p.Journal && p.Change().Leaves(s.name, key) != "" {
		s.journal.add(string(key), blocks)
	}
}

func (j *journal) add(key string, blocks bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.keys == nil {
		j.keys = map[string]bool{}
	}
	j.keys[key] = j.keys[key] || blocks
}

// TakeWritten returns the keys that have been noted since the last call.
func (s *Shard) TakeWritten() []string {
	j := &s.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	keys := slices.Collect(maps.Keys(j.keys))
	maps.DeleteFunc(j.keys, func(_ string, blocks bool) bool { return !blocks })
	return keys
}

// ReturnWritten undoes TakeWritten.
func (s *Shard) ReturnWritten(keys []string) {
	for _, key := range keys {
		s.journal.add(key, false)
	}
}

// A Cacher is a Listener that may keep what it has read.
type Cacher interface {
	// KeysMoved says that some keys' changes will no longer be reported on the link.
	KeysMoved(protocol int)
}

// placed tells the shard that one placement has followed another.
func (s *Shard) placed(old, next *placement.State) {
	if !next.Journal {
		s.journal.mu.Lock()
		s.journal.keys = nil
		s.journal.mu.Unlock()
	}
	if old.Switches == next.Switches {
		return
	}
	for _, l := range s.allLinks() {
		if to := l.listener.Load(); to != nil {
			if c, ok := (*to).(Cacher); ok {
				c.KeysMoved(int(l.protocol.Load()))
			}
		}
	}
}
