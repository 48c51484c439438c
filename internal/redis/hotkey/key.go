package hotkey

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// care is what is done for a key.
type care uint8

const (
	retired care = iota
	mergeOnly
	cacheChecked // a hit waits for a check
	cacheStale   // it does not
)

// A key is the state of one hot name, in all databases: Redis's invalidations do
// not say which they mean.
type key struct {
	stage *Stage
	name  string
	bytes []byte // name again, for callers that want that
	pttl  []byte // the request for its TTL
	hash  uint64

	// helpedAt is when the key last got each remedy, in Unix seconds, for Actions.
	helpedAt [remedies]atomic.Int64
	// pushes counts the changes that Redis has reported.
	pushes atomic.Uint64

	mu    sync.Mutex
	care  care
	views []*view
	// A view that is never used costs Redis a command and the reader a round
	// trip. So after each such the key rests, for twice as long as the last time.
	restUntil time.Time
	rest      time.Duration
	// look is the last at the TTLs of its fields.
	look look

	// holds counts the hits that writes must wait for; see lookup.
	holds    int
	released chan struct{} // closed when holds reaches 0; nil if nobody waits

	proofs  map[proofKey]proof
	permits map[backend.Identity]permit
	// rewrites counts the writes that may have set a counter to anything.
	rewrites uint64
}

// A view is a span of time in which a key is known not to have changed, in one
// database. Replies that Redis gives within it can be served until it ends.
//
// It begins when Redis has told its TTL on a tracking link, with no write in
// flight. It ends with the next write that is admitted or reported, with the TTL,
// or with max_stale. Ending it also voids the fills in flight, which settles the
// race of a fill against an invalidation:
//
//	reader: GET k is sent, and Redis replies 1
//	writer: SET k 2; its invalidation arrives first, and ends the view
//	reader: the 1 arrives, and has no view to go in
type view struct {
	db     int
	shard  *backend.Shard
	shadow bool      // in observe mode: it holds no replies, and Redis has not been asked
	since  time.Time // before the TTL was asked for
	// checked means that the key's care is cacheChecked.
	checked bool

	ended, used atomic.Bool

	// The rest is guarded by the key's mutex, and fixed once the view is open.
	opening *flight   // nil once open
	tracker *tracker  // that checks its hits; nil if nothing does
	expires time.Time // zero without a TTL

	entries map[string]*entry // by request
	bytes   int64
}

// use notes that the view has saved a read.
func (v *view) use() {
	if !v.used.Load() {
		v.used.Store(true)
	}
}

// An entry is one reply, for one protocol and user.
type entry struct {
	identity backend.Identity
	reply    resp.Raw // never changes once set
	filling  *flight  // nil once it has its reply
	// prompt means that the fill is not among writes, which Redis may hold back while it serves reads.
	prompt bool
	next   *entry // for the same request
}

// A flight is a trip to Redis that other readers wait for.
type flight struct {
	done chan struct{}
	// timeout is the error if the shard timed out, so that waiters need not wait as long again.
	timeout resp.Raw
}

func newFlight() *flight { return &flight{done: make(chan struct{})} }

func (f *flight) land(r *backend.Request) {
	if r != nil && r.Cause == backend.TimedOut {
		f.timeout = slices.Clone(r.Reply)
	}
	close(f.done)
}

func (v *view) fresh(now time.Time, r *rules) bool {
	if v.opening != nil {
		return true
	}
	return v.shadow == r.Observe && now.Sub(v.since) < r.MaxStale && (v.expires.IsZero() || now.Before(v.expires))
}

const (
	minRest = 250 * time.Microsecond
	maxRest = 250 * time.Millisecond
)

// setCare reports whether hits still hold writes back.
func (k *key) setCare(c care) (held bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.care != c {
		k.endViews(nil)
	}
	k.care = c
	return k.holds > 0
}

// dropViews ends the views that match, or all if which is nil.
func (k *key) dropViews(which func(*view) bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.endViews(which)
}

// endViews is dropViews with k.mu held.
func (k *key) endViews(which func(*view) bool) {
	if len(k.views) == 0 {
		return
	}
	k.views = slices.DeleteFunc(k.views, func(v *view) bool {
		if which != nil && !which(v) {
			return false
		}
		v.ended.Store(true)
		k.stage.cacheBytes.Add(-v.bytes)
		k.rest = min(max(2*k.rest, minRest), maxRest)
		if v.used.Load() {
			k.rest = 0
		}
		k.restUntil = v.since.Add(k.rest)
		return true
	})
}

// release ends one hold.
func (k *key) release() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.holds--
	if k.holds == 0 && k.released != nil {
		close(k.released)
		k.released = nil
	}
}

// announce tells the key that a write is about to be sent. It returns a channel
// to wait on first, or nil. It needs k.mu.
func (k *key) announce() <-chan struct{} {
	k.endViews(nil)
	if k.holds > 0 && k.released == nil {
		k.released = make(chan struct{})
	}
	return k.released
}
