package jobs

import (
	"context"
	"time"

	"github.com/heatsink/heatsink/jobs"
)

// Controlled is false on a node with no jobs section.
func (j *Feature) Controlled() bool { return j.engine != nil }

// FindsTenants reports whether jobs.tenant has any path.
func (j *Feature) FindsTenants() bool { return j.findsTenants.Load() }

// Place says whose jobs go to which shell, and whose are parked by which cutover.
func (j *Feature) Place(shells, parked map[string]string) {
	if j.Controlled() {
		j.engine.Place(shells, parked)
	}
}

// CheckServed returns an error if this node would send jobs to a shell from which no worker takes them.
func (j *Feature) CheckServed(ctx context.Context, shell string) error {
	if !j.Controlled() {
		return nil
	}
	return j.engine.CheckServed(ctx, shell, "")
}

// health is the [jobs.Health] of postpone rules. A tenant whose store is not
// known may be in any, so its jobs wait for all of them.
func (j *Feature) health(store, tenant string) (lag time.Duration, healthy bool) {
	stores := []string{store}
	if store == jobs.AutoStore {
		stores = j.opts.Stores.Names()
		if home, err := j.opts.Directory.Lookup(tenant); err == nil && home.Store != "" {
			stores = []string{home.Store}
		}
	}
	healthy = len(stores) > 0
	for _, name := range stores {
		if behind, ok := j.opts.Stores.Health(name); !ok {
			lag, healthy = max(lag, behind), false
		}
	}
	return lag, healthy
}

// strained reports whether a store that a tenant's jobs may use is unhealthy.
func (j *Feature) strained(tenant string) bool {
	_, healthy := j.health(jobs.AutoStore, tenant)
	return !healthy && len(j.opts.Stores.Names()) > 0
}
