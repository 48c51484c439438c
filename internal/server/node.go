package server

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/heatsink/heatsink/internal/autopilot"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/directory"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/throttler"
	"github.com/heatsink/heatsink/jobs"
)

// node is what features are built from.
type node struct {
	cfg     *config.Config // as it was at the start; later ones come through reload
	log     *slog.Logger
	version string
	name    string // for people; two nodes may share one
	id      string // unique to this process

	// The key proxy's port and Redis. Both are nil if the node runs none.
	redisPort *listener
	backend   *backend.Backend
	// stages run ahead of the hot-key stage. Features built before the proxy add to them.
	stages []call.Stage

	state         *state.Store
	interventions *intervention.Registry
	metrics       *prometheus.Registry
	apps          *fleet.Apps

	// These are for the features built after them.
	throttler  *throttler.Throttler
	jobs       *jobControl
	tenants    *tenants
	homes      *directory.Viewer
	tenantLoad *tenantLoad
	// observeJob is [jobengine.Options.Observe]. A feature built before jobs may set it.
	observeJob func(j jobs.Job, started bool)
	jobMeter   *autopilot.Meter
	proxy      *redisProxy // nil if the node runs none
	pilot      *autopilot.Pilot

	// api takes the routes under /v1. A GET reads, any other method changes, and
	// an operation with `Security: noToken()` is open.
	api   huma.API
	mux   *http.ServeMux
	guard *guard
	// front sees every request before mux does. A feature may wrap it.
	front http.Handler
}

// feature is one part of a node. Its constructor registers routes, metrics and
// kinds of intervention, and fails on whatever should stop the node from
// starting. Any of the functions may be nil.
type feature struct {
	// run works until ctx ends, which is after the drain. An error stops the node.
	run func(ctx context.Context) error
	// reload checks a new configuration and returns what applies it. Nothing is
	// applied unless every feature accepts.
	reload func(next *config.Config) (apply func(), err error)
	// drain finishes work in flight, until ctx ends. HTTP is still served meanwhile.
	drain func(ctx context.Context)
	// close frees what the constructor took, whether or not run was called.
	close func()
}

// handle serves a route that is not in the OpenAPI document. The pattern is [http.ServeMux]'s.
func (n *node) handle(pattern string, a access, h http.Handler) {
	n.mux.Handle(pattern, n.guard.protect(a, h))
}
