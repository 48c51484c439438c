package shardset

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/shard"
)

const (
	// pageKeys is how many keys Redis looks at for one SCAN, and how many make a sample of a database.
	pageKeys = 1000
	// samplePages bounds the search for them among foreign keys.
	samplePages = 20
)

// infer returns the placement of shards that nothing has recorded.
func (s *Set) infer(ctx context.Context, answers []answer) (*placement.State, error) {
	for _, a := range answers {
		if a.silent && slices.Contains(s.Takers(), a.shard.Name()) {
			return nil, fmt.Errorf("shard %s does not answer", a.shard.Name())
		}
	}
	if ring := s.lineup.Load().Ring; ring != nil {
		return s.adopt(ctx, answers, ring)
	}
	layout, err := evenly(s.Takers())
	if err != nil || len(answers) == 1 {
		return &placement.State{Layout: layout}, err
	}
	found, err := s.sampleAll(ctx, answers, anyDatabase)
	if err != nil {
		return nil, err
	}
	worst := found.worstUnder(layout)
	if worst.misplaced > 0 {
		// The empty shards may have been added since the others were filled.
		narrow, err := evenly(slices.Collect(maps.Keys(found)))
		if err != nil {
			return nil, err
		}
		if other := found.worstUnder(narrow); other.share() < worst.share() && other.tolerable() {
			layout, worst = narrow, other
		}
	}
	if !worst.tolerable() {
		return nil, refusef("another scheme has filled these shards, so their keys would read as missing: %v. "+
			"If it is twemproxy's, give its file with --twemproxy-config. Otherwise start on empty shards, and "+
			"copy the keys in through Heatsink. If other programs keep those keys there for themselves, "+
			"list them under redis.foreign_keys", worst)
	}
	if worst.misplaced > 0 {
		s.backend.Notice(fmt.Sprintf("at the first start, %v", worst))
	}
	return &placement.State{Layout: layout}, nil
}

func evenly(names []string) (*placement.Layout, error) {
	slots, err := shard.NewMap(names...)
	if err != nil {
		return nil, errRefused.Of(err)
	}
	return &placement.Layout{Slots: slots}, nil
}

// samples has some keys of each shard that holds any.
type samples map[string][][]byte

func anyDatabase(int) bool { return true }

func (s *Set) sampleAll(ctx context.Context, answers []answer, wanted func(db int) bool) (samples, error) {
	found := samples{}
	for _, a := range answers {
		if a.silent {
			continue
		}
		keys, err := s.sample(ctx, a.shard, wanted)
		switch {
		case isForbidden(err):
			s.backend.Notice("Redis forbids SCAN, so nothing has checked that the shards' keys are where " +
				"Heatsink looks for them")
		case err != nil:
			return nil, err
		case len(keys) > 0:
			found[a.shard.Name()] = keys
		}
	}
	return found, nil
}

// sample takes the first keys of a scan, which come in the order of a hash that is Redis's own.
func (s *Set) sample(ctx context.Context, sh *backend.Shard, wanted func(db int) bool) ([][]byte, error) {
	dbs, err := s.databases(ctx, sh)
	var all [][]byte
	for _, db := range dbs {
		if !wanted(db) {
			continue
		}
		enough, cursor := len(all)+pageKeys, "0"
		for range samplePages {
			keys, next, err := s.page(ctx, sh, db, cursor)
			if err != nil {
				return nil, err
			}
			all, cursor = append(all, keys...), next
			if cursor == "0" || len(all) >= enough {
				break
			}
		}
	}
	return all, err
}

// databases returns those that have keys, or the first if Redis will not say.
func (s *Set) databases(ctx context.Context, sh *backend.Shard) ([]int, error) {
	ctx, cancel := context.WithTimeout(ctx, s.backend.Patience())
	defer cancel()
	about, err := client.OnShard(sh, 0).Info(ctx, "keyspace")
	refusal, answered := errors.AsType[*client.ServerError](err)
	if isForbidden(err) || answered && !refusal.Passing() { // A stand-in for Redis may give any error.
		return []int{0}, nil
	}
	return about.Databases(), err
}

// page takes one step of a scan, and returns the keys that are for a layout to place.
func (s *Set) page(ctx context.Context, sh *backend.Shard, db int, cursor string) ([][]byte, string, error) {
	ctx, cancel := context.WithTimeout(ctx, s.backend.Patience())
	defer cancel()
	reply, err := client.OnShard(sh, db).Ask(ctx, "SCAN", cursor, "COUNT", pageKeys)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("shard %s does not answer", sh.Name())
	}
	keys, err := client.List(reply.At(1), err)
	exempt := func(key []byte) bool { return placement.IsOwnKey(key) || s.Foreign(key) }
	return slices.DeleteFunc(keys, exempt), string(reply.At(0).Bytes()), err
}

// A fit is how well a layout explains one shard's sample.
type fit struct {
	shard              string
	sampled, misplaced int
	example, owner     string
}

func (f fit) share() float64 { return float64(f.misplaced) / float64(max(f.sampled, 1)) }

// tolerable allows for a few keys that scripts have made. Another scheme misplaces half or more.
func (f fit) tolerable() bool { return f.share() <= 0.1 }

func (f fit) String() string {
	return fmt.Sprintf("%d of %d keys sampled on shard %s are not where Heatsink looks for them, such as %.200q, "+
		"which it expects on shard %s", f.misplaced, f.sampled, f.shard, f.example, f.owner)
}

func (found samples) worstUnder(layout *placement.Layout) (worst fit) {
	for _, name := range slices.Sorted(maps.Keys(found)) {
		f := fit{shard: name, sampled: len(found[name])}
		for _, key := range found[name] {
			if owner := layout.Owner(key); owner != name {
				f.misplaced, f.example, f.owner = f.misplaced+1, string(key), owner
			}
		}
		if f.share() > worst.share() {
			worst = f
		}
	}
	return worst
}
