// Package tenants measures and caps tenants, keeps the directory of where each lives, and runs shells and cutovers.
package tenants

import (
	"context"
	"net/http"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/directory"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/cost"
	"github.com/heatsink/heatsink/internal/web"
)

// Jobs is job control, which acts on the directory.
type Jobs interface {
	// Place says whose jobs go to which shell, and whose are parked by which cutover.
	Place(shells, parked map[string]string)
	// CheckServed returns an error if no worker takes jobs from a shell.
	CheckServed(ctx context.Context, shell string) error
	// Controlled is false on a node with no jobs section.
	Controlled() bool
	// FindsTenants reports whether jobs.tenant has any path.
	FindsTenants() bool
}

// Options are what the feature needs of the others.
type Options struct {
	// Costs returns the fleet's.
	Costs     func() cost.Report
	Directory *directory.Directory
	// Backend is the key proxy's, or nil.
	Backend *backend.Backend
	// Stores returns the names of the stores.
	Stores func() []string
	Jobs   Jobs
}

// Feature is a node's view of tenants.
type Feature struct {
	*load
	shells *shells
}

// site is what the feature's parts share.
type site struct {
	feature.Env
	Options
	cfg *config.Config // as at the start: shells and tenants.key change only at a restart
}

// New adds the feature to a node.
func New(env feature.Env, cfg *config.Config, opts Options) (*Feature, error) {
	s := &site{Env: env, Options: opts, cfg: cfg}
	if _, err := s.Directory.Current(); err != nil {
		env.Log.Error("cannot read the tenant directory", "error", err)
	}
	env.Life.Go(s.Directory.Run)
	s.routeDirectory()
	serveCutovers(s)
	l, err := newLoad(s)
	if err != nil {
		return nil, err
	}
	return &Feature{load: l, shells: newShells(s, l)}, nil
}

// Shells returns each shell's load against its capacity, with suggestions.
func (f *Feature) Shells(ctx context.Context) (apiv1.Shells, error) { return f.shells.list(ctx, nil) }

// hasJobs reports whether a shell has a Redis of its own for jobs.
func (s *site) hasJobs(shell string) bool { return !s.cfg.Shells[shell].Redis.IsZero() }

func problem(err error) error {
	return web.Statuses{
		directory.ErrInvalid:   http.StatusUnprocessableEntity,
		directory.ErrBlocked:   http.StatusConflict,
		directory.ErrNoCutover: http.StatusNotFound,
	}.Of(err)
}
