package jobs

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/jobengine"
)

// collect gives this node's metrics of jobs.
func (j *Feature) collect(s feature.Scrape) {
	n := &j.engine.Stats
	s.Counter("jobs_enqueued_total", "Jobs seen on their way into a queue.", float64(n.Enqueued.Load()))
	s.Counter("jobs_fetched_total", "Jobs seen on their way to a worker.", float64(n.Fetched.Load()))
	s.Counter("jobs_withheld_total", "Jobs that a rule acted on in passing.", float64(n.Withheld.Load()))
	s.Counter("jobs_swept_total", "Jobs that a rule took out of a backlog.", float64(n.Swept.Load()))
	s.Counter("jobs_unparsed_total", "Payloads that did not parse, and passed untouched.", float64(n.Unparsed.Load()))
	s.Counter("jobs_no_tenant_total", "Jobs in which no tenant was found.", float64(n.NoTenant.Load()))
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

// These bound the series that have a name of the user's in a label.
const (
	mostQueues  = 100
	mostLargest = 20
	longestName = 200
)

// A series is the figures of one queue, tenant or class.
type series struct {
	rate, queued, wait float64
	fair               bool
}

type seriesByLabel map[string]series

// add sums the figures of names that give one label.
func (all seriesByLabel) add(name string, more series) {
	label := apiv1.Printable(name[:min(len(name), longestName)])
	s := all[label]
	all[label] = series{s.rate + more.rate, s.queued + more.queued, max(s.wait, more.wait), s.fair || more.fair}
}

// largest returns the labels with the most jobs, queued or enqueued in a minute.
func (all seriesByLabel) largest(n int) []string {
	size := func(label string) float64 { return all[label].queued + 60*all[label].rate }
	labels := slices.SortedFunc(maps.Keys(all), func(a, b string) int {
		return cmp.Or(cmp.Compare(size(b), size(a)), cmp.Compare(a, b))
	})
	return labels[:min(len(labels), n)]
}

func (j *Feature) collectQueues(s feature.Scrape) {
	states, known := j.engine.Queues()
	s.Flag("jobs_queues_known", "0 if the queues could not be read, and otherwise 1.", known)
	queues := seriesByLabel{}
	for _, q := range states {
		queues.add(q.Name, series{queued: float64(q.Depth), wait: q.Wait.Seconds(), fair: q.Fair})
	}
	for _, name := range queues.largest(mostQueues) {
		q := queues[name]
		s.Gauge("jobs_queue_depth", "Jobs that wait for a worker.", q.queued, "queue", name)
		s.Gauge("jobs_queue_wait_seconds", "How long the oldest of them has waited.", q.wait, "queue", name)
		s.Flag("jobs_queue_fair", "1 under a fair rule.", q.fair, "queue", name)
	}
}

func (j *Feature) collectLargest(s feature.Scrape) {
	ctx, cancel := context.WithTimeout(j.stopping, heldTimeout)
	defer cancel()
	loads, err := j.engine.Glance(ctx)
	if err != nil {
		return
	}
	tenants, classes := seriesByLabel{}, seriesByLabel{}
	for _, l := range loads {
		figures := series{rate: l.Rate, queued: float64(l.Backlog), wait: l.WaitSeconds}
		classes.add(l.Class, figures)
		if l.Tenant != "" {
			tenants.add(l.Tenant, figures)
		}
	}
	for by, all := range map[string]seriesByLabel{"tenant": tenants, "class": classes} {
		for _, name := range all.largest(mostLargest) {
			prefix, figures := "jobs_"+by, all[name]
			s.Gauge(prefix+"_enqueued_per_second", "Over the fleet, for the largest.", figures.rate, by, name)
			s.Gauge(prefix+"_queued", "Jobs that wait for a worker, from a sample.", figures.queued, by, name)
			s.Gauge(prefix+"_wait_seconds", "How long the oldest of them has waited.", figures.wait, by, name)
		}
	}
}
