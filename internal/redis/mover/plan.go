package mover

import (
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/placement"
)

// maxPlaced bounds the tenants with a home of their own, which each signpost lists.
const maxPlaced = 1000

// plan returns the change that a request asks for, or refuses it. It does no I/O.
func (m *Mover) plan(from *placement.Layout, req apiv1.MoveRequest) (placement.Change, error) {
	shards := m.backend.Topology().Names()
	if len(shards) == 1 && from.Ring == nil {
		return placement.Change{}, refusef("there is only one shard; add another under redis.shards or " +
			"redis.dedicated, and send each node SIGHUP")
	}
	named := slices.Clone(req.Drain)
	if req.Kind == apiv1.MoveTenant {
		named = append(named, req.To)
	}
	for _, name := range named {
		if !slices.Contains(shards, name) {
			return placement.Change{}, refusef("there is no shard %q; this node has %s",
				name, strings.Join(shards, ", "))
		}
	}

	change := placement.Change{From: from, Tenant: req.Tenant}
	var err error
	switch {
	case req.Kind == apiv1.MoveRebalance && req.Tenant == "" && req.To == "":
		change.To, err = m.rebalanced(from, shards, req.Drain)
	case req.Kind == apiv1.MoveTenant && len(req.Drain) == 0,
		req.Kind == apiv1.MoveSpread && len(req.Drain) == 0 && req.To == placement.Spread:
		change.To, err = m.rehomed(from, req.Tenant, req.To)
	default:
		err = refusef("a move takes a tenant and a shard, a spread takes a tenant, " +
			"and a rebalance takes shards to drain")
	}
	return change, err
}

func (m *Mover) rehomed(from *placement.Layout, tenant, home string) (*placement.Layout, error) {
	if from.Ring != nil {
		return nil, refusef("twemproxy's pool places the keys, and twemproxy would not follow a tenant; " +
			"once it is gone, run heatsink shard rebalance first")
	}
	pattern := m.opts.Pattern
	if len(from.Tenants) > 0 && pattern.String() != from.Pattern.String() {
		return nil, refusef("tenants were moved under the pattern %s, which places them still; set tenants.key to that",
			from.Pattern)
	}
	if err := pattern.Check(tenant); err != nil {
		return nil, refusef("%v", err)
	}
	to := from.WithTenant(pattern, tenant, home)
	was, wasPlaced := from.Tenants[tenant]
	_, placed := to.Tenants[tenant]
	switch same := wasPlaced == placed && was == home; {
	case same && home == placement.Spread:
		return nil, refusef("the keys of tenant %q are spread already", tenant)
	case same:
		return nil, refusef("tenant %q is on shard %s already", tenant, home)
	case len(to.Tenants) > maxPlaced:
		return nil, refusef("%d tenants have been moved, which is the limit", maxPlaced)
	}
	return to, nil
}

func (m *Mover) rebalanced(from *placement.Layout, shards, drain []string) (*placement.Layout, error) {
	for tenant, home := range from.Tenants {
		if slices.Contains(drain, home) {
			return nil, refusef("tenant %q lives on shard %s; move or spread it first", tenant, home)
		}
	}
	takers := slices.DeleteFunc(m.opts.Shards.Takers(), func(name string) bool { return slices.Contains(drain, name) })
	if len(takers) == 0 {
		return nil, refusef("no shard would be left to own the slots")
	}
	slots, err := from.Slots.Reconcile(shards...)
	if err == nil {
		slots, err = slots.Rebalance(takers...)
	}
	if err != nil {
		return nil, refusef("%v", err)
	}
	return from.WithSlots(slots), nil
}
