package directory

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/shard"
)

// A view remembers this many steps of this many tenants, so that a follower need not fetch it whole.
const (
	maxSteps    = 64
	maxStepSize = 2000
)

// A View is the directory at one moment.
type View struct {
	Homes *shard.Directory
	// Version follows from the content alone, so it is the same on every node.
	Version string
	// Replaced is closed once there is a later view.
	Replaced chan struct{}

	steps []step // that led here, oldest first
}

type step struct {
	from    string
	changes map[string]shard.Home
}

// Since returns the homes that changed after an earlier version, with an empty
// one for a tenant that has gone. If it does not know that version, it returns them whole.
func (v *View) Since(version string) (homes map[string]shard.Home, whole bool) {
	homes = map[string]shard.Home{}
	if version == v.Version {
		return homes, false
	}
	at := slices.IndexFunc(v.steps, func(s step) bool { return s.from == version })
	if at < 0 {
		return maps.Collect(v.Homes.All()), true
	}
	for _, s := range v.steps[at:] {
		maps.Copy(homes, s.changes)
	}
	return homes, false
}

// Latest returns a view that may be a little old. It never waits.
func (d *Directory) Latest() *View { return d.latest.Load() }

// Current returns a view with every change that this node knows of.
func (d *Directory) Current() (*View, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if writes := d.homes.Writes(); writes != d.viewed {
		d.viewed, d.viewErr = writes, d.rebuild()
	}
	return d.Latest(), d.viewErr
}

// Run keeps Latest up to date until ctx ends.
func (d *Directory) Run(ctx context.Context) {
	for changed := d.homes.Watch(ctx); ctx.Err() == nil; {
		start := time.Now()
		_, _ = d.Current() // whoever must be current gets the error
		// During a large import, rebuilding takes a fifth of a core at most.
		_ = clock.Sleep(ctx, 4*time.Since(start))
		_ = clock.Wait(ctx, changed)
	}
}

func (d *Directory) rebuild() error {
	homes, err := d.Snapshot()
	if err != nil {
		return err
	}
	old, sum, changes := d.Latest(), sha256.New(), map[string]shard.Home{}
	kept := 0
	for tenant, home := range homes.All() {
		_, _ = fmt.Fprintln(sum, tenant, "\x00", home.Shell, "\x00", home.Store)
		was, known := old.Homes.Lookup(tenant)
		if known {
			kept++
		}
		if was != home {
			changes[tenant] = home
		}
	}
	if kept < old.Homes.Len() {
		for tenant := range old.Homes.All() {
			if _, stays := homes.Lookup(tenant); !stays {
				changes[tenant] = shard.Home{}
			}
		}
	}
	next := &View{Homes: homes, Version: fmt.Sprintf("%.16x", sum.Sum(nil)), Replaced: make(chan struct{})}
	if next.Version == old.Version {
		return nil
	}
	if old.Version != "" && len(changes) <= maxStepSize {
		next.steps = append(slices.Clone(old.steps[max(0, len(old.steps)+1-maxSteps):]), step{old.Version, changes})
	}
	d.latest.Store(next)
	close(old.Replaced)
	return nil
}
