// Package directory keeps each tenant's home in shared state, and reads the
// files from which people fill it.
package directory

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/refusal"
	"github.com/heatsink/heatsink/shard"
)

// MaxTenants bounds the directory, which every node holds in memory.
const MaxTenants = 500_000

// ErrInvalid is matched by every refusal of assignments for what they hold.
var ErrInvalid = refusal.Kind("invalid assignment")

// Directory is the stored directory, with its cutovers and the apps that follow it. It is safe for concurrent use.
type Directory struct {
	store *state.Store
	// A record for each tenant lets two nodes change different tenants without a conflict.
	homes    state.Table[shard.Home]
	cutovers state.Table[cutover] // by tenant
	apps     state.Table[app]
	latest   atomic.Pointer[View]

	mu      sync.Mutex // is held while a view is built
	viewed  int64      // the writes to homes before the last attempt
	viewErr error      // of that attempt
}

// New returns the directory in store. Its view is empty until [Directory.Current] or [Directory.Run] is called.
func New(store *state.Store) *Directory {
	d := &Directory{
		store:    store,
		homes:    state.NewTable[shard.Home](store, "tenants", 1),
		cutovers: state.NewTable[cutover](store, "cutovers", 1),
		apps:     state.NewTable[app](store, "apps", 1),
		viewed:   -1,
	}
	d.latest.Store(&View{Homes: new(shard.Directory), Replaced: make(chan struct{})})
	return d
}

// Lookup returns a tenant's home, which is empty if it has none. It never waits.
func (d *Directory) Lookup(tenant string) (shard.Home, error) {
	record, err := d.homes.Get(url.PathEscape(tenant))
	return record.Value, err
}

// Snapshot returns every tenant's home.
func (d *Directory) Snapshot() (*shard.Directory, error) {
	records, err := d.homes.List("")
	if err != nil {
		return nil, err
	}
	homes := make(map[string]shard.Home, len(records))
	for _, record := range records {
		tenant, err := url.PathUnescape(record.Key)
		if err != nil {
			return nil, fmt.Errorf("the directory is damaged: %w", err)
		}
		homes[tenant] = record.Value
	}
	return shard.NewDirectory(homes)
}

// Places are the names that an assignment may use, each list sorted.
type Places struct{ Shells, Stores []string }

// Assign checks all assignments, and only then stores them. That takes several
// commits if there are many, so a failure of the state can leave some made.
func (d *Directory) Assign(ctx context.Context, assignments []apiv1.Assignment, places Places) (apiv1.Assigned, error) {
	var total apiv1.Assigned
	// A tenant that looks unchanged here may have been changed through another node.
	if err := d.store.Sync(ctx); err != nil {
		return total, err
	}
	if err := d.check(assignments, places); err != nil {
		return total, ErrInvalid.Of(err)
	}
	done := 0
	for batch := range slices.Chunk(assignments, state.MaxOps) {
		var counts apiv1.Assigned
		err := d.store.Update(ctx, func() (ops []state.Op, err error) {
			counts = total
			return d.plan(batch, &counts)
		})
		if err != nil && done > 0 {
			err = fmt.Errorf("stored %d of %d tenants; repeat to store the rest: %w", done, len(assignments), err)
		}
		if err != nil {
			return total, err
		}
		total, done = counts, done+len(batch)
	}
	return total, nil
}

func (d *Directory) plan(batch []apiv1.Assignment, counts *apiv1.Assigned) ([]state.Op, error) {
	var ops []state.Op
	for _, a := range batch {
		old, err := d.homes.Get(url.PathEscape(a.Tenant))
		if err != nil {
			return nil, err
		}
		home := old.Value
		if a.Shell != nil {
			home.Shell = *a.Shell
		}
		if a.Store != nil {
			home.Store = *a.Store
		}
		op := d.homes.Put(old.Key, home)
		switch {
		case home == old.Value:
			counts.Unchanged++
			continue
		case home == shard.Home{}:
			op = d.homes.Delete(old.Key)
			counts.Removed++
		case old.Rev == 0:
			counts.Added++
		default:
			counts.Changed++
		}
		ops = append(ops, op.IfRev(old.Rev))
	}
	return ops, nil
}

func (d *Directory) check(assignments []apiv1.Assignment, places Places) error {
	seen, added := make(map[string]bool, len(assignments)), 0
	for _, a := range assignments {
		old, err := d.homes.Get(url.PathEscape(a.Tenant))
		for _, mistake := range []error{
			shard.CheckTenant(a.Tenant), err,
			CheckPlace("shell", a.Shell, places.Shells), CheckPlace("store", a.Store, places.Stores),
			d.checkNotMoving(a, old.Value),
		} {
			if mistake != nil && a.Line > 0 {
				return fmt.Errorf("line %d: %w", a.Line, mistake)
			} else if mistake != nil {
				return mistake
			}
		}
		if seen[a.Tenant] {
			return fmt.Errorf("the tenant %q is assigned twice", a.Tenant)
		}
		seen[a.Tenant] = true
		if old.Rev == 0 {
			added++
		}
	}
	if added > 0 && added+len(d.homes.Keys("")) > MaxTenants {
		return fmt.Errorf("the directory would pass its limit of %d tenants", MaxTenants)
	}
	return nil
}

// checkNotMoving refuses to change the store of a tenant whose rows are being copied.
// Its writes would be released onto a store with half of them.
func (d *Directory) checkNotMoving(a apiv1.Assignment, home shard.Home) error {
	if a.Store == nil || *a.Store == home.Store {
		return nil
	}
	r, err := d.cutovers.Get(url.PathEscape(a.Tenant))
	if err != nil || r.Rev == 0 {
		return err
	}
	return fmt.Errorf("%s is cutting the tenant %q over to %s; its store cannot be assigned until that ends",
		r.Value.Actor, a.Tenant, r.Value.To)
}

// CheckPlace refuses the name of a shell or store that is given but not among the sorted names.
func CheckPlace(kind string, name *string, names []string) error {
	if name == nil || *name == "" {
		return nil
	}
	if _, found := slices.BinarySearch(names, *name); found {
		return nil
	}
	return refusal.NoSuch(kind, *name, names)
}
