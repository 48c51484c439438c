package directory

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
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

// A Viewer keeps a View of the directory. It is safe for concurrent use.
type Viewer struct {
	directory *Directory
	latest    atomic.Pointer[View]

	mu      sync.Mutex
	changed <-chan struct{}
	err     error // of the last attempt
}

// NewViewer returns a viewer that works until ctx ends.
func (d *Directory) NewViewer(ctx context.Context) (*Viewer, error) {
	v := &Viewer{directory: d, changed: d.homes.Watch(ctx)}
	v.latest.Store(&View{Homes: new(shard.Directory), Replaced: make(chan struct{})})
	return v, v.rebuild()
}

// Latest returns a view that may be a little old. It never waits.
func (v *Viewer) Latest() *View { return v.latest.Load() }

// Current returns a view with every change that this node knows of.
func (v *Viewer) Current() (*View, error) { return v.refresh(false) }

func (v *Viewer) refresh(stale bool) (*View, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	select {
	case <-v.changed:
		stale = true
	default:
	}
	if stale {
		v.err = v.rebuild()
	}
	return v.Latest(), v.err
}

// Run keeps Latest up to date until ctx ends.
func (v *Viewer) Run(ctx context.Context) {
	for changed := v.directory.homes.Watch(ctx); ; {
		start := time.Now()
		// Watchers are signalled one by one, so v.changed may not show yet the change that woke us.
		_, _ = v.refresh(true) // whoever must be current gets the error
		// During a large import, rebuilding takes a fifth of a core at most.
		_ = clock.Sleep(ctx, 4*time.Since(start))
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (v *Viewer) rebuild() error {
	homes, err := v.directory.Snapshot()
	if err != nil {
		return err
	}
	old, sum, changes := v.Latest(), sha256.New(), map[string]shard.Home{}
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
	v.latest.Store(next)
	close(old.Replaced)
	return nil
}
