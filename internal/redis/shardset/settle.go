package shardset

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/placement"
)

// An answer is what a shard has said of the placement.
type answer struct {
	shard    *backend.Shard
	signpost *placement.State // nil if it has none, or will not show it
	silent   bool
	fault    error // of a signpost that cannot be followed
}

// ask reads the signposts of the shards that are worth it. The others count as silent.
func ask(ctx context.Context, b *backend.Backend, worth func(*backend.Shard) bool) []answer {
	ctx, cancel := context.WithTimeout(ctx, b.Patience())
	defer cancel()
	return async.Map(b.Topology().Shards, func(sh *backend.Shard) answer {
		if !worth(sh) {
			return answer{shard: sh, silent: true}
		}
		return askOne(ctx, sh)
	})
}

func askOne(ctx context.Context, sh *backend.Shard) answer {
	signpost, err := sh.Signpost(ctx)
	if signpost != nil {
		err = sh.CheckName(ctx, signpost.Layout)
	}
	if errors.Is(err, backend.ErrSignpost) {
		return answer{shard: sh, fault: err}
	}
	return answer{shard: sh, signpost: signpost, silent: err != nil && !isForbidden(err)}
}

// isForbidden reports whether Redis has refused a command, and will do so again.
func isForbidden(err error) bool {
	if reply, is := errors.AsType[*backend.RefusalError](err); is {
		err = &client.ServerError{Text: reply.Error()}
	}
	return client.HasCode(err, "NOPERM", "WRONGTYPE", "ERR")
}

var errOvertaken = errors.New("another node has placed the keys first")

// settle finds the placement, routes by it and records it, as far as the shards that answer allow.
func (s *Set) settle(ctx context.Context, worth func(*backend.Shard) bool) error {
	for {
		err := s.settleOnce(ctx, ask(ctx, s.backend, worth))
		if !errors.Is(err, errOvertaken) && !errors.Is(err, state.ErrConflict) {
			return err
		}
	}
}

func (s *Set) settleOnce(ctx context.Context, answers []answer) error {
	addresses, warnings, err := s.planAddresses()
	if err != nil {
		return err
	}
	p, err := s.choose(ctx, answers)
	if err == nil {
		err = checkRing(p, s.lineup.Load().Ring)
	}
	if err != nil && !errors.Is(err, errRefused) {
		s.doubt(fmt.Sprintf("this node has yet to learn the placement, and %v", err))
		return nil
	}
	if err != nil {
		return err
	}
	planted := true
	if len(answers) > 1 {
		p, planted, err = s.plant(ctx, answers, p)
		if err != nil {
			return err
		}
	}
	if err := s.store(ctx, p, addresses); err != nil {
		return fmt.Errorf("cannot store the slot map: %w", err)
	}
	s.backend.Settle(p)
	for _, warning := range warnings {
		s.backend.Notice(warning)
	}
	s.placed, s.recorded = true, true
	s.settled = planted && !slices.ContainsFunc(answers, func(a answer) bool { return a.silent })
	return nil
}

// choose returns the placement. Any error but a refusal means that it cannot be known yet.
func (s *Set) choose(ctx context.Context, answers []answer) (*placement.State, error) {
	known, err := s.stored()
	if err != nil {
		return nil, errRefused.Of(err)
	}
	newest, err := newestOf(answers)
	switch p := newest.signpost; {
	case err != nil:
		return nil, err
	case p == nil && known == nil:
		return s.infer(ctx, answers)
	case p == nil, known != nil && known.Revision > p.Revision:
		return known, nil
	}
	p := newest.signpost
	if _, err := p.Layout.Slots.Reconcile(s.names()...); err != nil {
		return nil, refusef("the shards differ from the slot map that shard %s keeps: %w; to place all keys afresh, "+
			"stop the nodes, empty each shard, and use a new --data", newest.shard.Name(), err)
	}
	if known != nil && p.Revision.Term() == 0 && !p.Layout.Equal(known.Layout) {
		// Revisions do not order two first starts, and the signpost may have come with a used server.
		samples, err := s.sampleAll(ctx, answers, anyDatabase)
		if err != nil {
			return nil, err
		}
		if worst := samples.worstUnder(p.Layout); !worst.tolerable() {
			return nil, refusef("shard %s keeps another slot map than this node, and under that map %v; if the server "+
				"comes from another fleet, empty it", newest.shard.Name(), worst)
		}
	}
	return p, nil
}

// newestOf returns the answer with the latest signpost, if any has one.
func newestOf(answers []answer) (newest answer, _ error) {
	for _, a := range answers {
		switch {
		case a.fault != nil:
			return newest, refusef("shard %s cannot be used, since %w", a.shard.Name(), a.fault)
		case a.signpost == nil:
		case newest.signpost == nil, a.signpost.Revision > newest.signpost.Revision:
			newest = a
		case a.signpost.Revision == newest.signpost.Revision && !a.signpost.Layout.Equal(newest.signpost.Layout):
			return newest, refusef("shards %s and %s keep different slot maps, so they come from different fleets; "+
				"empty the one that is new here", newest.shard.Name(), a.shard.Name())
		}
	}
	return newest, nil
}

// plant gives the shards their signposts, and returns the placement as they then have it.
// It goes in the order of their names, so that of two nodes the one that reaches the first shard wins.
func (s *Set) plant(ctx context.Context, answers []answer, p *placement.State) (*placement.State, bool, error) {
	ctx, cancel := context.WithTimeout(ctx, s.backend.Patience())
	defer cancel()
	want := *p
	want.Revision = max(want.Revision, placement.First)
	done := true
	for _, a := range answers {
		if a.silent {
			continue
		}
		found, err := plantOne(ctx, a.shard, &want)
		switch {
		case err != nil || found == nil: // It may be full, or have been flushed just now.
			done = done && isForbidden(err)
		case a.signpost == nil && found.Revision == want.Revision && !found.Layout.Equal(want.Layout):
			return nil, false, errOvertaken
		default:
			p = &want
		}
	}
	return p, done, nil
}

func plantOne(ctx context.Context, sh *backend.Shard, p *placement.State) (*placement.State, error) {
	if err := sh.RaiseSignpost(ctx, p); err != nil {
		return nil, err
	}
	// A signpost that the first release wrote has no name.
	_, _ = client.OnShard(sh, 0).Ask(ctx, "HSETNX", placement.SignpostKey, backend.NameField, sh.Name())
	return sh.Signpost(ctx)
}
