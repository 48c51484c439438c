package heat

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// summaryKeys is twice a top 100, so that a merged top 100 finds keys that no
// process ranks that high by itself.
const summaryKeys = 200

// Load is traffic per second.
type Load struct {
	Reads, Writes float64
	Bytes         float64
	Saved         float64 // reads and writes that never reached the shard
}

// Requests returns reads and writes together, the saved ones included.
func (l Load) Requests() float64 { return l.Reads + l.Writes }

func (l Load) plus(m Load) Load {
	return Load{l.Reads + m.Reads, l.Writes + m.Writes, l.Bytes + m.Bytes, l.Saved + m.Saved}
}

// KeyLoad is the traffic of one key.
type KeyLoad struct {
	Key       string // any bytes, not always text
	Truncated bool   // Key is the first 1,024 bytes of a longer key
	Shard     string
	Hot       bool // in the hot set of a Tracker that reported it
	Load
}

// ShardLoad is the traffic for all keys of one shard.
type ShardLoad struct {
	Name string
	Load
}

// Summary is the load over the last window, as plain data.
type Summary struct {
	// Keys are the top 200 by each of requests, reads, writes and bytes, those
	// with the most requests first.
	Keys []KeyLoad
	// Shards are sorted by name.
	Shards []ShardLoad
}

// Summary returns the load up to now. It lists the shards that had traffic and
// those named, so that idle ones can count towards [Summary.Skew].
func (t *Tracker) Summary(now time.Time, shards ...string) Summary {
	s := t.candidates(t.since(now))
	for _, name := range shards {
		s.Shards = append(s.Shards, ShardLoad{Name: name})
	}
	return Merge(s)
}

// candidates returns every shard, and the keys that may belong in a summary, in no order.
func (t *Tracker) candidates(at time.Duration) Summary {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.update(at)

	seconds := t.window.span(at).Seconds()
	load := func(c counts) Load {
		return Load{
			Reads: float64(c.reads) / seconds, Writes: float64(c.writes) / seconds,
			Bytes: float64(c.bytes) / seconds, Saved: float64(c.saved) / seconds,
		}
	}
	loads := make([]Load, len(t.window.keys))
	for i, k := range t.window.keys {
		loads[i] = load(k.total)
	}
	leads := leading(loads)
	s := Summary{Keys: make([]KeyLoad, 0, min(len(loads), 2*summaryKeys))}
	var names strings.Builder // a few allocations, not one for each key
	for i, k := range t.window.keys {
		if leads[i] && k.total != (counts{}) {
			start := names.Len()
			names.Write(k.key[:min(len(k.key), maxKeyLen)])
			name := names.String()[start:]
			s.Keys = append(s.Keys, KeyLoad{name, len(k.key) > maxKeyLen, k.shard, k.hot, loads[i]})
		}
	}
	for name, shard := range t.window.shards {
		s.Shards = append(s.Shards, ShardLoad{name, load(shard.total)})
	}
	return s
}

// Merge adds up summaries taken at about the same time, so that a key that is
// busy only in sum comes to the top. It does not change its arguments.
func Merge(summaries ...Summary) Summary {
	type identity struct {
		key       string
		truncated bool
	}
	most := 0
	for _, s := range summaries {
		most = max(most, len(s.Keys))
	}
	merged := Summary{Keys: slices.Grow([]KeyLoad(nil), most)}
	index, shards := make(map[identity]int, most), map[string]Load{}
	for _, s := range summaries {
		for _, k := range s.Keys {
			id := identity{k.Key, k.Truncated}
			if i, ok := index[id]; ok {
				sum := &merged.Keys[i]
				sum.Load, sum.Hot, sum.Shard = sum.plus(k.Load), sum.Hot || k.Hot, cmp.Or(sum.Shard, k.Shard)
			} else {
				index[id], merged.Keys = len(merged.Keys), append(merged.Keys, k)
			}
		}
		for _, shard := range s.Shards {
			shards[shard.Name] = shards[shard.Name].plus(shard.Load)
		}
	}
	merged.Keys = leaders(merged.Keys)
	for name, load := range shards {
		merged.Shards = append(merged.Shards, ShardLoad{name, load})
	}
	slices.SortFunc(merged.Shards, func(a, b ShardLoad) int { return cmp.Compare(a.Name, b.Name) })
	return merged
}

// leaders sorts keys by requests, and drops those that lead by no measure.
func leaders(keys []KeyLoad) []KeyLoad {
	order := make([]*KeyLoad, len(keys))
	for i := range keys {
		order[i] = &keys[i]
	}
	slices.SortFunc(order, func(a, b *KeyLoad) int {
		if a.Requests() != b.Requests() {
			return cmp.Compare(b.Requests(), a.Requests())
		}
		return strings.Compare(a.Key, b.Key)
	})
	loads := make([]Load, len(keys))
	for i, k := range order {
		loads[i] = k.Load
	}
	var kept []KeyLoad
	for i, leads := range leading(loads) {
		if leads {
			kept = append(kept, *order[i])
		}
	}
	return kept
}

// leading says which loads are among the largest by some measure.
func leading(loads []Load) []bool {
	leads, values := make([]bool, len(loads)), make([]float64, len(loads))
	for _, measure := range []func(Load) float64{
		Load.Requests,
		func(l Load) float64 { return l.Reads },
		func(l Load) float64 { return l.Writes },
		func(l Load) float64 { return l.Bytes },
	} {
		for i, l := range loads {
			values[i] = measure(l)
		}
		markLargest(values, leads)
	}
	return leads
}

// markLargest marks the places of the summaryKeys largest values, and the earliest of equals.
func markLargest(values []float64, marks []bool) {
	if len(values) == 0 {
		return
	}
	largest := slices.Clone(values)
	slices.Sort(largest)
	largest = largest[max(0, len(values)-summaryKeys):]
	least, equals := largest[0], 0
	for equals < len(largest) && largest[equals] == least {
		equals++
	}
	for i, v := range values {
		if v == least {
			equals--
		}
		marks[i] = marks[i] || v > least || v == least && equals >= 0
	}
}

// Skew returns the requests that reach the busiest shard, divided by the mean
// over all shards: 1 if the load is even, and their number if one takes it all.
// With no load it is 0.
func (s Summary) Skew() float64 {
	var busiest, total float64
	for _, shard := range s.Shards {
		reached := max(0, shard.Requests()-shard.Saved)
		busiest, total = max(busiest, reached), total+reached
	}
	if total == 0 {
		return 0
	}
	return busiest * float64(len(s.Shards)) / total
}
