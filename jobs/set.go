package jobs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Health reports on a store, which may be AutoStore, for a job of the tenant. A
// nil Health finds every store unhealthy.
type Health func(store, tenant string) (lag time.Duration, healthy bool)

// A Verdict is what is to happen to a job.
type Verdict struct {
	// Rule decides, and must not be changed. It is nil if the job may simply run.
	Rule *Rule
	// Lag is that of the store for which the job is postponed.
	Lag time.Duration
}

// A Set is rules that are in force together. It never changes, and is safe for
// concurrent use. The zero value has no rules.
type Set struct {
	given  []Rule
	ranked []*Rule // by precedence
	byID   map[string]*Rule

	exact    map[string]scopes
	patterns map[string]scopes
	anyClass scopes

	// An app has few classes, so each is tried against the patterns only once.
	memo     sync.Map // class -> []scopes
	memoSize atomic.Int32
}

const maxMemo = 10_000

// scopes has the rules for one class or pattern, as positions in Set.ranked.
type scopes map[scope][]int

type scope struct{ tenant, queue string }

// NewSet returns the set of these rules, given oldest first. Each must be valid,
// and have an ID of its own.
func NewSet(rules ...Rule) (*Set, error) {
	s := &Set{
		given: slices.Clone(rules), byID: map[string]*Rule{},
		exact: map[string]scopes{}, patterns: map[string]scopes{}, anyClass: scopes{},
	}
	for i := range slices.Backward(s.given) {
		r := &s.given[i]
		if err := r.Validate(); err != nil {
			return nil, fmt.Errorf("jobs: rule %q: %w", r.ID, err)
		}
		if r.ID == "" || s.byID[r.ID] != nil {
			return nil, fmt.Errorf("jobs: rule %d needs an ID of its own, and has %q", i+1, r.ID)
		}
		s.byID[r.ID], s.ranked = r, append(s.ranked, r)
	}
	order := []Action{Quarantine, Reroute, Postpone, Limit, Fair}
	slices.SortStableFunc(s.ranked, func(a, b *Rule) int {
		return cmp.Or(slices.Index(order, a.Action)-slices.Index(order, b.Action), b.weight()-a.weight())
	})
	for rank, r := range s.ranked {
		in, at := s.scopesFor(r), scope{r.Tenant, r.Queue}
		in[at] = append(in[at], rank)
	}
	return s, nil
}

// weight orders the rules of one action. Each trait outweighs all that follow it.
func (r Rule) weight() (w int) {
	exact := !r.anyClass() && !isPattern(r.Class)
	for _, trait := range []bool{r.Tenant != "" || r.NoTenant, exact, !r.anyClass(), r.Queue != "", !r.Drop} {
		w *= 2
		if trait {
			w++
		}
	}
	return w
}

func (s *Set) scopesFor(r *Rule) scopes {
	if r.anyClass() {
		return s.anyClass
	}
	index := s.exact
	if isPattern(r.Class) {
		index = s.patterns
	}
	if index[r.Class] == nil {
		index[r.Class] = scopes{}
	}
	return index[r.Class]
}

// Len returns the number of rules.
func (s *Set) Len() int { return len(s.given) }

// Rules returns the rules, oldest first.
func (s *Set) Rules() []Rule { return slices.Clone(s.given) }

// Rule returns the rule with this ID, which must not be changed, or nil.
func (s *Set) Rule(id string) *Rule { return s.byID[id] }

// Match returns the rules that match the job, in order of precedence. They must
// not be changed.
func (s *Set) Match(j Job) []*Rule {
	ranks := s.collect(s.anyClass.collect(nil, j), j.Class, j)
	if j.Alias.Class != "" {
		ranks = s.collect(ranks, j.Alias.Class, j)
	}
	slices.Sort(ranks)
	var rules []*Rule
	for _, rank := range slices.Compact(ranks) {
		if r := s.ranked[rank]; !r.NoTenant || j.Tenant == "" {
			rules = append(rules, r)
		}
	}
	return rules
}

// collect appends the rules for one of the job's classes.
func (s *Set) collect(ranks []int, class string, j Job) []int {
	ranks = s.exact[class].collect(ranks, j)
	for _, in := range s.patternsFor(class) {
		ranks = in.collect(ranks, j)
	}
	return ranks
}

func (in scopes) collect(ranks []int, j Job) []int {
	if len(in) == 0 {
		return ranks
	}
	ranks = append(ranks, in[scope{}]...)
	if j.Queue != "" {
		ranks = append(ranks, in[scope{queue: j.Queue}]...)
	}
	for _, tenant := range [...]string{j.Tenant, j.Alias.Tenant} {
		if tenant != "" {
			ranks = append(ranks, in[scope{tenant: tenant}]...)
		}
		if tenant != "" && j.Queue != "" {
			ranks = append(ranks, in[scope{tenant, j.Queue}]...)
		}
	}
	return ranks
}

func (s *Set) patternsFor(class string) []scopes {
	if len(s.patterns) == 0 {
		return nil
	}
	if known, ok := s.memo.Load(class); ok {
		found, _ := known.([]scopes)
		return found
	}
	var found []scopes
	for pattern, in := range s.patterns {
		if matchClass(pattern, class) {
			found = append(found, in)
		}
	}
	if s.memoSize.Load() < maxMemo {
		s.memoSize.Add(1)
		s.memo.Store(strings.Clone(class), found)
	}
	return found
}

// Judge returns what is to happen to the job. Whether a limit has room is for
// the caller to find out.
func (s *Set) Judge(j Job, health Health) Verdict {
	rerouted := false
	for _, r := range s.Match(j) {
		switch r.Action {
		case Reroute:
			if !rerouted && s.leadsAway(r, j) {
				return Verdict{Rule: r}
			}
			rerouted = true
		case Postpone:
			if health == nil {
				return Verdict{Rule: r}
			}
			if lag, healthy := health(r.Store, j.Tenant); !healthy {
				return Verdict{Rule: r, Lag: lag}
			}
		case Fair:
		default:
			return Verdict{Rule: r}
		}
	}
	return Verdict{}
}

// leadsAway reports whether following r, and any reroutes after it, never brings
// the job back to its queue. Rules that form a circle would keep it from running.
func (s *Set) leadsAway(r *Rule, j Job) bool {
	seen := []string{j.Queue}
	for r.Shell == "" {
		if slices.Contains(seen, r.ToQueue) {
			return r.ToQueue != seen[0]
		}
		j.Queue, seen = r.ToQueue, append(seen, r.ToQueue)
		next := s.Match(j)
		if len(next) == 0 || next[0].Action != Reroute {
			break
		}
		r = next[0]
	}
	return true
}
