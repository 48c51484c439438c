package cost

import (
	"context"
	"hash/maphash"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/tenantkey"
)

// What makes a call worth a closer look. All others cost the meter two comparisons.
const (
	manyElements = 64
	manyBytes    = 64 << 10
	minBytesEach = 4 // of an element
	// A call is late after this long, and this much for each call of its batch.
	lateAfter, latePerCall = 500 * time.Microsecond, 50 * time.Microsecond
)

// Options configure a Meter.
type Options struct {
	Backend *backend.Backend
	Tenants tenantkey.Pattern
}

// A Meter is the stage that notes large and slow calls. It must come before the stage that caches, to see what that
// saves. It needs [Meter.Run].
type Meter struct {
	Options
	seed maphash.Seed
	// active means that a client has sent something since the last audit.
	active atomic.Bool
	// watched has the shapes whose prompt calls are noted too, or is nil.
	watched atomic.Pointer[map[uint64]bool]
	// One minor call in 2^halvings is noted. minors counts them all.
	halvings atomic.Int32
	minors   atomic.Int64

	mu    sync.Mutex
	books map[*backend.Shard]*book
}

// NewMeter returns a meter that has seen nothing.
func NewMeter(opts Options) *Meter {
	return &Meter{Options: opts, seed: maphash.MakeSeed(), books: map[*backend.Shard]*book{}}
}

// Admit implements call.Stage.
func (*Meter) Admit(context.Context, *call.Batch) {}

// Done implements call.Stage.
func (*Meter) Done(*call.Call) {}

// Settle implements call.Stage.
func (m *Meter) Settle(_ context.Context, b *call.Batch) {
	if !m.active.Load() {
		m.active.Store(true)
	}
	var exec *call.Call // whose request carried the transaction
	for _, c := range slices.Backward(b.Final()) {
		carrier := c
		if c.InTx {
			if c.Cmd.Name == "exec" {
				exec = c
			}
			if c == exec || exec == nil {
				continue
			}
			carrier = exec
		}
		if c.Cmd.Reach != command.Fixed || len(c.Wire)+len(c.Reply) >= minBytesEach*manyElements {
			m.consider(c, carrier)
		}
	}
}

// A sighting is one call that is noted.
type sighting struct {
	*call.Call
	hash    uint64
	weight  int // the calls that it stands for
	bytes   int
	sized   time.Duration // what its size suggests, if it is large
	took    time.Duration // the most that it can have taken
	saved   bool
	watched bool
}

func (m *Meter) consider(c, carrier *call.Call) {
	bytes, took := len(c.Wire)+len(c.Reply), carrier.Took
	// A command that cannot be slow was late only because it waited. Some wait by design.
	timed := c.Cmd.Reach != command.Fixed && c.Wait == 0 && !c.Cmd.Is(command.Stateful)
	company := len(c.Batch.Calls)
	late := timed && took >= max(lateAfter, latePerCall*time.Duration(company))
	slow := timed && took >= slowCall*time.Duration(company)
	watched, halvings := m.watched.Load(), m.halvings.Load()
	// Minor calls can be many, so they are sampled. But a late one may be the only sign of a watched shape.
	skippable := !drawn(c, halvings) && (!late || watched == nil && !slow)
	if skippable && bytes < minBytesEach*minorElements {
		return
	}
	n := len(c.Args) + elements(c.Reply)
	large := n >= manyElements || bytes >= manyBytes
	minor := n < minorElements && !slow
	if skippable && minor || !large && !late && (!timed || watched == nil) {
		return
	}

	s := sighting{Call: c, weight: 1, bytes: bytes, took: took}
	s.saved = carrier.Merged && !carrier.Merge.DryRun || c.Fate() == call.Answered && !c.Reply.IsError()
	if c.Shard == nil || c.Fate() == call.TakenOver || !s.saved && c.Outcome != backend.Replied {
		return
	}
	if large {
		s.sized = OfElements(int64(n))
	}
	if !timed {
		s.took = min(took, maxOversize*s.sized)
	}
	s.hash = m.hash(c, s.sized)
	s.watched = watched != nil && (*watched)[s.hash]
	switch {
	case !minor || late && s.watched:
		m.note(s)
	case drawn(c, halvings) && (large || late || s.watched):
		s.weight <<= halvings
		m.note(s)
		// A burst does not wait for adapt.
		if all := m.minors.Add(int64(s.weight)); all > minorNotes<<(halvings+1) {
			m.halvings.CompareAndSwap(halvings, halvings+1)
		}
	}
}

// drawn reports whether a call is among a sample of one in 2^halvings. The clock's last digits are the dice.
func drawn(c *call.Call, halvings int32) bool {
	const scatter = 0x9e3779b97f4a7c15
	dice := uint64(c.Batch.Now.Nanosecond()+c.Index) * scatter
	return dice>>(64-halvings) == 0
}

const (
	// A minor call has fewer elements than this, and is not slow.
	minorElements = 1000
	// minorNotes is about how many are noted between two audits.
	minorNotes = 1000
)

// adapt fits the sampling to the minor calls since it last ran.
func (m *Meter) adapt() {
	m.halvings.Store(int32(bits.Len64(uint64(m.minors.Swap(0) / minorNotes))))
}

// hash tells shapes apart: a command or script, its keys, and roughly its size.
func (m *Meter) hash(c *call.Call, sized time.Duration) uint64 {
	h := maphash.String(m.seed, c.Cmd.Name) + uint64(bits.Len64(uint64(sized))/2)
	mix := func(b []byte) { h = bits.RotateLeft64(h, 7) ^ maphash.Bytes(m.seed, b) }
	if c.Cmd.Is(command.Script) && len(c.Args) > 1 {
		mix(c.Args[1])
	}
	if !named(c) {
		mix(m.tenantOf(c))
		return h
	}
	for _, i := range c.Keys {
		mix(c.Args[i])
	}
	return h
}

const (
	// maxKeys is the most keys among which a call's cost is divided. With more, no one of them is to blame.
	maxKeys   = 8
	maxKeyLen = 1024
)

// named reports whether a call's cost is put down to its keys.
func named(c *call.Call) bool {
	if len(c.Keys) > maxKeys || c.Cmd.Is(command.Channel) {
		return false
	}
	for _, i := range c.Keys {
		if len(c.Args[i]) > maxKeyLen {
			return false
		}
	}
	return true
}

func (m *Meter) tenantOf(c *call.Call) []byte {
	if !c.NamesKeys() {
		return nil
	}
	tenant, _ := m.Tenants.Split(c.Key(0))
	return tenant
}

// Bounds on a second's shapes, on one shard.
const (
	// shapesEach is for one command, so that those that wait cannot crowd out the one that they wait for.
	shapesEach = 256
	maxShapes  = 4096
	// sureSize gets a call past shapesEach. Redis has no time for many such.
	sureSize = time.Millisecond
)

func (m *Meter) note(s sighting) {
	m.mu.Lock()
	defer m.mu.Unlock()
	page := &m.bookOf(s.Shard).page
	sh := page.shapes[s.hash]
	withKeys := named(s.Call)
	if sh == nil && page.counts[s.Cmd] >= shapesEach && !s.watched && s.sized < sureSize {
		// The call still counts towards its command and its tenant.
		s.hash = maphash.String(m.seed, s.Cmd.Name) ^ maphash.Bytes(m.seed, m.tenantOf(s.Call))
		sh, withKeys = page.shapes[s.hash], false
	}
	if sh == nil {
		if len(page.shapes) >= maxShapes && !s.watched {
			return
		}
		sh = &shape{cmd: s.Cmd, tenant: string(m.tenantOf(s.Call)), watched: s.watched, least: command.Forever}
		for i := 0; withKeys && i < len(s.Keys); i++ {
			sh.keys = append(sh.keys, string(s.Key(i)))
		}
		page.shapes[s.hash] = sh
		page.counts[s.Cmd]++
	}
	sh.add(s)
}
