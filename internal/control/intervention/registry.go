// Package intervention keeps the one record of everything that a person or
// Heatsink does to traffic, and a bounded history of who did what.
//
// A feature registers its kinds and follows the interventions of those kinds.
// Each node judges expiry by its own clock, so an intervention ends on time
// even while etcd is away.
package intervention

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/refusal"
)

// Limits, all far above real use.
const (
	MaxActive  = 10_000
	MaxHistory = 2_000 // of people's acts, and as many automatic ones
	MaxWaiting = 8     // replaced interventions that wait behind one
	MaxYears   = 10
	MaxText    = 4096 // bytes in each of the target, the actor, the reason, and all params together
)

var (
	// ErrNotFound means that no intervention in force has the id.
	ErrNotFound = errors.New("no intervention is in force with the id")
	// ErrInvalid is matched by every refusal of a request for what it holds.
	ErrInvalid = refusal.Kind("invalid intervention")
	// ErrOverrules is matched by the refusals that only [Registry.Add] makes.
	ErrOverrules = errors.New("that would overrule intervention")
)

// Kind is a sort of intervention that some feature enforces.
type Kind struct {
	Name string
	// Check refuses a request that makes no sense for the kind. It may rewrite
	// the request into a canonical form, so that equal targets compare equal.
	Check func(*apiv1.InterventionRequest) error
	// Loosens returns the ID of an intervention with another target that a request would weaken, or "". It may be nil.
	Loosens func(apiv1.InterventionRequest) string
}

// Registry creates, lists and removes interventions. It is safe for concurrent use.
type Registry struct {
	store *state.Store
	// An intervention's key derives from its kind and target, so that two nodes cannot both create one.
	active     state.Table[apiv1.Intervention]
	history    history
	unrecorded chan apiv1.Event
	log        *slog.Logger
	relate     func(reason string) (incident string)

	// mu is held while followers are called, so that they see changes in order.
	mu        sync.Mutex
	kinds     map[string]Kind
	followers []*follower
	unread    string // the last complaint about records that cannot be read
}

type follower struct {
	kinds []string
	apply func([]apiv1.Intervention)
	ids   []string // of what it was last given
}

// New returns the registry of the interventions in store.
func New(store *state.Store, log *slog.Logger) *Registry {
	return &Registry{
		store:      store,
		active:     state.NewTable[apiv1.Intervention](store, "interventions", 1),
		history:    newHistory(store),
		unrecorded: make(chan apiv1.Event, MaxHistory),
		log:        log,
		relate:     func(string) string { return "" },
		kinds:      map[string]Kind{},
	}
}

// Register allows interventions of a kind to be created on this node.
func (r *Registry) Register(kind Kind) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kinds[kind.Name] = kind
}

// RelateBy sets what finds the incident that a reason names. Call it before any intervention is created.
func (r *Registry) RelateBy(relate func(reason string) (incident string)) { r.relate = relate }

// Follow calls apply with the interventions of these kinds that are in force:
// once before it returns, and then whenever they change, while Run runs. A
// change made on this node is applied before Create or Undo returns. apply must
// be quick, and may call only Active and History.
func (r *Registry) Follow(apply func([]apiv1.Intervention), kinds ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	current := r.Active(kinds...)
	r.followers = append(r.followers, &follower{kinds: kinds, apply: apply, ids: idsOf(current)})
	apply(current)
}

// Active returns the interventions in force, oldest first: those of the given kinds, or all.
func (r *Registry) Active(kinds ...string) []apiv1.Intervention {
	records, _ := r.active.List("") // notify reports records that cannot be read
	return inForce(records, kinds, time.Now())
}

// Counts returns how many interventions are in force, for each registered kind.
func (r *Registry) Counts() map[string]int {
	counts := map[string]int{}
	for _, iv := range r.Active() {
		counts[iv.Kind]++
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	registered := make(map[string]int, len(r.kinds))
	for kind := range r.kinds {
		registered[kind] = counts[kind]
	}
	return registered
}

// Run keeps followers current and clears away expired interventions, until ctx ends.
func (r *Registry) Run(ctx context.Context) {
	// Sweeping may wait for etcd, and must not delay an expiry on this node.
	expired := make(chan struct{}, 1)
	defer async.Beside(ctx, r.recordLate, func(ctx context.Context) { r.sweep(ctx, expired) })()
	for changed := r.active.Watch(ctx); ctx.Err() == nil; {
		wait, overdue := r.notify()
		if overdue {
			clock.Nudge(expired)
		}
		_ = clock.SleepOr(ctx, wait, changed)
	}
}

// notify brings followers up to date. It returns when to look again, and whether an expired record remains.
func (r *Registry) notify() (wait time.Duration, overdue bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	records, err := r.active.List("")
	if err != nil && err.Error() != r.unread {
		r.unread = err.Error()
		r.log.Error("some interventions are not in force on this node", "error", err)
	}
	now := time.Now()
	for _, f := range r.followers {
		current := inForce(records, f.kinds, now)
		if ids := idsOf(current); !slices.Equal(ids, f.ids) {
			f.ids = ids
			f.apply(current)
		}
	}

	wait = 10 * time.Second // expiry is by the wall clock, which may step
	for _, record := range records {
		if expired(record.Value, now) {
			wait, overdue = min(wait, time.Second), true
		} else if end := record.Value.ExpiresAt; !end.IsZero() {
			wait = min(wait, end.Sub(now))
		}
	}
	return wait, overdue
}

func inForce(records []state.Record[apiv1.Intervention], kinds []string, now time.Time) []apiv1.Intervention {
	list := []apiv1.Intervention{}
	for _, record := range records {
		if iv, _ := settle(record.Value, now); iv.ID != "" && (len(kinds) == 0 || slices.Contains(kinds, iv.Kind)) {
			list = append(list, iv)
		}
	}
	slices.SortFunc(list, func(a, b apiv1.Intervention) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), strings.Compare(a.ID, b.ID))
	})
	return list
}

func expired(iv apiv1.Intervention, now time.Time) bool {
	return !iv.ExpiresAt.IsZero() && !now.Before(iv.ExpiresAt)
}

func idsOf(list []apiv1.Intervention) []string {
	ids := make([]string, len(list))
	for i, iv := range list {
		ids[i] = iv.ID
	}
	return ids
}
