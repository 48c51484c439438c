package backend

import (
	"context"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// An Identity is the part of a client's state that a shared link must have too.
type Identity struct {
	Protocol int // 2 or 3
	DB       int
	// Credentials is the AUTH request that signs in, or empty for none.
	Credentials string
}

// An Outcome says what is known of a request that has ended.
type Outcome uint8

const (
	// Replied means that Reply is Redis's.
	Replied Outcome = iota
	// NotSent means that the request had no effect and never will.
	NotSent
	// Unknown means that the request may have taken effect, or may yet.
	Unknown
)

// A Cause says why a request has no reply from Redis.
type Cause uint8

const (
	// Unreachable means that no connection could be made, or that the host has gone.
	Unreachable Cause = iota + 1
	// Refused means that Redis turned down the link's Identity; Reply is its error.
	Refused
	// Declined means that Redis is up, and takes no new connection just now: it is
	// full, loading, or busy with a script.
	Declined
	// Withdrawn means that a blocked command was given up; see Link.Withdraw.
	Withdrawn
	// Moved means that its keys are held for a move, or have gone to another shard.
	Moved
	// TimedOut means that the shard said nothing for Options.Timeout.
	TimedOut
	// Broken means that the connection ended.
	Broken
	// Unmerged means that Redis refused a sum whose parts it might accept.
	Unmerged
	// Abandoned means that Request.Wanted ended while Redis was late.
	Abandoned
	// Displaced means that its link was given up before it was sent. Another link will do.
	Displaced
)

// A Request is one trip to Redis. From Link.Send until Owner.Finish it belongs
// to the link.
type Request struct {
	Wire    []byte
	Replies int  // how many replies Wire draws, if more than one
	Write   bool // it may change data
	// Wait is how long Redis may rightly hold back the reply.
	Wait  time.Duration
	Merge Merge
	// Subscription marks a request that is answered by confirmations.
	Subscription Subscription
	Owner        Owner
	// Wanted, if set, ends when the sender gives up. While Redis is late, the link then
	// drops the request if it is unsent, and closes once nobody awaits a reply.
	Wanted context.Context
	// Insists means that once the request is sent, its reply is awaited even so.
	Insists bool
	// RoutedBy is the topology that chose the shard, if keys can move. Owner is then a Routed.
	RoutedBy *Topology

	// Reply holds every reply, or an error if the Outcome is not Replied. The
	// link appends to it, so a reused request allocates nothing.
	Reply   resp.Raw
	Outcome Outcome
	Cause   Cause
	// Merged means that the request rode on another, or in a dry run could have.
	Merged bool
	// Took is how long the link was silent before the reply: the most that Redis can have spent on it.
	Took time.Duration

	next *Request // in its slot
}

// An Owner is told that a request has ended, once, on a goroutine of the link's. It
// must not block.
type Owner interface{ Finish(*Request) }

// Fail ends r without Redis's reply.
func (r *Request) Fail(o Outcome, why Cause, reply resp.Raw) {
	r.Reply, r.Outcome, r.Cause, r.Merged = append(r.Reply[:0], reply...), o, why, false
	r.Owner.Finish(r)
}

func (r *Request) succeed() {
	r.Outcome, r.Cause = Replied, 0
	r.Owner.Finish(r)
}

// Signal is an Owner for callers that wait. It needs room for every request.
type Signal chan *Request

// Finish implements Owner.
func (s Signal) Finish(r *Request) { s <- r }
