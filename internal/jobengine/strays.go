package jobengine

import (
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

func (s *strays) noteEnded(old, next *ruleBook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range old.ids() {
		if next.Rule(id) == nil {
			s.note(id, time.Time{})
		}
	}
}

// mayBeNew reports whether it is too early to return the jobs of a rule. On a stale
// node it stays so: it would empty the bins as fast as the others' sweeps filled them.
func (e *Engine) mayBeNew(rules *ruleBook, id string) bool {
	if id == "" || rules.Rule(id) != nil {
		return false
	}
	stale := e.opts.Stale != nil && e.opts.Stale()
	e.strays.mu.Lock()
	defer e.strays.mu.Unlock()
	met, ok := e.strays.met[id]
	if !ok || stale && !met.IsZero() {
		met = time.Now()
		e.strays.note(id, met)
	}
	return time.Since(met) < strayGrace
}
