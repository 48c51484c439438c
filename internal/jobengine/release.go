package jobengine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

// A releaser returns parked jobs. Its work grows with the jobs that it lets out,
// and not with those that wait.
type releaser struct {
	*Engine
	seen    *ruleBook
	easings map[outlet]*easing
	marked  map[string]time.Time // when each queue was last marked as paced
}

// An outlet is a queue in the jobs' Redis or in a shell's.
type outlet struct {
	on    *Redis
	queue string
}

func (r *releaser) step(ctx context.Context) (time.Duration, error) {
	if rules := r.rules.Load(); rules != r.seen {
		if err := r.adopt(ctx, rules); err != nil {
			return idle, err
		}
		r.seen = rules
	}
	maps.DeleteFunc(r.easings, func(_ outlet, e *easing) bool { return time.Since(e.slot) > time.Minute })
	maps.DeleteFunc(r.marked, func(_ string, at time.Time) bool { return time.Since(at) > pacedFor/4 })
	reply, err := r.source.run(ctx, "due")
	due, _ := client.List(reply, nil)
	if len(due) == 0 {
		return idle, err
	}
	for _, name := range due[1:] {
		if b, ok := parseBin(name); ok {
			err = errors.Join(err, r.release(ctx, b))
		}
	}
	if len(due) > 1 {
		return 0, err
	}
	ms, _ := reply.At(0).Int()
	return min(time.Duration(ms)*time.Millisecond, r.pollEvery()), nil
}

// adopt has every gate looked at, starting with the bins that the rules now
// send elsewhere, and forgets the counts of rules that have ended.
func (r *releaser) adopt(ctx context.Context, rules *ruleBook) error {
	for _, id := range r.seen.missingFrom(rules) {
		for _, hash := range []string{"matched", "paces"} {
			if _, err := r.source.Do(ctx, "HDEL", r.keys.own+hash, id); err != nil {
				return err
			}
		}
	}
	return r.source.Scan(ctx, "SSCAN", r.keys.own+Parked, "*", func(names client.Args) error {
		var args client.Args
		for _, name := range names {
			if b, ok := parseBin(name); ok {
				args = args.And(b.gate(), name, b.isFor(rules.Judge(b.job, r.opts.Health)))
			}
		}
		_, err := r.source.run(ctx, "wake", args)
		return err
	})
}

// lookAgain also puts a bin behind the others at its gate.
func (r *releaser) lookAgain(ctx context.Context, b bin, wait time.Duration) error {
	_, err := r.source.run(ctx, "schedule", b.gate(), b.name(), wait.Milliseconds())
	return err
}

// release judges a bin afresh, and moves those of its jobs that need wait no more.
func (r *releaser) release(ctx context.Context, b bin) error {
	rules := r.rules.Load()
	if wait := r.doubt(rules, b.rule); wait > 0 {
		return r.lookAgain(ctx, b, wait)
	}
	v := rules.Judge(b.job, r.opts.Health)
	if v.Rule == nil && b.action == jobs.Fair && early(b.job) {
		v.Rule = rules.fairRule(b.job.Queue)
	}
	switch {
	case b.isFor(v) && b.job.Due != 0:
		return r.lookAgain(ctx, b, time.Until(time.Unix(b.job.Due, 0)))
	case b.isFor(v) && b.action == jobs.Limit:
		return r.releaseLimited(ctx, r.paced(v.Rule), b)
	case b.isFor(v):
		return r.lookAgain(ctx, b, r.postponement(v))
	}
	to := r.destination(v, b.system, b.job)
	if out, ok := r.outletFor(rules, b, v.Rule); ok {
		return r.ease(ctx, b, to, out)
	}
	if to.gate != "" && b.job.Due == 0 {
		// In one step, or jobs that are enqueued meanwhile would get ahead of these.
		merged, err := client.Int(r.source.run(ctx, "merge", r.keys.bin(b).args(), to.args()))
		if err != nil || merged > 0 {
			return err
		}
	}
	_, wait, err := r.letOut(ctx, b, to, 4*firstStep)
	if err != nil {
		return err
	}
	return r.lookAgain(ctx, b, wait)
}

// outletFor returns the queue that a rule, or none, sends a bin's jobs to, if they must be eased
// into it. A shell that a reroute or a cutover leads to is there to take them all.
func (r *releaser) outletFor(rules *ruleBook, b bin, rule *jobs.Rule) (outlet, bool) {
	switch {
	case b.system != r.system:
	case b.action == jobs.Fair: // They have waited only for their time, and must not wait for others' backlog.
	case rule == nil:
		return outlet{r.source, listOf(b.job)}, true
	case rule.Action == jobs.Reroute && rule.Shell == "":
		return outlet{r.source, ListName(rule.ToQueue, b.job.Priority)}, true
	case rule == rules.shellOf(b.job.Tenant) && b.action == jobs.Limit:
		return outlet{r.shells[rule.Shell], listOf(b.job)}, r.shells[rule.Shell] != nil
	}
	return outlet{}, false
}

// ease lets out as many of a bin's jobs as their workers and their store have room for.
func (r *releaser) ease(ctx context.Context, b bin, to place, out outlet) error {
	var lane string
	if r.lists != nil && out.on == r.source && r.rules.Load().fairRule(out.queue) != nil {
		lane = LaneOf(b.job).name() // Only its own counts, or another tenant's flood would keep it parked.
	}
	backlog, err := r.backlog(ctx, out, to, lane)
	if err != nil {
		return err
	}
	e := r.easings[out]
	if e == nil {
		e = &easing{fills: map[string]fill{}}
		r.easings[out] = e
	}
	// Whoever undoes a postpone rule means its jobs to run in spite of the store.
	strained := b.action == jobs.Limit && r.opts.Strained(b.job.Tenant)
	room := e.room(time.Now(), lane, backlog, strained)
	moved, wait, err := r.letOut(ctx, b, to, room)
	if err != nil {
		return err
	}
	e.record(time.Now(), lane, backlog, moved)
	if moved < room {
		return r.lookAgain(ctx, b, wait) // It has no more, so the next at its gate need not wait.
	}
	return errors.Join(r.markPaced(ctx, out.queue), r.lookAgain(ctx, b, e.pause(time.Now())))
}

// backlog counts the jobs in a lane or, without one, those in a queue and on their way there through a place.
func (e *Engine) backlog(ctx context.Context, out outlet, through place, lane string) (n int, err error) {
	count := func(on *Redis, key string) {
		length, failure := client.Int(on.Ask(ctx, "LLEN", key))
		n, err = n+length, errors.Join(err, failure)
	}
	if lane != "" {
		count(e.source, e.keys.lane(e.toQueue(out.queue).key, lane))
		return n, err
	}
	if e.lists != nil {
		count(out.on, e.toQueue(out.queue).key)
		count(out.on, e.keys.aside(out.queue))
	} else {
		n, err = e.clients.Backlog(ctx, out.on, out.queue)
	}
	if e.lists != nil && out.on == e.source {
		inLanes, failure := e.dealer.inLanes(ctx, out.queue)
		n, err = n+inLanes, errors.Join(err, failure)
	}
	if through.held {
		count(e.source, through.key)
	}
	return n, err
}

// letOut moves at most so many of a bin's jobs, and returns how long the next must still wait.
func (r *releaser) letOut(ctx context.Context, b bin, to place, most int) (moved int, wait time.Duration, err error) {
	if most <= 0 {
		return 0, 0, nil
	}
	from := r.keys.bin(b)
	entries, err := r.source.peek(ctx, from.key, most)
	if err != nil {
		return 0, 0, err
	}
	if b.action == jobs.Postpone && r.rules.Load().Rule(b.rule) != nil {
		// Jobs that joined the bin late have not had their time yet.
		left := func(raw []byte) time.Duration { return r.opts.MinPostpone - time.Since(parseEntry(raw).since) }
		if i := slices.IndexFunc(entries, func(raw []byte) bool { return left(raw) > 0 }); i >= 0 {
			entries, wait = entries[:i], max(left(entries[i]), alert)
		}
	}
	moved, err = r.move(ctx, planAll(from, entries, to))
	return moved, wait, err
}

// pacedFor is how long a queue's mark lasts.
const pacedFor = 2 * time.Second

// markPaced tells every node's fetches that more jobs are about to enter a queue; see mayLinger.
func (r *releaser) markPaced(ctx context.Context, queue string) error {
	if _, recent := r.marked[queue]; recent || r.lists == nil {
		return nil
	}
	r.marked[queue] = time.Now()
	_, err := r.source.run(ctx, "mark", r.keys.paced(queue), pacedFor.Milliseconds())
	return err
}

// releaseLimited lets out the jobs whose turn it is: to their queue with a pass
// to start, or to their tenant's shell.
func (r *releaser) releaseLimited(ctx context.Context, rule *jobs.Rule, b bin) error {
	shell := r.rules.Load().shellOf(b.job.Tenant)
	from, to := r.keys.bin(b), r.destination(jobs.Verdict{Rule: shell}, b.system, b.job)
	entries, err := r.source.peek(ctx, from.key, min(max(ahead(rule), min(rule.Concurrency, firstStep)), stepJobs))
	if err != nil {
		return err
	}
	queue := ""
	if !to.held {
		queue = to.key
	}
	var ids client.Args
	for _, raw := range entries {
		if n := parseEntry(raw); shell == nil {
			ids = ids.And(passID(r.idOf(b, n), n.payload))
		}
	}
	p := planAll(from, entries, to)
	defer r.announce(p)
	limit, aside := limitArgs(rule, b.gate()), r.keys.aside(listOf(b.job))
	moved, err := client.Int(r.source.run(ctx, "release", limit, queue, aside, p.args(), ids))
	if err == nil && rule.Adapt != "" && rule.Rate < 1 {
		return r.lookAgain(ctx, b, 5*alert) // The pace may rise long before the next turn.
	}
	if err != nil || rule.Rate < 1 || moved == len(entries) && moved < ahead(rule) {
		return err
	}
	return r.markPaced(ctx, listOf(b.job))
}

func (e *Engine) idOf(b bin, n entry) string {
	if n.id != "" || !e.listed(b.system) {
		return n.id
	}
	j, _ := e.lists.Parse(n.payload)
	return j.ID
}
