package backend

import (
	"errors"
	"slices"

	"github.com/heatsink/heatsink/shard"
)

// A Topology says which shard owns each slot. It never changes; Backend.Topology
// returns its successor.
type Topology struct {
	// Epoch rises with each change of owner.
	Epoch uint64
	// Shards is sorted by name.
	Shards []*Shard
	// Replaced is closed when there is a successor.
	Replaced chan struct{}

	owners *[shard.Slots]uint16 // positions in Shards; nil if there is one
}

// Owner returns the shard of a slot.
func (t *Topology) Owner(slot int) *Shard {
	if t.owners == nil {
		return t.Shards[0]
	}
	return t.Shards[t.owners[slot]]
}

// Home returns the shard for state that has no key but must be in one place,
// such as pub/sub channels.
func (t *Topology) Home() *Shard { return t.Owner(0) }

// Any returns a shard for a command that all would answer alike, and avoids
// those in trouble.
func (t *Topology) Any() *Shard {
	for _, s := range t.Shards {
		if !s.suspected.Load() {
			return s
		}
	}
	return t.Shards[0]
}

func (t *Topology) at(addr string) *Shard {
	for _, s := range t.Shards {
		if s.Addr() == addr {
			return s
		}
	}
	return nil
}

var errReplaced = errors.New("the shard is no longer a primary")

// publish makes a topology current if it differs, and closes the shards that it drops.
func (b *Backend) publish(shards []*Shard, owners *[shard.Slots]uint16) {
	next := &Topology{Epoch: 1, Shards: shards, Replaced: make(chan struct{}), owners: owners}
	old := b.topology.Load()
	if old == nil {
		b.topology.Store(next)
		return
	}
	sameShards := slices.Equal(old.Shards, shards)
	if sameShards && (owners == nil || *owners == *old.owners) {
		return
	}
	next.Epoch = old.Epoch + 1
	b.topology.Store(next)
	close(old.Replaced)
	if sameShards {
		return
	}
	var addrs []string
	for _, s := range shards {
		addrs = append(addrs, s.Addr())
	}
	b.log.Info("the primaries changed", "now", addrs)
	for _, s := range old.Shards {
		if !slices.Contains(shards, s) {
			b.retire(s)
		}
	}
}

// retire closes a shard, after letting a live one answer what it was sent: those
// replies are mostly redirects, and cutting them off would turn them into errors.
func (b *Backend) retire(s *Shard) {
	b.spawn(func() {
		if !s.suspected.Load() {
			sleep(s.ctx, b.suspectAfter)
		}
		s.cancel(errReplaced)
	})
}
