package intervention

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/control/state"
)

// cover makes old, and all that it has replaced, wait behind iv.
func cover(iv *apiv1.Intervention, old apiv1.Intervention) error {
	iv.Replaces, old.Replaces = timeLeft(old.Replaces, iv.CreatedAt), nil
	if old.ID != "" && !repeats(*iv, old) {
		iv.Replaces = slices.Insert(iv.Replaces, 0, old)
	}
	if len(iv.Replaces) > MaxWaiting {
		// The oldest are the likeliest to be standing policy.
		iv.Replaces = slices.Delete(iv.Replaces, 1, 2)
	}
	return nil
}

// repeats reports whether iv is a second try at old, as after a reply that was lost.
func repeats(iv, old apiv1.Intervention) bool {
	later := iv.CreatedAt.Sub(old.CreatedAt)
	sameLength := iv.ExpiresAt.Equal(old.ExpiresAt) || iv.ExpiresAt.Equal(old.ExpiresAt.Add(later))
	sameWords := iv.Actor == old.Actor && iv.Reason == old.Reason && maps.Equal(iv.Params, old.Params)
	return later < time.Minute && sameLength && sameWords
}

func timeLeft(list []apiv1.Intervention, at time.Time) []apiv1.Intervention {
	return slices.DeleteFunc(slices.Clone(list), func(iv apiv1.Intervention) bool { return expired(iv, at) })
}

// waiting returns the place of an ID among those that iv has replaced, or -1.
func waiting(iv apiv1.Intervention, id string) int {
	return slices.IndexFunc(iv.Replaces, func(old apiv1.Intervention) bool { return old.ID == id })
}

// successor returns what comes back if iv ends at a time, or nothing.
func successor(iv apiv1.Intervention, at time.Time) apiv1.Intervention {
	left := timeLeft(iv.Replaces, at)
	if len(left) == 0 {
		return apiv1.Intervention{}
	}
	next := left[0]
	next.Replaces = left[1:]
	return next
}

// settle returns what a stored intervention has become by now, if anything, and the events on the way.
// Each node works that out for itself, so there is no gap before one returns, even while etcd is away.
func settle(iv apiv1.Intervention, now time.Time) (current apiv1.Intervention, events []apiv1.Event) {
	for expired(iv, now) {
		at := iv.ExpiresAt
		events = append(events, event(at, apiv1.ActionExpired, apiv1.SystemActor, "", iv))
		iv = successor(iv, at)
		if iv.ID != "" {
			events = append(events, event(at, apiv1.ActionReturned, apiv1.SystemActor, "", iv))
		}
	}
	return iv, events
}

// An Ending asks for an intervention to be undone.
type Ending struct {
	ID, Actor, Reason string
	// Restore brings back what it replaced. Otherwise nothing is left in its place.
	Restore bool
}

// Undo removes an intervention of any kind, registered here or not, and returns it.
func (r *Registry) Undo(ctx context.Context, actor, id string) (apiv1.Intervention, error) {
	return r.End(ctx, Ending{ID: id, Actor: actor})
}

// End is Undo with all its choices. In the result, Replaces has only those with time left.
func (r *Registry) End(ctx context.Context, e Ending) (apiv1.Intervention, error) {
	if err := checkLimits(e.Actor, &apiv1.InterventionRequest{Reason: e.Reason}); err != nil {
		return apiv1.Intervention{}, ErrInvalid.Of(err)
	}
	undone, err := r.end(ctx, e)
	if e.Restore && errors.Is(err, ErrNotFound) {
		return r.restoreLate(ctx, e, err)
	}
	return undone, err
}

func (r *Registry) end(ctx context.Context, e Ending) (undone apiv1.Intervention, err error) {
	// Another node may have created it a moment ago.
	if err := r.store.Sync(ctx); err != nil {
		return undone, err
	}
	var events []apiv1.Event
	err = r.store.Update(ctx, func() ([]state.Op, error) {
		now := time.Now().UTC()
		records, _ := r.active.List("")
		for _, record := range records {
			var current, next apiv1.Intervention
			current, events = settle(record.Value, now)
			undone, next = without(current, e, now)
			if undone.ID == "" {
				continue
			}
			events = append(events, event(now, apiv1.ActionUndone, e.Actor, e.Reason, undone))
			if next.ID != "" && next.ID != current.ID {
				events = append(events, event(now, apiv1.ActionReturned, e.Actor, e.Reason, next))
			}
			return append(r.history.add(events...), r.write(record, next)), nil
		}
		return nil, fmt.Errorf("%w %.64q", ErrNotFound, e.ID)
	})
	if err != nil {
		return apiv1.Intervention{}, err
	}
	r.notify()
	r.logEvents(events...)
	return undone, nil
}

// without returns what an ending takes from iv, which may be one that waits behind it, and what is left.
func without(iv apiv1.Intervention, e Ending, now time.Time) (undone, left apiv1.Intervention) {
	iv.Replaces = timeLeft(iv.Replaces, now)
	switch i := waiting(iv, e.ID); {
	case i >= 0:
		undone = iv.Replaces[i]
		iv.Replaces = slices.Delete(iv.Replaces, i, i+1)
		return undone, iv
	case iv.ID != e.ID:
		return apiv1.Intervention{}, iv
	case e.Restore:
		return iv, successor(iv, now)
	}
	return iv, apiv1.Intervention{}
}

// restoreLate brings back what an undone intervention had replaced, with all that waited behind that.
// Each gets a new ID, since its end is on record.
func (r *Registry) restoreLate(ctx context.Context, e Ending, notFound error) (apiv1.Intervention, error) {
	undos := r.Search(apiv1.HistoryQuery{Action: apiv1.ActionUndone, Text: e.ID}).Events
	i := slices.IndexFunc(undos, func(undo apiv1.Event) bool { return undo.Intervention.ID == e.ID })
	if i < 0 {
		return apiv1.Intervention{}, notFound
	}
	undone, now := undos[i].Intervention, time.Now().UTC()
	back := successor(undone, now)
	if back.ID == "" {
		return apiv1.Intervention{}, ErrInvalid.Errorf("%s is undone, and replaced nothing that has time left", e.ID)
	}
	back.ID, back.Actor, back.CreatedAt = newID(), e.Actor, now
	for i := range back.Replaces {
		back.Replaces[i].ID = newID()
	}
	back, err := r.install(ctx, back, func(_ *apiv1.Intervention, old apiv1.Intervention) error {
		if old.ID != "" {
			return ErrInvalid.Errorf("%s is undone, and %s is in force in its place", e.ID, old.ID)
		}
		return nil
	})
	undone.Replaces = []apiv1.Intervention{back}
	return undone, err
}

// write replaces a record with an intervention, or with nothing.
func (r *Registry) write(record state.Record[apiv1.Intervention], iv apiv1.Intervention) state.Op {
	if iv.ID == "" {
		return r.active.Delete(record.Key).IfRev(record.Rev)
	}
	return r.active.Put(record.Key, iv).IfRev(record.Rev)
}

// sweep moves expired interventions into the history at each signal. Every node tries, and one succeeds.
func (r *Registry) sweep(ctx context.Context, signal <-chan struct{}) {
	for clock.Wait(ctx, signal) == nil {
		records, _ := r.active.List("")
		for _, record := range records {
			current, events := settle(record.Value, time.Now())
			if len(events) == 0 {
				continue
			}
			if r.store.Commit(ctx, append(r.history.add(events...), r.write(record, current))...) != nil {
				break // Run signals again while any remains
			}
			r.logEvents(events...)
		}
	}
}
