package jobengine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/heatsink/heatsink/jobs"
)

// A releaser returns parked jobs. Its work grows with the jobs that it lets out,
// and not with those that wait.
type releaser struct {
	*Engine
	seen *ruleBook
}

func (r *releaser) step(ctx context.Context) (time.Duration, error) {
	if rules := r.rules.Load(); rules != r.seen {
		if err := r.adopt(ctx, rules); err != nil {
			return idle, err
		}
		r.seen = rules
	}
	reply, err := r.source.run(ctx, "due")
	due, _ := list(reply, nil)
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
	for _, id := range r.seen.ids() {
		if rules.Rule(id) != nil {
			continue
		}
		if _, err := r.source.do(ctx, "HDEL", r.keys.own+"matched", id); err != nil {
			return err
		}
	}
	return r.source.scan(ctx, "SSCAN", r.keys.own+string(Parked), "*", func(names words) error {
		var args words
		for _, name := range names {
			if b, ok := parseBin(name); ok {
				args = args.and(b.gate(), name, b.isFor(rules.Judge(b.job, r.opts.Health)))
			}
		}
		_, err := r.source.run(ctx, "wake", args)
		return err
	})
}

func (r *releaser) lookAgain(ctx context.Context, b bin, wait time.Duration) error {
	_, err := r.source.run(ctx, "schedule", b.gate(), wait.Milliseconds())
	return err
}

// release judges a bin afresh, and moves those of its jobs that need wait no more.
func (r *releaser) release(ctx context.Context, b bin) error {
	rules := r.rules.Load()
	if r.mayBeNew(rules, b.rule) {
		return r.lookAgain(ctx, b, alert/2) // Soon, or a node that has the rule would fall behind its rate.
	}
	v := rules.Judge(b.job, r.opts.Health)
	if b.isFor(v) {
		if b.action == jobs.Limit {
			return r.releaseLimited(ctx, v.Rule, b)
		}
		return r.lookAgain(ctx, b, r.postponement(v))
	}

	from := r.keys.bin(b)
	entries, err := r.source.peek(ctx, from.key, 4*firstStep)
	if err != nil {
		return err
	}
	var wait time.Duration
	if b.action == jobs.Postpone && rules.Rule(b.rule) != nil {
		// Jobs that joined the bin late have not had their time yet.
		left := func(raw []byte) time.Duration { return r.opts.MinPostpone - time.Since(parseEntry(raw).since) }
		if i := slices.IndexFunc(entries, func(raw []byte) bool { return left(raw) > 0 }); i >= 0 {
			entries, wait = entries[:i], max(left(entries[i]), alert)
		}
	}
	if _, err := r.move(ctx, planAll(from, entries, r.destination(v, b.system, b.job))); err != nil {
		return err
	}
	return r.lookAgain(ctx, b, wait)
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
	var ids words
	for _, raw := range entries {
		if n := parseEntry(raw); shell == nil {
			ids = ids.and(passID(r.idOf(b, n), n.payload))
		}
	}
	p := planAll(from, entries, to)
	defer r.announce(p)
	_, err = r.source.run(ctx, "release", limitWords(rule, b.gate()), queue, p.words(), ids)
	return err
}

func (e *Engine) idOf(b bin, n entry) string {
	if n.id != "" || b.system != sidekiq {
		return n.id
	}
	j, _ := e.reader.Parse(n.payload)
	return j.ID
}
