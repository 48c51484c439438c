package pace

import (
	"math"
	"slices"
)

// Priority sets a caller's weight when there is not enough for everyone.
type Priority int8

// Each priority has four times the weight of the one below.
const (
	Low Priority = iota - 1
	Normal
	High
)

// lowFloor is the least share that the callers of low priority have together.
const lowFloor = 0.1

// Caller is one claimant of a share, however many workers it runs.
type Caller struct {
	App      string   `json:"app"`
	Priority Priority `json:"priority,omitempty"`
}

const (
	// burst is the seconds of unused rate that are kept. Freno's clients sleep
	// half a second after a refusal, and must not lose what came meanwhile.
	burst = 0.6
	// credit is the seconds of its share that a caller may be owed.
	credit = 2.0
	// forgetAfter is the seconds of silence after which a caller has no account.
	forgetAfter = 10.0
)

// account is one caller's token bucket, and its recent behaviour.
type account struct {
	Caller
	tokens float64
	weight float64
	rate   float64 // its share while all who wait keep waiting

	asks, grants       float64 // counts that fade by e each second, so also rates
	askedAt, refusedAt float64
}

func (a *account) held(now float64) bool { return now-a.refusedAt < crowdSpell }

// shares divides a rate among callers. A grant takes a token from the caller's
// bucket, which makes it fair, and one from the common bucket, which keeps many
// callers with a token each from going at once.
type shares struct {
	accounts map[Caller]*account
	order    []*account // by arrival, so that a run can be repeated exactly
	common   float64
	// overdraft lets a caller that stays within its share pass just after a greedy
	// one has emptied the common bucket.
	overdraft float64
	taken     float64 // since the last refill
	// Until crowdedUntil, callers hold more tokens than the common bucket honours.
	crowdedUntil float64
}

// ask returns the seconds until c is likely to have a token, or zero if it has.
func (s *shares) ask(c Caller, now float64) float64 {
	a := s.accounts[c]
	if a == nil {
		if s.accounts == nil {
			s.accounts = make(map[Caller]*account)
		}
		a = &account{Caller: c, tokens: 1, refusedAt: math.Inf(-1)}
		s.accounts[c], s.order = a, append(s.order, a)
	}
	a.asks++
	a.askedAt = now
	common := s.common
	if !a.held(now) && a.tokens >= 2 {
		common += s.overdraft
	}
	if a.tokens >= 1 && common >= 1 {
		return 0
	}
	a.refusedAt = now
	if a.tokens >= 1 {
		s.crowdedUntil = now + burst
	}
	if a.rate == 0 {
		return burst / 2
	}
	return 1 / a.rate
}

func (s *shares) take(c Caller) {
	a := s.accounts[c]
	a.tokens--
	a.grants++
	s.common--
	s.taken++
}

func (s *shares) age(now, dt float64) {
	fade := math.Exp(-dt)
	s.order = slices.DeleteFunc(s.order, func(a *account) bool {
		a.asks *= fade
		a.grants *= fade
		gone := now-a.askedAt > forgetAfter
		if gone {
			delete(s.accounts, a.Caller)
		}
		return gone
	})
}

// refill hands out dt seconds of rate by weight. What a full bucket cannot take
// goes to the others, so a caller that wants little costs the rest nothing.
func (s *shares) refill(capacity, rate, saved, dt, now float64) {
	s.common = min(s.common+rate*dt, 1+min(rate*burst, saved)+rate*dt)
	s.overdraft = rate * burst / 6
	if rate == 0 {
		s.common = 0
	}

	waiting := 0.0
	for _, a := range s.order {
		if a.held(now) {
			waiting += a.weight
		}
	}
	claims := make([]claim, 0, len(s.accounts))
	for _, a := range s.order {
		rivals := waiting
		if !a.held(now) {
			rivals += a.weight
		}
		a.rate = capacity * a.weight / rivals
		depth := 1 + a.rate*credit
		a.tokens = min(a.tokens, depth)
		claims = append(claims, claim{weight: a.weight, want: depth - a.tokens, got: &a.tokens})
	}
	supply := rate * dt
	if now < s.crowdedUntil {
		// The quickest would win. Issue less than is spent, until shares decide again.
		supply = 0.8 * s.taken
	}
	s.taken = 0
	allot(supply, claims)
}
