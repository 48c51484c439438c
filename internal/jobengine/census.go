package jobengine

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

const (
	// shortList is the longest list that is read on the spot.
	shortList = 10_000
	// sampledPages of a longer one stand for all of it, until it has been counted.
	sampledPages = 64
	// pagePause bounds what counting costs Redis, however many people ask: one page in this time.
	pagePause = 3 * time.Millisecond
	// tallyLife is how long the count of a list that has changed since is a better guess than a sample.
	tallyLife = 10 * time.Second
)

// A tally is the jobs in one list, by job with no ID or queue.
type tally struct {
	kinds     map[jobs.Job]counts // only their backlogs
	estimated bool
}

func newTally(estimated bool) tally { return tally{map[jobs.Job]counts{}, estimated} }

// A census counts long lists in the background, one at a time, and only when someone asks.
type census struct {
	*Engine
	nudged chan struct{}

	mu     sync.Mutex
	wanted map[string]*recount // by key; yet to begin
	last   map[string]*recount // by key; finished
}

// A recount is one reading of a whole list. Its other fields are set before done is closed.
type recount struct {
	done chan struct{}
	tally
	of    outline // as it began
	ended time.Time
	err   error
}

// An outline tells whether a list needs counting again. Jobs come and go at its ends, and new rules may rename them.
type outline struct {
	length int
	ends   string
	rules  *ruleBook
}

// backlog counts a list. If that takes until hurry ends, it estimates, and the count goes on for the next caller.
func (c *census) backlog(ctx, hurry context.Context, key string) (tally, error) {
	n, err := client.Int(c.source.Ask(ctx, "LLEN", key))
	if n == 0 {
		return tally{}, err
	}
	if n <= shortList {
		return c.count(ctx, key, 0)
	}
	now, err := c.outline(ctx, key)
	if err != nil {
		return tally{}, err
	}
	last := c.latest(key)
	if last != nil && last.of == now && !last.estimated {
		return last.tally, nil
	}
	next := c.request(key)
	select {
	case <-next.done:
		return next.tally, next.err
	case <-c.life.Done():
		return tally{}, errors.New("the node is stopping")
	case <-hurry.Done():
	}
	last = c.latest(key)
	if last == nil || time.Since(last.ended) > tallyLife {
		return c.sample(ctx, key, n, sampling{sampledPages, firstStep})
	}
	scaled := newTally(last.of != now || last.estimated)
	for j, kind := range last.kinds {
		kind.backlog = kind.backlog * float64(now.length) / float64(last.of.length)
		scaled.kinds[j] = kind
	}
	return scaled, nil
}

func (c *census) latest(key string) *recount {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last[key]
}

// request returns a recount that begins after the call.
func (c *census) request(key string) *recount {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.wanted[key] == nil {
		c.wanted[key] = &recount{done: make(chan struct{})}
	}
	clock.Nudge(c.nudged)
	return c.wanted[key]
}

func (c *census) step(ctx context.Context) (time.Duration, error) {
	c.mu.Lock()
	wanted := c.wanted
	c.wanted = map[string]*recount{}
	maps.DeleteFunc(c.last, func(_ string, r *recount) bool { return time.Since(r.ended) > time.Minute })
	c.mu.Unlock()
	for key, r := range wanted {
		r.err = c.recount(ctx, key, r)
		close(r.done)
	}
	return idle, nil
}

func (c *census) recount(ctx context.Context, key string, r *recount) (err error) {
	r.of, err = c.outline(ctx, key)
	if err != nil || r.of.length == 0 {
		return err
	}
	if last := c.latest(key); last != nil && last.of == r.of && !last.estimated {
		r.tally = last.tally // It was asked for while that one was under way.
		return nil
	}
	r.tally, err = c.count(ctx, key, pagePause)
	if err != nil {
		return err
	}
	r.ended = time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last[key] = r
	return nil
}

func (c *census) outline(ctx context.Context, key string) (outline, error) {
	reply, err := c.source.ask(ctx, "ends", key)
	if err != nil {
		return outline{}, err
	}
	n, _ := reply.At(0).Int()
	return outline{int(n), string(reply.At(1).Bytes()), c.rules.Load()}, nil
}

// count reads a list from its newest job on. Pushes shift the rest along meanwhile, so each
// page starts where the last job that was counted stood, and counts only what follows that job.
func (c *census) count(ctx context.Context, key string, pause time.Duration) (tally, error) {
	t := newTally(false)
	var mark []byte
	for at, n, skipped := 0, firstStep, 0; ; {
		page, err := client.List(c.source.Ask(ctx, "LRANGE", key, at, at+n))
		if err != nil {
			return t, err
		}
		i := slices.IndexFunc(page, func(payload []byte) bool { return bytes.Equal(payload, mark) })
		if len(page) > 0 && (mark == nil || i >= 0) {
			c.add(t, key, at+i+1, page[i+1:], 1)
			mark, skipped = page[len(page)-1], 0
		} else {
			skipped += len(page)
		}
		if len(page) <= n {
			// A mark that workers took was the last job left. One that was lost earlier leaves jobs uncounted.
			t.estimated = skipped > stepJobs
			return t, nil
		}
		if err := clock.Sleep(ctx, pause); err != nil {
			return t, err
		}
		at, n = at+n, nextStep(page)
	}
}

// sample estimates a list of n jobs.
func (c *census) sample(ctx context.Context, key string, n int, how sampling) (tally, error) {
	t := newTally(true)
	add := func(at int, page client.Args, weight float64) { c.add(t, key, at, page, weight) }
	return t, c.source.sample(ctx, key, n, how, add)
}

// add counts a page of a list, which begins at a position from the left.
func (c *census) add(t tally, key string, at int, page client.Args, weight float64) {
	for i, payload := range page {
		if j, ok := c.lists.Parse(payload); ok {
			j.Queue = ""
			j = detach(j)
			t.kinds[j] = t.kinds[j].plus(counts{backlog: weight, oldest: c.watcher.enqueuedAt(key, payload, at+i)})
		}
	}
}
