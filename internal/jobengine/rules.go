package jobengine

import (
	"cmp"
	"maps"
	"slices"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/jobs"
)

// A ruleBook is the rules in force and where tenants are placed. It never changes.
type ruleBook struct {
	*jobs.Set
	placement
	fair  map[string]*jobs.Rule // by queue, or "" for all
	given bool                  // false until SetRules has been called
}

// A placement acts through rules of its own making, one for each shell and cutover.
type placement struct {
	shells, parked map[string]string // by tenant
	made           map[string]*jobs.Rule
}

// The IDs of those rules begin with these, which no intervention's does.
const (
	shellRule   = "shell:"
	cutoverRule = "cutover:"
)

// Len returns the number of rules, those of the placement included, that can decide about a job.
func (b *ruleBook) Len() int { return b.Set.Len() + len(b.made) - len(b.fair) }

// Rule returns the rule with this ID, or nil.
func (b *ruleBook) Rule(id string) *jobs.Rule { return cmp.Or(b.Set.Rule(id), b.made[id]) }

// missingFrom returns the IDs of the rules that a later book lacks.
func (b *ruleBook) missingFrom(next *ruleBook) []string {
	ids := slices.Collect(maps.Keys(b.made))
	for _, r := range b.Rules() {
		ids = append(ids, r.ID)
	}
	return slices.DeleteFunc(ids, func(id string) bool { return next.Rule(id) != nil })
}

// shellOf returns the rule that sends a tenant's jobs to its shell, or nil.
func (b *ruleBook) shellOf(tenant string) *jobs.Rule {
	if shell, ok := b.shells[tenant]; ok {
		return b.made[shellRule+shell]
	}
	return nil
}

// Judge puts a cutover right after quarantine, and a tenant's shell last. Only a
// rate can limit jobs that leave for a shell, since nothing here sees them end.
func (b *ruleBook) Judge(j jobs.Job, health jobs.Health) jobs.Verdict {
	v := b.Set.Judge(j, health)
	if len(b.made) == 0 || quarantines(v) {
		return v
	}
	if cutover, ok := b.parked[j.Tenant]; ok {
		return jobs.Verdict{Rule: b.made[cutoverRule+cutover]}
	}
	if v.Rule == nil || v.Rule.Action == jobs.Limit && v.Rule.Rate == 0 && v.Rule.Adapt == "" {
		v.Rule = cmp.Or(b.shellOf(j.Tenant), v.Rule)
	}
	return v
}

// judgeOutbound is Judge for a job on its way to a shell, which has had its turn.
func (b *ruleBook) judgeOutbound(j jobs.Job, health jobs.Health) jobs.Verdict {
	v := b.Judge(j, health)
	if v.Rule != nil && v.Rule.Action == jobs.Limit {
		v.Rule = cmp.Or(b.shellOf(j.Tenant), v.Rule)
	}
	return v
}

func (e *Engine) judge(j jobs.Job) jobs.Verdict { return e.rules.Load().Judge(j, e.opts.Health) }

// SetRules puts rules in force, at once. The jobs that a former rule parked
// return to their queues; those it quarantined stay until they are replayed.
func (e *Engine) SetRules(rules *jobs.Set) {
	e.revise(func(b *ruleBook) { b.Set = cmp.Or(rules, new(jobs.Set)) })
}

// Place sends the jobs of each tenant in shells to that shell, and parks those of
// each in parked, which names its cutover. Call it after SetRules, and leave the
// maps unchanged from then on.
func (e *Engine) Place(shells, parked map[string]string) {
	p := placement{shells, parked, map[string]*jobs.Rule{}}
	for _, shell := range shells {
		if id := shellRule + shell; p.made[id] == nil {
			p.made[id] = &jobs.Rule{ID: id, Action: jobs.Reroute, Shell: shell}
		}
	}
	for _, cutover := range parked {
		p.made[cutoverRule+cutover] = &jobs.Rule{ID: cutoverRule + cutover, Action: jobs.Postpone}
	}
	e.revise(func(b *ruleBook) { b.placement = p })
}

func (e *Engine) revise(change func(*ruleBook)) {
	e.revising.Lock()
	defer e.revising.Unlock()
	old := e.rules.Load()
	next := &ruleBook{Set: old.Set, placement: old.placement, fair: map[string]*jobs.Rule{}, given: true}
	change(next)
	for _, r := range next.Rules() {
		if r.Action == jobs.Fair {
			next.fair[r.Queue] = next.Rule(r.ID)
		}
	}
	e.strays.noteEnded(old.missingFrom(next))
	e.rules.Store(next)
	clock.Nudge(e.sweeper.nudged)
	clock.Nudge(e.dealer.nudged)
	clock.Nudge(e.dealer.priced)
	clock.Nudge(e.released)
	clock.Nudge(e.carried)
	clock.Nudge(e.repaced)
}

// Retarget checks new paths to tenants, and returns what puts them in force. Held jobs keep
// the tenant that they had.
func (e *Engine) Retarget(tenantPaths map[string]string) (apply func(), err error) {
	if e.lists == nil {
		return func() {}, nil
	}
	use, err := e.lists.Retarget(tenantPaths)
	return func() {
		use()
		e.revise(func(*ruleBook) {})
	}, err
}
