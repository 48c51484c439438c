// Package feature has what the features of a node share. Each is a package below this one, with its own routes,
// metrics, reports and loops. None imports another: what one needs of another is an interface that it declares, and
// that package server fills.
package feature

import (
	"log/slog"

	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/web"
)

// Env is what every feature is built with. It is complete before the first one is built, and none changes it.
type Env struct {
	ID      string // unique to this process
	Name    string // for people; two nodes may share one
	Version string

	Log           *slog.Logger
	State         *state.Store
	Roster        *fleet.Roster
	Interventions *intervention.Registry
	Routes        *web.Router
	Metrics       *Metrics
	Life          *Life
}
