package autopilot

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/sqlwatch"
	"github.com/heatsink/heatsink/jobs"
)

// A usage is what some work asks of a store and of the workers, in one second or usually.
type usage [usageFigures]float64

const (
	useLoad        = iota // sessions that it runs, loops in, or keeps waiting
	useActive             // its sessions that run
	useSlow               // those of them with a query that has run for a second
	useLooping            // its sessions that are between two statements of a loop
	useLocked             // its sessions that wait for a lock
	useConnections        // that it holds
	useEnqueues           // jobs a second
	useStarts             // likewise
	useWorkers            // that it holds
	useQueued             // jobs that wait for a worker
	useAge                // seconds that its oldest statement has run
	usageFigures
)

func (u usage) plus(v usage) usage {
	for i := range useAge {
		u[i] += v[i]
	}
	u[useAge] = max(u[useAge], v[useAge])
	return u
}

// A party is some of a store's clients. Either it is jobs, and has a pattern of classes, a tenant or both.
// Or its sessions have no job's tag, and it is one query of one app, perhaps for one tenant.
type party struct {
	class, tenant string
	app, query    string
}

func (p party) isJobs() bool { return p.app == "" && p.query == "" }

func (p party) has(w sqlwatch.Who) bool {
	if p.isJobs() {
		rule := jobs.Rule{Class: p.class, Tenant: p.tenant}
		return w.Job != "" && rule.Matches(jobs.Job{Class: w.Job, Tenant: w.Tenant})
	}
	return w.Job == "" && w.App == p.app && w.QueryID == p.query && (p.tenant == "" || p.tenant == w.Tenant)
}

// An accused is a party. If that has no tags, it may come with the jobs that are thought to be behind it.
type accused struct {
	party
	behind party
}

func (s accused) has(w sqlwatch.Who) bool {
	return s.party.has(w) || s.behind != party{} && s.behind.has(w)
}

func accusedOf(c apiv1.Culprit) accused {
	itsJobs := party{class: apiv1.ExactClass(c.Class), tenant: c.Tenant}
	switch {
	case c.App == "" && c.Query == "":
		return accused{party: itsJobs}
	case c.Class == "":
		return accused{party: party{tenant: c.Tenant, app: c.App, query: c.Query}}
	}
	return accused{party{app: c.App, query: c.Query}, itsJobs}
}

const (
	// staleAfter is when a store's latest second no longer tells of the present.
	staleAfter = 4 * time.Second
	// forgetAfter is how long a kind of job, and the fact that there are tags, are remembered.
	forgetAfter = 10 * time.Minute
	// maxKnown bounds what is remembered of one store.
	maxKnown = 2048
)

// An inside is what a store's sessions show, now and usually, beside the jobs.
type inside struct {
	store  string
	second sqlwatch.Second
	// known says that the second is recent and has a host's sessions. It is fresh if every host has been sampled
	// after countedTo: a crowded one is sampled seldom, and one sample must not count as several seconds.
	known, fresh bool
	countedTo    time.Time

	now, usual map[sqlwatch.Who]usage // with no query's text, and no app for a job
	learned    int                    // seconds
	seen       map[subject]time.Time  // each kind of job, when it was last met
	taggedAt   time.Time

	// recovering says that jobs have waited ever since an incident, or since their workers were down.
	recovering bool
	wary       bool // an incident has not been calm for long
	// finding is who burdens the store now, and harms how the others pay for it.
	finding  *overload
	harms    []string
	evenFor  int // seconds of this rise in which the store was slow for all
	foundFor int // seconds in a row with a finding
	hurtFor  int // seconds in a row with harms
}

func newInside(store string) *inside {
	return &inside{store: store, usual: map[sqlwatch.Who]usage{}, seen: map[subject]time.Time{}}
}

func (v *inside) tagged() bool { return v.second.At.Sub(v.taggedAt) < forgetAfter }

// repeats reports whether the second holds a sample that has been counted.
func (v *inside) repeats() bool { return v.known && !v.fresh }

// take reads the next sample.
func (v *inside) take(s Sample, second sqlwatch.Second) {
	v.second = second
	v.noteFreshness()
	// A quiet replica says nothing of a primary that is too busy to answer.
	v.known = s.At.Sub(second.At) < staleAfter && second.Sampled() &&
		!slices.ContainsFunc(second.Hosts, func(h sqlwatch.Sample) bool { return h.Primary && h.Error != "" })
	v.now = map[sqlwatch.Who]usage{}
	maps.DeleteFunc(v.seen, func(_ subject, at time.Time) bool {
		return s.At.Sub(at) > forgetAfter || len(v.seen) > maxKnown
	})
	for _, j := range s.Jobs {
		v.seen[subject{j.Class, j.Tenant}] = s.At
		v.add(sqlwatch.Who{Job: j.Class, Tenant: j.Tenant},
			usage{useEnqueues: j.Enqueued, useStarts: j.Started, useWorkers: j.Running, useQueued: j.Waiting})
	}
	for _, row := range second.Rows {
		// Those who wait for nobody knows whom are victims all the same.
		unexplained := max(0, row.Waits[sqlwatch.WaitLock]-row.Blocking)
		u := usage{
			useLoad: max(0, row.Load-row.Protected-unexplained), useActive: max(0, row.Running-row.Protected),
			useLocked: row.Waiting, useAge: row.Oldest.Seconds(),
		}
		if row.Oldest >= time.Second {
			u[useSlow] = u[useLoad]
		}
		v.addSessions(row.Who, u)
	}
	for _, holder := range v.fullest().Connections.Holders {
		v.addSessions(holder.Who, usage{useConnections: float64(holder.Count)})
	}
	v.addLoops()
}

func (v *inside) noteFreshness() {
	var times []time.Time
	for _, host := range v.second.Hosts {
		if host.Error == "" {
			times = append(times, host.At)
		}
	}
	// A time that goes back is another node's.
	v.fresh = len(times) > 0 && (slices.MinFunc(times, time.Time.Compare).After(v.countedTo) ||
		slices.MaxFunc(times, time.Time.Compare).Before(v.countedTo))
	if v.fresh {
		v.countedTo = slices.MaxFunc(times, time.Time.Compare)
	}
}

// addLoops counts a loop of quick statements as load for all of its time, though the server works for only a part.
func (v *inside) addLoops() {
	looping := map[sqlwatch.Who]float64{}
	for _, host := range v.second.Hosts {
		for _, s := range host.Sessions {
			if s.Loop > 0 && s.State != sqlwatch.Running && s.Blocks == 0 && s.Protected == "" {
				looping[v.keyOf(s.Who)]++
			}
		}
	}
	for w, n := range looping {
		// To the server, quick jobs that follow each other look like one loop. Their starts tell them apart.
		const quickJob = 0.25 // seconds
		counted := w
		if _, listed := v.seen[subject{w.Job, w.Tenant}]; !listed {
			counted.Tenant = ""
		}
		_, known := v.seen[subject{counted.Job, counted.Tenant}]
		n -= quickJob * v.now[counted][useStarts]
		if known && n > 0 {
			v.add(w, usage{useLoad: n, useSlow: n, useLooping: n})
		}
	}
}

func (v *inside) addSessions(w sqlwatch.Who, u usage) {
	if w.Job != "" {
		v.taggedAt = v.second.At
	}
	v.add(w, u)
}

func (v *inside) add(w sqlwatch.Who, u usage) {
	w = v.keyOf(w)
	v.now[w] = v.now[w].plus(u)
}

func (v *inside) keyOf(w sqlwatch.Who) sqlwatch.Who {
	if w.Job == "" {
		return sqlwatch.Who{Tenant: w.Tenant, App: w.App, QueryID: w.QueryID}
	}
	return sqlwatch.Who{Job: v.classOf(w.Job), Tenant: w.Tenant}
}

// classOf restores a class that a tag had to shorten, if only one fits.
func (v *inside) classOf(tag string) string {
	head, tail, shortened := strings.Cut(tag, "*")
	if !shortened {
		return tag
	}
	class := tag
	for s := range v.seen {
		if s.class == class || !strings.HasPrefix(s.class, head) || !strings.HasSuffix(s.class, tail) {
			continue
		}
		if class != tag {
			return tag
		}
		class = s.class
	}
	return class
}

// fullest returns the host that is nearest to refusing clients.
func (v *inside) fullest() (host sqlwatch.Sample) {
	for _, h := range v.second.Hosts {
		if fill(h) > fill(host) {
			host = h
		}
	}
	return host
}

func fill(h sqlwatch.Sample) float64 {
	return float64(h.Connections.Used) / float64(max(1, h.Connections.Allowed))
}

// learn makes this second part of what is usual. A raised load counts for little, and at first
// for nothing if someone stands out, or one that builds up would hide.
func (v *inside) learn() {
	v.foundFor++
	if v.finding == nil {
		v.foundFor = 0
	} else if v.foundFor < memory {
		return
	}
	v.learned++
	weight := 1 / float64(min(v.learned, memory))
	if v.learned > warmUp && v.rise() >= 1 {
		weight = 1.0 / (3 * memory)
	}
	for w := range v.now {
		if _, ok := v.usual[w]; !ok && len(v.usual) < maxKnown {
			v.usual[w] = usage{}
		}
	}
	down := v.workersDown()
	for w, u := range v.usual {
		now := v.now[w]
		if down {
			now[useQueued] = u[useQueued]
		}
		for i := range u {
			u[i] += weight * (now[i] - u[i])
		}
		v.usual[w] = u
		if slices.Max(u[:]) < 1e-4 {
			delete(v.usual, w)
		}
	}
}

// workersDown reports whether jobs wait and none starts, though nothing burdens the store.
func (v *inside) workersDown() bool {
	now, _ := v.sum(everyone)
	return now[useQueued] > 0 && now[useStarts] == 0 && v.rise() < 1
}

// sum adds up some work, now and usually.
func (v *inside) sum(counts func(sqlwatch.Who) bool) (now, usual usage) {
	total := func(of map[sqlwatch.Who]usage) (sum usage) {
		for w, u := range of {
			if counts(w) {
				sum = sum.plus(u)
			}
		}
		return sum
	}
	return total(v.now), total(v.usual)
}

func everyone(sqlwatch.Who) bool { return true }

// sessions is how many run, loop or wait.
func (u usage) sessions() float64 { return u[useActive] + u[useLooping] + u[useLocked] }

// rise is how many more sessions than usual run or wait.
func (v *inside) rise() float64 {
	now, usual := v.sum(everyone)
	return now.sessions() - usual.sessions()
}

// holder returns the session of a party that keeps the most others waiting, if it has done so for a while.
func (v *inside) holder(p party) (root sqlwatch.Session, ok bool) {
	for _, host := range v.second.Hosts {
		for _, s := range host.Sessions {
			if s.TransactionAge >= holdsAfter { // Otherwise its loop lets go of each lock at once.
				s = s.Overall()
			}
			if s.Blocks > root.Blocks && s.Age-s.Waited >= holdsAfter && p.has(v.keyOf(s.Who)) {
				root = s
			}
		}
	}
	return root, root.Blocks > 0
}

func (p party) compare(q party) int {
	return cmp.Or(cmp.Compare(p.class, q.class), cmp.Compare(p.tenant, q.tenant),
		cmp.Compare(p.app, q.app), cmp.Compare(p.query, q.query))
}
