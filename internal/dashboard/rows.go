package dashboard

import (
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
	"github.com/heatsink/heatsink/internal/jobrule"
	"github.com/heatsink/heatsink/jobs"
)

// maxUndos bounds the buttons of one row.
const maxUndos = 3

// acting returns the interventions in force that pass a test.
func (v *view) acting(on func(apiv1.Intervention) bool) (found []apiv1.Intervention) {
	for _, iv := range v.Active().V {
		if len(found) < maxUndos && on(iv) {
			found = append(found, iv)
		}
	}
	return found
}

// WithID returns the intervention with an ID, if it is in force.
func (v *view) WithID(id string) []apiv1.Intervention {
	return v.acting(func(iv apiv1.Intervention) bool { return iv.ID == id })
}

func (v *view) OfKind(kind string) []apiv1.Intervention {
	return v.acting(func(iv apiv1.Intervention) bool { return iv.Kind == kind })
}

func (v *view) OnKey(key string) []apiv1.Intervention {
	return v.acting(func(iv apiv1.Intervention) bool {
		return iv.Kind == apiv1.KindPin && iv.Target == key ||
			iv.Kind == apiv1.KindExclude && human.Excludes(iv.Target, key)
	})
}

func (v *view) OnTenant(tenant string) []apiv1.Intervention {
	return v.acting(func(iv apiv1.Intervention) bool { return iv.Kind == apiv1.KindCap && iv.Target == tenant })
}

func (v *view) OnApp(store, app string) []apiv1.Intervention {
	return v.acting(func(iv apiv1.Intervention) bool {
		return iv.Kind == apiv1.KindDeny && (iv.Target == app || iv.Target == app+"/"+store)
	})
}

// OnHosts returns the interventions that skip some of a signal's hosts.
func (v *view) OnHosts(hosts []apiv1.Host) []apiv1.Intervention {
	return v.acting(func(iv apiv1.Intervention) bool {
		return iv.Kind == apiv1.KindSkipHost && slices.ContainsFunc(hosts, func(h apiv1.Host) bool {
			return strings.HasPrefix(h.Addr+":", iv.Target+":")
		})
	})
}

// OnJobs returns the rules that name a load's class or tenant, or hold some of its jobs.
func (v *view) OnJobs(l apiv1.JobLoad) []apiv1.Intervention {
	groups, kinds := v.Held().V.Groups, jobrule.Kinds()
	return v.acting(func(iv apiv1.Intervention) bool {
		if !slices.Contains(kinds, iv.Kind) {
			return false
		}
		r, _ := jobrule.Parse(iv.Kind, iv.Target, iv.Params) // One of a later version may still hold jobs.
		if r.Class != "" || r.Tenant != "" {
			return r.Matches(jobs.Job{Class: l.Class, Tenant: l.Tenant, Queue: r.Queue})
		}
		return slices.ContainsFunc(groups, func(g apiv1.HeldGroup) bool {
			return g.Rule == iv.ID && g.Class == l.Class && g.Tenant == l.Tenant
		})
	})
}

// Idle says why an intervention has no effect, if the node knows that it has none.
func (v *view) Idle(iv apiv1.Intervention) string {
	switch iv.Kind {
	case apiv1.KindPin:
		return human.PinOverruled(iv.Target, v.Active().V)
	case apiv1.KindCap:
		silent := func(t apiv1.TenantLoad) bool { return t.Tenant == iv.Target && t.Sent() == 0 && !t.HeldBack() }
		if slices.ContainsFunc(v.Tenants().V.Tenants, silent) {
			return "No such tenant sends requests now."
		}
	case apiv1.KindDeny:
		p, stores := preview{}, v.Stores()
		p.Target = iv.Target
		if stores.Err == "" {
			p.addChecks(stores.V)
		}
		return p.Idle
	case string(jobs.Quarantine), string(jobs.Reroute), string(jobs.Postpone), string(jobs.Limit):
		matched := v.feeds.matched.read(v, v.node.Jobs.Matched)
		if matched.V != nil && matched.Err == "" && matched.V[iv.ID] == 0 {
			return "It has acted on no job yet."
		}
	}
	return ""
}

// An endedRule is all the jobs that a rule has left in quarantine.
type endedRule struct {
	ID     string
	Count  int64
	groups int
}

// EndedRules lists the rules whose jobs are in several rows, and could be replayed now.
func (v *view) EndedRules() []endedRule {
	var rules []endedRule
	busy := map[string]bool{}
	for _, g := range v.Held().V.Groups {
		if g.State != quarantined {
			continue
		}
		i := slices.IndexFunc(rules, func(r endedRule) bool { return r.ID == g.Rule })
		if i < 0 {
			i, rules = len(rules), append(rules, endedRule{ID: g.Rule})
		}
		rules[i].Count += g.Count
		rules[i].groups++
		busy[g.Rule] = busy[g.Rule] || g.Replay != ""
	}
	return slices.DeleteFunc(rules, func(r endedRule) bool {
		return r.groups == 1 || busy[r.ID] || len(v.WithID(r.ID)) > 0
	})
}
