package jobengine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

const (
	// mostCounted is how many of a queue's longest lanes a survey counts, unless it must be exact.
	mostCounted = 32
	// laneSample is how many jobs stand for each of the next mostSampled. One job stands for each of the rest.
	laneSample  = 8
	mostSampled = 1024
	// mostGlanced is how many of a queue's longest lanes a glance reads, and how many of the others.
	mostGlanced = 128
)

// earlier returns the earlier of two times, of which a zero one is not known.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func (c counts) waitSeconds() float64 {
	if c.oldest.IsZero() {
		return 0
	}
	return time.Since(c.oldest).Seconds()
}

// addTo adds the tally of a list, or of a lane whose oldest job is known, to a survey.
func (t tally) addTo(all map[jobs.Job]counts, list string, oldest time.Time) {
	for j, c := range t.kinds {
		if c.oldest.Before(oldest) {
			c.oldest = oldest
		}
		j = detach(inList(j, list))
		all[j] = all[j].plus(c)
	}
}

// surveyLanes adds the jobs in lanes to a survey, and reports whether that took an estimate.
func (e *Engine) surveyLanes(
	ctx, hurry context.Context, all map[jobs.Job]counts, exact bool,
) (estimated bool, err error) {
	err = e.dealer.eachShared(ctx, func(list string, lanes []laneStock) error {
		counted, sampled := mostCounted, mostSampled
		if exact {
			counted, sampled = len(lanes), len(lanes)
		}
		for n := 0; n < counted && len(lanes) > 0 && lanes[0].count > laneSample; n++ {
			t, err := e.census.backlog(ctx, hurry, lanes[0].key)
			if err != nil {
				return err
			}
			t.addTo(all, list, lanes[0].oldest)
			estimated, lanes = estimated || t.estimated, lanes[1:]
		}
		lanes, rest := cutLanes(lanes, sampled)
		estimated = estimated || len(lanes) > 0 && lanes[0].count > laneSample || len(rest) > 0 && rest[0].count > 1
		return errors.Join(e.sampleLanes(ctx, all, list, lanes, laneSample), e.sampleLanes(ctx, all, list, rest, 1))
	})
	return estimated, err
}

func cutLanes(lanes []laneStock, n int) (longest, rest []laneStock) {
	n = min(n, len(lanes))
	return lanes[:n], lanes[n:]
}

// sampleLanes adds lanes to a survey, by so many of the oldest jobs of each.
func (e *Engine) sampleLanes(
	ctx context.Context, all map[jobs.Job]counts, list string, lanes []laneStock, each int,
) error {
	const jobsAtOnce = 1024
	for some := range slices.Chunk(lanes, jobsAtOnce/each) {
		keys := make([]string, len(some))
		for i, lane := range some {
			keys[i] = lane.key
		}
		pages, err := e.dealer.ask(ctx, "oldest", list, each, keys)
		if err != nil {
			return err
		}
		for i, reply := range slices.Collect(pages.Values()) {
			lane, t := some[i], newTally(false)
			page, _ := client.List(reply, nil)
			e.census.add(t, lane.key, 0, page, float64(lane.count)/float64(max(1, len(page))))
			t.addTo(all, list, lane.oldest)
		}
	}
	return nil
}

// glanceLanes is surveyLanes at a bounded cost. The jobs of short lanes may be listed with no tenant.
func (e *Engine) glanceLanes(ctx context.Context, all map[jobs.Job]counts) error {
	return e.dealer.eachShared(ctx, func(list string, lanes []laneStock) error {
		longest, rest := cutLanes(lanes, mostGlanced)
		var standIns []laneStock
		for some := range slices.Chunk(rest, len(rest)/mostGlanced+1) {
			standIn := some[0]
			for _, lane := range some[1:] {
				standIn.count += lane.count
			}
			standIns = append(standIns, standIn)
		}
		others := map[jobs.Job]counts{}
		err := errors.Join(
			e.sampleLanes(ctx, all, list, longest, laneSample), e.sampleLanes(ctx, others, list, standIns, laneSample))
		for j, c := range others {
			j.Tenant = ""
			all[j] = all[j].plus(c)
		}
		return err
	})
}

// sampleList adds an estimate of a list to a survey, and returns how many pages it read.
func (e *Engine) sampleList(ctx context.Context, all map[jobs.Job]counts, key, list string, how sampling) (int, error) {
	length, err := client.Int(e.source.Ask(ctx, "LLEN", key))
	if err != nil {
		return 0, err
	}
	t, err := e.census.sample(ctx, key, length, how)
	t.addTo(all, list, time.Time{})
	return how.pagesOf(length), err
}

// Glance is Top's rates, backlogs and waits, in no order. It reads only samples, so it can be asked for often.
func (e *Engine) Glance(ctx context.Context) ([]Load, error) {
	all, err := e.recent(ctx, 0)
	if err != nil {
		return nil, err
	}
	for key, l := range e.watcher.last.Load().lists {
		if l.Depth == 0 {
			continue
		}
		if _, err := e.sampleList(ctx, all, key, l.Name, sampling{samplePages, samplePage}); err != nil {
			return nil, err
		}
	}
	err = e.glanceLanes(ctx, all)
	loads := make([]Load, 0, len(all))
	for j, c := range all {
		loads = append(loads, Load{
			Class: j.Class, Tenant: j.Tenant, Rate: c.rate,
			Backlog: int64(c.backlog + 0.5), WaitSeconds: c.waitSeconds(),
		})
	}
	return loads, err
}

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
		pages, err := e.sampleList(ctx, all, key, queue, sampling{mostPages, firstStep})
		if err != nil {
			return nil, calls, err
		}
		calls += 1 + pages
	}
	inLists := len(all)
	err = e.glanceLanes(ctx, all)
	waiting = map[jobs.Job]float64{}
	for j, c := range all {
		waiting[jobs.Job{Class: j.Class, Tenant: j.Tenant}] += c.backlog
	}
	return waiting, calls + 1 + (len(all)-inLists)/laneSample, err
}
