// Package throttler answers the question "may I write to this store now?".
//
// Each host of each signal has a goroutine that probes it. Each store has one
// that folds their samples, twenty times a second, into one state per signal and
// feeds that to the signal's pacer. A check only reads those states, so it never
// waits for a database. A state that is missing or old refuses.
package throttler

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
	nodestate "github.com/heatsink/heatsink/internal/control/state"
)

// Throttler watches stores and answers checks. It is safe for concurrent use.
type Throttler struct {
	// State, if set before Run, keeps a replica that has detached on its list through a restart.
	State *nodestate.Store

	log     *slog.Logger
	client  *http.Client
	stores  atomic.Pointer[map[string]*store]
	names   atomic.Pointer[[]string]
	changed chan struct{}
	rules   atomic.Pointer[rules]

	probes, failedProbes atomic.Uint64
}

// New returns a Throttler with no stores.
func New(log *slog.Logger) *Throttler {
	t := &Throttler{
		log: log,
		// Not the default transport: these are the fleet's own hosts, so no proxy applies.
		client:  &http.Client{Transport: &http.Transport{IdleConnTimeout: time.Minute}},
		changed: make(chan struct{}, 1),
	}
	t.stores.Store(new(map[string]*store))
	t.names.Store(new([]string))
	t.rules.Store(new(rules))
	return t
}

// Configure checks a set of stores and returns what puts it in place of the
// current one. A store whose options are the same keeps what it has learned.
func (t *Throttler) Configure(options map[string]StoreOptions) (apply func(), err error) {
	current, next := *t.stores.Load(), make(map[string]*store, len(options))
	for name, o := range options {
		if s := current[name]; s != nil && reflect.DeepEqual(s.options, o) {
			next[name] = s
			continue
		}
		next[name], err = newStore(t, name, o)
		if err != nil {
			return nil, fmt.Errorf("store %s: %w", name, err)
		}
	}
	return func() {
		t.stores.Store(&next)
		t.names.Store(new(slices.Sorted(maps.Keys(next))))
		clock.Nudge(t.changed)
	}, nil
}

// Run probes the stores until ctx ends.
func (t *Throttler) Run(ctx context.Context) {
	defer t.client.CloseIdleConnections()
	var running async.Crew[*store]
	defer running.Wait()
	for {
		running.Keep(ctx, maps.Values(*t.stores.Load()), (*store).run)
		if clock.Wait(ctx, t.changed) != nil {
			return
		}
	}
}

// Names returns the stores' names, in order.
func (t *Throttler) Names() []string { return *t.names.Load() }

func (t *Throttler) sortedStores() []*store {
	byName := func(a, b *store) int { return cmp.Compare(a.name, b.name) }
	return slices.SortedFunc(maps.Values(*t.stores.Load()), byName)
}
