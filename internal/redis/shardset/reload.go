package shardset

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/backend"
)

// Reload checks that the node could serve every key with another lineup, and returns what applies it.
// No key moves: a new shard owns nothing, and only a shard that owns nothing can go.
func (s *Set) Reload(ctx context.Context, next Lineup) (apply func() error, _ error) {
	now := s.lineup.Load()
	added, stay := maps.Clone(next.URLs), maps.Clone(now.URLs)
	maps.DeleteFunc(added, func(name, _ string) bool { return now.URLs[name] != "" })
	maps.DeleteFunc(stay, func(name, _ string) bool { return next.URLs[name] == "" })
	if why := s.backend.Doubted(); why != "" && (len(added) > 0 || len(stay) < len(now.URLs)) {
		return nil, errors.New("shards cannot be added or removed yet: " + why)
	}
	if err := s.checkRemovals(next); err != nil {
		return nil, err
	}
	if !next.Ring.Equal(now.Ring) {
		if err := checkRing(s.backend.Topology().Placement, next.Ring); err != nil {
			return nil, err
		}
	}
	if len(added) > 0 {
		if err := s.checkAdditions(ctx, added); err != nil {
			return nil, err
		}
	}
	return func() error {
		for name, url := range stay {
			if url != next.URLs[name] {
				s.opts.Backend.Logger.Warn("a shard's new URL needs a restart", "shard", name)
			}
		}
		next.URLs = stay
		maps.Copy(next.URLs, added)
		return s.setLineup(&next)
	}, nil
}

func (s *Set) checkRemovals(next Lineup) error {
	p := s.backend.Topology().Placement
	used := p.Layout.Shards()
	if p.Copies != nil {
		used = append(used, p.Copies.Shards()...)
	}
	for _, name := range s.names() {
		if next.URLs[name] == "" && slices.Contains(used, name) {
			return fmt.Errorf("shard %s holds keys, so it cannot be removed or renamed; "+
				"first run heatsink shard rebalance --drain %[1]s, and wait for it to end", name)
		}
	}
	return nil
}

// checkAdditions looks at new shards through a backend of their own, since the node's would follow their signposts.
func (s *Set) checkAdditions(ctx context.Context, added map[string]string) error {
	opts := s.opts.Backend
	opts.Shards, opts.Logger = added, nil
	trial, err := backend.Open(ctx, opts)
	if err != nil {
		return err
	}
	defer trial.Close()
	answers := ask(ctx, trial, (*backend.Shard).Up)
	ctx, cancel := context.WithTimeout(ctx, trial.Patience())
	defer cancel()
	ours := s.backend.Topology().Placement
	for _, a := range answers {
		sh, theirs := a.shard, a.signpost
		switch {
		case a.silent:
			return fmt.Errorf("the new shard %s at %s does not answer", sh.Name(), sh.Addr())
		case theirs != nil && theirs.Revision >= ours.Revision && !theirs.Layout.Equal(ours.Layout):
			return fmt.Errorf("the new shard %s keeps the slot map of another fleet; empty it first", sh.Name())
		case a.fault == nil && theirs != nil:
			a.fault = sh.CheckName(ctx, ours.Layout)
		}
		if a.fault != nil {
			return fmt.Errorf("the new shard %s cannot be used, since %w", sh.Name(), a.fault)
		}
	}
	return nil
}

func (s *Set) setLineup(next *Lineup) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.backend.SetShards(next.URLs); err != nil {
		return err
	}
	old := s.lineup.Swap(next)
	if maps.Equal(old.URLs, next.URLs) {
		return nil
	}
	s.opts.Backend.Logger.Info("the shards changed", "now", s.names())
	s.settled, s.recorded = false, false
	clock.Nudge(s.changed)
	return nil
}
