package backend

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/shard"
)

// A Topology says which shard owns each slot. It never changes; Backend.Topology
// returns its successor.
type Topology struct {
	// Epoch rises with each successor.
	Epoch uint64
	// Shards is sorted by name.
	Shards []*Shard
	// Replaced is closed when there is a successor.
	Replaced chan struct{}

	// Placement is nil unless keys can move between standalone shards.
	Placement *placement.State

	// Lineup counts the times that standalone shards have been added or removed.
	Lineup int
	// ScanOrder is Shards with those that own no keys last. They can come and go while a SCAN walks the others.
	ScanOrder []*Shard

	owners *[shard.Slots]uint16 // positions in Shards; nil if there is one
	layout *placement.Layout    // nil if keys go by their slots alone
	// homes has a position in byHome for each name that a shard has had. Successors keep those,
	// so that what Slot returned stays good.
	homes  map[string]int
	byHome []*Shard
	// wary means that even requests which were routed by it need a second look.
	wary bool
}

// Slot returns what to ask Owner for a key. Past the real slots, each shard has
// one for the keys that are placed on it by name.
func (t *Topology) Slot(key []byte) int {
	if t.layout == nil {
		return shard.Slot(key)
	}
	home, slot := t.layout.Find(key)
	if slot < 0 {
		return shard.Slots + t.homes[home]
	}
	return slot
}

func (t *Topology) index(name string) int {
	return slices.IndexFunc(t.Shards, func(s *Shard) bool { return s.name == name })
}

// Named returns the shard of that name, or nil.
func (t *Topology) Named(name string) *Shard {
	if i := t.index(name); i >= 0 {
		return t.Shards[i]
	}
	return nil
}

// Names returns the shards' names, sorted.
func (t *Topology) Names() (names []string) {
	for _, s := range t.Shards {
		names = append(names, s.name)
	}
	return names
}

// Switches counts the moves that have given keys to other standalone shards.
func (t *Topology) Switches() int {
	if t.Placement == nil {
		return 0
	}
	return t.Placement.Switches
}

// Owner returns the shard of a slot.
func (t *Topology) Owner(slot int) *Shard {
	if t.owners == nil {
		return t.Shards[0]
	}
	if slot >= shard.Slots {
		return t.byHome[slot-shard.Slots]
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

// placed returns the topology of standalone shards that follows old. Keys of a shard that is not
// among them go to another, whose links decline them.
func placed(old *Topology, shards []*Shard, p *placement.State) *Topology {
	t := &Topology{
		Epoch: old.Epoch + 1, Lineup: old.Lineup, Shards: shards, Replaced: make(chan struct{}), Placement: p,
	}
	if !p.Layout.Plain() {
		t.layout = p.Layout
	}
	t.numberHomes(old.homes)
	used := p.Layout.Shards()
	idle := func(s *Shard) bool { return !slices.Contains(used, s.name) }
	t.ScanOrder = slices.DeleteFunc(slices.Clone(shards), idle)
	for _, s := range shards {
		if idle(s) {
			t.ScanOrder = append(t.ScanOrder, s)
		}
	}
	t.wary = p.Phase == placement.Holding || p.Journal || p.Arrival != nil ||
		slices.ContainsFunc(used, func(name string) bool { return t.index(name) < 0 })
	if len(shards) > 1 {
		var positions []uint16
		for _, name := range p.Layout.Slots.Names() {
			positions = append(positions, uint16(max(t.index(name), 0)))
		}
		t.owners = new([shard.Slots]uint16)
		for slot := range t.owners {
			t.owners[slot] = positions[p.Layout.Slots.Index(slot)]
		}
	}
	return t
}

func (t *Topology) numberHomes(old map[string]int) {
	t.homes = map[string]int{}
	maps.Copy(t.homes, old)
	for _, s := range t.Shards {
		if _, known := t.homes[s.name]; !known {
			t.homes[s.name] = len(t.homes)
		}
	}
	t.byHome = make([]*Shard, len(t.homes))
	for name, home := range t.homes {
		t.byHome[home] = t.Shards[max(t.index(name), 0)]
	}
}

// standalone returns the shards that have these URLs, sorted by name. It keeps those that old has by name.
func (b *Backend) standalone(old *Topology, urls map[string]string) (shards []*Shard, _ error) {
	for _, name := range slices.Sorted(maps.Keys(urls)) {
		s := old.Named(name)
		if s == nil {
			e, err := parseURL(urls[name], b.tls)
			if err != nil {
				return nil, fmt.Errorf("shard %s: %w", name, err)
			}
			s = b.newShard(name, e)
		}
		shards = append(shards, s)
	}
	return shards, nil
}

// SetShards adds and removes standalone shards, and moves no key. A shard that stays keeps
// the URL that it had. It needs Options.Node, and at least one shard.
func (b *Backend) SetShards(urls map[string]string) error {
	b.adopting.Lock()
	defer b.adopting.Unlock()
	old := b.Topology()
	shards, err := b.standalone(old, urls)
	if err != nil || slices.Equal(shards, old.Shards) {
		return err
	}
	next := placed(old, shards, old.Placement)
	next.Lineup++
	b.topology.Store(next)
	close(old.Replaced)
	b.retireAbsent(old, next)
	return nil
}

// Adopt routes by a placement from now on, unless the backend has a later one. It needs Options.Node.
func (b *Backend) Adopt(p *placement.State) {
	b.adopting.Lock()
	defer b.adopting.Unlock()
	if p.Revision > b.Topology().Placement.Revision {
		b.route(p)
	}
}

// Doubt has commands with keys refused until Settle, because nothing says where keys live.
// It must come before the backend carries any.
func (b *Backend) Doubt(why string) { b.doubt.Store(&why) }

// Doubted returns what Doubt was told, or "" after Settle.
func (b *Backend) Doubted() string { return *cmp.Or(b.doubt.Load(), new(string)) }

// Settle is Adopt for the placement that a node has found out at its start, which
// also replaces a guess of the same revision.
func (b *Backend) Settle(p *placement.State) {
	b.adopting.Lock()
	defer b.adopting.Unlock()
	old := b.Topology().Placement
	if p.Revision > old.Revision || p.Revision == old.Revision && !p.Layout.Equal(old.Layout) {
		b.route(p)
	}
	b.doubt.Store(nil)
}

// route needs b.adopting.
func (b *Backend) route(p *placement.State) {
	old := b.Topology()
	next := placed(old, old.Shards, p)
	b.topology.Store(next)
	close(old.Replaced)
	for _, s := range next.Shards {
		s.placed(old.Placement, p)
	}
}

var errReplaced = errors.New("the shard is no longer a primary")

// publish makes a topology current if it differs, and closes the shards that it drops.
func (b *Backend) publish(shards []*Shard, owners *[shard.Slots]uint16) {
	next := &Topology{Epoch: 1, Shards: shards, ScanOrder: shards, Replaced: make(chan struct{}), owners: owners}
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
	b.retireAbsent(old, next)
}

func (b *Backend) retireAbsent(old, next *Topology) {
	for _, s := range old.Shards {
		if !slices.Contains(next.Shards, s) {
			b.retire(s)
		}
	}
}

// retire closes a shard, after letting a live one answer what it was sent: those
// replies are mostly redirects, and cutting them off would turn them into errors.
func (b *Backend) retire(s *Shard) {
	b.spawn(func() {
		if !s.Silent() {
			_ = clock.Sleep(s.ctx, b.suspectAfter)
		}
		s.cancel(errReplaced)
	})
}
