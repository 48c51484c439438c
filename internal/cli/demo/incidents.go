package demo

import (
	"context"
	"slices"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
)

// shortestWhole leaves autopilot ten seconds to learn what is usual, and as long again to act.
const shortestWhole = 25 * time.Second

// incidents lets the tenant and the job loose, and tells what autopilot does until it has contained both.
func (s *show) incidents(ctx context.Context) error {
	s.result.Incidents = []heatsink.Incident{}
	if s.For < shortestWhole {
		s.Note("The flooding tenant and the runaway job need --for %s or more, "+
			"as autopilot must first learn what is usual.", shortestWhole)
		return nil
	}
	s.Say("4. Tenant %s floods Redis, and %s's %s runs away and makes a replica lag. Nobody is watching but autopilot.",
		floodingTenant, runawayTenant, runawayClass)
	s.tenants.flooding.Store(true)
	s.workers.runaway.Store(true)

	start, told := time.Now(), map[string]int{}
	for time.Now().Before(s.end) {
		if err := clock.Sleep(ctx, 250*time.Millisecond); err != nil {
			return err
		}
		list, err := s.api.Incidents(ctx)
		if err != nil {
			return err
		}
		s.result.Incidents = list.Incidents
		contained := map[string]bool{}
		for _, in := range slices.Backward(list.Incidents) {
			if in.Kind != apiv1.IncidentFlood && in.Kind != apiv1.IncidentStore {
				continue
			}
			for _, step := range in.Timeline[told[in.ID]:] {
				s.Say("   %3.0fs  %-7s %s", step.At.Sub(start).Seconds(), in.Subject, step.Text)
			}
			told[in.ID] = len(in.Timeline)
			if in.State == apiv1.IncidentContained {
				contained[in.Kind] = true
			}
		}
		if len(contained) == 2 {
			s.Say("")
			return nil
		}
	}
	s.Say("   The time ran out before both were contained; a longer --for shows the rest.")
	s.Say("")
	return nil
}

// countJobs needs the node to have stopped, so that no job is between two lists.
func (s *show) countJobs() {
	r := &s.result
	r.JobsEnqueued, r.JobsRun = s.workers.enqueued.Load(), s.workers.ran.Load()
	for _, key := range s.queues.Keys() {
		list, _ := s.queues.List(key) // a key of another type holds no jobs
		r.JobsWaiting += int64(len(list))
	}
	s.Say("Of %d jobs enqueued, %d ran, and %d wait in Redis.", r.JobsEnqueued, r.JobsRun, r.JobsWaiting)
}
