package cost

import (
	"cmp"
	"slices"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/command"
)

// A Report is the cost of large and slow calls, without [Carrying] them. Its size is bounded, and each list has the
// costliest first. Names are escaped as by [apiv1.EscapeKey], so that it survives JSON.
type Report struct {
	Keys []Use `json:"keys,omitempty"`
	// Tenants has one for each tenant and shard.
	Tenants []Use `json:"tenants,omitempty"`
	// Shards have no Name.
	Shards   []Use               `json:"shards,omitempty"`
	Commands []apiv1.CommandLoad `json:"commands,omitempty"`
	Slow     []apiv1.SlowCall    `json:"slow,omitempty"`
}

// A Use is the noted calls of one key, tenant or shard.
type Use struct {
	Name  string    `json:"name,omitempty"`
	Shard string    `json:"shard"`
	Load  heat.Load `json:"load"`
	// Cost includes Saved, which never reached the shard.
	Cost  float64 `json:"cost"`
	Saved float64 `json:"saved,omitempty"`
	// Cacheable is what the reads that a cache can serve cost, carrying included.
	Cacheable float64 `json:"cacheable,omitempty"`
}

func (u Use) plus(v Use, times float64) Use {
	u.Name, u.Shard = v.Name, v.Shard
	u.Load.Reads += times * v.Load.Reads
	u.Load.Writes += times * v.Load.Writes
	u.Load.Bytes += times * v.Load.Bytes
	u.Load.Saved += times * v.Load.Saved
	u.Cost += times * v.Cost
	u.Saved += times * v.Saved
	u.Cacheable += times * v.Cacheable
	return u
}

// reportOf lists each shape by itself, for Sum to add up.
func reportOf(
	shard string, shapes map[uint64]*shape, leads map[uint64]lead, length time.Duration, now time.Time,
) Report {
	var r Report
	for hash, sh := range shapes {
		each := sh.each()
		if sh.sent == 0 {
			each = leads[hash].each
		}
		if each == 0 && sh.bytes < manyBytes {
			continue // It only waited.
		}
		seconds := length.Seconds()
		calls, saved := float64(sh.sent+sh.saved)/seconds, float64(sh.saved)/seconds
		use := Use{
			Shard: shard, Cost: calls * each.Seconds(), Saved: saved * each.Seconds(),
			Load: heat.Load{Reads: calls, Bytes: float64(sh.bytes) / seconds, Saved: saved},
		}
		if sh.cmd.Is(command.Write) {
			use.Load.Reads, use.Load.Writes = 0, calls
		}
		carrying, carryingSaved := Carrying(use.Load)
		r.Shards = append(r.Shards, use)
		if sh.tenant != "" {
			use.Name = apiv1.EscapeKey(sh.tenant)
			r.Tenants = append(r.Tenants, use)
		}
		if len(sh.keys) == 1 && sh.cmd.Is(command.Cacheable) {
			use.Cacheable = use.Cost + carrying
		}
		for _, key := range sh.keys {
			part := Use{}.plus(use, 1/float64(len(sh.keys)))
			part.Name, part.Load.Reads, part.Load.Writes = apiv1.EscapeKey(key), use.Load.Reads, use.Load.Writes
			r.Keys = append(r.Keys, part)
		}
		if sh.sent == 0 {
			continue
		}
		c := sh.traced(shard, use.Cost+carrying-use.Saved-carryingSaved, seconds)
		r.Commands = append(r.Commands, c)
		if took := max(each, sh.longest); took >= slowCall {
			slowest := slices.MaxFunc(sh.senders, func(a, b sender) int { return cmp.Compare(a.most, b.most) })
			r.Slow = append(r.Slow, apiv1.SlowCall{
				At: now.UTC(), Shard: shard, Command: sh.cmd.Name, Key: sh.firstKey(), Seconds: took.Seconds(),
				Client: slowest.client(),
			})
		}
	}
	return r
}

func (sh *shape) firstKey() string {
	if len(sh.keys) == 0 {
		return ""
	}
	return apiv1.EscapeKey(sh.keys[0])
}

func (sh *shape) traced(shard string, cost, seconds float64) apiv1.CommandLoad {
	c := apiv1.CommandLoad{
		Command: Family(sh.cmd.Name), Shard: shard, Traced: cost, TracedCalls: float64(sh.sent) / seconds,
	}
	if len(sh.keys) > 0 {
		c.Keys = []apiv1.KeyCost{{Key: sh.firstKey(), Cost: cost}}
	}
	for _, s := range sh.senders {
		part := float64(s.calls) / float64(sh.sent+sh.saved)
		c.Clients = append(c.Clients, apiv1.ClientCost{RedisClient: s.client(), Cost: cost * part})
	}
	return c
}

func (s sender) client() apiv1.RedisClient {
	const longestName = 100
	return apiv1.RedisClient{ID: s.id, Addr: s.addr, Name: apiv1.Printable(s.name[:min(len(s.name), longestName)])}
}

// CostlyShare is the cost from which a key's reads are worth caching, until they fall below half of it.
const CostlyShare = 0.05

// CostlyKeys returns the keys that are worth caching, unescaped and sorted, given those that were before.
func (r Report) CostlyKeys(before []string) []string {
	var costly []string
	for _, k := range r.Keys {
		key := apiv1.UnescapeKey(k.Name)
		_, was := slices.BinarySearch(before, key)
		if k.Cacheable >= CostlyShare || was && k.Cacheable >= CostlyShare/2 {
			costly = append(costly, key)
		}
	}
	slices.Sort(costly)
	return slices.Compact(costly)
}

// Weigh sets the cost of a load, of which these are the noted calls.
func Weigh(l *apiv1.Load, noted Use) {
	l.Cost, l.CostSaved = Carrying(heat.Load{Reads: l.Reads, Writes: l.Writes, Bytes: l.Bytes, Saved: l.Saved})
	l.Cost, l.CostSaved = l.Cost+noted.Cost, l.CostSaved+noted.Saved
}

// Total adds up the uses that have this name, on one shard or, if that is empty, on all.
func Total(uses []Use, name, shard string) (sum Use) {
	for _, u := range uses {
		if u.Name == name && (shard == "" || u.Shard == shard) {
			sum = sum.plus(u, 1)
		}
	}
	return sum
}
