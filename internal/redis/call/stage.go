// Package call is the seam between the proxy and its features.
//
// The proxy parses what a client has sent into a Batch of Calls, and shows it to
// each Stage before sending, as each reply arrives, and before the client hears.
// It keeps order, transactions and connection state to itself, so a Stage thinks
// only about commands.
package call

import (
	"context"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A Stage sees every command of every client that has signed in. Its methods run
// concurrently for different clients.
//
// The context ends when the proxy drains, or the client is seen to leave.
type Stage interface {
	// Admit runs before anything is sent, and may wait.
	// It leaves each call to pass, or answers, rewrites or takes over it. Stages
	// admit in order, and see what those before them decided.
	Admit(ctx context.Context, b *Batch)

	// Done runs exactly once for each admitted call, as soon as it has a Reply
	// and an Outcome. That is usually on a link's reader, so it must not block,
	// and calls of one batch may be done concurrently.
	Done(c *Call)

	// Settle runs once every call is done, and may wait. It may replace replies,
	// or have reads repeated. Stages settle in reverse order.
	Settle(ctx context.Context, b *Batch)
}

// A Batch is commands that one client sent together, in order.
//
// A command that spans shards appears as one call for each. A transaction appears
// whole, from MULTI to EXEC, when its EXEC arrives. A command that blocks or alters
// the connection is alone in its batch.
//
// Batches and calls are reused: keep nothing of them past Settle.
type Batch struct {
	Calls    []*Call
	Client   Client
	Identity backend.Identity
	// Now is when the batch began. A stage that waits brings it up to date.
	Now time.Time
	// Fresh means that the client relies on Redis seeing its reads, as under
	// WATCH or with tracking of its own.
	Fresh bool
	// Repeats counts how often the first call has been repeated.
	Repeats int
	// ReadsFrom is the index from which all calls are plain reads, and so can be repeated.
	ReadsFrom int
	// Awaited takes work that Admit starts and Settle needs. To wait there instead would cost a goroutine.
	Awaited Work

	repeat *Call
	notes  []note
}

// Work counts what has yet to end, as a sync.WaitGroup does. Any goroutine may call Done.
type Work interface {
	Add(n int)
	Done()
}

// A Client is the connection that a batch came from.
type Client interface {
	// ID is unique within the proxy.
	ID() int64
	// Who returns the client's address, and the name that it has given itself.
	Who() (addr, name string)
	// Input returns a channel that is closed once the client has sent more than
	// the batch holds. It also has the proxy look out for the client's leaving.
	Input() <-chan struct{}
	// Do runs one command as the client, through the stages after the calling
	// one. A blocking command is given up when ctx ends. Call it from a Handler.
	Do(ctx context.Context, args ...[]byte) (resp.Raw, backend.Outcome)
	// OnReceipt has tell told, once, whether the client provably got the batch's replies.
	// That may be on any goroutine, so tell must not block.
	OnReceipt(tell func(received bool))
	// OnClose has f run when the client has gone, after its last receipt.
	OnClose(f func())
	// Resolve sets a call's Cmd, Keys, Slot and Shard from its Args.
	Resolve(c *Call)
}

// Repeat throws away the replies from c on, and runs those commands again as a
// new batch. Call it from Settle, for a call at or after ReadsFrom.
func (b *Batch) Repeat(c *Call) {
	if c.Index < b.ReadsFrom {
		panic("call: Repeat would run a write twice")
	}
	if b.repeat == nil || c.Index < b.repeat.Index {
		b.repeat = c
	}
}

// Repeated returns the first call that is to be repeated, or nil.
func (b *Batch) Repeated() *Call { return b.repeat }

// Final returns the calls whose replies stand: all but those that are to be repeated.
func (b *Batch) Final() []*Call {
	if b.repeat == nil {
		return b.Calls
	}
	return b.Calls[:b.repeat.Index]
}

// Reset empties the batch for reuse.
func (b *Batch) Reset() { *b = Batch{Calls: b.Calls[:0], notes: b.notes} }

type note struct {
	stage Stage
	value any
}

// Notes returns a stage's own memory about a batch. It is reused along with the
// batch, so it costs no allocation, and Admit must reset it.
func Notes[T any](b *Batch, s Stage) *T {
	for _, n := range b.notes {
		if v, ok := n.value.(*T); ok && n.stage == s {
			return v
		}
	}
	v := new(T)
	b.notes = append(b.notes, note{s, v})
	return v
}
