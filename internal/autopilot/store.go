package autopilot

import (
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// together is how soon after an incident opens another signal's rise is put down to the same cause.
const together = 15 * time.Second

// unreadable reports whether a store's incident is about signals that have no value.
func unreadable(in apiv1.Incident) bool { return in.Signal.Value == nil }

// covers reports whether a signal is part of an incident's trouble, and is bad now.
func covers(in apiv1.Incident, sig Signal) bool {
	switch {
	case in.Kind != apiv1.IncidentStore || in.Subject != sig.Store:
		return false
	case unreadable(in):
		return sig.Error != ""
	}
	return sig.bad() && (sig.Name == in.Signal.Name || slices.Contains(in.OtherSignals, sig.Name))
}

// gather adds to a young incident the signals that have risen with its own, so that one
// cause makes one incident. Those that were over before it began have another cause.
func (p *Policy) gather(in *apiv1.Incident) {
	young := in.State == apiv1.IncidentOpen && p.sample.At.Sub(in.OpenedAt) <= together
	if in.Kind != apiv1.IncidentStore || unreadable(*in) || !young {
		return
	}
	for _, sig := range p.sample.Signals {
		earlier := p.since(troubleIn(sig)).Before(in.StartedAt.Add(-slack))
		if sig.Store == in.Subject && sig.Over() && !covers(*in, sig) && !earlier {
			in.OtherSignals = append(in.OtherSignals, sig.Name)
		}
	}
}

func troubleIn(sig Signal) trouble { return trouble{apiv1.IncidentStore, sig.Store, sig.Name} }

func (p *Policy) stores(known []Decision) (opened []apiv1.Incident) {
	for _, sig := range p.sample.Signals {
		if streak := p.streaks[troubleIn(sig)]; streak < sustained || sig.Error != "" && streak < sustainedLonger {
			continue
		}
		// Once one culprit is held down, new trouble in the same signal is a new incident, unless that one searches.
		taken := func(in apiv1.Incident) bool {
			return (in.State == apiv1.IncidentOpen || p.searches(in)) && covers(in, sig) || p.explains(in, sig)
		}
		if !some(known, taken) && !slices.ContainsFunc(opened, taken) {
			opened = append(opened, p.openStore(sig))
		}
	}
	return opened
}

// explains reports whether a signal is over its threshold because of an overload's culprit, as far as one can tell.
func (p *Policy) explains(in apiv1.Incident, sig Signal) bool {
	return in.Kind == apiv1.IncidentOverload && in.Subject == sig.Store && sig.Over() && in.Culprit != nil &&
		time.Duration(p.courseOf(in).clear)*time.Second < together
}

func (p *Policy) openStore(sig Signal) apiv1.Incident {
	t, signal := troubleIn(sig), apiv1.IncidentSignal{Name: sig.Name, Threshold: sig.Threshold}
	if sig.Error != "" {
		in := p.open(t, fmt.Sprintf("Store %s: %s could not be read.", sig.Store, sig.Name), signal)
		in.Evidence = []string{fmt.Sprintf("%.500s", sig.Error)}
		return in
	}
	signal.Value = new(sig.Value)
	summary := fmt.Sprintf("Store %s: %s was %s%s on %s, over %g%[4]s.",
		sig.Store, sig.Name, figure(sig.Value), sig.unit(), sig.Host, sig.Threshold)
	in := p.open(t, summary, signal)
	in.StartedAt = p.jobs.onset(sig)
	p.gather(&in)
	if p.searches(in) {
		p.search(&in, p.courseOf(in))
	} else {
		p.name(&in, p.jobs.blameJobs(sig, in.StartedAt, p.sample.Jobs, nil))
	}
	return in
}
