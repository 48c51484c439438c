package server

import (
	"strings"

	"github.com/heatsink/heatsink/internal/config"
)

// Reload applies the configuration that load returns, all of it that can change
// without a restart or none, and logs the outcome. It reports whether it did.
func (s *Server) Reload(load func() (*config.Config, error)) bool {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	log := s.node.log
	next, err := load()
	if err == nil {
		err = s.apply(next)
	}
	if err != nil {
		s.reloadOK.Set(0)
		for mistake := range strings.SplitSeq(err.Error(), "\n") {
			log.Error("configuration not reloaded; the old one stays", "error", mistake)
		}
		return false
	}
	s.reloadOK.Set(1)
	if keys := s.node.cfg.NeedRestart(next); len(keys) > 0 {
		log.Warn("some changed settings need a restart", "settings", strings.Join(keys, ", "))
	}
	log.Info("configuration reloaded")
	return true
}

func (s *Server) apply(next *config.Config) error {
	steps := []func(*config.Config) (func(), error){
		s.node.guard.reload,
		func(next *config.Config) (func(), error) { return s.listener.reload(next.TLS.HTTP) },
	}
	for _, f := range s.features {
		if f.reload != nil {
			steps = append(steps, f.reload)
		}
	}
	var applies []func()
	for _, step := range steps {
		apply, err := step(next)
		if err != nil {
			return err
		}
		if apply != nil {
			applies = append(applies, apply)
		}
	}
	for _, apply := range applies {
		apply()
	}
	s.current.Store(next)
	return nil
}
