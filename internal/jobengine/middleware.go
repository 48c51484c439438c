package jobengine

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

// Admit judges a job for middleware. After an error the caller still has the job, and the
// engine may have it too. A job that comes back must have the same ID again, and a token
// makes a repeat within two minutes hold it only once.
func (e *Engine) Admit(ctx context.Context, o apiv1.JobOffer) (apiv1.JobVerdict, error) {
	run, held := apiv1.JobVerdict{Verdict: apiv1.VerdictRun}, apiv1.JobVerdict{Verdict: apiv1.VerdictHeld}
	j := jobs.Job{ID: o.JID, Class: o.Class, Tenant: o.Tenant, Queue: o.Queue}
	id, payload, starting := o.JID, []byte(o.Payload), o.Phase == apiv1.PhaseRun
	if e.lists != nil {
		read, ok := e.lists.Parse(payload)
		if !ok {
			e.Stats.Unparsed.Add(1)
			return run, nil
		}
		// The wire knows a job only by its payload.
		id, j = "", jobs.Job{
			ID: read.ID, Class: cmp.Or(j.Class, read.Class), Alias: read.Alias,
			Tenant: cmp.Or(j.Tenant, read.Tenant), Queue: cmp.Or(j.Queue, read.Queue),
		}
	}
	// An earlier offer may have been taken. Were its repeat to find room under the
	// limit, the store healthy or the rule gone, the job would run twice.
	if o.Token != "" {
		taken, err := client.Int(e.source.Ask(ctx, "EXISTS", e.keys.own+"once:"+o.Token))
		if err != nil || taken == 1 {
			return held, err
		}
	}
	j.Queue = cmp.Or(j.Queue, "default")
	if j.Tenant == "" {
		e.Stats.NoTenant.Add(1)
	}
	if !starting || e.clients != nil { // A ClientSystem has no hook at enqueue.
		e.observe(j, false)
	}
	if starting {
		e.opts.CatchUp(ctx)
	}
	v := e.judge(j)
	if v.Rule == nil || e.inShell(ctx, o.Worker) || !starting && e.joinsBacklog(ctx, j.Queue, v.Rule) {
		if starting {
			e.observe(j, true)
		}
		return run, nil
	}
	held.Rule, held.Action = v.Rule.ID, string(v.Rule.Action)
	if starting && v.Rule.Action == jobs.Limit {
		turn, lease, err := e.takeTurn(ctx, v.Rule, j, payload, leaseLife(o.LeaseSeconds))
		if err != nil {
			return held, err
		}
		if turn {
			e.observe(j, true)
			run.Rule, run.Action, run.Lease = held.Rule, held.Action, lease
			return run, nil
		}
	}
	if len(payload) == 0 && e.clients != nil {
		var err error
		payload, err = e.clients.Read(j)
		if payload == nil {
			return run, err
		}
	}

	p, op := newPlan(place{}), "add"
	p.add(payload, id, e.destination(v, e.system, j))
	if starting {
		op = "move" // The job has only just left this Redis, so there is room for it.
	}
	if _, err := e.source.run(ctx, op, o.Token, p.args()); err != nil {
		return held, err
	}
	e.announce(p)
	if starting {
		e.Stats.Withheld.Add(1)
		if e.lists != nil {
			e.sweeper.request(j.Queue)
		}
	}
	if v.Rule.Drop {
		held.Verdict = apiv1.VerdictDropped
	}
	return held, nil
}

// joinsBacklog reports whether a job must be enqueued for the sweep to take, or it would be
// held ahead of older ones.
func (e *Engine) joinsBacklog(ctx context.Context, queue string, r *jobs.Rule) bool {
	if e.lists == nil || !e.sweeper.owes(queue, r) {
		return false
	}
	n, _ := client.Int(e.source.Ask(ctx, "EXISTS", e.toQueue(queue).key))
	return n == 1
}

// inShell reports whether a worker sends its heartbeats to a shell. Its jobs are
// beyond the rules, or the reroute that brought them would take them again for ever.
func (e *Engine) inShell(ctx context.Context, worker string) bool {
	beatsIn := func(on *Redis) bool {
		beats, _ := e.lists.HasWorker(ctx, on, worker) // In doubt the rules apply, which loses nothing.
		return beats
	}
	// The jobs' Redis comes first, so that its workers never wait for a shell that is down.
	if worker == "" || e.lists == nil || len(e.shells) == 0 || beatsIn(e.source) {
		return false
	}
	return slices.ContainsFunc(slices.Collect(maps.Values(e.shells)), beatsIn)
}

// takeTurn asks a limit whether an offered job may start.
func (e *Engine) takeTurn(
	ctx context.Context, r *jobs.Rule, j jobs.Job, payload []byte, life time.Duration,
) (run bool, lease string, err error) {
	holder, r := rand.Text(), e.paced(r)
	run, err = e.start(ctx, r, j, passID(j.ID, payload), holder, life)
	if run && r.Concurrency > 0 {
		lease = holder + "." + binFor(r, "", j).gate()
	}
	return run, lease, err
}

func leaseLife(seconds float64) time.Duration {
	d := time.Duration(seconds * float64(time.Second))
	if d <= 0 {
		return 30 * time.Second
	}
	return min(max(d, time.Millisecond), time.Hour)
}

// Renew extends a lease, and reports false if it had run out.
func (e *Engine) Renew(ctx context.Context, lease string, seconds float64) (bool, error) {
	holder, gate, _ := strings.Cut(lease, ".")
	return e.lease(ctx, gate, holder, leaseLife(seconds))
}

// Free ends a lease. One that has ended already is no error.
func (e *Engine) Free(ctx context.Context, lease string) error {
	holder, gate, _ := strings.Cut(lease, ".")
	_, err := e.lease(ctx, gate, holder, 0)
	return err
}
