package intervention

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/state"
)

// systemActor is the actor of what no person did.
const systemActor = "heatsink"

// Create stores an intervention, in place of any with the same kind and target.
func (r *Registry) Create(ctx context.Context, actor string, req apiv1.InterventionRequest) (apiv1.Intervention, error) {
	if _, err := r.check(actor, &req); err != nil {
		return apiv1.Intervention{}, invalid{err}
	}
	return r.put(ctx, actor, req)
}

// CreateChecked is Create for a request in canonical form, which its kind's feature has checked.
func (r *Registry) CreateChecked(
	ctx context.Context, actor string, req apiv1.InterventionRequest,
) (apiv1.Intervention, error) {
	if err := checkLimits(actor, &req); err != nil {
		return apiv1.Intervention{}, invalid{err}
	}
	return r.put(ctx, actor, req)
}

// Add is Create for a remedy that nobody has thought through: it replaces and loosens nothing that is in force.
func (r *Registry) Add(ctx context.Context, actor string, req apiv1.InterventionRequest) (apiv1.Intervention, error) {
	kind, err := r.check(actor, &req)
	if err != nil {
		return apiv1.Intervention{}, invalid{err}
	}
	var overruled string
	if kind.Loosens != nil {
		overruled = kind.Loosens(req)
	}
	for _, iv := range r.Active(req.Kind) {
		if iv.Target == req.Target {
			overruled = iv.ID
		}
	}
	if overruled != "" {
		return apiv1.Intervention{}, fmt.Errorf("%w %s, which must be undone first", ErrOverrules, overruled)
	}
	return r.put(ctx, actor, req)
}

func (r *Registry) put(ctx context.Context, actor string, req apiv1.InterventionRequest) (apiv1.Intervention, error) {
	iv := apiv1.Intervention{
		ID: newID(), Kind: req.Kind, Target: req.Target, Params: req.Params,
		Actor: actor, Reason: req.Reason, Incident: cmp.Or(req.Incident, r.relate(req.Reason)),
		CreatedAt: time.Now().UTC(),
	}
	if req.ForSeconds > 0 {
		iv.ExpiresAt = iv.CreatedAt.Add(time.Duration(req.ForSeconds * float64(time.Second)))
	}
	return r.install(ctx, iv, func(apiv1.Intervention) error { return nil })
}

// install stores an intervention in place of any with its kind and target, unless refuse objects to that.
func (r *Registry) install(
	ctx context.Context, iv apiv1.Intervention, refuse func(old apiv1.Intervention) error,
) (apiv1.Intervention, error) {
	key, actor := fmt.Sprintf("%s/%.16x", iv.Kind, sha256.Sum256([]byte(iv.Target))), iv.Actor
	err := r.store.Update(ctx, func() ([]state.Op, error) {
		old, err := r.active.Get(key)
		if err == nil {
			err = refuse(old.Value)
		}
		if err != nil {
			return nil, err
		}
		var events []apiv1.Event
		switch {
		case old.Rev == 0 && len(r.active.Keys("")) >= MaxActive:
			return nil, invalid{fmt.Errorf("%d interventions are in force, which is the limit: undo some", MaxActive)}
		case old.Rev != 0 && expired(old.Value, iv.CreatedAt):
			events = append(events, expiry(old.Value))
		case old.Rev != 0:
			events = append(events, apiv1.Event{
				At: iv.CreatedAt, Action: apiv1.ActionReplaced, Actor: actor, Intervention: old.Value,
			})
		}
		events = append(events, apiv1.Event{
			At: iv.CreatedAt, Action: apiv1.ActionCreated, Actor: actor, Intervention: iv,
		})
		return append(r.remember(events...), r.active.Put(key, iv).IfRev(old.Rev)), nil
	})
	if err != nil {
		return apiv1.Intervention{}, err
	}
	r.notify()
	r.log.Info("intervention created", "id", iv.ID, "kind", iv.Kind, "target", iv.Target, "actor", actor, "reason",
		iv.Reason)
	return iv, nil
}

// Undo removes an intervention of any kind, registered here or not, and returns it.
func (r *Registry) Undo(ctx context.Context, actor, id string) (apiv1.Intervention, error) {
	var iv apiv1.Intervention
	if len(actor) > MaxText {
		return iv, invalid{tooLong("actor", len(actor))}
	}
	// Another node may have created it a moment ago.
	if err := r.store.Sync(ctx); err != nil {
		return iv, err
	}
	err := r.store.Update(ctx, func() ([]state.Op, error) {
		now := time.Now().UTC()
		records, _ := r.active.List("")
		for _, record := range records {
			iv = record.Value
			if iv.ID == id && !expired(iv, now) {
				event := apiv1.Event{At: now, Action: apiv1.ActionUndone, Actor: actor, Intervention: iv}
				return append(r.remember(event), r.active.Delete(record.Key).IfRev(record.Rev)), nil
			}
		}
		return nil, fmt.Errorf("%w %.64q", ErrNotFound, id)
	})
	if err != nil {
		return apiv1.Intervention{}, err
	}
	r.notify()
	r.log.Info("intervention undone", "id", iv.ID, "kind", iv.Kind, "target", iv.Target, "actor", actor)
	return iv, nil
}

// sweep moves expired interventions into the history at each signal. Every node tries, and one succeeds.
func (r *Registry) sweep(ctx context.Context, signal <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signal:
		}
		records, _ := r.active.List("")
		for _, record := range records {
			iv := record.Value
			if !expired(iv, time.Now()) {
				continue
			}
			ops := append(r.remember(expiry(iv)), r.active.Delete(record.Key).IfRev(record.Rev))
			if err := r.store.Commit(ctx, ops...); err != nil {
				break // Run signals again while any remains
			}
			r.log.Info("intervention expired", "id", iv.ID, "kind", iv.Kind, "target", iv.Target)
		}
	}
}

func expiry(iv apiv1.Intervention) apiv1.Event {
	return apiv1.Event{At: iv.ExpiresAt, Action: apiv1.ActionExpired, Actor: systemActor, Intervention: iv}
}

// remember returns the writes that add events to the history and drop its oldest.
func (r *Registry) remember(events ...apiv1.Event) []state.Op {
	var ops []state.Op
	for i, event := range events {
		key := fmt.Sprintf("%020d-%d-%s", event.At.UnixNano(), i, event.Intervention.ID)
		ops = append(ops, r.history.Put(key, event))
	}
	keys := r.history.Keys("")
	excess := min(len(keys)+len(events)-MaxHistory, state.MaxOps/2)
	for _, key := range keys[:max(excess, 0)] {
		ops = append(ops, r.history.Delete(key))
	}
	return ops
}

func (r *Registry) check(actor string, req *apiv1.InterventionRequest) (Kind, error) {
	r.mu.Lock()
	kind, known := r.kinds[req.Kind]
	names := slices.Sorted(maps.Keys(r.kinds))
	r.mu.Unlock()
	if !known {
		return kind, fmt.Errorf("%.64q is not a kind of intervention; this server knows %s",
			req.Kind, strings.Join(names, ", "))
	}
	if err := checkLimits(actor, req); err != nil {
		return kind, err
	}
	return kind, kind.Check(req)
}

func checkLimits(actor string, req *apiv1.InterventionRequest) error {
	params := 0
	for name, value := range req.Params {
		params += len(name) + len(value)
	}
	sizes := map[string]int{"target": len(req.Target), "actor": len(actor), "reason": len(req.Reason), "params": params}
	for what, size := range sizes {
		if size > MaxText {
			return tooLong(what, size)
		}
	}
	if req.ForSeconds > MaxYears*365*24*60*60 {
		return fmt.Errorf("it may last %d years at most, or else until it is undone", MaxYears)
	}
	return nil
}

func tooLong(what string, size int) error {
	return fmt.Errorf("%d bytes of %s is over the limit of %d", size, what, MaxText)
}

// invalid matches ErrInvalid without adding to the text.
type invalid struct{ error }

func (invalid) Is(target error) bool { return target == ErrInvalid }

// newID returns 50 random bits that are easy to read out and type.
func newID() string { return strings.ToLower(rand.Text()[:10]) }
