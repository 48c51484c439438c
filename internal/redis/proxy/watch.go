package proxy

import (
	"context"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A watch is a client's WATCH, which lives on its own link to one shard.
type watch struct {
	shard  *backend.Shard
	slot   int
	asking bool
	// broken means that a key went elsewhere, so EXEC must fail.
	broken bool
	// switches is the topology's count when it began.
	switches int
}

func (s *session) startWatch(ctx context.Context, e *errand) {
	t := e.round.topology
	if s.watch != nil && !s.watch.broken && s.sharded(t) && t.Owner(s.watch.slot) != e.Shard {
		e.Answer(resp.Raw(errCrossSlot))
		e.conclude()
		return
	}
	e.round.enlist(e)
	s.exchange(ctx, e.round)
	switch {
	case e.Reply.IsError():
	case s.watch == nil:
		s.watch = &watch{shard: e.Shard, slot: max(e.Slot, 0), asking: e.asking, switches: t.Switches()}
	case s.watch.shard != e.Shard:
		s.watch.broken = true
	}
}

// unwatch ends the watch. ended says whether an EXEC has told Redis already.
func (s *session) unwatch(ended bool) {
	if s.watch == nil {
		return
	}
	for _, p := range s.private.links {
		if (!ended || p.shard != s.watch.shard) && p.Do(resp.Command("UNWATCH")).IsError() {
			p.Close()
		}
	}
	s.watch = nil
}
