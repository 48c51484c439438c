package autopilot

import (
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/jobs"
)

// decide says whether autopilot acts on an incident, or takes its action back.
func (p *Policy) decide(d *Decision, all []Decision) {
	in := &d.Incident
	if p.searches(*in) {
		p.decideInSearch(d)
		return
	}
	if a := in.Action; a != nil {
		if a.InForce() && a.Actor == apiv1.AutopilotActor && a.Outcome == apiv1.OutcomeNoHelp {
			d.Undo = []string{a.Intervention}
		}
		return
	}
	if !p.mayAct(*in) || !p.gauge(*in).bad {
		return
	}
	objection := p.exemption(*in)
	if some(all, func(other apiv1.Incident) bool {
		undone := other.Action != nil && other.Action.EndedBy != ""
		return undone && other.Kind == in.Kind && other.Culprit != nil && !culpritOf(other).apart(culpritOf(*in))
	}) {
		objection = "an action against this culprit, or one that overlaps it, was undone in another incident"
	}
	d.Apply = objection == ""
	if !d.Apply {
		decline(in, p.sample.At, objection)
	}
}

// mayAct reports whether autopilot has yet to use its one action in an incident.
func (p *Policy) mayAct(in apiv1.Incident) bool {
	return p.Mode == apiv1.AutopilotAct && in.State == apiv1.IncidentOpen && in.Action == nil &&
		in.Suggestion != nil && in.Culprit.Strong && !noted(in, apiv1.StepDeclined)
}

func decline(in *apiv1.Incident, at time.Time, why string) {
	note(in, at, apiv1.StepDeclined, "Autopilot will not act: "+why+".")
}

// exemption says why an incident's suggestion could touch what is exempt or innocent, or is empty.
func (p *Policy) exemption(in apiv1.Incident) string {
	c, req, rule := in.Culprit, requestOf(*in.Suggestion), in.Suggestion.JobRule
	cancels := req.Kind == apiv1.KindCancel
	// A rule is wider than its culprit where statements have no tags.
	anyTenant := c.Tenant == "" || cancels && req.Params["tenant"] == ""
	anyClass := rule != nil && c.Class == "" || cancels && req.Params["job"] == ""
	exempts := func(pattern string) bool {
		return slices.ContainsFunc(append(jobs.WrappersOf(c.Class), c.Class), func(class string) bool {
			return jobs.Rule{Class: pattern}.Matches(jobs.Job{Class: class})
		})
	}
	switch {
	case in.Kind == apiv1.IncidentCostly:
		return "a block refuses the command for every client, so it is left to a person"
	case c.Tenant != "" && slices.Contains(p.ExemptTenants, c.Tenant):
		return "tenant " + c.Tenant + " is exempt"
	case c.Class != "" && slices.ContainsFunc(p.ExemptClasses, exempts):
		return "class " + c.Class + " is exempt"
	case tooWide(rule, *c):
		return "the limit would hold every tenant's jobs of that class, as jobs.tenant finds no tenant in them"
	case anyTenant && len(p.ExemptTenants) > 0:
		return "the rule would reach exempt tenants too"
	case anyClass && len(p.ExemptClasses) > 0:
		return "the rule would reach exempt classes too"
	}
	return ""
}
