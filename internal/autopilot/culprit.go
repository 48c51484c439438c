package autopilot

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

const (
	// A cause starts at most lead before the store's signal moves, and at most slack after,
	// which allows for sampling. What starts later is an effect.
	lead  = 15 * time.Second
	slack = 2 * time.Second
	// heartbeatDelay is how late the workers may say what they are running.
	heartbeatDelay = 15 * time.Second
)

// A finding names a culprit, and says why. One that names nobody may say why not.
type finding struct {
	culprit  apiv1.Culprit
	evidence []string
	remedy   *Remedy
}

func (f finding) found() bool { return f.culprit != apiv1.Culprit{} }

func noCulprit(why string) finding { return finding{evidence: []string{"No culprit: " + why}} }

func (k Key) blame(evidence ...string) finding {
	return finding{culprit: apiv1.Culprit{Key: k.Name, Text: "key " + k.Name}, evidence: evidence}
}

func (t Tenant) blame(evidence ...string) finding {
	return finding{culprit: apiv1.Culprit{Tenant: t.Name, Text: "tenant " + t.Name}, evidence: evidence}
}

// doubt keeps a finding from being acted on, unless the reason is empty.
func (f *finding) doubt(reason string) {
	if reason != "" {
		f.culprit.Strong, f.evidence = false, append(f.evidence, reason)
	}
}

// onset returns the last moment at which a signal was at its usual level.
func (h history) onset(sig Signal) time.Time {
	value := func(f frame) (float64, bool) {
		s, ok := find(f.signals, func(s Signal) bool { return s.Store == sig.Store && s.Name == sig.Name })
		return s.Value, ok && s.Error == "" && !s.Over()
	}
	var healthy []float64
	for _, f := range h {
		if v, ok := value(f); ok {
			healthy = append(healthy, v)
		}
	}
	if len(healthy) > 0 {
		slices.Sort(healthy)
		usual := healthy[len(healthy)/2]
		for _, f := range slices.Backward(h) {
			if v, ok := value(f); ok && v <= usual+(sig.Threshold-usual)/5 {
				return f.at
			}
		}
	}
	return h[0].at
}

// An inquiry looks for the jobs that made a store unhealthy.
type inquiry struct {
	signal       Signal
	onset        time.Time
	past, recent history
	subjects     []subject
}

// blameJobs returns what the history says about a signal that left its usual level at onset.
// It passes over any who are known to be innocent.
func (h history) blameJobs(sig Signal, onset time.Time, now []Jobs, innocent func(subject) bool) finding {
	elsewhere := map[string]bool{}
	for _, j := range now {
		if j.Store != "" && j.Store != sig.Store {
			elsewhere[j.Tenant] = true
		}
	}
	h = h.without(elsewhere)
	q := inquiry{signal: sig, onset: onset}
	var warm bool
	q.past, q.recent, warm = h.split(onset.Add(-lead), onset)
	if !warm {
		return noCulprit("this node had not watched the store in health for long enough to know what is usual.")
	}
	q.subjects = slices.SortedFunc(maps.Keys(h.last().loads), subject.compare)
	q.subjects = slices.DeleteFunc(q.subjects, func(s subject) bool {
		return s == subject{} || innocent != nil && innocent(s)
	})

	findings := []finding{q.bySurge(started), q.byWorkers(), q.bySurge(enqueued)}
	if f, ok := find(findings, func(f finding) bool { return f.culprit.Strong }); ok {
		return f
	}
	if f, ok := find(findings, finding.found); ok {
		return f
	}
	return noCulprit("no class or tenant rose against its own usual load, and against the others, as the signal did.")
}

// bySurge finds jobs that became many.
func (q inquiry) bySurge(m measure) finding {
	var suspects []surge
	for _, s := range q.subjects {
		baseline := q.past.baseline(s)
		u, ok := findSurge(s, m, baseline, q.recent)
		if !ok || !q.timely(u) {
			continue
		}
		// Jobs that only wait in a queue have not touched the store.
		if starts := own(s, started); u.frames.mean(starts) > 1.5*baseline.mean(starts) {
			suspects = append(suspects, u)
		}
	}
	u, ok := narrowest(suspects)
	if !ok {
		return finding{}
	}
	f, baseline := blame(u.subject), q.past.baseline(u.subject)
	unit := "Jobs started"
	if m == enqueued {
		unit = "Jobs enqueued"
	}
	f.evidence = append(u.evidence(unit, "All other jobs"),
		fmt.Sprintf("The rise began %s %s left its usual level.", relative(u.began(), q.onset), q.signal.Name))
	f.doubt(u.doubt())
	f.doubt(baseline.doubt())
	rivals := func(v surge) bool { return v.subject.apart(u.subject) && v.extra >= 0.3*u.extra }
	if rival, ok := find(suspects, rivals); ok {
		f.doubt(fmt.Sprintf("There was a rise at the same time in %s.", blame(rival.subject).culprit.Text))
	}
	// Back to its usual rate or, if it has next to none, to a trickle.
	starts := own(u.subject, started)
	f.remedy = limitOn(f.culprit, round(max(baseline.mean(starts), min(1, u.frames.mean(starts)/20))), 0)
	return f
}

// timely reports whether a surge began when a cause would have. One that fills recent
// may be much older, if an incident kept its start out of the baseline.
func (q inquiry) timely(u surge) bool {
	older := len(u.frames) == len(q.recent) && u.showsAtEndOf(q.past.until(q.onset.Add(-lead)))
	return !older && !u.began().After(q.onset.Add(slack))
}

// narrowest picks one class of one tenant if that explains most of the rise, and otherwise a whole class or tenant.
func narrowest(suspects []surge) (surge, bool) {
	if len(suspects) == 0 {
		return surge{}, false
	}
	slices.SortStableFunc(suspects, func(a, b surge) int { return cmp.Compare(b.extra, a.extra) })
	explains := func(u surge) bool { return u.subject.narrow() && u.extra >= 0.7*suspects[0].extra }
	if u, ok := find(suspects, explains); ok {
		return u, true
	}
	return suspects[0], true
}

func (s subject) narrow() bool { return s.class != "" && s.tenant != "" }

// byWorkers finds jobs that are as few as ever but became slow, as with a bad query. A
// store that is slow for all gives each class its usual share of the workers.
func (q inquiry) byWorkers() finding {
	now := q.recent.last()
	if now.at.After(q.onset.Add(heartbeatDelay)) {
		return finding{}
	}
	busy, starts := now.loads[subject{}][running], own(subject{}, started)
	var suspects []surge
	for _, s := range q.subjects {
		baseline := q.past.baseline(s)
		u := surge{subject: s, now: now.loads[s][running]}
		u.usual, u.peak = baseline.mean(atMost(s, running)), baseline.peak(atMost(s, running))
		u.extra = u.now - u.usual
		hogs := u.now >= max(3, 0.6*busy, timesUsual*u.usual, timesPeak*u.peak)
		if hogs && u.now/busy*baseline.mean(starts) >= 3*baseline.mean(atMost(s, started)) {
			suspects = append(suspects, u)
		}
	}
	u, ok := narrowest(suspects)
	if !ok {
		return finding{}
	}
	f, baseline := blame(u.subject), q.past.baseline(u.subject)
	allStarts := baseline.mean(starts)
	f.evidence = []string{
		fmt.Sprintf("Jobs running: %s of all %s, against %s usually and %s at most before.",
			figure(u.now), figure(busy), figure(u.usual), figure(u.peak)),
		fmt.Sprintf("They are usually %s of the %s jobs that start in a second.",
			figure(baseline.mean(own(u.subject, started))), figure(allStarts)),
	}
	f.doubt(baseline.doubt())
	if q.signal.Lag {
		f.doubt("Slow jobs may be waiting for the lag, and not causing it.")
	}
	if allStarts == 0 {
		f.doubt("No jobs were seen to start, so their usual shares are unknown.")
	}
	f.remedy = limitOn(f.culprit, 0, max(1, int(math.Ceil(u.usual))))
	return f
}

// blame starts a strong finding against some jobs.
func blame(s subject) finding {
	text := s.class + " jobs of tenant " + s.tenant
	if s.class == "" {
		text = "all jobs of tenant " + s.tenant
	} else if s.tenant == "" {
		text = "all " + s.class + " jobs"
	}
	return finding{culprit: apiv1.Culprit{Class: s.class, Tenant: s.tenant, Text: text, Strong: true}}
}

func relative(t, to time.Time) string {
	switch d := to.Sub(t).Round(time.Second); {
	case d > 0:
		return d.String() + " before"
	case d < 0:
		return (-d).String() + " after"
	}
	return "in the second that"
}
