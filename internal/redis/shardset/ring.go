package shardset

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/twemproxy"
)

// maxLeftovers is the share of a shard's keys that twemproxy may have left behind, as it does when it ejects a
// server or its pool changes. Another ring misplaces half or more.
const maxLeftovers = 0.4

// adopt returns the placement of shards that twemproxy has filled.
func (s *Set) adopt(ctx context.Context, answers []answer, ring *twemproxy.Ring) (*placement.State, error) {
	layout, err := placement.OnRing(ring)
	if err != nil {
		return nil, errRefused.Of(err)
	}
	found, err := s.sampleAll(ctx, answers, func(db int) bool { return db == s.opts.Database })
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return &placement.State{Layout: layout}, s.checkPoolDatabase(ctx, answers)
	}
	maps.DeleteFunc(found, func(name string, _ [][]byte) bool { return !slices.Contains(ring.Shards(), name) })
	worst := found.worstUnder(layout)
	if worst.misplaced > 2 && found.worstUnder(onOtherProcessor(ring)).misplaced == 0 {
		return nil, refusef("twemproxy has placed keys with bytes over 127 as it does on another processor: %v. "+
			"Say which it runs on, with --twemproxy-arch x86 or arm", worst)
	}
	if worst.share() > maxLeftovers {
		return nil, refusef("this pool is not the one that filled its servers, so their keys would read as missing: "+
			"%v. Give the file that twemproxy runs with. If those keys are leftovers or other programs', "+
			"delete them or list them under redis.foreign_keys", worst)
	}
	if worst.misplaced > 0 {
		s.backend.Notice(fmt.Sprintf("at the first start, %v; twemproxy does not find them either", worst))
	}
	return &placement.State{Layout: layout}, nil
}

// checkPoolDatabase is for shards that have no keys where clients would start.
func (s *Set) checkPoolDatabase(ctx context.Context, answers []answer) error {
	found, err := s.sampleAll(ctx, answers, func(db int) bool { return db > 0 && db == s.opts.PoolDatabase })
	if err != nil || len(found) == 0 {
		return err
	}
	return refusef("the servers have keys in the pool's redis_db, %d, and none in database 0, which twemproxy uses "+
		"along with redis_auth or a Unix socket; say which is meant, with redis.database in a file given to --config",
		s.opts.PoolDatabase)
}

func onOtherProcessor(ring *twemproxy.Ring) *placement.Layout {
	pool := ring.Pool()
	pool.UnsignedChar = !pool.UnsignedChar
	other, _ := twemproxy.NewRing(pool) // It differs in nothing that is checked.
	return &placement.Layout{Ring: other}
}

// checkRing refuses a ring under which twemproxy and the nodes would look for a key in different places.
func checkRing(p *placement.State, ring *twemproxy.Ring) error {
	const afresh = "To follow the file all the same, stop the nodes, delete the key " + placement.SignpostKey +
		" in database 0 of each server, and use a new --data, and a new etcd_prefix if you have etcd"
	switch has := p.Layout.Ring; {
	case ring == nil, ring.Equal(has), has == nil && p.Switches > 0:
		return nil
	case has == nil:
		return refusef("Heatsink has placed these servers' keys by slots, and twemproxy's file would hide them. %s",
			afresh)
	default:
		return refusef("twemproxy's file differs in %s from the pool that has placed the keys, so keys would read as "+
			"missing. To change the servers and lose no key, first run heatsink shard rebalance. %s",
			difference(has.Pool(), ring.Pool()), afresh)
	}
}

func difference(a, b twemproxy.Pool) string {
	switch {
	case a.Hash != b.Hash:
		return "its hash"
	case a.Distribution != b.Distribution:
		return "its distribution"
	case a.Tag != b.Tag:
		return "its hash_tag"
	case a.UnsignedChar != b.UnsignedChar:
		return "its processor, which --twemproxy-arch gives,"
	}
	return "its servers' names or weights"
}
