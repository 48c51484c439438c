package proxy

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/command"
)

// A Series is the requests of one kind for one shard, since the Server started.
type Series struct {
	Shard, Kind string
	Count       uint64
	Seconds     float64 // that they took in all
	// Within counts the requests that took no more than each of some numbers of seconds.
	Within map[float64]uint64
	// Errors counts the requests that got an error, by cause.
	Errors map[string]uint64
}

// The kinds of command.
const (
	kindRead = iota
	kindWrite
	kindScript
	kindBlocking
	kindOther
)

var kindNames = [...]string{"read", "write", "script", "blocking", "other"}

// The causes of an error.
const (
	causeRedis = iota
	causeRejected
	causeAuth
	causeUnreachable
	causeTimeout
	causeBroken
	causeBusy
	causeMoving
)

var causeNames = [...]string{"redis", "rejected", "auth", "unreachable", "timeout", "broken", "busy", "moving"}

var latencyBounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second,
}

type counts struct {
	buckets [len(latencyBounds) + 1]atomic.Uint64
	micros  atomic.Int64 // Nanoseconds would overflow within days, for many blocked clients.
	errors  [len(causeNames)]atomic.Uint64
}

func (c *counts) observe(requests int, took time.Duration) {
	bucket, _ := slices.BinarySearch(latencyBounds[:], took)
	c.buckets[bucket].Add(uint64(requests))
	c.micros.Add(int64(requests) * took.Microseconds())
}

type shardCounts [len(kindNames)]counts

// A meter keeps counts by a shard's name, so that they outlast a failover.
type meter struct {
	backend *backend.Backend

	mu     sync.Mutex                              // for writers of shards
	shards atomic.Pointer[map[string]*shardCounts] // replaced, never changed
}

func newMeter(b *backend.Backend) *meter {
	m := &meter{backend: b}
	m.shards.Store(&map[string]*shardCounts{})
	return m
}

// maxFormerShards bounds the shards whose counts are kept after they have left.
const maxFormerShards = 16

func (m *meter) of(shard string) *shardCounts {
	if c := (*m.shards.Load())[shard]; c != nil {
		return c
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	shards, current := maps.Clone(*m.shards.Load()), m.backend.Topology().Shards
	if len(shards) >= len(current)+maxFormerShards {
		maps.DeleteFunc(shards, func(name string, _ *shardCounts) bool {
			return !slices.ContainsFunc(current, func(s *backend.Shard) bool { return s.Name() == name })
		})
	}
	if shards[shard] == nil {
		shards[shard] = new(shardCounts)
	}
	m.shards.Store(&shards)
	return shards[shard]
}

// record counts calls that have been answered together. A command that spans shards counts on each.
func (m *meter) record(errands []*errand, took time.Duration) {
	var shard *backend.Shard
	var ofShard *shardCounts
	var run *counts
	length := 0
	for _, e := range errands {
		if e.Shard == nil {
			continue
		}
		if e.Shard != shard {
			shard, ofShard = e.Shard, m.of(e.Shard.Name())
		}
		c := &ofShard[e.kind()]
		if c != run && run != nil {
			run.observe(length, took)
			length = 0
		}
		run = c
		length++
		if e.Reply.IsError() {
			c.errors[e.cause()].Add(1)
		}
	}
	if run != nil {
		run.observe(length, took)
	}
}

func (e *errand) kind() int {
	switch {
	case e.Cmd.Is(command.Blocking) && !e.InTx && e.Cmd.Blocks(e.Args) > 0:
		return kindBlocking
	case e.Cmd.Is(command.Script):
		return kindScript
	case e.Cmd.Is(command.Read):
		return kindRead
	case e.Cmd.Is(command.Write) && !e.Cmd.Is(command.Unknown):
		return kindWrite
	}
	return kindOther
}

// cause says why the errand's reply is an error.
func (e *errand) cause() int {
	switch e.Cause {
	case backend.Unreachable:
		return causeUnreachable
	case backend.TimedOut, backend.Abandoned:
		return causeTimeout
	case backend.Broken, backend.Displaced:
		return causeBroken
	case backend.Declined:
		return causeBusy
	case backend.Moved:
		return causeMoving
	}
	switch reply := e.Reply; {
	case e.Cause == backend.Refused, reply.IsErrorWith("NOAUTH"), reply.IsErrorWith("WRONGPASS"):
		return causeAuth
	case reply.IsErrorWith("BUSY "), reply.IsErrorWith("LOADING"):
		return causeBusy
	case e.Outcome == backend.Replied:
		return causeRedis
	}
	return causeRejected
}

// Series returns the counts for each shard and kind of command that has had a request.
func (s *Server) Series() []Series {
	var all []Series
	for shard, kinds := range *s.meter.shards.Load() {
		for kind := range kinds {
			if series := kinds[kind].series(); series.Count > 0 {
				series.Shard, series.Kind = shard, kindNames[kind]
				all = append(all, series)
			}
		}
	}
	return all
}

func (c *counts) series() Series {
	s := Series{Within: map[float64]uint64{}, Errors: map[string]uint64{}}
	for i, bound := range latencyBounds {
		s.Count += c.buckets[i].Load()
		s.Within[bound.Seconds()] = s.Count
	}
	s.Count += c.buckets[len(latencyBounds)].Load()
	s.Seconds = float64(c.micros.Load()) / 1e6
	for i, cause := range causeNames {
		s.Errors[cause] = c.errors[i].Load()
	}
	return s
}
