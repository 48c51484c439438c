package throttler

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/throttler/probe"
)

var (
	// ErrNoHosts means that a signal has no host left to read.
	ErrNoHosts   = errors.New("no hosts found")
	errMeasuring = errors.New("it has not been measured yet")
)

// state is what is known of one host, or of a signal by its worst host.
type state struct {
	host    string
	value   float64
	atLeast bool // the true value may be higher
	err     error

	sampledAt, expires time.Time

	// For a signal:
	hosts   []hostState
	warning error
}

// at returns the value as it stands at now.
func (s *state) at(now time.Time) (float64, error) {
	if s.err == nil && now.After(s.expires) {
		return 0, errStale
	}
	return s.value, s.err
}

// failed reports whether a probe has gone wrong, as opposed to none having ended.
func (s *state) failed() bool { return s.err != nil && !errors.Is(s.err, errMeasuring) }

type hostState struct {
	state
	role    role
	ignored string
}

// Why a host does not count.
const (
	skipped     = "skipped"
	withdrawn   = "withdrawn"
	unreachable = "unreachable"
	tolerated   = "tolerated"
	replaced    = "replaced" // a primary that is down, and that another server took over from
)

// badness orders hosts: failed, then not yet measured, then by value.
func badness(a, b hostState) int {
	rank := func(h hostState) int {
		switch {
		case h.err == nil:
			return 0
		case errors.Is(h.err, errMeasuring):
			return 1
		}
		return 2
	}
	// When all fail, the primary is the likely cause.
	byRole := 0
	if a.err != nil {
		byRole = cmp.Compare(a.role, b.role)
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), byRole, cmp.Compare(a.value, b.value), strings.Compare(b.host, a.host))
}

// worst sorts hosts, worst first, marks those that ignore excuses, and returns
// the state of the worst that counts.
func worst(hosts []hostState, ignore Ignore) state {
	slices.SortFunc(hosts, func(a, b hostState) int { return badness(b, a) })
	var counted []*hostState
	replicas := 0
	for i := range hosts {
		h := &hosts[i]
		if h.ignored == "" && ignore.Unreachable && h.role != primary && probe.Unreachable(h.err) {
			h.ignored = unreachable
		}
		if h.ignored == "" {
			counted = append(counted, h)
			if h.role == measured {
				replicas++
			}
		}
	}
	if replicas == 0 {
		return state{err: ErrNoHosts, hosts: hosts}
	}

	var st state
	var expires time.Time
	found, atLeast := false, false
	for _, h := range counted {
		excusable := h.role == measured && (h.err != nil || ignore.Above <= 0 || h.value > ignore.Above)
		switch {
		case excusable && ignore.Count > 0 && replicas > 1:
			h.ignored = tolerated
			ignore.Count--
			replicas--
			continue
		case !found && (h.role == measured || h.err != nil || h.value > 0):
			st, found = h.state, true
		}
		atLeast = atLeast || h.atLeast
		if expires.IsZero() || h.expires.Before(expires) {
			expires = h.expires
		}
	}
	st.hosts, st.atLeast, st.expires = hosts, atLeast, expires
	return st
}
