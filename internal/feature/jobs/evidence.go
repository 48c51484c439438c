package jobs

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/autopilot"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
)

const (
	// Reading heartbeats costs Redis three calls for each worker process, so it is rare while the stores are well.
	rarely = 10 * time.Second
	// callEvery bounds what looking at very many queues costs Redis.
	callEvery       = 10 * time.Millisecond
	evidenceTimeout = 700 * time.Millisecond
)

// evidence is what autopilot learns of jobs.
type evidence struct {
	meter  *autopilot.Meter
	board  *fleet.Board[[]autopilot.Jobs]
	floods autopilot.QueueFloods
	wanted atomic.Bool // whether there is a store to blame jobs for

	running, waiting     []autopilot.Jobs
	runningAt, waitingAt time.Time
	waitingCost          time.Duration // how long to leave the queues alone
}

func (e *evidence) start(env feature.Env) {
	e.meter = autopilot.NewMeter()
	e.board = fleet.NewBoard(env.State, env.ID, fleet.Reports[[]autopilot.Jobs]{
		Name: "jobs", Sum: autopilot.SumJobs,
		Own: func() ([]autopilot.Jobs, bool) { return e.meter.Read(), e.wanted.Load() },
	})
	env.Life.Go(e.board.Run)
}

// Measure adds the jobs to autopilot's sample, which must have the stores' signals and sessions already.
func (j *Feature) Measure(ctx context.Context, s *autopilot.Sample) {
	if !j.Controlled() {
		return
	}
	e := &j.evidence
	queues, _ := j.engine.Queues() // Nobody is blamed for what is not known.
	s.Alarms = append(s.Alarms, e.floods.Judge(queues)...)

	e.wanted.Store(len(s.Signals)+len(s.Stores) > 0) // the rest is only for a store's trouble
	if !e.wanted.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, evidenceTimeout)
	defer cancel()
	s.Limits = j.limits(ctx, s.Matched)
	if since := time.Since(e.waitingAt); since >= rarely || s.Leads && since >= e.waitingCost {
		j.readWaiting(ctx)
	}
	wary := s.Wary && s.Leads || slices.ContainsFunc(s.Signals, autopilot.Signal.Over)
	if wary || time.Since(e.runningAt) >= rarely {
		j.readRunning(ctx)
	}
	s.Jobs = autopilot.MergeJobs(e.board.View().Figures(e.meter.Read), e.running, e.waiting)
	for i, row := range s.Jobs {
		if home, err := j.opts.Directory.Lookup(row.Tenant); err == nil {
			s.Jobs[i].Store = home.Store
		}
	}
}

func (j *Feature) readRunning(ctx context.Context) {
	e := &j.evidence
	taken, _ := j.engine.Taken(ctx) // without them there is one kind of evidence less
	e.running, e.runningAt = nil, time.Now()
	for _, at := range taken {
		row := autopilot.Jobs{Class: at.Job.Class, Tenant: at.Job.Tenant, Running: 1}
		if at.State == jobengine.Prefetched { // It waits for a worker as much as one in the queue does.
			row.Running, row.Waiting = 0, 1
		}
		e.running = append(e.running, row)
	}
}

func (j *Feature) readWaiting(ctx context.Context) {
	e := &j.evidence
	waiting, calls, _ := j.engine.Waiting(ctx) // likewise
	e.waiting, e.waitingAt, e.waitingCost = nil, time.Now(), time.Duration(calls)*callEvery
	for kind, n := range waiting {
		e.waiting = append(e.waiting, autopilot.Jobs{Class: kind.Class, Tenant: kind.Tenant, Waiting: n})
	}
}

// limits returns the limits in force. It also notes what the rules have matched.
func (j *Feature) limits(ctx context.Context, matched map[string]int64) (limits []autopilot.Limit) {
	rules := j.rules.Load().Rules()
	if len(rules) == 0 {
		return nil
	}
	counts, _ := j.engine.Matched(ctx) // They are read again in a second.
	maps.Copy(matched, counts)
	for _, rule := range rules {
		if rule.Action == jobs.Limit {
			limits = append(limits, autopilot.Limit{Rule: rule, Pace: j.engine.Pace(rule.ID)})
		}
	}
	if !slices.ContainsFunc(limits, func(l autopilot.Limit) bool { return l.Adapt != "" }) {
		return limits
	}
	parked, err := j.engine.Held(ctx, jobengine.Filter{State: jobengine.Parked})
	for i := range limits {
		l := &limits[i]
		l.Unknown = err != nil
		for _, group := range parked {
			if group.Rule == l.ID {
				l.Held, l.Oldest = l.Held+group.Count, max(l.Oldest, time.Since(group.Oldest))
			}
		}
	}
	return limits
}

// SetPace implements [autopilot.Pacer].
func (j *Feature) SetPace(ctx context.Context, rule string, pace autopilot.Pace) error {
	return j.engine.SetPace(ctx, rule, pace)
}
