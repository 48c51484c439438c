package tenant

import (
	"errors"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/tenantkey"
)

const (
	// sampleRate is the commands a second up to which every one is counted. Past
	// it about that many are, at random, so that the cost does not grow with the load.
	sampleRate = 20_000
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

	stride atomic.Int64 // one command in this many is counted, as this many
	seen   atomic.Int64 // commands since the stride was set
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

func (m *meter) adapt(seconds float64) {
	m.stride.Store(1 + int64(float64(m.seen.Swap(0))/seconds/sampleRate))
}

func (m *meter) record(calls []*call.Call, now time.Time) {
	stride := int(m.stride.Load())
	i := rand.IntN(stride)
	if i >= len(calls) {
		return
	}
	tenants, pairs, shells := m.tenants.Begin(now), m.pairs.Begin(now), m.shells.Begin(now)
	var scratch [128]byte
	seen := 0
	for ; i < len(calls); i += stride {
		c := calls[i]
		if seen += stride; !namesKeys(c) || neverRan(c) {
			continue
		}
		each, shard := accessOf(c, stride), c.Shard.Name()
		for _, at := range c.Keys {
			tenant, _ := m.key.Split(c.Args[at])
			a := each
			a.Key, a.Shard = tenant, shard
			tenants.Record(a)
			if tenant != nil && c.Slot >= 0 {
				a.Key, a.Shard = appendPair(scratch[:0], shard, tenant), ""
				pairs.Record(a)
			}
			if a.Shard = m.shell(tenant, shard); a.Shard != "" {
				a.Key = appendPair(scratch[:0], a.Shard, tenant)
				shells.Record(a)
			}
		}
	}
	shells.End()
	pairs.End()
	tenants.End()
	m.seen.Add(int64(seen))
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
