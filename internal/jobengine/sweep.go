package jobengine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/jobs"
)

// A sweeper applies the rules to jobs that are already queued.
//
// Redis cannot cheaply delete from the middle of a list. So a sweep takes every job
// from the queue's front: matches go where their rule says, and the others to a
// list aside, from which workers keep fetching. At the end that list goes back in
// front of the queue. Any node finishes a sweep that another has left.
type sweeper struct {
	*Engine
	nudged chan struct{}
	active atomic.Pointer[[]string] // the queues that some node is sweeping

	last map[string]sweep // step's own

	mu        sync.Mutex
	requested map[string]bool
}

// A sweep is the record of one.
type sweep struct {
	rules *ruleBook
	ended time.Time
	took  time.Duration
}

// due keeps the cost of looking again in proportion to the time between looks.
func (s sweep) due(rules *ruleBook, requested bool) bool {
	since := time.Since(s.ended)
	return s.rules != rules || requested && since > min(4*s.took, time.Minute) || since > max(5*time.Second, 50*s.took)
}

func (s *sweeper) init(e *Engine) {
	s.Engine, s.nudged = e, make(chan struct{}, 1)
	s.last, s.requested = map[string]sweep{}, map[string]bool{}
	s.active.Store(new([]string))
}

func (s *sweeper) busy() bool                 { return len(*s.active.Load()) > 0 }
func (s *sweeper) busyWith(queue string) bool { return slices.Contains(*s.active.Load(), queue) }

// request asks for a sweep of a queue in which a match has turned up.
func (s *sweeper) request(queue string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.requested[queue] {
		s.requested[queue] = true
		nudge(s.nudged)
	}
}

func (s *sweeper) members(ctx context.Context, key string) ([]string, error) {
	members, err := list(s.source.do(ctx, "SMEMBERS", key))
	names := make([]string, len(members))
	for i, m := range members {
		names[i] = string(m)
	}
	return names, err
}

func (s *sweeper) step(ctx context.Context) (time.Duration, error) {
	const every = 250 * time.Millisecond
	unfinished, err := s.members(ctx, s.keys.own+"sweeping")
	if err != nil {
		return idle, err
	}
	s.active.Store(&unfinished)
	queues, rules := slices.Clone(unfinished), s.rules.Load()
	if rules.Len() > 0 {
		all, err := s.members(ctx, s.keys.app+"queues")
		if err != nil {
			return idle, err
		}
		queues = append(queues, all...)
	}
	s.mu.Lock()
	requested := maps.Clone(s.requested)
	s.mu.Unlock()
	queues = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(queues, maps.Keys(requested)))))

	last := make(map[string]sweep, len(queues))
	for _, queue := range queues {
		last[queue] = s.last[queue]
		if !slices.Contains(unfinished, queue) && !last[queue].due(rules, requested[queue]) {
			continue
		}
		began := time.Now()
		done, failure := s.sweep(ctx, queue, slices.Contains(unfinished, queue))
		if s.active.Store(&unfinished); done || failure != nil {
			last[queue] = sweep{rules, time.Now(), time.Since(began)}
			s.mu.Lock()
			delete(s.requested, queue)
			s.mu.Unlock()
		}
		err = errors.Join(err, failure)
	}
	s.last = last
	return max(every, s.pollEvery()), err
}

// sweep reports false if it had to leave the queue to another node.
func (s *sweeper) sweep(ctx context.Context, queue string, unfinished bool) (bool, error) {
	if !unfinished {
		if found, err := s.hasMatch(ctx, queue); !found {
			return true, err
		}
	}
	l := s.newLock("sweep:" + queue)
	defer l.drop(ctx)
	if ok, err := l.hold(ctx); !ok {
		return false, err
	}
	active := append(slices.Clone(*s.active.Load()), queue)
	s.active.Store(&active)

	// What was set aside earlier met other rules, and must meet these.
	if err := s.restore(ctx, queue, l); err != nil {
		return false, err
	}
	err := s.sift(ctx, queue, l)
	return true, errors.Join(err, s.restore(context.WithoutCancel(ctx), queue, l))
}

// hasMatch only reads, so a queue with no match is left exactly as it is.
func (s *sweeper) hasMatch(ctx context.Context, queue string) (found bool, err error) {
	failure := s.source.walk(ctx, s.keys.queue(queue), func(page words) bool {
		var matches int
		_, matches, err = s.sort(ctx, queue, page)
		found = matches > 0
		return !found && err == nil
	})
	return found, errors.Join(failure, err)
}

// sift works through as many jobs as the queue has now, or more would never let it end.
func (s *sweeper) sift(ctx context.Context, queue string, l *lock) error {
	key := s.keys.queue(queue)
	left, err := number(s.source.do(ctx, "LLEN", key))
	for n := firstStep; err == nil && left > 0 && s.rules.Load().Len() > 0; {
		if ok, err := l.hold(ctx); !ok {
			return err
		}
		payloads, err := s.source.peek(ctx, key, n)
		if len(payloads) == 0 {
			return err
		}
		places, _, err := s.sort(ctx, queue, payloads)
		if err != nil {
			return err
		}
		p := newPlan(place{key: key})
		p.jobs = make(words, 0, 3*len(payloads))
		for i, payload := range payloads {
			p.add(payload, "", places[i])
		}
		moved, err := s.move(ctx, p)
		if err != nil {
			return err
		}
		for _, to := range places[len(places)-moved:] { // Workers took the others.
			if to.rule != "" {
				s.swept.Add(1)
			}
		}
		left, n = left-max(moved, 1), nextStep(payloads)
	}
	return err
}

// sort returns where each job belongs, and how many must leave the queue.
func (s *sweeper) sort(ctx context.Context, queue string, payloads words) (places []place, matches int, err error) {
	var (
		limited []int
		passes  words
	)
	aside, routes := s.keys.toAside(queue), s.newRouter()
	places = make([]place, len(payloads))
	for i, payload := range payloads {
		places[i] = aside
		j, ok := s.reader.Parse(payload)
		if j.Queue = queue; !ok {
			continue
		}
		if v := s.judge(j); v.Rule != nil {
			places[i] = routes.destination(v, j)
			if matches++; v.Rule.Action == jobs.Limit {
				limited, passes = append(limited, i), passes.and(places[i].gate, passID(j.ID, payload))
			}
		}
	}
	if len(limited) == 0 {
		return places, matches, nil
	}
	// A job whose turn has come stays.
	passed, err := list(s.source.run(ctx, "passed", passes))
	for i, answer := range passed {
		if string(answer) == "1" {
			places[limited[i]] = aside
			matches--
		}
	}
	return places, matches, err
}

// restore returns what is aside to its queue, unless another node has taken over.
func (e *Engine) restore(ctx context.Context, queue string, l *lock) error {
	for {
		if ok, err := l.hold(ctx); !ok {
			return err
		}
		if left, err := number(e.source.run(ctx, "restore", e.keys.toAside(queue).words(), e.keys.queue(queue))); left == 0 {
			return err
		}
	}
}
