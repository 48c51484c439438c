// Package redistier is a [shield.Tier] in Redis, with copies of hot keys.
//
// Use it when a loader is too costly to run even once per process, or when one
// key's reads overload the Redis node that holds it. Every key is stored once, as
// key#0. An instance that finds a key hot reads one of key#1 to key#8 at random,
// which lie on different nodes, and refills it from key#0 when it is missing.
// Copies last ten seconds, so they go by themselves once the key cools.
//
// It promises that a Set or Delete that returns nil has reached every copy,
// whichever instance makes it; that a load which overlaps one is not stored; and
// that nothing is served for longer than the TTL. A node that fails costs loads,
// not errors. A failover that loses a Delete brings the old value back until its TTL.
package redistier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/shard"
	"github.com/heatsink/heatsink/shield"
	"github.com/heatsink/heatsink/shield/internal/breaker"
)

// Options configure a [Tier]. The zero value gives the defaults.
type Options struct {
	// TTL is how long a value is stored. The default is one minute.
	TTL time.Duration
	// ShortTTL is how long a copy is, or the fact that a key does not exist.
	// The default is ten seconds. Neither outlasts the TTL.
	ShortTTL time.Duration
	// Timeout is how long a node has to answer, whatever its client's settings. The default is 500 ms.
	Timeout time.Duration
	// Logger hears of nodes that fail. The default is to say nothing.
	Logger *slog.Logger
}

// Tier stores values in Redis. Several Shields may share one. It is safe for concurrent use.
type Tier struct {
	opts  Options
	slots *shard.Map
	nodes []*node // in the order of slots.Names
}

var _ shield.Tier = (*Tier)(nil)

// New returns a Tier over named Redis nodes, or an error that names each invalid
// option. It makes no request, and never closes the clients.
//
// A Redis Cluster or a Heatsink proxy is one node here, and its copies lie on
// different shards. Every instance must use the same names: keys are placed by them.
func New(nodes map[string]redis.UniversalClient, opts Options) (*Tier, error) {
	opts.TTL, opts.ShortTTL = cmp.Or(opts.TTL, time.Minute), cmp.Or(opts.ShortTTL, 10*time.Second)
	opts.Timeout = cmp.Or(opts.Timeout, 500*time.Millisecond)
	var problems []error
	for i, d := range []time.Duration{opts.TTL, opts.ShortTTL, opts.Timeout} {
		if d < time.Millisecond {
			name := []string{"TTL", "ShortTTL", "Timeout"}[i]
			problems = append(problems, fmt.Errorf("redistier: %s must be at least 1ms, not %v", name, d))
		}
	}
	opts.ShortTTL = min(opts.ShortTTL, opts.TTL)

	names := slices.Sorted(maps.Keys(nodes))
	slots, err := shard.NewMap(names...)
	if err != nil {
		problems = append(problems, fmt.Errorf("redistier: the nodes: %w", err))
	}
	t := &Tier{opts: opts, slots: slots}
	for _, name := range names {
		if nodes[name] == nil {
			problems = append(problems, fmt.Errorf("redistier: the node %q has no client", name))
		}
		n := &node{name: name, client: nodes[name], timeout: opts.Timeout, health: breaker.Breaker{
			Log: opts.Logger, Message: "a node of the Redis tier fails; loading its keys instead",
		}}
		if _, ok := n.client.(*redis.ClusterClient); ok {
			n.parts = make([]breaker.Breaker, clusterParts)
		}
		t.nodes = append(t.nodes, n)
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	return t, nil
}

// Get implements [shield.Tier].
//
// A missing entry is claimed with a lease before its value is fetched, and is
// filled only if the lease is still there. Set and Delete remove leases: first
// the original's, then the copies'. So a reader that claimed its copy before the
// removal cannot fill it, and one that claimed it afterwards finds the original changed.
func (t *Tier) Get(ctx context.Context, key string, hot bool, load func() ([]byte, error)) ([]byte, error) {
	number := 0
	if hot {
		number = 1 + rand.N(copies)
	}
	at := t.place(key, number)
	e := at.read(ctx)
	if !e.isAnswer() {
		var err error
		e, _, err = t.refill(ctx, key, number, load)
		if err != nil {
			return nil, err
		}
	}
	return e.answer()
}

// refill returns the entry with this number, storing it if it is missing, and when it expires.
func (t *Tier) refill(
	ctx context.Context, key string, number int, load func() ([]byte, error),
) (e entry, expires time.Time, err error) {
	at := t.place(key, number)
	held, expires := at.claim(ctx)
	if held.isAnswer() {
		return held, expires, nil
	}
	if number == 0 {
		e, expires, err = t.fromSource(load)
	} else {
		e, expires, err = t.refill(ctx, key, 0, load)
		if time.Until(expires) > t.opts.ShortTTL {
			expires = time.Now().Add(t.opts.ShortTTL)
		}
	}
	if err == nil && held.isLease() {
		at.fill(ctx, held, e, time.Until(expires))
	}
	return e, expires, err
}

func (t *Tier) fromSource(load func() ([]byte, error)) (entry, time.Time, error) {
	value, err := load()
	if errors.Is(err, shield.ErrNotFound) {
		return absent, time.Now().Add(t.opts.ShortTTL), nil
	}
	return valueEntry(value), time.Now().Add(t.opts.TTL), err
}

// Set implements [shield.Tier]. Copies are deleted and refill from the new value:
// were they overwritten, two Sets at once could leave them differing.
func (t *Tier) Set(ctx context.Context, key string, value []byte) error {
	if err := t.place(key, 0).set(ctx, valueEntry(value), t.opts.TTL); err != nil {
		// A node that is out of memory can still be rid of the old value.
		return errors.Join(err, t.Delete(ctx, key))
	}
	return t.deleteCopies(ctx, key)
}

// Delete implements [shield.Tier].
func (t *Tier) Delete(ctx context.Context, key string) error {
	original := t.place(key, 0)
	return errors.Join(original.delete(ctx, original.key), t.deleteCopies(ctx, key))
}

// deleteCopies assumes that all exist, since only other instances may find the key hot.
func (t *Tier) deleteCopies(ctx context.Context, key string) error {
	byNode := map[*node][]string{}
	for number := 1; number <= copies; number++ {
		at := t.place(key, number)
		byNode[at.node] = append(byNode[at.node], at.key)
	}
	return async.All(slices.Collect(maps.Keys(byNode)), func(n *node) error { return n.delete(ctx, byNode[n]...) })
}
