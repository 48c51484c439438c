// Package shardset opens standalone shards under the placement that their keys have.
//
// Three things can say what that is. The first that has an answer decides:
//
//  1. The shards' signposts, or the node's state if that is newer. Several shards get
//     signposts at the first start. A single Redis is left as it is.
//  2. A sample of the keys, which must fit an even division among the shards, or
//     among those that hold keys. Keys that fit neither were placed by another scheme.
//  3. On empty shards, an even division.
//
// The last two need every shard to answer. Until then commands with keys get errors.
package shardset

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/glob"
	"github.com/heatsink/heatsink/internal/redis/placement"
)

// Options configure a Set.
type Options struct {
	// Backend must have Shards, Node and Logger.
	Backend backend.Options
	// Dedicated names the shards that get no slots.
	Dedicated []string
	// Foreign matches the keys that other programs keep on the shards. They may be on any.
	Foreign glob.Set
	State   *state.Store
}

// A Set is a node's standalone shards.
type Set struct {
	opts    Options
	backend *backend.Backend
	// Only Open and then Run use these.
	placed   bool // the backend routes by more than a guess
	recorded bool // its addresses, which another node may since have replaced
	settled  bool // there is nothing left to find out or to write

	searches map[string]*search // by shard; only Strays uses it
}

// Open connects to the shards. It refuses those whose keys the node would not find.
func Open(ctx context.Context, opts Options) (*Set, error) {
	s := &Set{opts: opts, searches: map[string]*search{}}
	known, err := s.stored()
	if err == nil {
		err = s.connect(ctx, known)
	}
	if err != nil {
		return nil, err
	}
	// A shard that has just failed to answer is not waited for again.
	if err := s.settle(ctx, (*backend.Shard).Up); err != nil {
		s.backend.Close()
		return nil, err
	}
	for _, notice := range s.Idle() {
		opts.Backend.Logger.Warn(notice)
	}
	return s, nil
}

// Backend returns the links to the shards, which the caller must close.
func (s *Set) Backend() *backend.Backend { return s.backend }

func (s *Set) connect(ctx context.Context, known *placement.State) (err error) {
	opts := s.opts.Backend
	opts.Placement, s.placed = known, known != nil
	if len(opts.Shards) == 1 && !s.opts.State.Shared() && (known == nil || known.Revision == 0) {
		opts.Node = "" // No key can move, and no other node can come to think so.
	}
	s.backend, err = backend.Open(ctx, opts)
	if err != nil || opts.Node != "" {
		return err
	}
	if s.ask(ctx, (*backend.Shard).Up)[0].signpost == nil {
		return nil
	}
	s.backend.Close() // It has been one of several.
	opts.Node = s.opts.Backend.Node
	s.backend, err = backend.Open(ctx, opts)
	return err
}

// How soon the shards are asked again: while keys get errors, and otherwise.
const (
	urgentRetry = 50 * time.Millisecond
	calmRetry   = time.Second
)

// Run finishes what Open could not, such as with shards that were down. It returns when that is done.
func (s *Set) Run(ctx context.Context) {
	for pause := urgentRetry; !s.settled && clock.Sleep(ctx, pause) == nil; {
		err := s.settle(ctx, func(*backend.Shard) bool { return true })
		if errors.As(err, new(refusalError)) {
			s.backend.Notice(err.Error())
			s.doubt(err.Error())
		}
		pause = calmRetry
		if err == nil && s.inDoubt() {
			pause = urgentRetry
		}
	}
}

func (s *Set) inDoubt() bool { return !s.placed && len(s.opts.Backend.Shards) > 1 }

// doubt has keys refused, unless the node knows where they are.
func (s *Set) doubt(why string) {
	if s.inDoubt() {
		s.backend.Doubt(why)
	}
}

// A refusalError is a reason not to serve the shards that waiting will not cure.
type refusalError struct{ error }

func refusef(format string, args ...any) error { return refusalError{fmt.Errorf(format, args...)} }

func (s *Set) names() []string { return slices.Sorted(maps.Keys(s.opts.Backend.Shards)) }

// takers returns the names of the shards that may be given slots.
func (s *Set) takers() []string {
	return slices.DeleteFunc(s.names(), func(name string) bool { return slices.Contains(s.opts.Dedicated, name) })
}

// Idle returns a notice for each shard that could own slots and has no keys. A nil Set has none.
func (s *Set) Idle() (notices []string) {
	if s == nil || len(s.opts.Backend.Shards) == 1 {
		return nil
	}
	used := s.backend.Topology().Placement.Layout.Shards()
	for _, name := range s.takers() {
		if !slices.Contains(used, name) {
			notices = append(notices,
				"shard "+name+" owns no slot, so it holds no keys; heatsink shard rebalance gives it some")
		}
	}
	return notices
}
