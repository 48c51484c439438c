package jobengine

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

// An Offer is a job that middleware is about to enqueue or start.
type Offer struct {
	// Job is read from a ListSystem's payload, except for the fields that are set here.
	// A job that comes back must have the same ID again.
	Job jobs.Job
	// Payload may be left out for a ClientSystem to read.
	Payload  []byte
	Starting bool
	// Lease is how long a slot lasts unless renewed: 30 seconds by default, an hour at most.
	Lease time.Duration
	// Token, if set, makes a repeat within two minutes hold the job only once.
	Token string
	// Worker is the identity of the worker process that asks, if it is one.
	Worker string
}

// A Decision answers an Offer.
type Decision struct {
	// Run is false if the engine has taken the job: held, rerouted or dropped.
	Run     bool
	Rule    string
	Action  jobs.Action
	Dropped bool
	// Lease is set if the job holds a slot, which the caller must renew and free.
	Lease string
}

// Admit judges a job for middleware. After an error the caller still has the job,
// and the engine may have it too.
func (e *Engine) Admit(ctx context.Context, o Offer) (Decision, error) {
	j, id := o.Job, o.Job.ID
	if e.lists != nil {
		read, ok := e.lists.Parse(o.Payload)
		if !ok {
			e.unparsed.Add(1)
			return Decision{Run: true}, nil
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
			return Decision{}, err
		}
	}
	j.Queue = cmp.Or(j.Queue, "default")
	if j.Tenant == "" {
		e.noTenant.Add(1)
	}
	if !o.Starting || e.clients != nil { // A ClientSystem has no hook at enqueue.
		e.observe(j, false)
	}
	if o.Starting {
		e.catchUp(ctx)
	}
	v := e.judge(j)
	if v.Rule == nil || e.inShell(ctx, o.Worker) || !o.Starting && e.joinsBacklog(ctx, j.Queue, v.Rule) {
		if o.Starting {
			e.observe(j, true)
		}
		return Decision{Run: true}, nil
	}
	d := Decision{Rule: v.Rule.ID, Action: v.Rule.Action, Dropped: v.Rule.Drop}
	if o.Starting && d.Action == jobs.Limit {
		var err error
		d.Run, d.Lease, err = e.takeTurn(ctx, v.Rule, j, o)
		if err != nil {
			return Decision{}, err
		}
		if d.Run {
			e.observe(j, true)
			return d, nil
		}
	}
	if len(o.Payload) == 0 && e.clients != nil {
		var err error
		o.Payload, err = e.clients.Read(j)
		if o.Payload == nil {
			return Decision{Run: err == nil}, err
		}
	}

	p, op := newPlan(place{}), "add"
	p.add(o.Payload, id, e.destination(v, e.system, j))
	if o.Starting {
		op = "move" // The job has only just left this Redis, so there is room for it.
	}
	if _, err := e.source.run(ctx, op, o.Token, p.args()); err != nil {
		return Decision{}, err
	}
	e.announce(p)
	if o.Starting {
		e.withheld.Add(1)
		if e.lists != nil {
			e.sweeper.request(j.Queue)
		}
	}
	return d, nil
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
func (e *Engine) takeTurn(ctx context.Context, r *jobs.Rule, j jobs.Job, o Offer) (run bool, lease string, err error) {
	holder, r := rand.Text(), e.paced(r)
	run, err = e.start(ctx, r, j, passID(j.ID, o.Payload), holder, leaseLife(o.Lease))
	if run && r.Concurrency > 0 {
		lease = holder + "." + binFor(r, "", j).gate()
	}
	return run, lease, err
}

func leaseLife(d time.Duration) time.Duration {
	if d <= 0 {
		return 30 * time.Second
	}
	return min(max(d, time.Millisecond), time.Hour)
}

// Renew extends a lease, and reports false if it had run out.
func (e *Engine) Renew(ctx context.Context, lease string, ttl time.Duration) (bool, error) {
	holder, gate, _ := strings.Cut(lease, ".")
	return e.lease(ctx, gate, holder, leaseLife(ttl))
}

// Free ends a lease. One that has ended already is no error.
func (e *Engine) Free(ctx context.Context, lease string) error {
	holder, gate, _ := strings.Cut(lease, ".")
	_, err := e.lease(ctx, gate, holder, 0)
	return err
}
