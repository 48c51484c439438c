package jobengine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/client"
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
	// Every queue has been swept for the rules in settled, and each in done for those too.
	settled *ruleBook
	done    map[string]*ruleBook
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
	if s.rules != rules || requested && since > min(4*s.took, time.Minute) {
		return true
	}
	return since > max(5*time.Second, 50*s.took)
}

func (s *sweeper) busy() bool                 { return len(*s.active.Load()) > 0 }
func (s *sweeper) busyWith(queue string) bool { return slices.Contains(*s.active.Load(), queue) }

// request asks for a sweep of a queue in which a match has turned up.
func (s *sweeper) request(queue string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.requested[queue] {
		s.requested[queue] = true
		clock.Nudge(s.nudged)
	}
}

// owes reports whether a queue may still have jobs that were there before a rule.
func (s *sweeper) owes(queue string, r *jobs.Rule) bool {
	if r == nil || r.Action == jobs.Fair {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.done[queue], s.settled).Rule(r.ID) == nil
}

func (s *sweeper) finish(queue string, rules *ruleBook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done[queue] = rules
	delete(s.requested, queue)
}

func (s *sweeper) step(ctx context.Context) (time.Duration, error) {
	const every = 250 * time.Millisecond
	unfinished, err := s.source.Members(ctx, s.keys.own+"sweeping")
	if err != nil {
		return idle, err
	}
	s.active.Store(&unfinished)
	queues, rules := slices.Clone(unfinished), s.rules.Load()
	if rules.Len() > 0 {
		all, err := s.lists.Queues(ctx, s.source)
		if err != nil {
			return idle, err
		}
		queues = append(queues, all...)
	}
	s.mu.Lock()
	requested := maps.Clone(s.requested)
	s.mu.Unlock()
	queues = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(queues, maps.Keys(requested)))))

	last, settled := make(map[string]sweep, len(queues)), true
	for _, queue := range queues {
		last[queue] = s.last[queue]
		if !slices.Contains(unfinished, queue) && !last[queue].due(rules, requested[queue]) {
			continue
		}
		began := time.Now()
		done, failure := s.sweep(ctx, queue, rules, slices.Contains(unfinished, queue))
		s.active.Store(&unfinished)
		if done || failure != nil {
			last[queue] = sweep{rules, time.Now(), time.Since(began)}
		} else {
			settled = false
		}
		if failure != nil {
			s.finish(queue, rules)
		}
		err = errors.Join(err, failure)
	}
	s.last = last
	if settled {
		s.mu.Lock()
		s.settled = rules
		clear(s.done)
		s.mu.Unlock()
	}
	return max(every, s.pollEvery()), err
}

// sweep reports false if it had to leave the queue to another node.
func (s *sweeper) sweep(ctx context.Context, queue string, rules *ruleBook, unfinished bool) (bool, error) {
	if !unfinished && s.dealer.busyWith(queue) {
		return s.sweepLanes(ctx, queue, rules)
	}
	if !unfinished {
		found, err := s.hasMatch(ctx, queue, s.toQueue(queue).key)
		if !found {
			s.finish(queue, rules)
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
	err := s.chase(ctx, queue, l)
	s.finish(queue, rules)
	return true, errors.Join(err, s.restore(context.WithoutCancel(ctx), queue, l))
}

// hasMatch only reads, so a queue with no match is left exactly as it is.
func (s *sweeper) hasMatch(ctx context.Context, queue, key string) (found bool, err error) {
	failure := s.source.walk(ctx, key, func(page client.Args) bool {
		var matches int
		_, matches, err = s.sort(ctx, queue, page)
		found = matches > 0
		return !found && err == nil
	})
	return found, errors.Join(failure, err)
}

// chase sifts the jobs that a queue has, and then those that have joined it meanwhile, for as
// long as it gains on them.
func (s *sweeper) chase(ctx context.Context, queue string, l *lock) error {
	for most := math.MaxInt; ; {
		left, err := client.Int(s.source.Ask(ctx, "LLEN", s.toQueue(queue).key))
		if left == 0 || left > most {
			return err
		}
		if err := s.sift(ctx, queue, left, l); err != nil {
			return err
		}
		most = left * 3 / 4
	}
}

func (s *sweeper) sift(ctx context.Context, queue string, left int, l *lock) error {
	key := s.toQueue(queue).key
	for n := firstStep; left > 0 && s.rules.Load().Len() > 0; {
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
		p.jobs = make(client.Args, 0, 3*len(payloads))
		for i, payload := range payloads {
			p.add(payload, "", places[i])
		}
		moved, err := s.move(ctx, p)
		if err != nil {
			return err
		}
		for _, to := range places[len(places)-moved:] { // Workers took the others.
			if to.rule != "" {
				s.Stats.Swept.Add(1)
			}
		}
		left, n = left-max(moved, 1), nextStep(payloads)
	}
	return nil
}

// sort returns where each job belongs, and how many must leave the queue.
func (s *sweeper) sort(ctx context.Context, queue string, payloads client.Args) (_ []place, matches int, _ error) {
	var (
		limited []int
		passes  client.Args
	)
	aside, known := s.keys.toAside(queue), routes{}
	places := make([]place, len(payloads))
	for i, payload := range payloads {
		places[i] = aside
		j, ok := s.lists.Parse(payload)
		if !ok {
			continue
		}
		j = inList(j, queue)
		if v := s.judge(j); v.Rule != nil {
			places[i] = known.destination(s.Engine, v, j)
			matches++
			if v.Rule.Action == jobs.Limit {
				limited, passes = append(limited, i), passes.And(places[i].gate, passID(j.ID, payload))
			}
		}
	}
	if len(limited) == 0 {
		return places, matches, nil
	}
	// A job whose turn has come stays.
	passed, err := client.List(s.source.run(ctx, "passed", passes))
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
		left, err := client.Int(e.source.run(ctx, "restore", e.keys.toAside(queue).args(), e.toQueue(queue).key))
		if left == 0 {
			return err
		}
	}
}
