package hotkey

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/glob"
)

// A Policy says which keys to protect, and how. The zero value protects every
// hot key, with the defaults.
type Policy struct {
	// Observe changes nothing, and counts what would have been saved.
	Observe bool
	// Bypass changes nothing. Keys are still measured.
	Bypass bool
	// Threshold is the requests a second that make a key hot. The default is 1,000.
	Threshold float64
	// MaxStale bounds the age of a cached reply, and so how far a key under Stale
	// can lag, or any key after a change that Redis does not report. The default is one second.
	MaxStale time.Duration
	// CacheBytes bounds the cache. The default is 64 MiB.
	CacheBytes int64
	// LeaseWait is how long one caller has to fill a missing key. The default is one second.
	LeaseWait time.Duration

	// These are globs.
	Allow   []string // if there are any, other keys are protected only when pinned
	Exclude []string // never touched, pinned or not
	Strict  []string // never cached
	Stale   []string // served from the cache with no check, unless they are strict
	Lease   []string // get miss leases, hot or not

	// These are keys, which count as hot whatever this node sees of them.
	Pinned       []string
	HotElsewhere []string
	Costly       []string // by the time that their reads take
}

// rules is a Policy, ready for use.
type rules struct {
	Policy
	allow, exclude, strict, stale, lease glob.Set
}

func (p Policy) compile() (*rules, error) {
	p.Threshold = cmp.Or(p.Threshold, 1000)
	p.MaxStale = cmp.Or(p.MaxStale, time.Second)
	p.CacheBytes = cmp.Or(p.CacheBytes, 64<<20)
	p.LeaseWait = cmp.Or(p.LeaseWait, time.Second)
	p.Pinned, p.HotElsewhere = slices.Sorted(slices.Values(p.Pinned)), slices.Clone(p.HotElsewhere)
	p.Costly = slices.Sorted(slices.Values(p.Costly))

	var errs []error
	set := func(patterns []string) glob.Set {
		s, err := glob.Compile(patterns...)
		errs = append(errs, err)
		return s
	}
	r := &rules{
		Policy: p, allow: set(p.Allow), exclude: set(p.Exclude),
		strict: set(p.Strict), stale: set(p.Stale), lease: set(p.Lease),
	}
	return r, errors.Join(errs...)
}

func (r *rules) pinned(key string) bool {
	_, found := slices.BinarySearch(r.Pinned, key)
	return found
}

func (r *rules) costly(key string) bool {
	_, found := slices.BinarySearch(r.Costly, key)
	return found
}

// exemption returns why a hot key is left alone, or "".
func (r *rules) exemption(key string) string {
	switch {
	case r.Bypass:
		return "bypassed"
	case r.exclude.Match([]byte(key)):
		return "excluded"
	case len(r.allow) > 0 && !r.allow.Match([]byte(key)) && !r.pinned(key):
		return "not allowed"
	}
	return ""
}

// care returns what is done for a hot key that is not exempt.
func (r *rules) care(key []byte) care {
	switch {
	case r.strict.Match(key):
		return mergeOnly
	case r.stale.Match(key):
		return cacheStale
	}
	return cacheChecked
}

func (r *rules) leasing() bool { return len(r.lease) > 0 && !r.Observe && !r.Bypass }

func (r *rules) leases(key []byte) bool { return r.lease.Match(key) && !r.exclude.Match(key) }
