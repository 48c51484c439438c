package jobengine

import (
	"context"
	"fmt"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/jobs"
)

// Stage returns the engine's stage, for a proxy on Options.Backend.
func (e *Engine) Stage() call.Stage {
	return &stage{Engine: e, divert: []byte(moveScript + "move(math.huge)\nreturn call('LLEN', KEYS[1])")}
}

type stage struct {
	*Engine
	// divert takes an LPUSH's place. It is sent whole, because in a transaction a
	// missing script would come to light too late.
	divert []byte
}

// diverted is the plans that a batch's enqueues became.
type diverted []*plan

// Admit implements call.Stage. It leaves RPUSH alone: that is a stopping worker
// returning a job, which it would not try twice.
func (s *stage) Admit(_ context.Context, b *call.Batch) {
	plans := call.Notes[diverted](b, s)
	for _, c := range b.Calls {
		if c.Fate() != call.Pass || len(c.Args) < 3 {
			continue
		}
		switch c.Cmd.Name {
		case "lpush":
			if queue, ok := s.keys.queueOf(c.Args[1]); ok && s.ours(b) {
				if p := s.enqueue(c, queue); p != nil {
					*plans = append(*plans, p)
				}
			}
		case "brpop":
			if !c.InTx && s.namesQueue(c) && s.ours(b) {
				c.TakeOver(s.fetch)
			}
		case "zadd":
			if set, ok := strings.CutPrefix(string(c.Args[1]), s.keys.app); ok && (set == "retry" || set == "dead") && s.ours(b) {
				if j, ok := s.reader.Parse(c.Args[len(c.Args)-1]); ok {
					s.traffic.record(j, counts{failures: 1})
				}
			}
		}
	}
}

// Done implements call.Stage.
func (*stage) Done(*call.Call) {}

// Settle implements call.Stage.
func (s *stage) Settle(_ context.Context, b *call.Batch) {
	plans := call.Notes[diverted](b, s)
	for _, p := range *plans {
		s.announce(p)
	}
	*plans = nil
}

func (s *stage) ours(b *call.Batch) bool {
	if b.Identity.DB != s.opts.DB {
		s.opts.Backend.Notice(fmt.Sprintf("a client keeps jobs outside database %d, where job rules do not reach", s.opts.DB))
	}
	return b.Identity.DB == s.opts.DB
}

func (s *stage) namesQueue(c *call.Call) bool {
	for _, key := range c.Args[1 : len(c.Args)-1] {
		if _, ok := s.keys.queueOf(key); ok {
			return true
		}
	}
	return false
}

// read parses a job of a queue, and counts what is amiss with it.
func (e *Engine) read(payload []byte, queue string) (jobs.Job, bool) {
	j, ok := e.reader.Parse(payload)
	if !ok {
		e.unparsed.Add(1)
	} else if j.Tenant == "" {
		e.noTenant.Add(1)
	}
	j.Queue = queue
	return j, ok
}

// enqueue judges the jobs of an LPUSH. If any must go elsewhere, one script takes
// the command's place, so that the client's reply means that all are stored.
func (s *stage) enqueue(c *call.Call, queue string) *plan {
	var (
		p      *plan
		routes router
	)
	payloads := c.Args[2:]
	s.enqueued.Add(uint64(len(payloads)))
	for i, payload := range payloads {
		var v jobs.Verdict
		j, ok := s.read(payload, queue)
		if ok {
			s.observe(j, false)
			v = s.judge(j)
		}
		if p == nil && v.Rule != nil {
			p, routes = newPlan(place{}), s.newRouter()
			for _, allowed := range payloads[:i] {
				p.add(allowed, "", s.keys.toQueue(queue))
			}
		}
		if p != nil {
			p.add(payload, "", routes.destination(v, j))
		}
	}
	if p != nil {
		c.Rewrite(words{}.and("EVAL", s.divert, "1", c.Args[1], s.keys.own, p.words())...)
	}
	return p
}
