package autopilot

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
)

const (
	// Others suffer once one of their jobs has waited for waitedLong, and will have for floodWait by its turn.
	waitedLong = 2 * time.Second
	floodWait  = 10 * time.Second
	// A culprit has floodShare of a queue's older half, and timesNext as many jobs as anyone else. A class
	// that is spread over tenants needs classShare, since most queues have a commonest class.
	floodShare = 0.8
	classShare = 0.95
	timesNext  = 4
	// Its jobs outnumber the others' by timesMix more than they usually do, or stand in one block.
	timesMix   = 3
	blockShare = 0.995
)

// queueWaitSignal is the seconds that others will have waited by their turn.
const queueWaitSignal = "queue_wait"

// QueueFloods raises an alarm for each queue in which others wait because of one tenant or class.
// The zero value is ready to use.
type QueueFloods struct {
	// Direct says that apps and workers connect straight to Redis, and so would not see the jobs in lanes.
	Direct bool

	blamed map[string]subject // by queue, in the last sample
}

// Judge takes the next second's queues.
func (f *QueueFloods) Judge(queues []jobengine.QueueState) (alarms []Alarm) {
	blamed := map[string]subject{}
	for _, q := range queues {
		before, goesOn := f.blamed[q.Name]
		if _, raised := blamed[q.Name]; raised || q.Fair && !goesOn {
			continue
		}
		for _, byClass := range []bool{false, true} {
			s := suspectIn(q, byClass)
			if s.floods(goesOn && s.subject == before) {
				blamed[q.Name], alarms = s.subject, append(alarms, s.alarm(q.Name, f.Direct))
				break
			}
		}
	}
	f.blamed = blamed
	return alarms
}

// A suspect is whoever has the most jobs in a queue.
type suspect struct {
	subject
	least     float64           // the share that would make it a culprit
	own, rest jobengine.Waiting // sums
	next      float64           // the jobs of whoever has the second most
	// Of the others' jobs that a fair rule would let pass, these are the longest wait so far, and by its turn.
	waited, wait time.Duration
}

// laneOf is who takes turns under a fair rule.
func laneOf(k jobengine.Waiting) subject {
	lane := jobengine.LaneOf(jobs.Job{Class: k.Class, Tenant: k.Tenant})
	return subject{lane.Class, lane.Tenant}
}

func suspectIn(q jobengine.QueueState, byClass bool) suspect {
	s, of := suspect{least: floodShare}, laneOf
	if byClass {
		s.least, of = classShare, func(k jobengine.Waiting) subject { return subject{class: k.Class} }
	}
	counts := map[subject]float64{}
	for _, k := range q.Kinds {
		counts[of(k)] += k.Count
	}
	ranked := slices.SortedFunc(maps.Keys(counts), func(a, b subject) int { return cmp.Compare(counts[b], counts[a]) })
	if len(ranked) < 2 {
		return s
	}
	s.subject, s.next = ranked[0], counts[ranked[1]]
	flooded := map[subject]bool{}
	for _, k := range q.Kinds {
		sum := &s.rest
		if of(k) == s.subject {
			sum, flooded[laneOf(k)] = &s.own, true
		}
		sum.Count, sum.Older, sum.Usual = sum.Count+k.Count, sum.Older+k.Older, sum.Usual+k.Usual
	}
	for _, k := range q.Kinds {
		if !flooded[laneOf(k)] {
			const slowest = 0.01 // jobs a second
			remains := time.Duration(min(k.Ahead/max(q.Drain, slowest), 1e6) * float64(time.Second))
			s.waited, s.wait = max(s.waited, k.Waited), max(s.wait, k.Waited+remains)
		}
	}
	return s
}

// floods asks less of one that was blamed a second ago, since others' jobs pile up behind a flood.
func (s suspect) floods(goesOn bool) bool {
	share := s.own.Older / (s.own.Older + s.rest.Older)
	if goesOn {
		return share >= s.least/2 && s.wait >= floodWait/2
	}
	unusual := share >= blockShare || s.own.Older*(s.rest.Usual+1) >= timesMix*s.own.Usual*s.rest.Older
	return s.waited >= waitedLong && s.wait >= floodWait &&
		share >= s.least && s.own.Count >= timesNext*s.next && unusual
}

func (s suspect) alarm(queue string, direct bool) Alarm {
	c := apiv1.Culprit{Tenant: s.tenant, Text: "tenant " + s.tenant, Strong: !direct}
	if s.tenant == "" {
		c.Class, c.Text = s.class, "class "+s.class
	}
	count := humanize.Comma(int64(round(s.own.Count)))
	a := Alarm{
		Kind: apiv1.IncidentQueueFlood, Subject: queue, Culprit: c,
		Summary: fmt.Sprintf("Others' jobs in queue %s waited behind about %s of %s.", queue, count, c.Text),
		Signal: apiv1.IncidentSignal{
			Name: queueWaitSignal, Value: new(round(s.wait.Seconds())), Threshold: floodWait.Seconds() / 2,
		},
		Evidence: []string{
			fmt.Sprintf("It has about %s of the queue's jobs.", percent(s.own.Count/(s.own.Count+s.rest.Count))),
			fmt.Sprintf("Another's job has waited %s. At the workers' pace, others will wait up to %s.",
				span(s.waited.Round(time.Second)), span(s.wait.Round(time.Second))),
		},
		Remedy: jobRemedy(jobs.Rule{Action: jobs.Fair, Queue: queue},
			"Share the workers of queue "+queue+" fairly", "Tenants take turns, and no worker is left idle."),
	}
	if direct {
		a.Evidence = append(a.Evidence, "This is left to a person, because jobs do not pass through Heatsink: "+
			"the app would see the queue as nearly empty, and its workers would depend on a node.")
	}
	return a
}
