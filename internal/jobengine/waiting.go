package jobengine

import (
	"context"

	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

// Waiting estimates how many jobs of each class and tenant wait for a worker, from a few pages
// of each queue. It also returns how many calls to Redis that took.
func (e *Engine) Waiting(ctx context.Context) (waiting map[jobs.Job]float64, calls int, _ error) {
	lists, err := e.queueLists(ctx, e.source)
	if err != nil {
		return nil, 0, err
	}
	const mostPages = 4
	waiting = map[jobs.Job]float64{}
	for key := range lists {
		n, err := client.Int(e.source.Ask(ctx, "LLEN", key))
		if err != nil {
			return nil, calls, err
		}
		pages := min(mostPages, (n+firstStep-1)/firstStep)
		calls += 1 + pages
		for i := range pages {
			from, to := n*i/pages, n*(i+1)/pages
			size := min(to-from, firstStep)
			page, err := client.List(e.source.Ask(ctx, "LRANGE", key, from, from+size-1))
			if err != nil {
				return nil, calls, err
			}
			for _, payload := range page {
				if j, ok := e.lists.Parse(payload); ok {
					waiting[detach(jobs.Job{Class: j.Class, Tenant: j.Tenant})] += float64(to-from) / float64(size)
				}
			}
		}
	}
	inLanes := map[jobs.Job]counts{}
	err = e.glanceLanes(ctx, inLanes)
	for j, c := range inLanes {
		waiting[jobs.Job{Class: j.Class, Tenant: j.Tenant}] += c.backlog
	}
	return waiting, calls + 1 + len(inLanes)/laneSample, err
}
