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
	errPresent := errors.New("it is in force")
	_, err := r.install(ctx, iv, func(old apiv1.Intervention) error {
		switch {
		case old.ID == iv.ID:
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
func (r *Registry) Drop(ctx context.Context, id string) error {
	if _, err := r.Undo(ctx, systemActor, id); !errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}

// Ended returns the IDs of the interventions whose end is in the history.
func (r *Registry) Ended() map[string]bool {
	ids := map[string]bool{}
	for _, event := range r.History() {
		if event.Action != apiv1.ActionCreated {
			ids[event.Intervention.ID] = true
		}
	}
	return ids
}
