// Package shardset opens standalone shards under the placement that their keys have.
//
// Three things can say what that is. The first that has an answer decides:
//
//  1. The shards' signposts, or the node's state if that is newer. Several shards get
//     signposts at the first start. A single Redis is left as it is.
//  2. A sample of the keys. It must fit twemproxy's ring if there is one. If not, it must
//     fit an even division among the shards, or among those that hold keys.
//  3. On empty shards, the ring or an even division.
//
// The last two need every shard to answer. Until then commands with keys get errors.
package shardset

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/glob"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/twemproxy"
	"github.com/heatsink/heatsink/internal/refusal"
)

// Options configure a Set.
type Options struct {
	// Backend must have Node and Logger. The Set fills in the shards.
	Backend backend.Options
	Lineup  Lineup
	// Database is the one that twemproxy uses, and that clients start in.
	Database int
	// PoolDatabase, if it is above 0 and another, is where a patched twemproxy would have put the keys.
	PoolDatabase int
	// Foreign matches the keys that other programs keep on the shards. They may be on any.
	Foreign glob.Set
	State   *state.Store
}

// A Lineup is the shards that a configuration lists.
type Lineup struct {
	// URLs has every shard, by name.
	URLs map[string]string
	// Dedicated names the shards that get no slots.
	Dedicated []string
	// Ring, if set, is how twemproxy has placed the keys. It counts until they are moved to slots.
	Ring *twemproxy.Ring
}

// A Set is a node's standalone shards.
type Set struct {
	opts    Options
	backend *backend.Backend
	lineup  atomic.Pointer[Lineup]
	changed chan struct{} // wakes Run

	mu       sync.Mutex // is held while the placement is settled, or the lineup changed
	placed   bool       // the backend routes by more than a guess
	recorded bool       // its addresses, which another node may since have replaced
	settled  bool       // there is nothing left to find out or to write

	searches map[string]*search // by shard; only Strays uses it
}

// Open connects to the shards. It refuses those whose keys the node would not find.
func Open(ctx context.Context, opts Options) (*Set, error) {
	s := &Set{opts: opts, changed: make(chan struct{}, 1), searches: map[string]*search{}}
	s.lineup.Store(&opts.Lineup)
	known, err := s.stored()
	if err != nil {
		return nil, err
	}
	opts.Backend.Shards, opts.Backend.Alone = opts.Lineup.URLs, !opts.State.Shared()
	opts.Backend.Placement, s.placed = known, known != nil
	s.backend, err = backend.Open(ctx, opts.Backend)
	if err != nil {
		return nil, err
	}
	// A shard that has just failed to answer is not waited for again.
	if err := s.settle(ctx, (*backend.Shard).Up); err != nil {
		s.backend.Close()
		return nil, err
	}
	for _, notice := range s.Notices() {
		opts.Backend.Logger.Warn(notice)
	}
	return s, nil
}

// Backend returns the links to the shards, which the caller must close.
func (s *Set) Backend() *backend.Backend { return s.backend }

// How soon the shards are asked again: while keys get errors, and otherwise.
const (
	urgentRetry = 50 * time.Millisecond
	calmRetry   = time.Second
)

// Run finishes what Open or a reload could not, such as with shards that were down, until ctx ends.
func (s *Set) Run(ctx context.Context) {
	for {
		select {
		case <-s.finish(ctx):
		case <-s.changed:
		case <-ctx.Done():
			return
		}
	}
}

// finish tries to settle the placement, and returns when to try again, or nil if there is no need.
func (s *Set) finish(ctx context.Context) <-chan time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.settled {
		return nil
	}
	err := s.settle(ctx, func(*backend.Shard) bool { return true })
	if errors.Is(err, errRefused) {
		s.backend.Notice(err.Error())
		s.doubt(err.Error())
	}
	if err == nil && s.inDoubt() {
		return time.After(urgentRetry)
	}
	return time.After(calmRetry)
}

func (s *Set) inDoubt() bool { return !s.placed && len(s.names()) > 1 }

// doubt has keys refused, unless the node knows where they are.
func (s *Set) doubt(why string) {
	if s.inDoubt() {
		s.backend.Doubt(why)
	}
}

// errRefused is matched by a reason not to serve the shards that waiting will not cure.
const errRefused = refusal.Kind("cannot serve the shards")

func refusef(format string, args ...any) error { return errRefused.Errorf(format, args...) }

func (s *Set) names() []string { return slices.Sorted(maps.Keys(s.lineup.Load().URLs)) }

// Takers returns the names of the shards that may be given slots.
func (s *Set) Takers() []string {
	dedicated := s.lineup.Load().Dedicated
	return slices.DeleteFunc(s.names(), func(name string) bool { return slices.Contains(dedicated, name) })
}

// Spares reports whether a key must be left alone even where no node looks for it. While a ring places
// the keys, other databases may be those of twemproxy's other pools.
func (s *Set) Spares(db int, key []byte) bool {
	onRing := s.backend.Topology().Placement.Layout.Ring != nil
	return onRing && db != s.opts.Database || placement.IsOwnKey(key) || s.Foreign(key)
}

// Foreign reports whether a key is listed as another program's.
func (s *Set) Foreign(key []byte) bool { return s.opts.Foreign.Match(key) }

// Notices names the parts of the lineup that are not in use. A nil Set has none.
func (s *Set) Notices() (notices []string) {
	if s == nil {
		return nil
	}
	layout := s.backend.Topology().Placement.Layout
	if s.lineup.Load().Ring != nil && layout.Ring == nil && s.backend.Doubted() == "" {
		notices = append(notices, "the keys have moved to slots, so twemproxy must not serve them again; "+
			"its file now only lists the shards")
	}
	used := layout.Shards()
	for _, name := range s.Takers() {
		if !slices.Contains(used, name) {
			notices = append(notices,
				"shard "+name+" owns no slot, so it holds no keys; heatsink shard rebalance gives it some")
		}
	}
	return notices
}
