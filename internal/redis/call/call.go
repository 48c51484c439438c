package call

import (
	"context"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A Call is one command for one shard. A stage may set Merge; it reads the rest.
type Call struct {
	backend.Request

	Batch *Batch
	Index int // in Batch.Calls

	Cmd  *command.Info
	Args [][]byte
	Keys []int // positions in Args
	// Slot is that of the first key. It is -1 without keys, or with only one shard.
	Slot  int
	Shard *backend.Shard
	// InTx marks the calls from MULTI to EXEC. Their Reply is their part of
	// EXEC's, and their Outcome is NotSent if the transaction did not run.
	InTx bool
	// Piece marks the calls after the first of a command that was split by its keys.
	Piece bool

	fate    Fate
	handler Handler
	wire    []byte   // backs Wire when the client's bytes will not do
	spare   resp.Raw // backs Reply while that is on loan
	onLoan  bool
}

// A Fate is what has been decided about a call.
type Fate uint8

const (
	// Pass sends the call to Redis.
	Pass Fate = iota
	// Answered calls have their reply already.
	Answered
	// TakenOver calls get their reply from a Handler.
	TakenOver
)

// A Handler stands in for Redis, and may wait. Its context ends when the proxy
// drains, or when the client leaves after a call of Input or while Do blocks.
type Handler func(ctx context.Context, c *Call) (resp.Raw, backend.Outcome)

// Fate returns what has been decided so far.
func (c *Call) Fate() Fate { return c.fate }

// Handler returns what TakeOver was given.
func (c *Call) Handler() Handler { return c.handler }

// Key returns the i-th key.
func (c *Call) Key(i int) []byte { return c.Args[c.Keys[i]] }

// NamesKeys reports whether the call has keys that hold data. A shard channel only places a call.
func (c *Call) NamesKeys() bool { return len(c.Keys) > 0 && !c.Cmd.Is(command.Channel) }

// Answer gives the call its reply, and keeps it from Redis. The reply is not
// copied, and must not change.
//
// In a transaction the client is told QUEUED, and finds the reply in EXEC's.
// Answering EXEC itself refuses the whole transaction.
func (c *Call) Answer(reply resp.Raw) {
	c.fate, c.Outcome = Answered, backend.NotSent
	c.SetReply(reply)
}

// Rewrite sends another command in the call's place. The arguments must not
// change until Settle. Only a call that is alone may become one that blocks.
func (c *Call) Rewrite(args ...[]byte) {
	c.Args = append(c.Args[:0], args...)
	c.Encode()
	c.Batch.Client.Resolve(c)
}

// TakeOver has h produce the reply. It runs after the calls before it are done.
// Those after it end as NotSent, and come again in the next batch.
// In a transaction h runs just after EXEC, if that succeeded.
func (c *Call) TakeOver(h Handler) { c.fate, c.handler = TakenOver, h }

// SetReply replaces the reply of a call that is done. It is not copied.
func (c *Call) SetReply(reply resp.Raw) {
	if !c.onLoan {
		c.spare, c.onLoan = c.Reply, true
	}
	c.Reply = reply
}

// Encode sets Wire from Args.
func (c *Call) Encode() {
	c.wire = resp.AppendCommand(c.wire[:0], c.Args...)
	c.Wire = c.wire
}

// Buffers larger than these are not worth keeping for the next call.
const (
	keepBytes = 16 << 10
	keepArgs  = 256
)

// Reset empties the call for reuse. Batch, Index and Owner stay.
func (c *Call) Reset() {
	if c.onLoan {
		c.Reply, c.spare, c.onLoan = c.spare, nil, false
	}
	if cap(c.Reply) > keepBytes {
		resp.Release(c.Reply)
		c.Reply = nil
	}
	if cap(c.wire) > keepBytes || cap(c.Args) > keepArgs {
		c.wire, c.Args, c.Keys = nil, nil, nil
	}
	if c.Merge.Kind != 0 || c.Merge.Key != nil {
		c.Merge = backend.Merge{}
	}
	c.Reply, c.Args, c.Keys = c.Reply[:0], c.Args[:0], c.Keys[:0]
	c.Wire, c.handler, c.Piece = nil, nil, false
	c.Replies, c.Wait, c.Took, c.Subscription = 0, 0, 0, backend.Subscription{}
	c.Outcome, c.Cause, c.Merged, c.InTx, c.fate = backend.NotSent, 0, false, false, Pass
}
