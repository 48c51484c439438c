package autopilot

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/sqlwatch"
)

const (
	// slowest is the rate of a limit that is all but shut.
	slowest = 1.0 / 60
	// A job is long from this many seconds. A slot is freed only at a heartbeat, which would starve shorter ones.
	longJob = 5
)

// A reading is one second of an adaptive limit's jobs and store.
type reading struct {
	// hurt says that the store is not well, and guilty that the jobs are a notable part of its load.
	hurt, guilty, unknown bool
	// unsure says that a signal cannot be read. The jobs then get no more of the store, but keep what they have.
	unsure bool
	// byRate says that the hurt may come of their number, and need not show in sessions.
	byRate bool
	// cancelled says that autopilot cuts their statements short, which makes them look cheap.
	cancelled bool
	// loops says that some run one quick statement after another.
	loops bool
	// busy is the sessions that they have, and usual those that they had before.
	busy, usual  float64
	started, age float64
	held         bool
}

// A governor finds one adaptive limit's pace. It gives the jobs a budget of sessions, which it raises while the store
// is well and halves while it is not. The rate is whatever keeps them to that budget, so it follows their cost: once
// they are cheap again it doubles each second.
//
// Raising the rate until the store complains would not do: a long query shows its harm when many more have begun.
type governor struct {
	budget float64
	// harmful is the sessions at which the store last suffered, and harmfulRate the rate, for jobs
	// whose harm does not show in sessions. Zero is not known.
	harmful, harmfulRate float64

	busy             float64 // a second ago
	starting, ending float64 // jobs a second, smoothed
	hurtFor          int     // seconds in a row
	atFirst          reading // the first of those
	long             int     // seconds for which the jobs still count as long
	loops            int     // seconds with starts for which they are still taken to loop
	// spare counts the seconds in a row in which the limit was not needed.
	spare int
}

func (g *governor) next(pace Pace, r reading) Pace {
	if r.loops {
		g.loops = sustained
	}
	if g.loops > 0 && r.started > 0 { // A loop does not show in its first second.
		g.loops, r.busy = g.loops-1, r.busy+r.started
	}
	if g.budget == 0 {
		g.budget, g.busy, g.starting, g.ending = max(1, r.busy), r.busy, r.started, r.started
		pace.Rate = cmp.Or(pace.Rate, r.started)
		if r.hurt { // It has been so for a while, or there would be no new limit.
			g.hurtFor, g.atFirst = 1, r
		}
	}
	// A job may have many sessions, so their fall alone could count too many ends.
	g.starting += 0.4 * (r.started - g.starting)
	g.ending = min(g.starting, g.ending+0.4*(r.started-(r.busy-g.busy)-g.ending))
	g.busy, g.long, g.spare = r.busy, max(0, g.long-1), g.spare+1
	if r.age >= longJob && r.busy > 2*g.ending || g.long > 0 && r.age >= 1 {
		g.long = longJob
	}
	if r.hurt || r.guilty || r.unknown || r.unsure || r.held {
		g.spare = 0
	}
	pace.Rate = max(pace.Rate, slowest)
	switch {
	case r.hurt:
		g.cut(r)
		pace.Rate = min(pace.Rate, r.started) / 4
		if r.guilty && (g.hurtFor > 1 || r.age >= 1) {
			pace.Rate = slowest
		}
	case r.cancelled:
		g.hurtFor, pace.Rate = 0, slowest
	case r.unknown || r.unsure && g.harmfulRate > 0:
		return pace
	default:
		g.hurtFor = 0
		g.raise(r)
		pace.Rate = g.rate(pace.Rate, r)
	}
	pace.Concurrency = 0
	if g.long > 0 {
		pace.Concurrency = int(g.budget)
	}
	return Pace{Rate: max(pace.Rate, slowest), Concurrency: pace.Concurrency}
}

func (g *governor) cut(r reading) {
	g.hurtFor++
	// The start of the hurt tells what was too much. One second of it may be chance.
	switch first := g.atFirst; {
	case g.hurtFor == 1:
		g.atFirst = r
	case g.hurtFor > 2:
	case first.guilty:
		g.harmful = min(first.busy, cmp.Or(g.harmful, first.busy))
	case first.byRate && first.started >= 1:
		g.harmfulRate = first.started
	}
	g.budget = max(1, min(g.budget, r.busy)/2)
}

// raise adds to a budget that is being used: quickly at first, and slowly near what did harm.
func (g *governor) raise(r reading) {
	if r.unsure || r.busy < 0.6*math.Floor(g.budget) {
		return
	}
	quick, most := math.Inf(1), math.Inf(1)
	if g.harmful > 0 {
		quick, most = r.usual+0.3*(g.harmful-r.usual), r.usual+0.7*(g.harmful-r.usual)
	}
	if g.long > 0 {
		most = (quick + most) / 2 // One too many does harm for as long as it runs.
	}
	switch {
	case g.budget >= most && g.long == 0:
		g.harmful *= 1.001 // The store may have more room by now.
	case g.budget >= most:
	case g.budget < quick && g.long == 0:
		g.budget *= 1.2
	default:
		g.budget += max(0.1, 0.02*g.budget)
	}
}

func (g *governor) rate(last float64, r reading) float64 {
	if g.long > 0 {
		// Jobs that began before the limit hold no slots, so concurrency alone would let too many run.
		return 0.3 * math.Floor(math.Floor(g.budget)-r.busy+0.1)
	}
	gain := min(4, g.budget/max(r.busy, 0.01))
	rate := max(0, g.ending)*gain + (1-r.busy/g.budget)*max(0.25, g.budget/50)
	most := 2 * max(last, 0.25)
	switch {
	case g.harmfulRate == 0:
	case last > 1.5*g.harmfulRate:
		g.harmfulRate = 0
	default:
		most = max(min(most, g.harmfulRate/2), 1.03*last)
	}
	return min(rate, most)
}

// Paces returns what each adaptive limit should allow after the last step, by its ID.
func (p *Policy) Paces() map[string]Pace { return p.paces }

func (p *Policy) govern(open []apiv1.Incident) {
	governors := map[string]*governor{}
	p.paces = map[string]Pace{}
	for _, l := range p.sample.Limits {
		if l.Adapt == "" {
			continue
		}
		governors[l.ID], p.paces[l.ID] = cmp.Or(p.governors[l.ID], &governor{}), l.Pace
		if !p.inside(l.Adapt).repeats() {
			p.paces[l.ID] = governors[l.ID].next(l.Pace, p.read(l, open))
		}
	}
	p.governors = governors
}

func (p *Policy) read(l Limit, open []apiv1.Incident) reading {
	v, s := p.inside(l.Adapt), accused{party: party{class: l.Class, tenant: l.Tenant}}
	for _, in := range open {
		if in.Subject == l.Adapt && in.Culprit != nil && accusedOf(*in.Culprit).behind == s.party {
			s = accusedOf(*in.Culprit)
		}
	}
	now, usual := v.sum(s.has)
	_, watched := p.insides[l.Adapt]
	r := reading{
		guilty: v.burdens(s), unknown: l.Unknown || watched && (!v.known || v.learned < warmUp),
		busy: now[useLoad], usual: usual[useLoad], started: now[useStarts], age: now[useAge],
		loops: now[useLooping] > 0,
		// Of two jobs that come together one is parked for a moment, however high the rate.
		held: l.Held > 0 && l.Oldest >= time.Second/2,
	}
	r.cancelled = slices.ContainsFunc(p.ledger.Active(), func(iv apiv1.Intervention) bool {
		rule, err := sqlwatch.ParseRule(iv.Params)
		aimedAt := party{class: rule.Job, tenant: rule.Tenant, app: s.app, query: rule.Query}
		own := iv.Kind == apiv1.KindCancel && iv.Actor == apiv1.AutopilotActor
		return own && err == nil && !rule.Idle && rule.Store == l.Adapt && aimedAt == s.party
	})
	taken := now[useConnections] - usual[useConnections]
	switch {
	case fill(v.fullest()) >= full/2 && taken > 0:
		r.busy = max(r.busy, taken)
	case s.isJobs() && !v.tagged():
		r.busy, r.usual = now[useWorkers], usual[useWorkers]
	}
	signals := slices.DeleteFunc(slices.Clone(p.sample.Signals), func(sig Signal) bool { return sig.Store != l.Adapt })
	r.unsure = slices.ContainsFunc(signals, func(sig Signal) bool { return sig.Error != "" })
	r.unknown = r.unknown || r.unsure && !watched
	// Connections go in leaps, so the cut must come before they run out.
	nearlyFull := fill(v.fullest()) >= 0.8*full && taken >= 0.15*float64(v.fullest().Connections.Allowed)
	r.byRate = nearlyFull || v.crowds(s) || slices.ContainsFunc(signals, func(sig Signal) bool {
		return p.climbs(sig) || sig.Over() && (sig.Lag || !v.tagged())
	})
	r.hurt = r.byRate || len(v.harms) > 0 || r.guilty && len(v.harmsOf(s)) > 0 ||
		slices.ContainsFunc(signals, Signal.Over)
	return r
}

// climbs reports whether lag is on its way over its threshold. It goes on rising for a while after any cut.
func (p *Policy) climbs(sig Signal) bool {
	if !sig.Lag || sig.Error != "" || sig.Value < sig.Threshold/2 || len(p.jobs) <= sustained {
		return false
	}
	earlier := p.jobs[len(p.jobs)-sustained].signals
	before, _ := find(earlier, func(s Signal) bool { return troubleIn(s) == troubleIn(sig) })
	return sig.Value >= before.Value+sig.Threshold/5
}
