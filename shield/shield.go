// Package shield guards a database against keys that everyone reads.
//
// Use it when thousands of requests run the same query at once. Wrap the query
// in a [Shield] and call [Shield.Get] in its place. Callers of one key share one
// load, and the answer for a key that turns hot is kept for a second and renewed
// before it runs out. Other keys are not kept, so memory stays small. [Peers]
// make a whole fleet share one load, and a [Tier] puts Redis in front of the loader.
//
// It promises that:
//   - an answer is served for at most [Options.TTL] after it was loaded or read
//     from the Tier, unless the loader fails and [Options.Stale] allows more;
//   - once [Shield.Invalidate] has returned nil, no Get that starts afterwards,
//     here or on a peer, is answered by a load that began before the call;
//   - a value from a peer or the Tier is the one that the loader returned;
//   - a caller who gives up, or a loader that panics, harms no other caller;
//   - a peer or a Tier that fails costs a load, not an error.
//
// Callers share values, and must not change what a value points to.
package shield

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/heat"
)

// ErrNotFound is what a loader returns, or wraps, for a key that does not
// exist. It is kept and shared like a value, which no other error is.
var ErrNotFound = errors.New("shield: not found")

var errClosed = errors.New("shield: closed")

const maxKey = 64 << 10

// Shield is a read-through guard around one loader. It is safe for concurrent use.
type Shield[V any] struct {
	load func(context.Context, string) (V, error)
	opts Options
	// ownCodec means that the user gave Marshal and Unmarshal, which are trusted.
	ownCodec bool
	origin   time.Time // every time.Duration that is a moment counts from here

	// demand decides which keys are hot, and counts peers' requests. reported,
	// which may be nil, leaves those out, because the peers report them.
	demand, reported *heat.Tracker
	gets             atomic.Uint64 // but for hits that are still counted in their slots
	loads, failures  atomic.Uint64
	unshared         atomic.Uint64
	counting         sync.Mutex // held while hits are in neither their slot nor gets

	// slots is read without a lock, and replaced whole under mu.
	slots atomic.Pointer[map[string]*slot[V]]
	// mu also orders each load's end with invalidations of its key.
	mu      sync.Mutex
	flights map[flightID]*flight[V]

	life       context.Context // ended, under mu, by Close
	end        context.CancelFunc
	work       sync.WaitGroup
	stopReport func()
}

// New returns a Shield around load, or an error that names each invalid option.
//
// The context that load gets has the values of the first caller's, but not its
// deadline: it ends after [Options.Timeout], or when the key is not hot and
// every caller has gone. So the answer must depend only on the key.
func New[V any](load func(ctx context.Context, key string) (V, error), opts Options) (*Shield[V], error) {
	var err error
	ownCodec := opts.Marshal != nil
	if !ownCodec && (opts.Peers != nil || opts.Tier != nil) {
		err = checkJSON(reflect.TypeFor[V]())
	}
	opts = opts.withDefaults()
	err = errors.Join(opts.check(), err)
	if load == nil {
		err = errors.Join(errors.New("shield: there is no loader"), err)
	}
	if err != nil {
		return nil, err
	}
	s := &Shield[V]{
		load: load, opts: opts, ownCodec: ownCodec, origin: time.Now(),
		flights: map[flightID]*flight[V]{}, stopReport: func() {},
	}
	s.slots.Store(new(map[string]*slot[V]))
	s.demand, _ = heat.New(heat.Options{Threshold: opts.Threshold}) // which has been checked
	if opts.Report != nil {
		s.reported, _ = heat.New(heat.Options{Threshold: opts.Threshold})
	}
	s.life, s.end = context.WithCancel(context.Background())
	if opts.Peers != nil {
		_, taken := opts.Peers.shields.LoadOrStore(opts.Name, s)
		if taken {
			s.end()
			return nil, fmt.Errorf("shield: these Peers already serve a Shield named %q", opts.Name)
		}
	}
	if opts.Report != nil {
		s.stopReport = opts.Report.Report(heat.Source{Kind: "shield", Name: opts.Name, Summary: s.summary})
	}
	s.work.Go(s.keepTidy)
	return s, nil
}

// Get returns the value for key, which may be any 64 KiB of bytes. An answer
// that is kept comes back without a lock or an allocation.
func (s *Shield[V]) Get(ctx context.Context, key string) (V, error) {
	if slot := (*s.slots.Load())[key]; slot != nil {
		if k, now := slot.kept.Load(), s.now(); k != nil && now < k.expires {
			if now < k.renewAt || k.renewing.Load() || !k.renewing.CompareAndSwap(false, true) {
				slot.hits.add()
			} else {
				s.gets.Add(1)
				_, _, _ = s.board(ctx, key, renewal) // it fails only once closed
			}
			return k.value, k.err
		}
	}
	s.gets.Add(1)
	a := s.await(ctx, key, caller)
	return a.value, a.err
}

// Invalidate forgets key here, in the Tier and on every peer. Call it after
// each committed write, whether or not the key is hot.
//
// It carries on if ctx ends, since the write stands whether or not its caller is
// still there. The Tier's and the Peers' timeouts bound it.
//
// An error names what could not be reached, which may serve the old value until
// it expires there. The rest has been done, and calling again is safe.
func (s *Shield[V]) Invalidate(ctx context.Context, key string) error {
	return s.change(ctx, key, func(ctx context.Context) error { return s.opts.Tier.Delete(ctx, s.tierKey(key)) })
}

// Set is [Shield.Invalidate] that also puts the new value in the Tier, if there
// is one, to save the next load. Of two Sets at once either may win, so where
// writers of one key can overlap, use Invalidate.
func (s *Shield[V]) Set(ctx context.Context, key string, value V) error {
	return s.change(ctx, key, func(ctx context.Context) error {
		data, err := s.encode(value)
		switch {
		case errors.Is(err, errUnshared):
			return s.opts.Tier.Delete(ctx, s.tierKey(key))
		case err != nil:
			return errors.Join(err, s.opts.Tier.Delete(ctx, s.tierKey(key)))
		}
		return s.opts.Tier.Set(ctx, s.tierKey(key), data)
	})
}

// change works outwards from the source: the tier, the key's owner, then everyone
// else. In any other order, a cache just emptied could refill from one that is not yet.
func (s *Shield[V]) change(ctx context.Context, key string, inTier func(context.Context) error) error {
	err := checkKey(key)
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	if s.opts.Tier != nil {
		err = inTier(ctx)
	}
	s.forget(key) // this may be the owner
	if s.opts.Peers != nil {
		err = errors.Join(err, s.opts.Peers.forget(ctx, s.opts.Name, key))
		s.forget(key)
	}
	return err
}

// Stats count what a Shield has done since it was made.
type Stats struct {
	Gets uint64
	// Loads are calls of the loader, those made for peers included.
	Loads uint64
	// Failures are loads that panicked, timed out or ended in an error other than [ErrNotFound].
	// They count even if a stale answer hid them from callers.
	Failures uint64
}

// Stats returns the counts so far.
func (s *Shield[V]) Stats() Stats {
	s.countHits()
	return Stats{Gets: s.gets.Load(), Loads: s.loads.Load(), Failures: s.failures.Load()}
}

// Unshared counts the times that a value was kept from a peer or the Tier, because
// JSON would have changed it. To share such values, set [Options.Marshal].
func (s *Shield[V]) Unshared() uint64 { return s.unshared.Load() }

// Close cancels the loads in progress and waits for them. Afterwards Get fails.
func (s *Shield[V]) Close() {
	if s.opts.Peers != nil {
		s.opts.Peers.shields.CompareAndDelete(s.opts.Name, s)
	}
	s.stopReport()
	s.countHits()
	s.mu.Lock()
	s.end()
	s.slots.Store(new(map[string]*slot[V]))
	s.mu.Unlock()
	s.work.Wait()
}

func (s *Shield[V]) now() time.Duration { return time.Since(s.origin) }

func checkKey(key string) error {
	if len(key) > maxKey {
		return fmt.Errorf("shield: the key %.40q... is longer than the limit of %d bytes", key, maxKey)
	}
	return nil
}
