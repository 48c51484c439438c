package jobs

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/autopilot"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/jobengine"
)

// Floods returns the source of queue_flood incidents.
func (j *Feature) Floods() autopilot.Source {
	return &floods{j.engine, autopilot.QueueFloods{Direct: j.Controlled() && !j.onWire()}}
}

// onWire reports whether apps and workers can reach the jobs through this node.
func (j *Feature) onWire() bool { return j.cfg.Listen != "" || j.cfg.Redis.IsZero() }

type floods struct {
	engine *jobengine.Engine // nil if jobs are not configured
	judge  autopilot.QueueFloods
}

func (f *floods) Measure(_ context.Context, s *autopilot.Sample) {
	if f.engine == nil {
		return
	}
	states, _ := f.engine.Queues() // Nobody is blamed for what is not known.
	var queues []autopilot.Queue
	for _, state := range states {
		q := autopilot.Queue{Name: state.Queue, Fair: state.Fair, Drain: state.Drain}
		for _, k := range state.Kinds {
			q.Kinds = append(q.Kinds, autopilot.Queued{
				Class: k.Job.Class, Tenant: k.Job.Tenant, Count: k.Count, Older: k.Older,
				Usual: state.Usual[k.Job], Waited: k.Waited, Ahead: float64(k.Ahead),
			})
		}
		queues = append(queues, q)
	}
	s.Alarms = append(s.Alarms, f.judge.Judge(queues)...)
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
		queues.add(q.Queue, series{queued: float64(q.Depth), wait: q.Wait.Seconds(), fair: q.Fair})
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
