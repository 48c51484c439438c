package directory

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/refusal"
	"github.com/heatsink/heatsink/shard"
)

const (
	maxCutovers  = 100
	defaultLease = 15 * time.Second
)

var (
	// ErrNoCutover means that a cutover has ended: it finished, was aborted, or was not renewed.
	ErrNoCutover = errors.New("the cutover has ended: it was aborted, or its lease ran out")
	// ErrBlocked is matched when an app or another cutover stands in the way.
	ErrBlocked = refusal.Kind("blocked")
)

// A cutover moves a tenant between stores.
//
// No clock decides whether an app is writing. An app is registered until it
// leaves, a cutover waits for each one's promise to hold, and an app keeps its
// promise until it hears that the cutover is over. So a paused app blocks the
// cutover or stays held. The lease only ends a cutover whose driver has died,
// and the switch commits only together with the deletion of the leased record.
type cutover struct {
	apiv1.Cutover
	Lease time.Duration `json:"lease"`
	// Pin is the tenant's store in the directory at the start: From, or none.
	Pin string `json:"pin"`
	// Forgot has the IDs of apps that were vouched to be gone.
	Forgot []string `json:"forgot,omitempty"`
}

// Cutovers returns the cutovers under way, by tenant.
func (d *Directory) Cutovers() ([]apiv1.Cutover, error) {
	records, err := d.cutovers.List("")
	list := make([]apiv1.Cutover, len(records))
	for i, r := range records {
		list[i] = r.Value.Cutover
	}
	return list, err
}

// WatchCutovers returns a channel that receives after they may have changed, until ctx ends.
func (d *Directory) WatchCutovers(ctx context.Context) <-chan struct{} { return d.cutovers.Watch(ctx) }

// Begin asks every app to hold a tenant's writes. Stores are the names that it may use, sorted.
func (d *Directory) Begin(
	ctx context.Context, actor string, req apiv1.CutoverRequest, stores []string,
) (apiv1.Cutover, error) {
	badStore := cmp.Or(CheckPlace("store", &req.To, stores), CheckPlace("store", &req.From, stores))
	if err := cmp.Or(shard.CheckTenant(req.Tenant), badStore); err != nil {
		return apiv1.Cutover{}, ErrInvalid.Of(err)
	}
	if err := d.store.Sync(ctx); err != nil {
		return apiv1.Cutover{}, err
	}
	made := cutover{
		Cutover: apiv1.Cutover{
			ID: strings.ToLower(rand.Text()), Tenant: req.Tenant, To: req.To,
			Actor: fmt.Sprintf("%.256s", actor), StartedAt: time.Now().UTC(),
		},
		Lease: cmp.Or(time.Duration(req.LeaseSeconds*float64(time.Second)), defaultLease),
	}
	key := url.PathEscape(req.Tenant)
	err := d.store.Update(ctx, func() ([]state.Op, error) {
		home, err := d.Lookup(req.Tenant)
		other, unreadable := d.cutovers.Get(key)
		made.Pin, made.From = home.Store, cmp.Or(req.From, home.Store)
		switch {
		case err != nil || unreadable != nil:
			return nil, errors.Join(err, unreadable)
		case made.From == "":
			return nil, ErrInvalid.Errorf("the directory has no store for the tenant %q; "+
				"if the name is right, say with --from which store holds it", req.Tenant)
		case made.From != cmp.Or(home.Store, made.From):
			return nil, ErrInvalid.Errorf("the tenant %q is in the store %s, not %s",
				req.Tenant, home.Store, made.From)
		case made.From == made.To:
			return nil, ErrInvalid.Errorf("the tenant %q is already in the store %s", req.Tenant, made.To)
		case other.Rev != 0:
			return nil, ErrBlocked.Errorf("%s is already cutting the tenant %q over to %s; "+
				"if that command was killed, this ends within about %s",
				other.Value.Actor, req.Tenant, other.Value.To, other.Value.Lease)
		case len(d.cutovers.Keys("")) >= maxCutovers:
			return nil, ErrBlocked.Errorf("%d cutovers are under way, which is the limit", maxCutovers)
		}
		return []state.Op{d.cutovers.Put(key, made).IfRev(0).WithTTL(made.Lease)}, nil
	})
	return made.Cutover, err
}

// update commits what plan makes of a cutover that is still under way.
func (d *Directory) update(ctx context.Context, id string, plan func(state.Record[cutover]) ([]state.Op, error)) error {
	// It may have begun through another node.
	if err := d.store.Sync(ctx); err != nil {
		return err
	}
	return d.store.Update(ctx, func() ([]state.Op, error) {
		records, err := d.cutovers.List("")
		if i := slices.IndexFunc(records, func(r state.Record[cutover]) bool { return r.Value.ID == id }); i >= 0 {
			return plan(records[i])
		}
		return nil, cmp.Or(err, ErrNoCutover)
	})
}

// Renew extends a cutover's lease, and says which apps it waits for.
func (d *Directory) Renew(
	ctx context.Context, id string, req apiv1.CutoverRenewal,
) (status apiv1.CutoverStatus, err error) {
	err = d.update(ctx, id, func(r state.Record[cutover]) (ops []state.Op, err error) {
		var silent []state.Record[app]
		status, silent, err = d.poll(r.Value)
		if err != nil {
			return nil, err
		}
		if req.ForgetSilent {
			for _, gone := range silent[:min(len(silent), state.MaxOps-1)] {
				ops = append(ops, d.apps.Delete(gone.Key).IfRev(gone.Rev))
				r.Value.Forgot = append(r.Value.Forgot, gone.Key)
			}
		}
		return append(ops, d.cutovers.Put(r.Key, r.Value).IfRev(r.Rev).WithTTL(r.Value.Lease)), nil
	})
	return status, err
}

// Finish gives the tenant its new store and ends the cutover, in one commit.
func (d *Directory) Finish(ctx context.Context, id string) (done apiv1.Cutover, err error) {
	err = d.update(ctx, id, func(r state.Record[cutover]) ([]state.Op, error) {
		done = r.Value.Cutover
		status, _, err := d.poll(r.Value)
		home, unreadable := d.homes.Get(r.Key)
		switch {
		case err != nil || unreadable != nil:
			return nil, errors.Join(err, unreadable)
		case !status.Held:
			return nil, ErrBlocked.Errorf("some apps do not hold the tenant's writes: %.500s",
				strings.Join(append(status.Silent, status.Writing...), ", "))
		case home.Value.Store != r.Value.Pin:
			return nil, ErrBlocked.Errorf("the tenant was assigned to the store %q during the cutover",
				home.Value.Store)
		}
		home.Value.Store = done.To
		return []state.Op{
			d.homes.Put(r.Key, home.Value).IfRev(home.Rev),
			d.cutovers.Delete(r.Key).IfRev(r.Rev),
		}, nil
	})
	return done, err
}

// Abort ends a cutover, and leaves its tenant where it was.
func (d *Directory) Abort(ctx context.Context, id string) (aborted apiv1.Cutover, err error) {
	err = d.update(ctx, id, func(r state.Record[cutover]) ([]state.Op, error) {
		aborted = r.Value.Cutover
		return []state.Op{d.cutovers.Delete(r.Key).IfRev(r.Rev)}, nil
	})
	return aborted, err
}
