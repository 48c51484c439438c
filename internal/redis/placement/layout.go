// Package placement says which standalone shard owns each key, and how far a
// move of keys has come. It does no I/O.
package placement

import (
	"bytes"
	"maps"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/tenantkey"
	"github.com/heatsink/heatsink/internal/redis/twemproxy"
	"github.com/heatsink/heatsink/shard"
)

// Spread is the home of a tenant whose keys go by what follows its name.
const Spread = ""

// A Layout gives every key a shard. It never changes once it is in use.
type Layout struct {
	Slots *shard.Map
	// Ring, if set, places every key. Slots then only names the ring's shards, and there are no Tenants.
	Ring *twemproxy.Ring
	// Tag is an earlier ring's, unless that was {}. Keys that it kept together stay together.
	Tag twemproxy.Tag
	// Tenants has the homes of the tenants that were moved: a shard, or Spread.
	Tenants map[string]string
	// Pattern finds those tenants. It is kept with them, so that editing the
	// configuration cannot send their keys elsewhere.
	Pattern tenantkey.Pattern
}

// OnRing returns the layout that twemproxy gives its servers.
func OnRing(ring *twemproxy.Ring) (*Layout, error) {
	slots, err := shard.NewMap(ring.Shards()...)
	return &Layout{Slots: slots, Ring: ring}, err
}

// Plain reports whether every key goes by its slot in Redis Cluster.
func (l *Layout) Plain() bool { return l.Ring == nil && l.Tag == "" && len(l.Tenants) == 0 }

// Find returns either the key's shard, or the slot that places the key. It does not allocate.
func (l *Layout) Find(key []byte) (home string, slot int) {
	if l.Ring != nil {
		return l.Ring.Owner(key), -1
	}
	if len(l.Tenants) > 0 {
		tenant, rest := l.Pattern.Split(key)
		switch home, placed := l.Tenants[string(tenant)]; {
		case !placed:
		case home != Spread:
			return home, -1
		case l.opensTag(key[:len(key)-len(rest)]):
			key = rest // Without a tag in front, the whole key spreads as well, and need not move.
		}
	}
	return "", shard.Slot(l.Tag.Of(key))
}

func (l *Layout) opensTag(prefix []byte) bool {
	return bytes.IndexByte(prefix, '{') >= 0 || l.Tag != "" && bytes.IndexByte(prefix, l.Tag[0]) >= 0
}

// Owner returns the name of the key's shard.
func (l *Layout) Owner(key []byte) string {
	home, slot := l.Find(key)
	if slot < 0 {
		return home
	}
	return l.Slots.Owner(slot)
}

// WithTenant returns a layout in which a tenant has a new home. The pattern must
// be the layout's, unless that has no tenants.
func (l *Layout) WithTenant(pattern tenantkey.Pattern, tenant, home string) *Layout {
	next := &Layout{Slots: l.Slots, Tag: l.Tag, Pattern: pattern, Tenants: map[string]string{}}
	maps.Copy(next.Tenants, l.Tenants)
	next.Tenants[tenant] = home
	if home == Spread && !l.opensTag([]byte(pattern.Prefix(tenant))) {
		delete(next.Tenants, tenant) // That is where its keys go by themselves.
	}
	return next
}

// WithSlots returns a layout with another slot map, and no ring.
func (l *Layout) WithSlots(slots *shard.Map) *Layout {
	next := &Layout{Slots: slots, Tag: l.Tag, Pattern: l.Pattern, Tenants: l.Tenants}
	if l.Ring != nil && l.Ring.Pool().Tag != "{}" {
		next.Tag = l.Ring.Pool().Tag
	}
	return next
}

// Equal reports whether both layouts give every key the same shard.
func (l *Layout) Equal(other *Layout) bool {
	return l.Slots.Equal(other.Slots) && l.Ring.Equal(other.Ring) && l.Tag == other.Tag &&
		maps.Equal(l.Tenants, other.Tenants)
}

// Shards returns the names of the shards that may own a key, sorted.
func (l *Layout) Shards() []string {
	names := l.slotOwners()
	for _, home := range l.Tenants {
		if home != Spread {
			names = append(names, home)
		}
	}
	return set(names)
}

func (l *Layout) slotOwners() []string {
	names := l.Slots.Names()
	owns := make([]bool, len(names))
	for slot := range shard.Slots {
		owns[l.Slots.Index(slot)] = true
	}
	var owners []string
	for i, name := range names {
		if owns[i] {
			owners = append(owners, name)
		}
	}
	return owners
}

// homes returns the shards that may own a key of the tenant that has this prefix.
func (l *Layout) homes(tenant string, prefix []byte) []string {
	home, placed := l.Tenants[tenant]
	_, tag, _ := bytes.Cut(prefix, []byte("{"))
	switch {
	case placed && home != Spread:
		return []string{home}
	case !placed && l.Tag == "" && bytes.IndexByte(tag, '}') > 0:
		return []string{l.Slots.Owner(shard.Slot(prefix))}
	}
	return l.slotOwners()
}

// A Change is a move of keys from one layout to another. The two differ in one
// tenant's home, or in their slot maps, or in that only one has a ring.
type Change struct {
	From, To *Layout
	Tenant   string // empty if it is the slot maps
}

// Reverse returns the change that undoes c.
func (c Change) Reverse() Change { return Change{From: c.To, To: c.From, Tenant: c.Tenant} }

// Leaves returns the shard that a key on the given one must go to, or "" if the
// key stays or does not belong there.
func (c Change) Leaves(from string, key []byte) (to string) {
	if c.From.Owner(key) != from || IsSignpostKey(key) {
		return ""
	}
	to = c.To.Owner(key)
	if to == from {
		return ""
	}
	return to
}

// pattern is that of a layout which has the tenant. The other may have an older one, or none.
func (c Change) pattern() tenantkey.Pattern {
	if _, placed := c.To.Tenants[c.Tenant]; placed {
		return c.To.Pattern
	}
	return c.From.Pattern
}

// Prefix returns what all keys that move start with.
func (c Change) Prefix() string {
	if c.Tenant == "" {
		return ""
	}
	return c.pattern().Prefix(c.Tenant)
}

// Glob returns a pattern for SCAN that matches all keys that move.
func (c Change) Glob() string {
	if c.Tenant == "" {
		return "*"
	}
	return c.pattern().Glob(c.Tenant)
}

// crossesRing reports whether keys go from a ring to slots, or back. Any key may then go anywhere.
func (c Change) crossesRing() bool { return (c.From.Ring == nil) != (c.To.Ring == nil) }

// Sources returns the shards that keys may leave, sorted.
func (c Change) Sources() []string {
	if c.crossesRing() {
		return c.From.Shards()
	}
	var names []string
	if c.Tenant == "" {
		for slot := range shard.Slots {
			if from := c.From.Slots.Owner(slot); from != c.To.Slots.Owner(slot) && !slices.Contains(names, from) {
				names = append(names, from)
			}
		}
		return set(names)
	}
	prefix := []byte(c.Prefix())
	names, to := c.From.homes(c.Tenant, prefix), c.To.homes(c.Tenant, prefix)
	if len(to) == 1 {
		return slices.DeleteFunc(names, func(name string) bool { return name == to[0] })
	}
	return names
}

// Targets returns the shards that keys may go to, sorted.
func (c Change) Targets() []string { return c.Reverse().Sources() }

// Shards returns the sources and the targets, sorted.
func (c Change) Shards() []string { return set(append(c.Sources(), c.Targets()...)) }

// Slots counts the slots that change owner.
func (c Change) Slots() (n int) {
	if c.crossesRing() {
		return shard.Slots
	}
	for slot := range shard.Slots {
		if c.From.Slots.Owner(slot) != c.To.Slots.Owner(slot) {
			n++
		}
	}
	return n
}

func set(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
