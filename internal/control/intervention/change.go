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

// Create stores an intervention, in place of any with the same kind and target. That one returns when this expires.
func (r *Registry) Create(ctx context.Context, actor string, req apiv1.InterventionRequest) (apiv1.Intervention, error) {
	if _, err := r.check(actor, &req); err != nil {
		return apiv1.Intervention{}, ErrInvalid.Of(err)
	}
	return r.install(ctx, r.build(actor, req), cover)
}

// Overwrite is Create for a caller to whom a second request is a correction: what it replaces never returns.
func (r *Registry) Overwrite(
	ctx context.Context, actor string, req apiv1.InterventionRequest,
) (apiv1.Intervention, error) {
	if _, err := r.check(actor, &req); err != nil {
		return apiv1.Intervention{}, ErrInvalid.Of(err)
	}
	return r.install(ctx, r.build(actor, req), func(*apiv1.Intervention, apiv1.Intervention) error { return nil })
}

// CreateChecked is Create for a request in canonical form, which its kind's feature has checked.
func (r *Registry) CreateChecked(
	ctx context.Context, actor string, req apiv1.InterventionRequest,
) (apiv1.Intervention, error) {
	if err := checkLimits(actor, &req); err != nil {
		return apiv1.Intervention{}, ErrInvalid.Of(err)
	}
	return r.install(ctx, r.build(actor, req), cover)
}

// Add is Create for a remedy that nobody has thought through: it replaces and loosens nothing that is in force.
func (r *Registry) Add(ctx context.Context, actor string, req apiv1.InterventionRequest) (apiv1.Intervention, error) {
	kind, err := r.check(actor, &req)
	if err != nil {
		return apiv1.Intervention{}, ErrInvalid.Of(err)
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
	return r.install(ctx, r.build(actor, req), cover)
}

func (r *Registry) build(actor string, req apiv1.InterventionRequest) apiv1.Intervention {
	iv := apiv1.Intervention{
		ID: newID(), Kind: req.Kind, Target: req.Target, Params: req.Params,
		Actor: actor, Reason: req.Reason, Incident: cmp.Or(req.Incident, r.relate(req.Reason)),
		CreatedAt: time.Now().UTC(),
	}
	if req.ForSeconds > 0 {
		iv.ExpiresAt = iv.CreatedAt.Add(time.Duration(req.ForSeconds * float64(time.Second)))
	}
	return iv
}

// install stores an intervention in place of any with its kind and target. prepare may object to that, or change it.
func (r *Registry) install(
	ctx context.Context, iv apiv1.Intervention, prepare func(iv *apiv1.Intervention, old apiv1.Intervention) error,
) (apiv1.Intervention, error) {
	key := fmt.Sprintf("%s/%.16x", iv.Kind, sha256.Sum256([]byte(iv.Target)))
	var events []apiv1.Event
	err := r.store.Update(ctx, func() ([]state.Op, error) {
		record, err := r.active.Get(key)
		if err != nil {
			return nil, err
		}
		if record.Rev == 0 && len(r.active.Keys("")) >= MaxActive {
			return nil, ErrInvalid.Errorf("%d interventions are in force, which is the limit: undo some", MaxActive)
		}
		var old apiv1.Intervention
		old, events = settle(record.Value, time.Now())
		if err := prepare(&iv, old); err != nil {
			return nil, err
		}
		if old.ID != "" {
			events = append(events, event(iv.CreatedAt, apiv1.ActionReplaced, iv.Actor, iv.Reason, old))
		}
		events = append(events, event(iv.CreatedAt, apiv1.ActionCreated, iv.Actor, iv.Reason, iv))
		return append(r.history.add(events...), r.active.Put(key, iv).IfRev(record.Rev)), nil
	})
	if err != nil {
		return apiv1.Intervention{}, err
	}
	r.notify()
	r.logEvents(events...)
	return iv, nil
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
			return fmt.Errorf("%d bytes of %s is over the limit of %d", size, what, MaxText)
		}
	}
	if req.ForSeconds > MaxYears*365*24*60*60 {
		return fmt.Errorf("it may last %d years at most, or else until it is undone", MaxYears)
	}
	return nil
}

// newID returns 50 random bits that are easy to read out and type.
func newID() string { return strings.ToLower(rand.Text()[:10]) }
