package jobengine

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

// A Location is where a system has a job.
type Location struct {
	State   State
	Job     jobs.Job
	Since   time.Time // for a running job
	Payload []byte
}

func (l Location) toWire() apiv1.JobLocation {
	return apiv1.JobLocation{
		State: l.State, Queue: l.Job.Queue, Class: l.Job.Class, Tenant: l.Job.Tenant,
		Since: l.Since.UTC(), Payload: string(l.Payload),
	}
}

// Find looks for a job among the held ones, and in its system's structures here and in
// every shell. It reads them all, and can miss a job that moves meanwhile. With an
// error, it returns what it found in the places that answered.
func (e *Engine) Find(ctx context.Context, id string) ([]apiv1.JobLocation, error) {
	if id == "" {
		return nil, refuse("the job ID is empty")
	}
	found := []apiv1.JobLocation{}
	stocks, err := e.stocks(ctx, Filter{})
	for _, s := range stocks {
		err = errors.Join(err, s.on.walk(ctx, e.keys.bin(s.bin).key, func(page client.Args) bool {
			for _, raw := range page {
				n := parseEntry(raw)
				if n.id == id || bytes.Contains(n.payload, []byte(id)) && e.idOf(s.bin, n) == id {
					at := Location{s.state, s.job, n.since, n.payload}.toWire()
					at.Action, at.Rule, at.Separate = string(s.action), s.rule, s.on != e.source
					found = append(found, at)
					return false
				}
			}
			return true
		}))
	}
	servers := maps.Clone(e.shells)
	servers[""] = e.source
	for _, shell := range slices.Sorted(maps.Keys(servers)) {
		queued, failure := e.findQueued(ctx, servers[shell], id)
		others, another := e.opts.System.Locate(ctx, servers[shell], id)
		err = errors.Join(err, failure, another)
		for _, l := range append(queued, others...) {
			at := l.toWire()
			at.Shell = shell
			if r := e.rerouter(l, shell); r != nil {
				at.Action, at.Rule = string(r.Action), r.ID
			}
			found = append(found, at)
		}
	}
	return found, err
}

// rerouter returns the rule in force that leads from the queue in a job's payload to where it is.
func (e *Engine) rerouter(l Location, shell string) *jobs.Rule {
	if e.lists == nil {
		return nil
	}
	j, _ := e.lists.Parse(l.Payload)
	r := e.rules.Load().judgeOutbound(j, e.opts.Health).Rule
	if r == nil || r.Action != jobs.Reroute || r.Shell != shell || target(r, j.Queue) != l.Job.Queue {
		return nil
	}
	return r
}

func (e *Engine) findQueued(ctx context.Context, on *Redis, id string) (found []Location, _ error) {
	lists, err := e.queueLists(ctx, on)
	if err == nil && on == e.source {
		err = e.dealer.eachShared(ctx, func(list string, lanes []laneStock) error {
			for _, lane := range lanes {
				lists[lane.key] = list
			}
			return nil
		})
	}
	for key, queue := range lists {
		err = errors.Join(err, on.walk(ctx, key, func(page client.Args) bool {
			for _, payload := range page {
				if !bytes.Contains(payload, []byte(id)) {
					continue
				}
				if j, _ := e.lists.Parse(payload); j.ID == id {
					found = append(found, Location{State: Queued, Job: inList(j, queue), Payload: payload})
					return false
				}
			}
			return true
		}))
	}
	return found, err
}

// queueLists returns the key of each list of queued jobs, with the name of its queue.
func (e *Engine) queueLists(ctx context.Context, on *Redis) (map[string]string, error) {
	if e.lists == nil {
		return nil, nil
	}
	queues, err := e.lists.Queues(ctx, on)
	if err != nil {
		return nil, err
	}
	swept, err := on.Members(ctx, e.keys.own+"sweeping") // A system may not name a list that is empty.
	lists := map[string]string{}
	for _, queue := range append(queues, swept...) {
		lists[e.toQueue(queue).key], lists[e.keys.aside(queue)] = queue, queue
	}
	return lists, err
}
