package jobengine

import (
	"context"
	"fmt"
	"slices"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

// Stages returns the stages for a proxy on Options.Backend. A ClientSystem has none.
func (e *Engine) Stages() []call.Stage {
	if e.lists == nil {
		return nil
	}
	s := &stage{Engine: e}
	s.Each = s.admit
	return []call.Stage{e.lists.Stage(e), &s.CallStage}
}

type stage struct {
	CallStage
	*Engine
}

// admit leaves RPUSH alone: that is a stopping worker returning a job, which it would not try twice.
func (s *stage) admit(c *call.Call) {
	if c.Cmd.Name == "lpush" && len(c.Args) > 2 {
		if queue, ok := s.lists.QueueOf(c.Args[1]); ok && s.Reaches(c.Batch) {
			s.enqueue(c, queue)
			if s.rules.Load().fairRule(queue) != nil { // The jobs are taken into lanes at once.
				s.Later(c, func(context.Context) { clock.Nudge(s.dealer.nudged) })
			}
			return
		}
	}
	s.noteForeign(c)
	if s.showLanes(c) {
		return
	}
	p, ok := parsePop(c)
	if !ok || !slices.ContainsFunc(p.from, s.isQueue) || !s.Reaches(c.Batch) {
		return
	}
	s.opts.CatchUp(s.life)
	p.from = slices.Clone(p.from) // A rewrite reuses the call's arguments.
	f := &fetch{stage: s, pop: p, call: c}
	switch {
	case !c.InTx:
		s.notePoll(c, p)
		c.TakeOver(f.handle)
	case f.requeues(s.life):
	case s.mayScript(c):
		f.inPlace()
	default:
		c.TakeOver(f.handle)
	}
}

func (s *stage) isQueue(key []byte) bool {
	_, ok := s.lists.QueueOf(key)
	return ok
}

func (s *stage) notePoll(c *call.Call, p pop) {
	if p.wait > 0 {
		return
	}
	w := s.workerOf(c.Batch.Client)
	for _, key := range p.from {
		if len(w.polls) < maxPolls && !slices.Contains(w.polls, string(key)) {
			w.polls = append(w.polls, string(key))
		}
	}
}

// inPlace has a transaction make a fetch's first try, so that it stays atomic.
func (f *fetch) inPlace() {
	c, t := f.call, f.keeper.issue()
	args, keys := f.plan(t)
	c.Rewrite(client.Args{}.And("EVAL", f.dealer.takeScript().Source(), args)...)
	f.Later(c, func(ctx context.Context) {
		if c.Outcome != backend.Replied || c.Reply.IsError() {
			t.Settle(false)
			return
		}
		h := newHaul(t, keys, c.Reply)
		reply := f.handOut(h)
		switch {
		case reply != nil:
		case len(h.payloads) == 0:
			reply = f.nothing(c)
		default:
			reply, _ = answer(f.run(ctx))
		}
		c.SetReply(reply)
	})
}

// Reaches reports whether a batch is for the jobs' database. Ask it only about one that handles jobs.
func (e *Engine) Reaches(b *call.Batch) bool {
	if b.Identity.DB != e.opts.DB {
		const text = "a client keeps jobs outside database %d, where job rules do not reach"
		e.opts.Backend.Notice(fmt.Sprintf(text, e.opts.DB))
	}
	return b.Identity.DB == e.opts.DB
}

// read parses a job of a queue, and counts what is amiss with it.
func (e *Engine) read(payload []byte, queue string) (jobs.Job, bool) {
	j, ok := e.lists.Parse(payload)
	if !ok {
		e.Stats.Unparsed.Add(1)
	} else if j.Tenant == "" {
		e.Stats.NoTenant.Add(1)
	}
	return inList(j, queue), ok
}

// enqueue judges the jobs of an LPUSH. If any must go elsewhere, one script takes
// the command's place, so that the client's reply means that all are stored.
func (s *stage) enqueue(c *call.Call, queue string) {
	var (
		p       *plan
		known   routes
		unswept bool
	)
	payloads := c.Args[2:]
	s.Stats.Enqueued.Add(uint64(len(payloads)))
	for i, payload := range payloads {
		var v jobs.Verdict
		j, ok := s.read(payload, queue)
		if ok {
			s.observe(j, false)
			v = s.judgeNew(j)
		} else {
			s.noteForeign(c)
		}
		if p == nil && v.Rule != nil {
			p, known = newPlan(place{}), routes{}
			for _, allowed := range payloads[:i] {
				p.add(allowed, "", s.toQueue(queue))
			}
		}
		if p != nil {
			p.add(payload, "", known.destination(s.Engine, v, j))
			unswept = unswept || s.sweeper.owes(queue, v.Rule)
		}
	}
	if p == nil {
		return
	}
	if !s.mayScript(c) { // The jobs are enqueued, and the sweep or a fetch takes them.
		s.Later(c, func(context.Context) { s.sweeper.request(queue) })
		return
	}
	// The script is sent whole, because in a transaction a missing one would come to light too late.
	c.Rewrite(client.Args{}.And("EVAL", divertScript.Source(), "1", c.Args[1], s.keys.own, unswept, p.args())...)
	s.Later(c, func(context.Context) {
		s.announce(p)
		if unswept {
			s.sweeper.request(queue)
		}
	})
}
