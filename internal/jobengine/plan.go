package jobengine

import (
	"cmp"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

// A place is a list that jobs leave or enter, as move.lua takes it. The zero
// place is nowhere: jobs from it are new, and jobs to it are discarded.
type place struct {
	key         string
	index, name string // the set that lists it, and as what
	gate        string
	rule        string // whose count rises
	wait        time.Duration
	held        bool // it is a bin, so jobs get a header
}

func (p place) args() client.Args {
	return client.Args{}.And(p.key, p.index, p.name, p.gate, p.rule, p.wait.Milliseconds())
}

func (e *Engine) toQueue(name string) place {
	key, index := e.lists.List(name)
	return place{key: key, index: index, name: name}
}

func (k keys) toAside(queue string) place {
	return place{key: k.aside(queue), index: k.own + "sweeping", name: queue}
}

func (k keys) bin(b bin) place {
	name := b.name()
	return place{key: k.own + "bin:" + name, index: k.own + b.state, name: name, gate: b.gate(), held: true}
}

// listed reports whether the engine can itself put a system's jobs in their queues.
func (e *Engine) listed(system string) bool { return e.lists != nil && system == e.system }

// home returns the way for a job to reach the workers of its queue.
func (e *Engine) home(system string, j jobs.Job) place {
	if e.listed(system) {
		return e.toQueue(listOf(j))
	}
	j.ID, j.Due = "", 0
	return e.keys.bin(bin{state: Outbound, system: system, job: j})
}

// binFor returns where a rule keeps a job.
func binFor(r *jobs.Rule, system string, j jobs.Job) bin {
	j = j.As(r) // A bin's name has room for one class and tenant, and its rule must match them.
	j.ID = ""
	if r.Action != jobs.Limit && r.Action != jobs.Fair || !early(j) {
		j.Due = 0
	}
	b := bin{state: Parked, action: r.Action, rule: r.ID, system: system, job: j}
	switch {
	case r.Action == jobs.Quarantine:
		b.state = Quarantined
	case r.Action == jobs.Reroute:
		b.state = Outbound
	case r.PerTenant:
		b.lane = j.Tenant
	}
	return b
}

// early reports whether a worker would keep a job for later. A limit parks such a job until
// it is due, or all that had had their turns would start together.
func early(j jobs.Job) bool { return j.Due != 0 && j.Due > time.Now().Unix() }

// isFor reports whether the verdict on a bin's jobs keeps them in it.
func (b bin) isFor(v jobs.Verdict) bool { return v.Rule != nil && binFor(v.Rule, b.system, b.job) == b }

// destination returns where a verdict puts a job that is not about to start. A
// limited job is always parked: its gate lets it out at once if there is room.
func (e *Engine) destination(v jobs.Verdict, system string, j jobs.Job) (p place) {
	switch r := v.Rule; {
	case r == nil:
		return e.home(system, j)
	case r.Drop:
	case r.Action == jobs.Reroute && r.Shell == "":
		j.Queue = r.ToQueue
		p = e.home(system, j)
	default:
		p = e.keys.bin(binFor(r, system, j))
	}
	p.rule = v.Rule.ID
	if v.Rule.Action == jobs.Postpone {
		p.wait = e.postponement(v)
	}
	return p
}

// postponement has jitter, so that jobs parked together do not return together.
func (e *Engine) postponement(v jobs.Verdict) time.Duration {
	wait := max(min(v.Lag, time.Hour), e.opts.MinPostpone)
	return wait + rand.N(wait/4+1)
}

// A plan is one atomic move of jobs from one place to others.
type plan struct {
	from    place
	to      []place
	numbers map[[2]string][]byte // positions in to, by key and rule
	jobs    client.Args          // three for each
	now     time.Time
}

func newPlan(from place) *plan {
	return &plan{from: from, numbers: map[[2]string][]byte{}, now: time.Now()}
}

// add sends a job to a place. Raw is the job as its source has it, and id is
// empty if the payload has one.
func (p *plan) add(raw []byte, id string, to place) {
	p.addSince(raw, entry{since: p.now, id: id}, to)
}

func (p *plan) addSince(raw []byte, n entry, to place) {
	at := [2]string{to.key, to.rule}
	number := p.numbers[at]
	if number == nil {
		p.to = append(p.to, to)
		number = strconv.AppendInt(nil, int64(len(p.to)), 10)
		p.numbers[at] = number
	}
	var header []byte
	if to.held {
		header = n.header()
	}
	p.jobs = append(p.jobs, raw, number, header)
}

// planAll moves entries from a bin to one place.
func planAll(from place, entries client.Args, to place) *plan {
	p := newPlan(from)
	for _, raw := range entries {
		p.add(raw, parseEntry(raw).id, to)
	}
	return p
}

func (p *plan) args() client.Args {
	w := p.from.args().And(len(p.to))
	for _, to := range p.to {
		w = w.And(to.args())
	}
	return w.And(len(p.jobs)/3, p.jobs)
}

// routes has the destinations of a batch of queued jobs, so that each kind's is found only once.
type routes map[route]place

type route struct {
	rule *jobs.Rule
	job  jobs.Job
}

func (known routes) destination(e *Engine, v jobs.Verdict, j jobs.Job) place {
	j.ID = ""
	p, ok := known[route{v.Rule, j}]
	if !ok {
		p = e.destination(v, e.system, j)
		known[route{v.Rule, j}] = p
	}
	return p
}

// target returns the queue that a reroute leads to.
func target(r *jobs.Rule, queue string) string { return cmp.Or(r.ToQueue, queue) }
