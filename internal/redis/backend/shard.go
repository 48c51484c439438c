package backend

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A Shard is one primary at one address. After a failover it is another Shard.
type Shard struct {
	backend  *Backend
	name     string
	endpoint *endpoint
	ctx      context.Context // ends when the shard leaves the topology
	cancel   context.CancelCauseFunc

	links    sync.Map // of each *Link that has not ended
	journal  journal
	fence    fence
	renewal  renewal
	probe    probe
	commands atomic.Uint64
	// emptied is the count of switches at which it was found without the keys that a move gave it.
	emptied   atomic.Int64
	objection atomic.Pointer[objection]
	// suspected is set by a failure or a long silence, and cleared by any reply.
	suspected atomic.Bool
	// down means that it cannot be reached, and mute that it has long been Silent.
	down, mute atomic.Bool
	// When suspected was last set and last cleared, by Backend.clock.
	suspectedAt, answeredAt atomic.Int64
	// mistake is what the last greeting found wrong with the configuration, if anything.
	mistake atomic.Pointer[string]
	// redialAt paces attempts to reach a shard that is down, by Backend.clock.
	redialAt atomic.Int64
	// greeted means that table is this server's reply to COMMAND. Only Backend.learn uses table.
	greeted atomic.Bool
	table   resp.Raw

	// usual is the shared link that was last looked up for each lane. Most clients have one identity.
	usual [lanes]atomic.Pointer[Link]

	mu     sync.RWMutex
	shared map[sharing]*Link
	spare  map[Identity][]*Link
}

var ping = resp.Command("PING")

func (b *Backend) newShard(name string, e *endpoint) *Shard {
	s := &Shard{backend: b, name: name, endpoint: e, shared: map[sharing]*Link{}, spare: map[Identity][]*Link{}}
	s.ctx, s.cancel = context.WithCancelCause(b.ctx)
	s.probe.shard = s
	return s
}

// Name is the configured name, or in a Cluster the address.
func (s *Shard) Name() string { return s.name }

// Addr is the primary's host and port.
func (s *Shard) Addr() string { return s.endpoint.addr }

// Commands counts the commands that have been sent to the shard.
func (s *Shard) Commands() uint64 { return s.commands.Load() }

// Up is false from a failure to reach the shard, or a long silence, until its next reply.
func (s *Shard) Up() bool { return !s.down.Load() && !s.mute.Load() }

// Own returns the identity for Heatsink's own work, from the shard's URL.
func (s *Shard) Own(protocol, db int) Identity {
	return Identity{Protocol: protocol, DB: db, Credentials: s.endpoint.credentials}
}
