package sqlwatch

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/jobs"
)

// Limits of a rule's age. Below the least, a sample is too old to act on.
const (
	DefaultAfter = 5 * time.Second
	MinAfter     = 100 * time.Millisecond
	MaxAfter     = 24 * time.Hour
)

// A Rule says which statements to cancel. It is [apiv1.CancelRule], checked.
type Rule struct {
	Store, Job, Tenant, Query string
	Idle, Loops, All          bool
	After                     time.Duration
}

var queryID = regexp.MustCompile(`^[0-9a-f]{8}$`)

// ParseRule reads the params of an intervention.
func ParseRule(params map[string]string) (r Rule, err error) {
	r.After = DefaultAfter
	texts := map[string]*string{"store": &r.Store, "job": &r.Job, "tenant": &r.Tenant, "query": &r.Query}
	switches := map[string]*bool{"idle": &r.Idle, "loops": &r.Loops, "all": &r.All}
	for _, name := range slices.Sorted(maps.Keys(params)) {
		value := strings.TrimSpace(params[name])
		switch {
		case value == "":
			err = fmt.Errorf("%s is empty; leave it out to match any", name)
		case texts[name] != nil:
			*texts[name] = value
		case switches[name] != nil && (value == "true" || value == "false"):
			*switches[name] = value == "true"
		case name == "after":
			r.After, err = time.ParseDuration(value)
		default:
			err = fmt.Errorf("%s=%s is not known; a cancel takes store, job, tenant, query, after, "+
				"idle=true, loops=true and all=true", name, value)
		}
		if err != nil {
			return r, err
		}
	}
	r.Query = strings.ToLower(r.Query)
	return r, r.check()
}

func (r Rule) check() error {
	switch {
	case r.Store == "":
		return errors.New("name the store")
	case r.After < MinAfter || r.After > MaxAfter:
		return fmt.Errorf("after must be from %s to 24h", MinAfter)
	case r.Query != "" && !queryID.MatchString(r.Query):
		return errors.New("query takes an ID of eight hex digits, as sql top shows it")
	case r.Loops && (r.Job+r.Tenant == "" || r.Query != "" || r.Idle):
		return errors.New("loops needs a job or a tenant, and does not go with query or idle")
	case !r.narrow() && !r.All:
		return errors.New("the rule matches every statement: give a job, a tenant or a query, or confirm it with --all")
	}
	return jobs.Rule{Action: jobs.Quarantine, Class: r.Job, All: true}.Validate()
}

func (r Rule) narrow() bool { return strings.Trim(r.Job, "*?")+r.Tenant+r.Query != "" || r.Idle }

// Wire returns the rule in the API's terms.
func (r Rule) Wire() apiv1.CancelRule {
	return apiv1.CancelRule{
		Store: r.Store, Job: r.Job, Tenant: r.Tenant, Query: r.Query, Idle: r.Idle, Loops: r.Loops, All: r.All,
		AfterSeconds: r.After.Seconds(),
	}
}

// Judge reports whether the rule is about a session and, if it must leave the session alone all the same, why.
func (r Rule) Judge(s Session) (matches bool, spared string) {
	loops := r.Loops && s.Loop > 0
	switch {
	case !r.matches(s.Who), s.State == Idle && !loops, r.Idle && s.State != IdleInTransaction:
		return false, ""
	case s.Protected != "":
		return true, "it is " + protectedAs(s)
	case s.LargeWrite:
		return true, "it is a large write"
	case loops && s.Loop < r.After:
		return true, "it is younger than " + r.After.String()
	case loops:
	case s.State == IdleInTransaction && s.Blocks == 0:
		return true, "it blocks nobody"
	case s.State == IdleInTransaction && s.Guessed:
		return true, "it may not be the blocker"
	case s.State == Waiting:
		return true, "it waits for a lock"
	case s.Age < r.After:
		return true, "it is younger than " + r.After.String()
	case s.Age-s.Waited < r.After:
		return true, "its time has gone on waiting for a lock"
	}
	return true, ""
}

func protectedAs(s Session) string {
	return cmp.Or(map[string]string{backup: "a backup", own: "Heatsink's own"}[s.Protected], s.Protected)
}

func (r Rule) matches(w Who) bool {
	if r.Tenant != "" && r.Tenant != w.Tenant || r.Query != "" && r.Query != w.QueryID {
		return false
	}
	if r.Job == "" || r.Job == w.Job {
		return true
	}
	return w.Job != "" && (likeClass(r.Job, w.Job) || abbreviated(w.Job) && likeClass(w.Job, r.Job))
}

func likeClass(pattern, class string) bool {
	return jobs.Rule{Class: pattern}.Matches(jobs.Job{Class: class})
}

// abbreviated reports whether a job has had its middle replaced with *, to fit a connection's name.
func abbreviated(job string) bool {
	head, tail, cut := strings.Cut(job, "*")
	return cut && head != "" && tail != "" && !strings.ContainsAny(head+tail, `*?[\`)
}

// A Verdict is what a rule makes of a session that it is about. That has a Loop only if the rule is about loops.
type Verdict struct {
	Session
	Spared string // why it is left alone, if it is
}

// Verdicts judges the sessions of one sample.
func (r Rule) Verdicts(sample Sample) (verdicts []Verdict) {
	for _, s := range sample.Sessions {
		if matches, spared := r.Judge(s); matches {
			if !r.Loops {
				s.Loop = 0
			}
			verdicts = append(verdicts, Verdict{s, spared})
		}
	}
	return verdicts
}
