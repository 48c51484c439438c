// Package jobs decides what happens to a background job: whether it runs, or is
// quarantined, rerouted, postponed or limited.
//
// Use it to judge jobs as a Heatsink server does. It does no I/O and reads no
// clock, and a Set answers as quickly with thousands of rules as with one.
//
// # Precedence
//
// Of the rules that match a job, quarantine comes first, then reroute, then
// postpone, then limit. A postpone rule counts only while its store is unhealthy,
// and a reroute only if it takes the job somewhere else.
//
// A fair rule decides about no job. It orders those of a queue that may run.
//
// Among rules with one action the most specific decides: one that names a tenant,
// then an exact class, then a class pattern, then a queue. Between equals, keeping
// a job beats dropping it, and then the newest rule wins.
package jobs

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"strings"
)

// A Job is what rules can see of a job. Tenant is empty if it has none.
type Job struct {
	ID     string `json:"id"`
	Class  string `json:"class"`
	Tenant string `json:"tenant"`
	Queue  string `json:"queue"`
	// Priority tells a queue's lists apart, where it has several. No rule matches on it.
	Priority string `json:"priority,omitempty"`
	// Due is the Unix second that a worker will wait for before it starts the job, or 0.
	Due int64 `json:"due,omitempty"`
	// Alias is what else a rule may call the job.
	Alias Alias `json:"alias,omitzero"`
}

// String describes the job for a log. Few jobs have an alias, so an empty one is left out.
func (j Job) String() string {
	text := fmt.Sprintf("ID:%s Class:%s Tenant:%s Queue:%s", j.ID, j.Class, j.Tenant, j.Queue)
	if j.Alias != (Alias{}) {
		text += fmt.Sprintf(" Alias:%+v", j.Alias)
	}
	return "{" + text + "}"
}

// An Alias is a second class or tenant of a job. A job that runs inside a wrapper,
// as UserMailer#welcome does in ActionMailer::MailDeliveryJob, has the wrapper's.
type Alias struct {
	Class  string `json:"class,omitempty"`
	Tenant string `json:"tenant,omitempty"`
}

// As returns the job with no alias, under the class and tenant by which r matches
// it. Whoever keeps only those can still tell that the rule applies.
func (j Job) As(r *Rule) Job {
	if j.Alias.Class != "" && !r.anyClass() && !matchClass(r.Class, j.Class) {
		j.Class = j.Alias.Class
	}
	if r.Tenant != "" && r.Tenant == j.Alias.Tenant {
		j.Tenant = r.Tenant
	}
	j.Alias = Alias{}
	return j
}

// An Action is what a rule does to the jobs that it matches.
type Action string

// The actions, in order of precedence.
const (
	Quarantine Action = "quarantine" // hold the job until a person decides
	Reroute    Action = "reroute"    // send it to another queue or shell
	Postpone   Action = "postpone"   // park it while a store is unhealthy
	Limit      Action = "limit"      // park it until its turn
	Fair       Action = "fair"       // keep it queued, and let tenants take turns
)

// AutoStore is the Store that stands for whichever holds the job's tenant.
const AutoStore = "auto"

// A Rule matches the jobs that have its Class, Tenant and Queue. One that is
// empty matches any.
type Rule struct {
	ID     string `json:"id"`
	Action Action `json:"action"`

	// Class is a name, or a pattern with *, ? and [a-z].
	Class  string `json:"class,omitempty"`
	Tenant string `json:"tenant,omitempty"`
	Queue  string `json:"queue,omitempty"`
	// NoTenant matches only the jobs that have no tenant.
	NoTenant bool `json:"no_tenant,omitempty"`
	// All confirms a rule that matches every job.
	All bool `json:"all,omitempty"`

	// Drop makes a quarantine discard its jobs.
	Drop bool `json:"drop,omitempty"`

	// ToQueue and Shell are where a reroute leads. It needs one or both.
	ToQueue string `json:"to_queue,omitempty"`
	Shell   string `json:"shell,omitempty"`

	// Store is what a postpone rule waits for: a name, or AutoStore.
	Store string `json:"store,omitempty"`

	// Rate is how many jobs may start in a second, and Concurrency how many may
	// run at once. A limit needs one or both.
	Rate        float64 `json:"rate,omitempty"`
	Concurrency int     `json:"concurrency,omitempty"`
	// PerTenant gives each tenant the whole limit. Jobs with no tenant share one.
	PerTenant bool `json:"per_tenant,omitempty"`
	// Adapt names a store. The limit then finds the pace that the store can bear, and
	// needs neither Rate nor Concurrency: they are the most that it may allow.
	Adapt string `json:"adapt,omitempty"`
}

// The range of a Rate: from about one job a year.
const (
	minRate = 3e-8
	maxRate = 1e9
)

// Validate names everything that is wrong with the rule. It does not look at ID.
func (r Rule) Validate() error {
	var problems []error
	refuse := func(wrong bool, format string, args ...any) {
		if wrong {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	_, err := path.Match(r.Class, "")
	refuse(err != nil, "the class pattern %q is malformed", r.Class)
	refuse(r.anyClass() && r.Tenant == "" && r.Queue == "" && !r.All,
		"the rule would match every job: name a class, tenant or queue, or confirm with --all")
	refuse(r.NoTenant && r.Tenant != "", "no job has both tenant %q and no tenant", r.Tenant)

	switch r.Action {
	case Quarantine:
	case Reroute:
		refuse(r.ToQueue == "" && r.Shell == "", "a reroute needs a queue or a shell to lead to")
		refuse(r.Shell == "" && r.ToQueue != "" && r.ToQueue == r.Queue, "the jobs are in queue %q already", r.Queue)
	case Postpone:
		refuse(r.Store == "", "a postpone rule needs a store, or %q", AutoStore)
	case Limit:
		refuse(r.Rate == 0 && r.Concurrency == 0 && r.Adapt == "", "a limit needs a rate or a concurrency")
		refuse(r.Adapt != "" && r.PerTenant, "an adaptive limit has one pace for all its jobs, not one for each tenant")
		refuse(r.Rate != 0 && (math.IsNaN(r.Rate) || r.Rate < minRate || r.Rate > maxRate),
			"the rate %g a second is not between one a year and a billion a second", r.Rate)
		refuse(r.Concurrency < 0, "the concurrency %d is negative", r.Concurrency)
	case Fair:
		refuse(!r.anyClass() || r.Tenant != "" || r.NoTenant,
			"a fair rule is for whole queues: name no class or tenant")
	default:
		refuse(true, "the action %q is not quarantine, reroute, postpone, limit or fair", r.Action)
	}
	refuse(r.Action != Quarantine && r.Drop, "only a quarantine can drop jobs")
	refuse(r.Action != Reroute && (r.ToQueue != "" || r.Shell != ""), "only a reroute leads to a queue or a shell")
	refuse(r.Action != Postpone && r.Store != "", "only a postpone rule has a store")
	refuse(r.Action != Limit && (r.Rate != 0 || r.Concurrency != 0 || r.PerTenant),
		"only a limit has a rate or a concurrency, or applies to each tenant")
	refuse(r.Action != Limit && r.Adapt != "", "only a limit adapts to a store")
	return errors.Join(problems...)
}

// AtMost returns a limit that allows no more than this rate and concurrency either. Zero is no bound.
func (r Rule) AtMost(rate float64, concurrency int) Rule {
	r.Rate = cmp.Or(min(r.Rate, rate), max(r.Rate, rate))
	r.Concurrency = cmp.Or(min(r.Concurrency, concurrency), max(r.Concurrency, concurrency))
	return r
}

// Matches reports whether the job has the rule's class, tenant and queue. Its alias counts too.
func (r Rule) Matches(j Job) bool {
	j = j.As(&r)
	return (r.Tenant == "" || r.Tenant == j.Tenant) && (r.Queue == "" || r.Queue == j.Queue) &&
		(!r.NoTenant || j.Tenant == "") && (r.anyClass() || matchClass(r.Class, j.Class))
}

func (r Rule) anyClass() bool {
	rest := strings.ReplaceAll(r.Class, "*", "")
	return rest == "" || rest == "?" && r.Class != "?"
}

func isPattern(class string) bool { return strings.ContainsAny(class, `*?[\`) }

func matchClass(pattern, class string) bool {
	if !isPattern(pattern) {
		return pattern == class
	}
	// A slash is nothing special in a class.
	ok, _ := path.Match(strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(class, "/", "\x00"))
	return ok
}
