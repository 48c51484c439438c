package tenant

import (
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/tenantkey"
)

const (
	// sampleRate is the keys a second up to which every one is counted. Past
	// it about that many are, at random, so that the cost does not grow with the load.
	sampleRate = 2_000
	// burstSamples since the stride was set have it set again, without waiting for a tick.
	burstSamples = 500
	// largeBytes a key exempt a call from sampling: a few such calls can make a tenant
	// the heaviest, and beside moving them, counting costs nothing.
	largeBytes = 16 << 10
	// shellWindow is long enough that a burst does not make a shell look full.
	shellWindow = 10 * time.Second
)

// A meter counts requests in three ways. Keys without a tenant go under the empty name.
type meter struct {
	key   tenantkey.Pattern
	shell func(tenant []byte, shard string) string

	tenants *heat.Tracker
	pairs   *heat.Tracker // by tenant and shard
	shells  *heat.Tracker // by tenant and shell, with the shell for a shard

	stride atomic.Int64 // one key in this many is counted, as this many
	seen   atomic.Int64 // keys since the stride was set

	mu      sync.Mutex
	adapted time.Time // when the stride was set
}

func newMeter(opts Options) (*meter, error) {
	m := &meter{key: opts.Key, shell: opts.Shell}
	if m.shell == nil {
		m.shell = func([]byte, string) string { return "" }
	}
	m.stride.Store(1)
	var errs [3]error
	never := heat.Options{Threshold: math.MaxFloat32} // no tenant need be marked hot
	m.tenants, errs[0] = heat.New(never)
	m.pairs, errs[1] = heat.New(never)
	never.Window = shellWindow
	m.shells, errs[2] = heat.New(never)
	return m, errors.Join(errs[:]...)
}

// adapt fits the stride to the load since it was last set.
func (m *meter) adapt(now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// Batches of one instant come from many clients, and tell nothing of the rate.
	if elapsed := now.Sub(m.adapted); elapsed >= time.Millisecond {
		m.adapted = now
		m.stride.Store(1 + int64(float64(m.seen.Swap(0))/elapsed.Seconds()/sampleRate))
	}
}

func (m *meter) record(calls []*call.Call, now time.Time) {
	stride := int(m.stride.Load())
	t := tally{meter: m, now: now}
	skip := rand.IntN(stride) // keys until the next sample
	for _, c := range calls {
		switch keys := len(c.Keys); {
		case len(c.Wire)+len(c.Reply) >= keys*largeBytes:
			t.count(c, 0, 1)
		case skip >= keys:
			skip -= keys
		default:
			t.count(c, skip, stride)
			skip = stride - 1 - (keys-1-skip)%stride
		}
	}
	t.end()
}

// A tally records one batch. It leaves the trackers alone until there is something to count.
type tally struct {
	*meter
	now  time.Time
	keys int // that its samples stand for

	byTenant, byPair, byShell heat.Batch
}

// count records a call's keys from first on, one in every stride, each as that many.
func (t *tally) count(c *call.Call, first, stride int) {
	if !c.NamesKeys() {
		return
	}
	if t.keys == 0 {
		t.byTenant, t.byPair, t.byShell = t.tenants.Begin(t.now), t.pairs.Begin(t.now), t.shells.Begin(t.now)
	}
	var scratch [128]byte
	each, shard := accessOf(c, stride), c.Shard.Name()
	for i := first; i < len(c.Keys); i += stride {
		t.keys += stride
		if neverRan(c) {
			continue
		}
		tenant, _ := t.key.Split(c.Key(i))
		a := each
		a.Key, a.Shard = tenant, shard
		t.byTenant.Record(a)
		if tenant != nil && c.Slot >= 0 {
			a.Key, a.Shard = appendPair(scratch[:0], shard, tenant), ""
			t.byPair.Record(a)
		}
		a.Shard = t.shell(tenant, shard)
		if a.Shard != "" {
			a.Key = appendPair(scratch[:0], a.Shard, tenant)
			t.byShell.Record(a)
		}
	}
}

func (t *tally) end() {
	if t.keys > 0 {
		t.byShell.End()
		t.byPair.End()
		t.byTenant.End()
		if t.seen.Add(int64(t.keys)) >= burstSamples*t.stride.Load() {
			t.adapt(t.now)
		}
	}
}

// accessOf returns what each of a call's keys counts for.
func accessOf(c *call.Call, weight int) heat.Access {
	a := heat.Access{Bytes: weight * (len(c.Wire) + len(c.Reply)) / len(c.Keys)}
	if c.Cmd.Is(command.Write) {
		a.Writes = weight
	} else {
		a.Reads = weight
	}
	if c.Merged || c.Fate() == call.Answered {
		a.Saved = weight
	}
	return a
}

func appendPair(b []byte, place string, tenant []byte) []byte {
	return append(append(append(b, place...), 0), tenant...)
}
