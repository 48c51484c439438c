package autopilot

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
	"github.com/heatsink/heatsink/internal/jobrule"
	"github.com/heatsink/heatsink/internal/sqlwatch"
	"github.com/heatsink/heatsink/jobs"
)

// advise suggests the next step against a store's culprit: first to limit its jobs, and then to cancel
// what they have begun. Against one session that blocks others, only the second is of use.
func (p *Policy) advise(in *apiv1.Incident, c *course) {
	v, s := p.inside(in.Subject), accusedOf(*in.Culprit)
	root, holds := v.holder(s.party)
	if holds && (root.ID != c.holder.ID || root.Age < c.holder.Age) {
		c.holders++
	}
	c.holder = root

	var remedy *Remedy
	own, _ := v.sum(s.party.has)
	if c.holders == 0 || c.holders >= sustained || own[useActive]+own[useLooping] >= notable {
		remedy = p.adaptiveLimit(*in)
	}
	settling := in.Action.InForce() && p.sample.At.Sub(in.Action.At) < 1500*time.Millisecond
	// Cancelling loses work, so a limit that has helped is left to mend a moment's harm by itself.
	if !settling && in.State != apiv1.IncidentContained && v.burdens(s) {
		cancel := v.cancel(*in.Culprit, s.party)
		due := cancel != nil && p.Cancel && !p.inForce(cancel.Request)
		// It does not wait for a limit that is left to a person.
		if remedy == nil || due && tooWide(remedy.rule, *in.Culprit) {
			remedy = cancel
		}
	}
	c.advisedAt = time.Time{}
	if remedy == nil || p.inForce(remedy.Request) {
		return
	}
	c.advisedAt = p.sample.At
	if suggested(*in, remedy.Request.Kind, remedy.Request.Target) && in.Suggests() {
		return
	}
	if remedy.Request.Kind == apiv1.KindCancel && p.Mode == apiv1.AutopilotAct && !p.Cancel {
		remedy.Effect += " Autopilot would do that under incidents.cancel: true."
	}
	in.Suggestion = suggest(in.ID, finding{culprit: *in.Culprit, remedy: remedy}, p.Lasts)
	if in.Suggestion != nil {
		in.Suggestion.At = p.sample.At
		note(in, p.sample.At, apiv1.StepSuggested, in.Suggestion.Text)
	}
}

// tooWide reports whether a rule holds back a whole class, though only one tenant is to blame.
// A fair rule names no tenant, but holds none back.
func tooWide(rule *apiv1.JobRule, c apiv1.Culprit) bool {
	return rule != nil && rule.Action != "fair" && rule.Tenant == "" && c.Tenant != ""
}

func (p *Policy) inForce(req apiv1.InterventionRequest) bool {
	return slices.ContainsFunc(p.ledger.Active(), func(iv apiv1.Intervention) bool {
		return iv.Kind == req.Kind && iv.Target == req.Target
	})
}

// adaptiveLimit returns the limit for a culprit's jobs, or nil if there are none that need one.
func (p *Policy) adaptiveLimit(in apiv1.Incident) *Remedy {
	c, v := *in.Culprit, p.inside(in.Subject)
	if c.Class == "" && !accusedOf(c).isJobs() {
		return nil
	}
	// A tag may name jobs that no rule reaches, or a tenant that their payloads do not.
	var known, hasTenants bool
	for s := range v.seen {
		if c.Class == s.class || c.Class == "" && c.Tenant == s.tenant {
			known, hasTenants = true, hasTenants || s.tenant != ""
		}
	}
	if !known {
		return nil
	}
	if !hasTenants {
		c.Tenant = ""
	}
	rule := jobs.Rule{Action: jobs.Limit, Class: apiv1.ExactClass(c.Class), Tenant: c.Tenant, Adapt: in.Subject}
	for _, l := range p.sample.Limits {
		shared := jobs.Job{Class: cmp.Or(c.Class, l.Class), Tenant: cmp.Or(c.Tenant, l.Tenant), Queue: l.Queue}
		switch {
		case l.Adapt == in.Subject && l.Matches(jobs.Job{Class: c.Class, Tenant: c.Tenant}):
			return nil
		case l.Matches(shared): // A job obeys only one limit, so this one must not allow more.
			rule = rule.AtMost(l.Rate, l.Concurrency)
		}
	}
	if p.inForce(jobrule.Request(rule)) {
		return nil
	}
	whose := blame(subject{c.Class, c.Tenant}).culprit.Text
	r := jobRemedy(rule, fmt.Sprintf("Limit %s to what store %s can bear", whose, in.Subject), restParked)
	r.flags += human.Flags("rate", r.Request.Params["rate"], "concurrency", r.Request.Params["concurrency"])
	r.lasting = true
	return r
}

// cancel returns the rule that ends what a party has begun, or nil if none would.
func (v *inside) cancel(c apiv1.Culprit, p party) *Remedy {
	now, usual := v.sum(p.has)
	root, holds := v.holder(p)
	idle := holds && root.State == sqlwatch.IdleInTransaction
	rule := apiv1.CancelRule{Store: v.store, Job: p.class, Tenant: p.tenant, Query: p.query, Idle: idle}
	// Jobs that usually loop are left to finish, as is what is no older than its statements usually are.
	rule.Loops = root.State == sqlwatch.InLoop || !holds && usual[useLooping] < 0.5 && v.longLoops(p) >= notable
	rule.AfterSeconds = max(1, math.Ceil(3*usual[useAge]))
	if holds || rule.Loops {
		rule.AfterSeconds = max(rule.AfterSeconds, long)
	}
	switch {
	case holds && (root.Protected != "" || root.LargeWrite || root.Guessed):
		return nil
	case holds && root.State == sqlwatch.Idle:
		return nil // No rule ends a lock that is held outside a transaction, so it would cancel only those who wait.
	case !holds && !rule.Loops && (now[useActive] < notable || now[useAge] < max(long, rule.AfterSeconds)):
		return nil
	case !idle && rule.Job+rule.Tenant+rule.Query == "", !idle && v.sharesQuery(p):
		return nil
	}
	after, itself := fmt.Sprint(rule.AfterSeconds, "s"), c
	if !p.isJobs() {
		itself.Class, itself.Tenant = "", p.tenant
	}
	r := &Remedy{
		Request: rule.Request(), Command: "heatsink sql rule cancel",
		Text: fmt.Sprintf("Cancel the statements of %s once they have run for %s", v.describe(itself), after),
		flags: human.Flags(
			"store", rule.Store, "job", rule.Job, "tenant", rule.Tenant, "query", rule.Query, "after", after),
	}
	if rule.Loops {
		r.Command += " --loops"
		r.Text = fmt.Sprintf("Cancel the loops and statements of %s once they have run for %s", c.Text, after)
	}
	if idle {
		r.Command += " --idle"
		r.Text = fmt.Sprintf("End the transactions of %s that block others and have been idle for %s", c.Text, after)
		r.Effect = "They are rolled back."
	}
	return r
}

// longLoops counts a party's loops that are worth cancelling, less those that may be of jobs that have just begun.
func (v *inside) longLoops(p party) (n float64) {
	for _, host := range v.second.Hosts {
		for _, s := range host.Sessions {
			if s.Loop >= long*time.Second && p.has(v.keyOf(s.Who)) {
				n++
			}
		}
	}
	now, _ := v.sum(p.has)
	return min(n, now[useLoad]) - long*now[useStarts]
}

// sharesQuery reports whether a rule on a party's query, which is all that names it, could reach anyone else.
func (v *inside) sharesQuery(p party) bool {
	others := func(row sqlwatch.Row) bool {
		return row.QueryID == p.query && (p.tenant == "" || p.tenant == row.Tenant) && !p.has(row.Who)
	}
	return p.query == sqlwatch.UnreadableID || p.query != "" && slices.ContainsFunc(v.second.Rows, others)
}

// decideInSearch is decide for an incident that searches. It may act once for each step that is suggested.
func (p *Policy) decideInSearch(d *Decision) {
	in := &d.Incident
	if p.Mode != apiv1.AutopilotAct || in.State == apiv1.IncidentEnded || in.Suggestion == nil || !in.Culprit.Strong ||
		!p.courseOf(*in).advisedAt.Equal(p.sample.At) {
		return
	}
	handsOff := noted(*in, apiv1.StepUndone) || !lastStep(*in, apiv1.StepDeclined).Before(in.Suggestion.At)
	if handsOff || requestOf(*in.Suggestion).Kind == apiv1.KindCancel && !p.Cancel {
		return
	}
	if objection := p.exemption(*in); objection != "" {
		decline(in, p.sample.At, objection)
		return
	}
	d.Apply, d.Lasting = true, true
}
