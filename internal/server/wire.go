package server

import (
	"context"
	"slices"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/directory"
	"github.com/heatsink/heatsink/internal/dashboard"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/feature/ids"
	"github.com/heatsink/heatsink/internal/feature/incidents"
	"github.com/heatsink/heatsink/internal/feature/interventions"
	"github.com/heatsink/heatsink/internal/feature/jobs"
	"github.com/heatsink/heatsink/internal/feature/keys"
	"github.com/heatsink/heatsink/internal/feature/queries"
	"github.com/heatsink/heatsink/internal/feature/tenants"
	"github.com/heatsink/heatsink/internal/feature/throttle"
	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/jobengine/asynq"
	"github.com/heatsink/heatsink/internal/jobengine/celery"
	"github.com/heatsink/heatsink/internal/jobengine/sidekiq"
	"github.com/heatsink/heatsink/internal/redis/call"
)

// JobSystems returns what opens each value of jobs.system.
func JobSystems() map[string]jobengine.Opener {
	return map[string]jobengine.Opener{
		sidekiq.Name: sidekiq.Open,
		celery.Name:  celery.Open,
		asynq.Name:   asynq.Open,
	}
}

// wire builds each feature from those before it.
func (s *Server) wire(ctx context.Context, env feature.Env, cfg *config.Config) error {
	interventions.Serve(env)
	ids.Serve(env)
	homes := directory.New(env.State)

	stores, err := throttle.New(env, cfg)
	if err != nil {
		return err
	}
	queries := queries.New(env, stores)
	redis, err := keys.Connect(ctx, env, cfg)
	if err != nil {
		return err
	}
	jobs, err := jobs.New(ctx, env, cfg, jobs.Options{
		Backend: redis.Backend, Directory: homes, Stores: stores,
		Systems: JobSystems(),
	})
	if err != nil {
		return err
	}
	tenants, err := tenants.New(env, cfg, tenants.Options{
		Backend: redis.Backend, Directory: homes, Stores: stores.Names, Jobs: jobs, Costs: redis.Costs,
	})
	if err != nil {
		return err
	}
	// Blocks and caps come first, so that what they refuse is no load. The cache comes last, so that it hides nothing.
	stages := slices.Concat([]call.Stage{redis.Blocks(), tenants.Stage()}, jobs.Stages(), redis.Stages())
	keys, err := keys.New(ctx, env, cfg, keys.Options{Redis: redis, Stages: stages, Tenants: tenants})
	if err != nil {
		return err
	}
	incidents := incidents.New(env, cfg, stores, queries, keys, tenants, jobs)

	page := dashboard.New(dashboard.Node{
		Fleet: env.Roster, Keys: keys, Tenants: tenants, Stores: stores, Jobs: jobs,
		Queries: queries, Incidents: incidents, Interventions: env.Interventions,
	})
	page.Route(env.Routes)
	if redis.Backend != nil {
		env.Life.Go(page.Run)
	}
	s.redisAddr, s.jobsAddr, s.commands = redis.Addr(), jobs.Addr(), keys.Commands
	return nil
}
