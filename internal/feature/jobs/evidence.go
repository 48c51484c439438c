package jobs

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/autopilot"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/jobs"
)

const (
	// Reading heartbeats costs Redis three calls for each worker process, so it is rare while the stores are well.
	heartbeatsEvery   = 10 * time.Second
	heartbeatsTimeout = 700 * time.Millisecond
)

// evidence is what autopilot learns of jobs.
type evidence struct {
	meter     *autopilot.Meter
	board     *fleet.Board[[]autopilot.Jobs]
	wanted    atomic.Bool // whether there is a store to blame jobs for
	running   []jobs.Job
	runningAt time.Time
}

func (e *evidence) start(env feature.Env) {
	e.meter = autopilot.NewMeter()
	e.board = fleet.NewBoard(env.State, env.ID, fleet.Reports[[]autopilot.Jobs]{
		Name: "jobs", Sum: autopilot.SumJobs,
		Own: func() ([]autopilot.Jobs, bool) { return e.meter.Read(), e.wanted.Load() },
	})
	env.Life.Go(e.board.Run)
}

// Measure adds the jobs to autopilot's sample, which must have the stores' signals already.
func (j *Feature) Measure(ctx context.Context, s *autopilot.Sample) {
	j.evidence.wanted.Store(len(s.Signals) > 0)
	if !j.Controlled() || len(s.Signals) == 0 { // jobs are blamed only for a store's trouble
		return
	}
	e := &j.evidence
	if slices.ContainsFunc(s.Signals, autopilot.Signal.Over) || time.Since(e.runningAt) >= heartbeatsEvery {
		ctx, cancel := context.WithTimeout(ctx, heartbeatsTimeout)
		defer cancel()
		e.running, _ = j.engine.Running(ctx) // without them there is one kind of evidence less
		e.runningAt = time.Now()
	}
	s.Jobs = autopilot.WithRunning(e.board.View().Figures(e.meter.Read), e.running)
	for i, row := range s.Jobs {
		if home, err := j.opts.Directory.Lookup(row.Tenant); err == nil {
			s.Jobs[i].Store = home.Store
		}
	}
}
