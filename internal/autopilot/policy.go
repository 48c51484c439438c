// Package autopilot opens incidents, names their culprits and contains them.
//
// A [Policy] makes every decision, from samples alone: it does no I/O and reads no
// clock. A [Pilot] feeds it on every node, so that each knows what is usual, and
// carries out its decisions on the one node that leads.
package autopilot

import (
	"cmp"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// Settings are what an operator decides.
type Settings struct {
	Mode string
	// Lasts is how long a suggested intervention stays in force.
	Lasts time.Duration
	// Watch is how long one may take to help.
	Watch time.Duration
	// MinRate is the requests a second under which no tenant floods and no shard is skewed.
	MinRate float64
	// Cancel lets autopilot cancel statements.
	Cancel bool
	// Autopilot never acts on these. A class may be a pattern.
	ExemptClasses, ExemptTenants []string
}

// A Ledger says what has become of interventions. It answers from memory.
type Ledger interface {
	Active(kinds ...string) []apiv1.Intervention
	History() []apiv1.Event
}

// A Decision is an incident as it should now be stored, and what to do after that.
type Decision struct {
	Incident apiv1.Incident
	// Apply makes the suggested intervention, with no expiry if it is Lasting: the policy will say when it can go.
	Apply, Lasting bool
	Undo           []string // interventions
}

const (
	// sustained is how many samples in a row make trouble, or show that it has stopped.
	sustained = 3
	// An unreadable store and a skewed shard are given longer.
	sustainedLonger = 10
	// longest is when a hot key, a skew or a flood that nothing is done about is
	// taken as usual, and when what a person holds down is left to them.
	longest = time.Hour
	// maxOpen bounds the incidents of each kind but stores, not counting those that a person holds down.
	maxOpen = 5
)

// trouble is what an incident is about. Only a store's has a signal.
type trouble struct{ kind, subject, signal string }

func troubleOf(in apiv1.Incident) trouble { return trouble{kind: in.Kind, subject: in.Subject} }

// A Policy turns samples into decisions. It is not safe for concurrent use.
type Policy struct {
	Settings
	ledger Ledger
	newID  func() string

	sample        Sample
	tenants, jobs history
	// streaks counts the samples in a row that showed each trouble.
	streaks map[trouble]int
	courses map[string]*course // by incident

	insides   map[string]*inside   // by store
	governors map[string]*governor // by adaptive limit, as are paces
	paces     map[string]Pace
}

// NewPolicy returns a policy that has seen nothing yet.
func NewPolicy(settings Settings, ledger Ledger, newID func() string) *Policy {
	return &Policy{Settings: settings, ledger: ledger, newID: newID}
}

// Step takes the next sample, a second after the last, and the stored incidents that have not
// ended. It returns a decision for each of them, and for each new one. It does not assume that
// earlier decisions were carried out.
func (p *Policy) Step(s Sample, open []apiv1.Incident) []Decision {
	p.learn(s, open)
	p.lookInside(open)
	p.govern(open)
	var decisions []Decision
	before := p.courses
	p.courses = make(map[string]*course, len(open))
	for _, in := range open {
		c := cmp.Or(before[in.ID], &course{})
		p.courses[in.ID] = c
		if p.searches(in) {
			decisions = append(decisions, p.contain(clone(in), c))
		} else {
			decisions = append(decisions, Decision{Incident: p.follow(clone(in), c)})
		}
	}

	detectors := []func([]Decision) []apiv1.Incident{p.overloads, p.stores, p.floods, p.hotKeys, p.skews, p.alarms}
	for _, detect := range detectors {
		for _, in := range detect(decisions) {
			ofStore := in.Kind == apiv1.IncidentStore || in.Kind == apiv1.IncidentOverload
			if ofStore || count(decisions, in.Kind) < maxOpen {
				decisions = append(decisions, Decision{Incident: in})
			}
		}
	}
	for i := range decisions {
		p.decide(&decisions[i], decisions)
	}
	return decisions
}

func (p *Policy) learn(s Sample, open []apiv1.Incident) {
	p.sample = s
	tenants, jobs := map[subject]load{}, map[subject]load{}
	for _, t := range s.Tenants {
		tally(tenants, subject{tenant: t.Name}, load{requests: t.Requests, busyMillis: 1000 * t.Cost})
	}
	for _, j := range s.Jobs {
		tally(jobs, subject{j.Class, j.Tenant}, load{started: j.Started, enqueued: j.Enqueued, running: j.Running})
	}
	ofTenants, ofJobs := newFrame(s.At, tenants), newFrame(s.At, jobs)
	ofTenants.shards, ofJobs.signals = s.Shards, s.Signals
	p.tenants.add(ofTenants)
	p.jobs.add(ofJobs)

	for _, in := range open {
		p.taint(in)
	}

	streaks := map[trouble]int{}
	mark := func(t trouble) { streaks[t] = p.streaks[t] + 1 }
	for _, k := range s.HotKeys {
		mark(trouble{kind: apiv1.IncidentHotKey, subject: k.Name})
	}
	for _, shard := range s.Shards {
		if p.skewOf(shard.Name, false).opens() || p.skewOf(shard.Name, true).opens() {
			mark(trouble{kind: apiv1.IncidentSkew, subject: shard.Name})
		}
	}
	for _, sig := range s.Signals {
		if sig.bad() {
			mark(troubleIn(sig))
		}
	}
	for _, a := range s.Alarms {
		mark(a.trouble())
	}
	p.streaks = streaks
}

// taint keeps an incident's seconds out of baselines.
func (p *Policy) taint(in apiv1.Incident) {
	// One that is about to be taken as usual must first be learned.
	old := p.sample.At.Sub(in.OpenedAt) > longest-memory*time.Second
	if in.Culprit == nil || old && !in.Action.InForce() {
		return
	}
	// Until the trouble is held down it slows everyone, and their recovery must not look like a surge.
	var whose subject
	if old || in.State == apiv1.IncidentContained {
		whose = culpritOf(in)
	}
	switch in.Kind {
	case apiv1.IncidentFlood:
		p.tenants.taint(in.ID, in.StartedAt, whose)
	case apiv1.IncidentStore, apiv1.IncidentOverload:
		p.jobs.taint(in.ID, in.StartedAt, whose)
	}
}

func culpritOf(in apiv1.Incident) subject { return subject{in.Culprit.Class, in.Culprit.Tenant} }

func heldByPerson(in apiv1.Incident) bool {
	return in.State == apiv1.IncidentContained && in.Action.InForce() && in.Action.Actor != apiv1.AutopilotActor
}

func count(decisions []Decision, kind string) (n int) {
	for _, d := range decisions {
		if d.Incident.Kind == kind && !heldByPerson(d.Incident) {
			n++
		}
	}
	return n
}

// clone copies the parts of an incident that the policy changes in place.
func clone(in apiv1.Incident) apiv1.Incident {
	in.Timeline, in.OtherSignals = slices.Clone(in.Timeline), slices.Clone(in.OtherSignals)
	if in.Action != nil {
		in.Action = new(*in.Action)
	}
	return in
}

// maxSteps bounds a timeline. Only an incident that flaps comes near it.
const maxSteps = 40

func note(in *apiv1.Incident, at time.Time, what, text string) {
	// Decisions rest on these, and each comes only a few times.
	needed := []string{apiv1.StepUndone, apiv1.StepDeclined, apiv1.StepBehind}
	room := maxSteps
	if slices.Contains(needed, what) {
		room *= 2
	}
	if len(in.Timeline) < room || what == apiv1.StepEnded {
		in.Timeline = append(in.Timeline, apiv1.Step{At: at, What: what, Text: text})
	}
}

// lastStep returns when an incident last had a kind of step, or zero.
func lastStep(in apiv1.Incident, what string) (at time.Time) {
	for _, step := range in.Timeline {
		if step.What == what {
			at = step.At
		}
	}
	return at
}

func noted(in apiv1.Incident, what string) bool { return !lastStep(in, what).IsZero() }
