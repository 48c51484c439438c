package directory

import (
	"context"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/state"
)

const (
	maxApps = 50_000
	// An app's record is rewritten every refreshEvery, and dropped after lostAfter without that.
	refreshEvery = time.Hour
	lostAfter    = 7 * 24 * time.Hour
	// leftFor is longer than an app's last request can be on its way.
	leftFor = time.Minute
	// pollLasts is how long a follower's request waits for a change.
	pollLasts = 10 * time.Second
	// heldPollLasts is that for one under a hold, which must soon learn if its node has lost etcd.
	heldPollLasts = time.Second
)

// An app is a process that follows the directory, and so may write by it.
type app struct {
	Name  string          `json:"name"`
	Seen  time.Time       `json:"seen"`
	Holds []apiv1.HoldAck `json:"holds,omitempty"`
	// Left keeps a request that was overtaken by the app's farewell from registering
	// it again, for every later cutover to wait for.
	Left bool `json:"left,omitempty"`
}

// poll finds how far the apps are with a cutover's hold. It fails if one of them rules the cutover out.
func (d *Directory) poll(co cutover) (status apiv1.CutoverStatus, silent []state.Record[app], err error) {
	apps, err := d.apps.List("")
	if err != nil {
		return status, nil, err
	}
	apps = slices.DeleteFunc(apps, func(r state.Record[app]) bool { return r.Value.Left })
	status = apiv1.CutoverStatus{Apps: len(apps), Silent: []string{}, Writing: []string{}}
	forgot := make(map[string]bool, len(co.Forgot))
	for _, id := range co.Forgot {
		forgot[id] = true
	}
	for _, r := range apps {
		a := r.Value
		switch i := slices.IndexFunc(a.Holds, func(ack apiv1.HoldAck) bool { return ack.ID == co.ID }); {
		case forgot[r.Key]:
			return status, nil, ErrBlocked.Errorf(
				"the app %s was taken to be gone, but is back and may have written", a.Name)
		case i < 0:
			status.Silent, silent = append(status.Silent, a.Name), append(silent, r)
		case a.Holds[i].Refusal != "":
			return status, nil, ErrBlocked.Errorf("the app %s %s", a.Name, a.Holds[i].Refusal)
		case a.Holds[i].Writing:
			status.Writing = append(status.Writing, a.Name)
		}
	}
	status.Held = len(status.Silent)+len(status.Writing) == 0
	return status, silent, nil
}

// Follow records what an app has, and waits a while for it to be out of date.
// It stops waiting when hurry is closed.
func (d *Directory) Follow(
	ctx context.Context, id string, f apiv1.Follower, hurry <-chan struct{},
) (apiv1.FollowerUpdate, error) {
	if err := d.register(ctx, id, f); err != nil {
		return apiv1.FollowerUpdate{}, err
	}
	lasts := pollLasts
	if len(f.Holds) > 0 {
		// The app goes on reading the old store for as long as it is told that its holds stand.
		if err := d.store.Sync(ctx); err != nil {
			return apiv1.FollowerUpdate{}, err
		}
		lasts = heldPollLasts
	}
	watching, stop := context.WithTimeout(ctx, lasts)
	defer stop()
	if slices.ContainsFunc(f.Holds, func(ack apiv1.HoldAck) bool { return ack.Writing }) {
		stop() // The app will soon have more to say.
	}
	for changed := d.WatchCutovers(watching); ; {
		view := d.Latest()
		cutovers, _ := d.Cutovers() // catchUp has the error
		same := func(co apiv1.Cutover, ack apiv1.HoldAck) bool { return co.ID == ack.ID }
		if f.Version == "" || view.Version != f.Version || !slices.EqualFunc(cutovers, f.Holds, same) {
			return d.catchUp(ctx, f)
		}
		select {
		case <-changed:
		case <-view.Replaced:
		case <-watching.Done():
			return apiv1.FollowerUpdate{}, nil
		case <-hurry:
			return apiv1.FollowerUpdate{}, nil
		}
	}
}

// catchUp returns what is true of the fleet, and not just of this node: one
// that lags could otherwise lift a hold that the app has promised to keep.
func (d *Directory) catchUp(ctx context.Context, f apiv1.Follower) (apiv1.FollowerUpdate, error) {
	if err := d.store.Sync(ctx); err != nil {
		return apiv1.FollowerUpdate{}, err
	}
	// In this order, a cutover that is seen to be over has its switch in the view.
	cutovers, err := d.Cutovers()
	if err != nil {
		return apiv1.FollowerUpdate{}, err
	}
	view, err := d.Current()
	homes, whole := view.Since(f.Version)
	update := apiv1.FollowerUpdate{Changed: true, Version: view.Version, Whole: whole, Cutovers: cutovers}
	for tenant, home := range homes {
		update.Tenants = append(update.Tenants, apiv1.Tenant{Tenant: tenant, Shell: home.Shell, Store: home.Store})
	}
	return update, err
}

// register comes before the app's first view. A cutover that begins at the
// same time therefore sees the app, or else the app sees the cutover.
func (d *Directory) register(ctx context.Context, id string, f apiv1.Follower) error {
	return d.store.Update(ctx, func() ([]state.Op, error) {
		old, err := d.apps.Get(id)
		now := time.Now().UTC()
		switch {
		case err != nil:
			return nil, err
		case old.Value.Left:
			return nil, ErrBlocked.Errorf("the app %s has left; to follow again, take a new ID", id)
		case old.Rev == 0 && len(d.apps.Keys("")) >= maxApps:
			return nil, ErrInvalid.Errorf("%d apps follow the directory, which is the limit; "+
				"tenant cutover --forget-silent drops those that are gone", maxApps)
		case now.Sub(old.Value.Seen) < refreshEvery && slices.Equal(old.Value.Holds, f.Holds):
			return nil, nil
		}
		return []state.Op{d.apps.Put(id, app{Name: f.Name, Seen: now, Holds: f.Holds}).IfRev(old.Rev)}, nil
	})
}

// Unfollow removes an app that will write no more.
func (d *Directory) Unfollow(ctx context.Context, id string) error {
	return d.store.Commit(ctx, d.apps.Put(id, app{Seen: time.Now().UTC(), Left: true}).WithTTL(leftFor))
}

// Prune removes the apps that have been silent for a week.
func (d *Directory) Prune(ctx context.Context, now time.Time) error {
	apps, err := d.apps.List("")
	for _, r := range apps {
		if err == nil && now.Sub(r.Value.Seen) > lostAfter {
			err = d.store.Commit(ctx, d.apps.Delete(r.Key).IfRev(r.Rev))
		}
	}
	return err
}
