package jobengine

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/jobs"
)

// An Offer is a job that middleware is about to enqueue or start.
type Offer struct {
	// System is "sidekiq" by default. Any other needs Options.Deliver.
	System string
	// Job is read from a Sidekiq payload, except for the fields that are set here.
	// A job that comes back must have the same ID again.
	Job jobs.Job
	// Payload may be left to Options.Read.
	Payload  []byte
	Starting bool
	// Lease is how long a slot lasts unless renewed: 30 seconds by default, an hour at most.
	Lease time.Duration
	// Token, if set, makes a repeat within two minutes hold the job only once.
	Token string
	// Worker is the identity of the Sidekiq process that asks, if it is one.
	Worker string
}

// A Decision answers an Offer.
type Decision struct {
	// Run is false if the engine has taken the job: held, rerouted or dropped.
	Run    bool
	Rule   string
	Action jobs.Action
	// Lease is set if the job holds a slot, which the caller must renew and free.
	Lease string
}

// Admit judges a job for middleware. After an error the caller still has the job,
// and the engine may have it too.
func (e *Engine) Admit(ctx context.Context, o Offer) (Decision, error) {
	system, j, id := cmp.Or(o.System, sidekiq), o.Job, o.Job.ID
	if system == sidekiq {
		read, ok := e.reader.Parse(o.Payload)
		if !ok {
			e.unparsed.Add(1)
			return Decision{Run: true}, nil
		}
		// The wire knows a Sidekiq job only by its payload.
		id, j = "", jobs.Job{
			ID: read.ID, Class: cmp.Or(j.Class, read.Class),
			Tenant: cmp.Or(j.Tenant, read.Tenant), Queue: cmp.Or(j.Queue, read.Queue),
		}
	} else if e.opts.Deliver == nil {
		return Decision{}, refuse("this server cannot give jobs back to %q; see jobs.system", system)
	}
	// An earlier offer may have been taken. Were its repeat to find room under the
	// limit, the store healthy or the rule gone, the job would run twice.
	if o.Token != "" {
		if taken, err := number(e.source.do(ctx, "EXISTS", e.keys.own+"once:"+o.Token)); err != nil || taken == 1 {
			return Decision{}, err
		}
	}
	if j.Queue = cmp.Or(j.Queue, "default"); j.Tenant == "" {
		e.noTenant.Add(1)
	}
	if !o.Starting || system != sidekiq { // Other systems have no hook at enqueue.
		e.observe(j, false)
	}
	v := e.judge(j)
	if v.Rule == nil || e.inShell(ctx, o.Worker) {
		if o.Starting {
			e.observe(j, true)
		}
		return Decision{Run: true}, nil
	}
	d := Decision{Rule: v.Rule.ID, Action: v.Rule.Action}
	if o.Starting && d.Action == jobs.Limit {
		var err error
		if d.Run, d.Lease, err = e.takeTurn(ctx, v.Rule, j, o); err != nil {
			return Decision{}, err
		}
		if d.Run {
			e.observe(j, true)
			return d, nil
		}
	}
	if len(o.Payload) == 0 && e.opts.Read != nil {
		var err error
		if o.Payload, err = e.opts.Read(j); o.Payload == nil {
			return Decision{Run: err == nil}, err
		}
	}

	p, op := newPlan(place{}), "add"
	p.add(o.Payload, id, e.destination(v, system, j))
	if o.Starting {
		op = "move" // The job has only just left this Redis, so there is room for it.
	}
	if _, err := e.source.run(ctx, op, o.Token, p.words()); err != nil {
		return Decision{}, err
	}
	if e.announce(p); o.Starting {
		e.withheld.Add(1)
		if system == sidekiq {
			e.sweeper.request(j.Queue)
		}
	}
	return d, nil
}

// inShell reports whether a worker sends its heartbeats to a shell. Its jobs are
// beyond the rules, or the reroute that brought them would take them again for ever.
func (e *Engine) inShell(ctx context.Context, worker string) bool {
	beatsIn := func(on *server) bool {
		n, _ := number(on.do(ctx, "EXISTS", e.keys.app+worker)) // In doubt the rules apply, which loses nothing.
		return n == 1
	}
	// The jobs' Redis comes first, so that its workers never wait for a shell that is down.
	if worker == "" || len(e.shells) == 0 || beatsIn(e.source) {
		return false
	}
	return slices.ContainsFunc(slices.Collect(maps.Values(e.shells)), beatsIn)
}

// takeTurn asks a limit whether an offered job may start.
func (e *Engine) takeTurn(ctx context.Context, r *jobs.Rule, j jobs.Job, o Offer) (run bool, lease string, err error) {
	holder := rand.Text()
	if run, err = e.start(ctx, r, j, passID(j.ID, o.Payload), holder, leaseLife(o.Lease)); run && r.Concurrency > 0 {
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
