package jobengine

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/jobs"
)

const (
	// giveWay is how long a fetch leaves a queue to its sweep, which is faster, after finding a held job there.
	giveWay = 100 * time.Millisecond
	// linger is the longest that rules delay a pop that does not block. Clients allow a reply a second or more.
	linger = 900 * time.Millisecond
)

// A fetch stands in for a worker's pop. It takes jobs until it has one that may run,
// or the worker's time is over.
type fetch struct {
	*stage
	pop
	call *call.Call

	avoid []string // queues that are left to their sweep
}

// A haul is the jobs that one try has taken from one of the worker's keys.
type haul struct {
	Ticket
	key      []byte
	payloads client.Args
}

// handle is a [call.Handler].
func (f *fetch) handle(ctx context.Context, c *call.Call) (resp.Raw, backend.Outcome) {
	if f.requeues(ctx) {
		return c.Batch.Client.Do(ctx, c.Args...)
	}
	reply, err := f.run(ctx)
	if errors.Is(err, errNoScripts) && f.rules.Load().Len() == 0 {
		return f.unkept(ctx, c)
	}
	return answer(reply, err)
}

// requeues reports whether a move leads to a queue, where the job has yet to start. A
// worker's own list may be named like one, but the system does not know it.
func (f *fetch) requeues(ctx context.Context) bool {
	to, ok := f.lists.QueueOf(f.to)
	if !ok {
		return false
	}
	queues, _ := f.lists.Queues(ctx, f.source) // If Redis fails, so will the pop.
	return slices.Contains(queues, to) || bytes.Equal(f.to, f.from[0])
}

func (f *fetch) run(ctx context.Context) (resp.Raw, error) {
	blocks := f.wait > 0 && !f.call.InTx
	deadline := time.Now().Add(linger)
	if blocks {
		deadline = f.call.Batch.Now.Add(f.wait)
	}
	tried := func() {}
	for waits := blocks && f.joinsLine(); ; {
		if waits {
			var again bool
			again, tried = f.await(ctx, blocks, time.Until(deadline))
			if !again || ctx.Err() != nil {
				tried()
				break
			}
		}
		h, err := f.take()
		tried()
		tried = func() {}
		if err != nil {
			return nil, err
		}
		if blocks && ctx.Err() != nil && len(h.payloads) > 0 { // The worker has left, or soon must.
			h.Settle(false)
			break
		}
		if reply := f.handOut(h); reply != nil {
			return reply, nil
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			break
		}
		waits = len(h.payloads) == 0
	}
	if blocks && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return f.nothing(f.call), nil
}

// joinsLine reports whether a fetch may spare Redis its first try, because others are waiting
// already. A connection's first fetch always tries, so that it hears at once of a refusal.
func (f *fetch) joinsLine() bool {
	worker := f.workerOf(f.call.Batch.Client)
	known := worker.hasFetched
	worker.hasFetched = true
	return known && f.wait >= time.Second && f.lookout.crowded(f.from)
}

// await waits until another try is worth making, and reports false if none is.
// Its caller must call tried afterwards.
func (f *fetch) await(ctx context.Context, blocks bool, most time.Duration) (again bool, tried func()) {
	worker := f.call.Batch.Client
	sources, _ := f.sources(f.sweeper.busy())
	own := make([]string, len(sources))
	for i, key := range sources {
		own[i] = string(key)
	}
	switch {
	case f.avoid != nil:
		key, tried := f.lookout.await(ctx, worker, own, min(most, giveWay))
		if key == "" {
			f.avoid = nil
		}
		return true, tried
	case blocks:
		key, tried := f.lookout.await(ctx, worker, own, most)
		return key != "", tried
	}
	others, ok := f.mayLinger(ctx)
	if !ok {
		return false, func() {}
	}
	key, tried := f.lookout.await(ctx, worker, append(others, own...), most)
	return slices.Contains(own, key), tried
}

// mayLinger reports whether a pop that does not block should wait for a parked job that
// is about to be let out. A worker that sleeps whenever it finds nothing would otherwise
// stay far below a limit's rate. It returns the other queues that the worker polls, for
// which it must not be kept waiting; its first empty round shows them.
func (f *fetch) mayLinger(ctx context.Context) (others []string, ok bool) {
	if f.call.InTx {
		return nil, false
	}
	worker := f.workerOf(f.call.Batch.Client)
	if !worker.foundNothing {
		worker.foundNothing = true
		return nil, false
	}
	select {
	case <-f.call.Batch.Client.Input():
		return nil, false
	default:
	}
	var marks client.Args
	for _, key := range f.from {
		if queue, ok := f.lists.QueueOf(key); ok {
			marks = marks.And(f.keys.paced(queue))
		}
	}
	paced, _ := client.Int(f.source.Ask(ctx, "EXISTS", marks))
	return slices.Clone(worker.polls), paced > 0
}

// sources returns the lists to try, and the worker's key that each stands for. The jobs
// that a sweep has set aside are a queue's oldest.
func (f *fetch) sources(withAside bool) (sources, keys client.Args) {
	if !withAside && f.avoid == nil {
		return f.from, f.from
	}
	for _, key := range f.from {
		lists := client.Args{key}
		if queue, ok := f.lists.QueueOf(key); ok {
			aside := []byte(f.keys.aside(queue))
			switch {
			case slices.Contains(f.avoid, queue):
				lists = client.Args{aside}
			case f.side == right:
				lists = client.Args{aside, key}
			default:
				lists = client.Args{key, aside}
			}
		}
		for _, list := range lists {
			sources, keys = append(sources, list), append(keys, key)
		}
	}
	return sources, keys
}

// plan returns the arguments of take.lua, and the worker's key for each of its sources.
func (f *fetch) plan(t Ticket) (args, keys client.Args) {
	sources, keys := f.sources(f.rules.Load().Len() > 0 || f.sweeper.busy())
	if f.toSide != "" {
		sources = append(slices.Clip(sources), f.to)
	}
	args = make(client.Args, 0, 2*len(sources)+9).And(strconv.Itoa(len(sources)), sources, t.header())
	return args.And(f.side, strconv.FormatInt(f.count, 10), f.toSide, f.dealer.portion(), keys), keys
}

// take makes one try, and awaits its reply whatever becomes of the worker.
func (f *fetch) take() (haul, error) {
	t := f.keeper.issue()
	args, keys := f.plan(t)
	f.dealer.taking.Add(1)
	defer f.dealer.taking.Add(-1)
	var reply resp.Raw
	err := f.keeper.forgetting(1, func(copies client.Args) (err error) {
		reply, err = f.evalFor(f.call, f.dealer.takeScript(), append(args, copies...))
		return err
	})
	if err != nil {
		t.Settle(false)
		return haul{}, err
	}
	return newHaul(t, keys, reply), nil
}

// newHaul reads the reply of take.lua.
func newHaul(t Ticket, keys client.Args, reply resp.Raw) haul {
	values, _ := client.List(reply, nil)
	if len(values) == 0 {
		return haul{Ticket: t}
	}
	at, _ := resp.ParseInt(values[0])
	return haul{t, keys[at-1], values[1:]}
}

// handOut returns the reply for the jobs of a haul that may run, or nil if there are none.
// The others go where their rules say.
func (f *fetch) handOut(h haul) resp.Raw {
	var (
		allowed client.Args
		failure error
	)
	queue, isQueue := f.lists.QueueOf(h.key)
	for i, payload := range h.payloads {
		if isQueue {
			if to, ok := f.mayStart(queue, payload); !ok {
				failure = errors.Join(failure, f.withhold(h.field(i+1), queue, payload, to))
				continue
			}
		}
		allowed, h.copies = append(allowed, payload), append(h.copies, h.field(i+1))
	}
	if len(allowed) > 0 {
		f.call.Batch.Client.OnReceipt(h.Settle)
		return f.reply(h.key, allowed)
	}
	h.Settle(failure == nil)
	if failure != nil {
		_ = clock.Sleep(f.life, giveWay) // The job goes back and will be popped again; do not spin.
	}
	return nil
}

// mayStart reports whether a worker may have a job, and otherwise where it belongs.
func (e *Engine) mayStart(queue string, payload []byte) (to place, ok bool) {
	var v jobs.Verdict
	j, parsed := e.read(payload, queue)
	if parsed {
		v = e.judge(j)
	}
	ok = v.Rule == nil
	if !ok && v.Rule.Action == jobs.Limit && !early(j) {
		// A job whose turn is in doubt is parked.
		ok, _ = e.start(e.life, v.Rule, j, passID(j.ID, payload), "", wireLease)
	}
	if !ok {
		return e.destination(v, e.system, j), false
	}
	e.Stats.Fetched.Add(1)
	if parsed {
		e.observe(j, true)
	}
	return place{}, true
}

// withhold turns the copy of a popped job into a held job.
func (f *fetch) withhold(field []byte, queue string, payload []byte, to place) error {
	f.Stats.Withheld.Add(1)
	p := newPlan(place{})
	p.add(payload, "", to)
	_, err := f.source.run(context.WithoutCancel(f.life), "withhold", f.keeper.node, field, f.to, p.args())
	f.announce(p)
	f.sweeper.request(queue)
	if f.sweeper.busyWith(queue) && !slices.Contains(f.avoid, queue) {
		f.avoid = append(f.avoid, queue)
	}
	return err
}
