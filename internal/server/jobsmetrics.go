package server

import (
	"context"
	"time"

	"github.com/heatsink/heatsink/internal/jobengine"
)

// heldTimeout keeps a silent Redis from costing a scrape its other figures.
const heldTimeout = time.Second

// collectHeld counts the fleet's held jobs. It gives no count that may be too low, which would end an alert.
func (j *jobControl) collectHeld(s *samples) {
	ctx, cancel := context.WithTimeout(j.stopping, heldTimeout)
	defer cancel()
	groups, err := j.engine.Held(ctx, jobengine.Filter{})
	s.gauge("heatsink_jobs_held_known", "0 if the held jobs could not be counted, and otherwise 1.", oneIf(err == nil))
	if err != nil {
		return
	}
	for _, state := range []jobengine.State{jobengine.Quarantined, jobengine.Parked, jobengine.Outbound} {
		var count, age float64
		for _, g := range groups {
			if g.State != state {
				continue
			}
			if count += float64(g.Count); !g.Oldest.IsZero() {
				age = max(age, time.Since(g.Oldest).Seconds())
			}
		}
		s.gauge("heatsink_jobs_held", "The fleet's held jobs.", count, "state", string(state))
		s.gauge("heatsink_jobs_held_oldest_seconds", "How long the oldest of them has been held.", age, "state", string(state))
	}
}
