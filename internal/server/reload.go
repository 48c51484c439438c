package server

import (
	"context"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
)

// Reload applies the configuration that load returns, all of it that can change
// without a restart or none, and logs the outcome. It reports whether it did.
func (s *Server) Reload(load func() (*config.Config, error)) bool {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	log := s.env.Log
	next, err := load()
	if err == nil {
		err = s.env.Life.Reload(next)
	}
	s.reloadRefused.Store(err != nil)
	if err != nil {
		for mistake := range strings.SplitSeq(err.Error(), "\n") {
			log.Error("configuration not reloaded; the old one stays", "error", mistake)
		}
		return false
	}
	s.current.Store(next)
	if keys := s.started.NeedRestart(next); len(keys) > 0 {
		log.Warn("some changed settings need a restart", "settings", strings.Join(keys, ", "))
	}
	log.Info("configuration reloaded")
	s.env.Interventions.Record(context.Background(), apiv1.Event{
		Action: apiv1.ActionReloaded, Actor: apiv1.SystemActor, Target: "the configuration of " + s.env.Name, Count: 1,
	})
	return true
}
