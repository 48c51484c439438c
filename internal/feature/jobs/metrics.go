package jobs

import (
	"context"
	"time"

	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/jobengine"
)

// collect gives this node's metrics of jobs.
func (j *Feature) collect(s feature.Scrape) {
	stats := j.engine.Stats()
	s.Counter("jobs_enqueued_total", "Jobs seen on their way into a queue.", float64(stats.Enqueued))
	s.Counter("jobs_fetched_total", "Jobs seen on their way to a worker.", float64(stats.Fetched))
	s.Counter("jobs_withheld_total", "Jobs that a rule acted on in passing.", float64(stats.Withheld))
	s.Counter("jobs_swept_total", "Jobs that a rule took out of a backlog.", float64(stats.Swept))
	s.Counter("jobs_unparsed_total", "Payloads that did not parse, and passed untouched.", float64(stats.Unparsed))
	s.Counter("jobs_no_tenant_total", "Jobs in which no tenant was found.", float64(stats.NoTenant))
	if j.server != nil {
		s.Gauge("jobs_clients", "Clients connected to jobs.listen now.", float64(j.server.Stats().Clients))
	}
}

// heldTimeout keeps a silent Redis from costing a scrape its other figures.
const heldTimeout = time.Second

// collectHeld counts the fleet's held jobs. It gives no count that may be too low, which would end an alert.
func (j *Feature) collectHeld(s feature.Scrape) {
	ctx, cancel := context.WithTimeout(j.stopping, heldTimeout)
	defer cancel()
	groups, err := j.engine.Held(ctx, jobengine.Filter{})
	s.Flag("jobs_held_known", "0 if the held jobs could not be counted, and otherwise 1.", err == nil)
	if err != nil {
		return
	}
	for _, state := range []jobengine.State{jobengine.Quarantined, jobengine.Parked, jobengine.Outbound} {
		var count, age float64
		for _, g := range groups {
			if g.State != state {
				continue
			}
			count += float64(g.Count)
			if !g.Oldest.IsZero() {
				age = max(age, time.Since(g.Oldest).Seconds())
			}
		}
		s.Gauge("jobs_held", "The fleet's held jobs.", count, "state", state)
		s.Gauge("jobs_held_oldest_seconds", "How long the oldest of them has been held.", age, "state", state)
	}
}
