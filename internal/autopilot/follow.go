package autopilot

import (
	"fmt"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/sqlwatch"
)

const (
	// calmToEnd is how many calm samples end an incident.
	calmToEnd = 15
	// afterUndo keeps an incident open for trouble to return in, so that it does not
	// come back as a new one, which autopilot would be free to act on.
	afterUndo = time.Minute
	// enoughSaved is the share of a hot key's requests that must not reach Redis for it to be contained.
	enoughSaved = 0.5
)

// A course is how an incident's trouble has gone, as this node saw it.
type course struct {
	calm int     // samples in a row without it
	bad  int     // and with it
	peak float64 // of the signal

	// The rest is for an incident that searches.
	clear        int           // samples in a row in which the culprit was no burden
	absent       int           // and in which the trouble went on without its jobs
	candidate    apiv1.Culprit // whom the search has found of late
	candidateFor int
	holder       sqlwatch.Session // the culprit's that blocks others
	holders      int              // how many of those there have been
	advisedAt    time.Time        // when the suggestion was last found to be due
	cancelled    map[string]int64 // the interventions' counts at the last cancel
	sinceCancel  int              // samples
}

// follow brings an incident up to date with the sample.
func (p *Policy) follow(in apiv1.Incident, c *course) apiv1.Incident {
	p.gather(&in)
	now := p.gauge(in)
	if now.bad {
		c.calm, c.bad = 0, c.bad+1
	} else {
		c.calm, c.bad = c.calm+1, 0
	}
	c.peak = max(c.peak, now.value)
	p.followAction(&in)
	switch {
	case in.State == apiv1.IncidentEnded:
	case heldByPerson(in) && p.sample.At.Sub(in.Action.At) >= longest:
		p.end(&in, fmt.Sprintf("Intervention %s has lasted an hour, and stays in force.", in.Action.Intervention))
	case in.Action.InForce():
		p.watch(&in, c, now.value)
	case in.Action != nil && p.sample.At.Sub(in.Action.EndedAt) < afterUndo:
	case c.calm >= calmToEnd:
		p.end(&in, "It is over.")
	case p.usualByNow(in):
		p.end(&in, "It has lasted an hour, and is now taken as usual.")
	case now.bad && in.Kind == apiv1.IncidentHotKey:
		p.followHotKey(&in)
	case now.bad && in.Action == nil && (in.Culprit == nil || !in.Culprit.Strong):
		p.lookAgain(&in)
	}
	return in
}

// usualByNow reports whether an incident has lasted long enough to be no news. A flood must
// also be in its baseline, or it would come straight back as a new one, to be acted on afresh.
func (p *Policy) usualByNow(in apiv1.Incident) bool {
	old := p.sample.At.Sub(in.OpenedAt) >= longest
	switch in.Kind {
	case apiv1.IncidentHotKey, apiv1.IncidentSkew:
		return old
	case apiv1.IncidentFlood:
		return old && p.tenants.learned(subject{tenant: in.Subject})
	}
	return false
}

func (p *Policy) end(in *apiv1.Incident, why string) {
	in.State, in.EndedAt = apiv1.IncidentEnded, p.sample.At
	note(in, in.EndedAt, apiv1.StepEnded, why)
}

// followHotKey reports what the proxy does by itself.
func (p *Policy) followHotKey(in *apiv1.Incident) {
	k, _ := find(p.sample.HotKeys, func(k Key) bool { return k.Name == in.Subject })
	switch saved := k.Saved / k.Requests; {
	case saved >= enoughSaved:
		in.State = apiv1.IncidentContained
		if !noted(*in, apiv1.StepContained) {
			note(in, p.sample.At, apiv1.StepContained, "The proxy keeps most of its requests from Redis.")
		}
	case saved < enoughSaved/2:
		in.State = apiv1.IncidentOpen
	}
}

// lookAgain uses evidence that has come in since the incident opened.
func (p *Policy) lookAgain(in *apiv1.Incident) {
	sig, over := find(p.sample.Signals, func(sig Signal) bool { return sig.Over() && covers(*in, sig) })
	if over && p.sample.At.Sub(in.OpenedAt) < time.Minute {
		if f := p.jobs.blameJobs(sig, in.StartedAt, p.sample.Jobs, nil); f.found() {
			p.name(in, f)
		}
	}
	t, ok := find(p.sample.Tenants, func(t Tenant) bool { return t.Name == in.Subject })
	if ok && in.Kind == apiv1.IncidentFlood {
		if f, found := p.tenants.findFlood(t, p.MinRate); found {
			p.name(in, f.finding)
		}
	}
}
