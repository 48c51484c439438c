package jobengine

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	strayGrace = 2 * time.Second
	maxStrays  = 20_000
)

// strays are rules that may hold jobs, but are not in force on this node. Such a
// rule may have ended, or be new and on its way here.
type strays struct {
	mu sync.Mutex
	// met has when each was first met, or the zero time if this node saw it end.
	met map[string]time.Time
}

// note needs mu. Forgetting only makes some jobs wait longer.
func (s *strays) note(id string, at time.Time) {
	if s.met == nil || len(s.met) >= maxStrays {
		s.met = map[string]time.Time{}
	}
	s.met[id] = at
}

func (s *strays) noteEnded(ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		s.note(id, time.Time{})
	}
}

// doubt returns how long to leave a rule's jobs alone before asking again, or 0 if they may be judged.
//
// On a stale node the doubt stays: it would empty the bins as fast as the others' sweeps filled
// them. It also stays for a rule that is not known to have ended, as after the node has lost its data.
func (e *Engine) doubt(rules *ruleBook, id string) time.Duration {
	if id == "" || rules.Rule(id) != nil {
		return 0
	}
	stale := e.opts.Stale()
	e.strays.mu.Lock()
	met, ok := e.strays.met[id]
	if !ok || stale && !met.IsZero() {
		met = time.Now()
		e.strays.note(id, met)
	}
	e.strays.mu.Unlock()
	switch {
	case met.IsZero():
		return 0
	case time.Since(met) < strayGrace:
		return alert / 2 // Soon, or a node that has the rule would fall behind its rate.
	case e.unknown(rules, id):
		e.opts.Backend.Notice(unknownRule(id))
		return idle / 4
	}
	return 0
}

// unknown reports whether a rule that holds jobs is neither in force nor known to have ended.
func (e *Engine) unknown(rules *ruleBook, id string) bool {
	made := strings.HasPrefix(id, shellRule) || strings.HasPrefix(id, cutoverRule)
	if id == "" || made || rules.Rule(id) != nil {
		return false
	}
	e.strays.mu.Lock()
	met, ok := e.strays.met[id]
	e.strays.mu.Unlock()
	return (!ok || !met.IsZero()) && !e.opts.Ended(id)
}

func unknownRule(id string) string {
	return fmt.Sprintf("the jobs of rule %s stay held, because this node has no record of that rule or of its end: "+
		"restore its data or etcd, or let them go with: heatsink jobs replay --rule %[1]s", id)
}
