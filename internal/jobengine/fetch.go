package jobengine

import (
	"bytes"
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/jobs"
)

// giveWay is how long a fetch leaves a queue to its sweep after finding a held job
// there. The sweep is faster, and never has a job only in memory.
const giveWay = 100 * time.Millisecond

// fetch stands in for a worker's BRPOP. It pops as the worker, so Redis's ACLs
// apply, until it has a job that may run or the worker's timeout is over.
func (s *stage) fetch(ctx context.Context, c *call.Call) (resp.Raw, backend.Outcome) {
	var (
		client   = c.Batch.Client
		keys     = c.Args[1 : len(c.Args)-1]
		timeout  = c.Args[len(c.Args)-1]
		deadline = c.Batch.Now.Add(c.Cmd.Blocks(c.Args))
		nothing  = resp.Null(c.Batch.Identity.Protocol, '*')
		avoid    []string
	)
	for {
		reply, outcome := client.Do(ctx, append(s.popFrom(c.Args[0], keys, avoid), timeout)...)
		if reply.IsErrorWith("NOPERM") {
			reply, outcome = client.Do(ctx, words{}.and(c.Args[0], words(keys), timeout)...)
		}
		switch {
		case outcome != backend.Replied, reply.IsError(), reply.IsNull() && avoid == nil:
			return reply, outcome
		case reply.IsNull():
			avoid = nil
		default:
			key, payload := reply.At(0).Bytes(), reply.At(1).Bytes()
			if queue, ok := bytes.CutPrefix(key, []byte(s.keys.aside(""))); ok {
				key = []byte(s.keys.queue(string(queue)))
				reply = resp.AppendCommand(nil, key, payload)
			}
			queue, ok := s.keys.queueOf(key)
			if !ok || s.handOut(ctx, queue, payload) {
				return reply, outcome
			}
			if s.sweeper.busyWith(queue) {
				avoid = append(avoid, queue)
			}
		}
		left := time.Until(deadline)
		if left < time.Millisecond || ctx.Err() != nil {
			return nothing, backend.Replied
		}
		if left = min(left, 1000*24*time.Hour); avoid != nil {
			left = min(left, giveWay)
		}
		timeout = strconv.AppendFloat(nil, left.Seconds()+0.001, 'f', 3, 64)
	}
}

// popFrom returns a BRPOP without its timeout. The jobs that a sweep has set aside
// are a queue's oldest, so they come first.
func (s *stage) popFrom(command []byte, keys words, avoid []string) words {
	args := append(make(words, 0, 2*len(keys)+2), command)
	if avoid == nil && s.rules.Load().Len() == 0 && !s.sweeper.busy() {
		return append(args, keys...)
	}
	for _, key := range keys {
		queue, ok := s.keys.queueOf(key)
		if ok {
			args = append(args, []byte(s.keys.aside(queue)))
		}
		if !ok || !slices.Contains(avoid, queue) {
			args = append(args, key)
		}
	}
	return args
}

// handOut reports whether the worker may have a job that it has popped. If not, the
// job is back in Redis.
func (s *stage) handOut(ctx context.Context, queue string, payload []byte) bool {
	var (
		j      jobs.Job
		v      jobs.Verdict
		parsed bool
	)
	if s.rules.Load().Len() > 0 || s.opts.Observe != nil {
		if j, parsed = s.read(payload, queue); parsed {
			v = s.judge(j)
		}
	}
	allowed := v.Rule == nil
	if !allowed && v.Rule.Action == jobs.Limit {
		// A job whose turn is in doubt is parked.
		allowed, _ = s.start(ctx, v.Rule, j, passID(j.ID, payload), "", wireLease)
	}
	back := func() place {
		p := s.keys.toQueue(queue)
		p.front = true
		return p
	}
	switch {
	case !allowed:
		s.withheld.Add(1)
		s.store(payload, s.destination(v, sidekiq, j), back())
		s.sweeper.request(queue)
	case ctx.Err() != nil: // The worker has left, or soon must.
		s.store(payload, back())
	default:
		if s.fetched.Add(1); parsed {
			s.observe(j, true)
		}
		return true
	}
	return false
}

// store puts a popped job in the first of the places that takes it. There is no
// other copy, so it tries for as long as the engine lives.
func (e *Engine) store(payload []byte, places ...place) {
	ctx, token := context.WithoutCancel(e.life), rand.Text()
	for {
		var err error
		for i, to := range places {
			p := newPlan(place{})
			p.add(payload, "", to)
			if _, err = e.source.run(ctx, "move", token, p.words()); err != nil {
				continue
			}
			if e.announce(p); i > 0 {
				_ = clock.Sleep(e.life, giveWay) // The job will be popped again; do not spin.
			}
			return
		}
		if clock.Sleep(e.life, giveWay) != nil {
			e.log.Error("a fetched job may not have returned to Redis", "job", string(payload), "error", err)
			return
		}
	}
}
