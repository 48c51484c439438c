package intervention

import (
	"context"
	"errors"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// ErrEnded means that an intervention has expired, or has been undone or replaced.
var ErrEnded = errors.New("the intervention has ended")

// Adopt puts in force, under its own ID, an intervention that was made in another
// state store. It returns ErrEnded if this one knows better.
func (r *Registry) Adopt(ctx context.Context, iv apiv1.Intervention) error {
	if expired(iv, time.Now()) {
		return ErrEnded
	}
	// It may well be from this store, and on its way here.
	if err := r.store.Sync(ctx); err != nil {
		return err
	}
	errPresent := errors.New("it is in force, or will return")
	_, err := r.install(ctx, iv, func(_ *apiv1.Intervention, old apiv1.Intervention) error {
		switch {
		case old.ID == iv.ID, waiting(old, iv.ID) >= 0:
			return errPresent
		case old.CreatedAt.After(iv.CreatedAt), r.Ended()[iv.ID]:
			return ErrEnded
		}
		return nil
	})
	if errors.Is(err, errPresent) {
		return nil
	}
	return err
}

// Drop removes an intervention that has ended in another state store, if it is in force in this one.
// What it replaced returns: if that has ended too, it will be dropped in its turn.
func (r *Registry) Drop(ctx context.Context, id string) error {
	_, err := r.end(ctx, Ending{ID: id, Actor: apiv1.SystemActor, Restore: true})
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// Ended returns the IDs of the interventions whose end is in the history, and that have not returned.
func (r *Registry) Ended() map[string]bool {
	ids := map[string]bool{}
	for _, event := range r.History() {
		// One that was adopted brings no events for those that it replaced.
		for _, replaced := range event.Intervention.Replaces {
			ids[replaced.ID] = true
		}
		if id := event.Intervention.ID; id != "" && event.Action != apiv1.ActionCreated {
			ids[id] = true
		}
	}
	for _, iv := range r.Active() {
		delete(ids, iv.ID)
	}
	return ids
}
