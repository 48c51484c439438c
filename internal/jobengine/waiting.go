package jobengine

import (
	"context"
	"time"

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
	all := map[jobs.Job]counts{}
	for key, queue := range lists {
		n, err := client.Int(e.source.Ask(ctx, "LLEN", key))
		if err != nil {
			return nil, calls, err
		}
		calls += 1 + min(mostPages, (n+firstStep-1)/firstStep)
		t, err := e.census.sample(ctx, key, n, sampling{mostPages, firstStep})
		if err != nil {
			return nil, calls, err
		}
		t.addTo(all, queue, time.Time{})
	}
	inLists := len(all)
	err = e.glanceLanes(ctx, all)
	waiting = map[jobs.Job]float64{}
	for j, c := range all {
		waiting[jobs.Job{Class: j.Class, Tenant: j.Tenant}] += c.backlog
	}
	return waiting, calls + 1 + (len(all)-inLists)/laneSample, err
}
