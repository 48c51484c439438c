package autopilot

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/sqlwatch"
)

const (
	// notable is the fewest sessions that can be trouble: more than one long report, with some noise.
	notable = 1.8
	// holdsAfter is how long a session must keep others waiting to be the cause itself, and not one of many.
	holdsAfter = 800 * time.Millisecond
	// long is the age in seconds from which a statement is worth cancelling.
	long = 2
	// full is the share of a server's connections at which they are running out.
	full = 0.9
)

// An overload is a party whose load, or whose connections, have risen against its own past and against the others.
type overload struct {
	apiv1.Culprit
	figure     int // useLoad or useConnections
	now, usual usage
	extra      float64 // beyond what the rise of the others explains
	inStep     bool    // the others have risen about as many times
	doubt      string
}

// judge finds who burdens the store, and how the others pay.
func (v *inside) judge() {
	v.finding, v.harms = nil, nil
	if !v.known || v.learned < warmUp {
		v.hurtFor = 0
		return
	}
	now, usual := v.sum(everyone)
	v.recovering = (v.recovering || v.workersDown()) && backedUp(now, usual)
	raised := v.rise() >= max(notable, 1.5*math.Sqrt(usual.sessions()))
	if !raised {
		v.evenFor = 0
	}
	if v.runningOut() {
		v.finding = v.standsOut(useConnections)
	}
	// Connections name only an app, where the load may name its query.
	if raised && (v.finding == nil || !v.finding.Strong || v.finding.App != "") {
		v.finding = cmp.Or(v.standsOut(useLoad), v.finding)
	}
	switch {
	case v.finding != nil:
		v.harms = v.harmsOf(accusedOf(v.finding.Culprit))
	case raised || v.runningOut():
		v.harms = v.harmsOfNobody()
	}
	if len(v.harms) == 0 {
		v.hurtFor = 0
	} else if v.fresh {
		v.hurtFor++
	}
}

// overloaded reports whether the harm has lasted. A loop or an old statement shows that, as a second sample does.
func (v *inside) overloaded() bool {
	if v.finding == nil {
		return v.hurtFor >= sustained
	}
	now := v.finding.now
	return v.hurtFor >= 2 || v.hurtFor == 1 && (now[useAge] >= 1 || now[useLooping] >= notable)
}

func (v *inside) runningOut() bool {
	now, usual := v.sum(everyone)
	return fill(v.fullest()) >= full && now[useConnections]-usual[useConnections] >= 2*notable
}

// standsOut returns the narrowest party that explains the rise in a figure, or nil.
func (v *inside) standsOut(figure int) *overload {
	suspects := v.suspects(figure)
	if len(suspects) == 0 {
		return nil
	}
	top := suspects[0]
	// Where some of a class or a tenant are blameless, those who are not are dealt with one by one.
	least := 0.7
	if v.spares(accusedOf(top.Culprit).party) {
		least = 0.3
	}
	best, _ := find(suspects, func(o *overload) bool {
		return o.Tenant != "" && (o.Class != "" || o.Query != "") && o.extra >= least*top.extra
	})
	best = cmp.Or(best, top)
	// Victims pile up too, but their statements are younger.
	older, _ := find(suspects, func(o *overload) bool {
		muchOlder := o.now[useAge] >= 3*max(best.now[useAge], 0.3)
		return apart(o.Culprit, best.Culprit) && o.extra >= 0.7*best.extra && muchOlder
	})
	best = cmp.Or(older, best)
	// Once that has lasted, whoever has the most clients piles up, and would come to look the cause.
	if figure == useLoad && (v.evenFor >= sustained || v.slowForAll(best)) {
		if v.fresh {
			v.evenFor++
		}
		return nil
	}
	rival, _ := find(suspects, func(o *overload) bool {
		alike := o.now[useAge] >= best.now[useAge]/3 && best.now[useAge] < 1
		return apart(o.Culprit, best.Culprit) && o.extra >= 0.7*best.extra && alike
	})
	if rival != nil {
		best.doubt = "There was a rise at the same time in " + v.describe(rival.Culprit) + "."
	}
	if !v.tagged() && best.Query != "" {
		v.matchJobs(best, suspects)
	}
	best.Text, best.Strong = v.describe(best.Culprit), best.doubt == ""
	return best
}

// slowForAll reports whether others, whose statements are usually quick, have slowed about as much as a suspect.
// A party that only shares the store with them cannot do that, unless it blocks them.
func (v *inside) slowForAll(o *overload) bool {
	kin := func(w sqlwatch.Who) bool { return accusedOf(o.Culprit).has(w) || w.Job != "" && w.Job == o.Class }
	// Jobs that take turns at one row queue up as soon as the store slows. They run one at a time, and slow nobody.
	_, holds := v.holder(accusedOf(o.Culprit).party)
	if !holds && o.now[useLocked] >= o.now[useLoad]/2 && o.now[useActive] < notable && slowed(v.othersThan(kin)) {
		return true
	}
	slow, age := v.slowKinds(kin, max(0.5, o.now[useAge]/3))
	blocks := o.now[useActive]+o.now[useLooping] < o.now[useLoad]/2
	return !blocks && (slow >= 2 || o.inStep && age >= max(0.3, o.now[useAge]/3))
}

func apart(a, b apiv1.Culprit) bool {
	return a.App != b.App || a.Query != b.Query || subject{a.Class, a.Tenant}.apart(subject{b.Class, b.Tenant})
}

// suspects returns the parties that have risen, the most first, and of equals a class before a tenant.
func (v *inside) suspects(figure int) (found []*overload) {
	sizes := map[apiv1.Culprit]float64{}
	for w, u := range v.now {
		parties := []apiv1.Culprit{{Class: w.Job, Tenant: w.Tenant}, {Class: w.Job}, {Tenant: w.Tenant}}
		if w.Job == "" {
			parties = []apiv1.Culprit{{App: w.App, Query: w.QueryID, Tenant: w.Tenant}, {App: w.App, Query: w.QueryID}}
		}
		for i, c := range parties {
			named := c != apiv1.Culprit{} && (w.Job != "" || w.App != sqlwatch.Others && w.App+w.QueryID != "")
			if named && !slices.Contains(parties[:i], c) {
				sizes[c] += u[figure]
			}
		}
	}
	all, allUsual := v.sum(everyone)
	for c, size := range sizes {
		if size < notable {
			continue
		}
		o := &overload{Culprit: c, figure: figure}
		o.now, o.usual = v.sum(accusedOf(c).has)
		// A store that is slow for all raises everyone's load alike, by about the sessions that share it.
		const steady = 0.05
		growth := (all[figure] - size + steady) / (allUsual[figure] - o.usual[figure] + steady)
		o.extra = size - o.usual[figure]*max(1, min(growth, all[figure]))
		o.inStep = o.usual[figure]*growth >= size/3
		excused := v.recovering && o.catchingUp()
		if o.extra >= max(notable, size/3) && !excused {
			found = append(found, o)
		}
	}
	slices.SortFunc(found, func(a, b *overload) int {
		return cmp.Or(cmp.Compare(math.Round(10*b.extra), math.Round(10*a.extra)),
			accusedOf(b.Culprit).compare(accusedOf(a.Culprit).party))
	})
	return found
}

// catchingUp reports whether jobs are only working off what they could not do before.
func (o *overload) catchingUp() bool {
	asEver := o.now[useEnqueues] <= 2*o.usual[useEnqueues]+5
	quick := o.figure == useLoad && o.now[useSlow] < o.now[useLoad]/2
	return quick && (o.Query != "" || asEver && o.now[useStarts] > 1.5*o.usual[useEnqueues])
}

// spares reports whether a party has jobs that usually run, and that are no part of the load now.
func (v *inside) spares(p party) bool {
	for w, u := range v.usual {
		if p.has(w) && u[useStarts] > 0 && v.now[w][useLoad] < 0.5 {
			return true
		}
	}
	return false
}

// matchJobs looks among the running jobs for those behind a query that has no tags.
// That is a guess, so it is doubted unless nothing else fits.
func (v *inside) matchJobs(o *overload, suspects []*overload) {
	if _, holds := v.holder(accusedOf(o.Culprit).party); holds {
		return // Those who fill the workers are its victims.
	}
	sessions, workers := o.now[useActive], map[subject]float64{}
	for w, u := range v.now {
		// Jobs that come and go while the statements only get older are not theirs.
		brief := u[useStarts]*(o.now[useAge]-2) > 4*u[useWorkers]
		if more := u[useWorkers] - v.usual[w][useWorkers]; w.Job != "" && more > 0 && !brief {
			workers[subject{w.Job, w.Tenant}] += more
			if w.Tenant != "" {
				workers[subject{class: w.Job}] += more
			}
		}
	}
	maps.DeleteFunc(workers, func(_ subject, n float64) bool { return n < max(notable, 0.4*sessions) })
	fits := slices.SortedFunc(maps.Keys(workers), func(a, b subject) int {
		return cmp.Or(cmp.Compare(workers[b], workers[a]), b.compare(a))
	})
	if len(fits) == 0 {
		// Jobs that had run this long would have shown in a heartbeat.
		const heartbeat = 6 // seconds
		if o.now[useAge] < heartbeat && len(v.seen) > 0 {
			o.doubt = cmp.Or(o.doubt, "Its statements have no tags, and no jobs are known to run in like numbers.")
		}
		return
	}
	best, narrow := find(fits, func(s subject) bool { return s.narrow() && workers[s] >= 0.7*workers[fits[0]] })
	if !narrow {
		best = fits[0]
	}
	others, _ := v.sum(func(w sqlwatch.Who) bool { return !accusedOf(o.Culprit).has(w) })
	switch {
	case slices.ContainsFunc(fits, best.apart):
		o.doubt = "Its statements have no tags, and other jobs run in like numbers."
	case workers[best] < 0.7*sessions || workers[best] > 1.5*sessions+1:
		o.doubt = "Its statements have no tags, and the jobs' number fits only roughly."
	case others.sessions() >= workers[best]/2 ||
		slices.ContainsFunc(suspects, func(s *overload) bool { return s.Query != o.Query }):
		o.doubt = "Its statements have no tags, and those jobs may be running other queries."
	}
	o.Class, o.Tenant = best.class, best.tenant
}

func (v *inside) describe(c apiv1.Culprit) string {
	text := blame(subject{c.Class, c.Tenant}).culprit.Text
	switch {
	case c.Query == "" && c.App == "":
		return text
	case c.Class != "":
		return text + ", by query " + c.Query
	case c.Query == "":
		text = "sessions"
	default:
		text = "query " + c.Query
	}
	if c.App != "" {
		text += " of " + c.App
	}
	if c.Tenant != "" {
		text += " for tenant " + c.Tenant
	}
	return text
}

// evidence says what the sessions show of the finding.
func (v *inside) evidence(o *overload) (lines []string) {
	all, _ := v.sum(everyone)
	p, unit := accusedOf(o.Culprit).party, "Load"
	if o.figure == useConnections {
		unit = "Connections"
	}
	lines = append(lines, fmt.Sprintf("%s: %s of all %s are its, against %.2f usually.",
		unit, figure(o.now[o.figure]), figure(all[o.figure]), o.usual[o.figure]))
	if n := o.now[useLooping]; n >= notable {
		lines = append(lines, fmt.Sprintf("%s of those are between two quick statements of a loop.", figure(n)))
	}
	if root, holds := v.holder(p); holds {
		lines = append(lines, holding(root))
	}
	heaviest, _ := find(v.second.Rows, func(r sqlwatch.Row) bool { return p.has(v.keyOf(r.Who)) })
	if heaviest.Query != "" {
		lines = append(lines, fmt.Sprintf("Its heaviest query is %s: %.300s", heaviest.QueryID, heaviest.Query))
	}
	if o.Query != "" && o.Class != "" {
		now, _ := v.sum(accusedOf(o.Culprit).behind.has)
		lines = append(lines, fmt.Sprintf("The workers run %s of those jobs.", figure(now[useWorkers])))
	}
	if o.doubt != "" {
		lines = append(lines, o.doubt)
	}
	return lines
}

func holding(root sqlwatch.Session) string {
	text := fmt.Sprintf("Session %d has been %s for %s, and %d wait behind it.",
		root.ID, root.State, span(root.Age.Round(time.Second)), root.Blocks)
	switch {
	case root.Protected != "":
		text += " It does " + root.Protected + ", which no rule may touch."
	case root.LargeWrite:
		text += " It has written much, so ending it is left to a person."
	case root.State == sqlwatch.Idle:
		text += " It is in no transaction, so ending it is left to a person."
	case root.Guessed:
		text += " That is a guess, so ending it is left to a person."
	default:
		return text
	}
	return text + " See: heatsink sql top"
}
