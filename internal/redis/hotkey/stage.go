package hotkey

import (
	"context"

	"github.com/heatsink/heatsink/internal/redis/call"
)

// Admit implements call.Stage.
//
// Writes come first, and may wait for other batches' holds. Only then do reads
// take holds of their own, so two batches never wait for each other.
func (s *Stage) Admit(_ context.Context, b *call.Batch) {
	n := call.Notes[notes](b, s)
	n.reset(len(b.Calls))
	if b.ReadsFrom > 0 {
		s.markWrites(b, n)
	}
	n.table = s.current()
	if len(n.table.keys) == 0 {
		return
	}
	if b.ReadsFrom > 0 {
		s.announceWrites(b, n)
	}
	s.admitReads(b, n)
	if n.early {
		s.confirmEarly(b, n)
	}
	n.askChecks(false, b.Awaited)
}

// Done implements call.Stage.
func (s *Stage) Done(c *call.Call) {
	n := call.Notes[notes](c.Batch, s)
	note := &n.calls[c.Index]
	if note.reads.from != note.reads.to && c.Fate() == call.Pass {
		s.fill(c, n)
	}
	if note.proving {
		note.key.prove(c, note.rewrites)
	}
	for at := note.holds; at != 0; at = n.holds[at-1].next {
		n.holds[at-1].key.release()
	}
	for _, stripe := range n.stripes[note.stripes.from:note.stripes.to] {
		s.writes.stripes[stripe].Add(-1)
	}
	if note.sweeping {
		s.writes.sweeping.Add(-1)
	}
}

// Settle implements call.Stage.
func (s *Stage) Settle(ctx context.Context, b *call.Batch) {
	n := call.Notes[notes](b, s)
	if len(n.dues) > 0 || len(n.holds) > 0 {
		s.confirm(b, n)
	}
	if b.ReadsFrom > 0 && !n.table.Observe && !n.table.Bypass {
		s.ringBells(b)
	}
	if c := n.asker; c != nil {
		n.calls[c.Index].key.renewPermit(c)
	}
	s.record(b, n)
	if len(n.reads) > 0 {
		s.splice(b, n)
	}
	if n.table.leasing() {
		s.lease(ctx, b, n.table)
	}
}
