package proxy

import (
	"context"
	"slices"
	"strconv"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/shard"
)

// written is a shard that a client has written to, and a slot that it did so in.
type written struct {
	shard *backend.Shard
	slot  int
}

func (s *session) noteWrite(j *job) {
	for i := range s.wrote {
		if s.wrote[i].shard == j.Shard {
			s.wrote[i].slot = max(j.Slot, 0)
			return
		}
	}
	s.wrote = append(s.wrote, written{j.Shard, max(j.Slot, 0)})
}

// wait runs WAIT or WAITAOF on every shard that the client has written to, and
// reports the worst.
//
// Redis waits for the last write of the connection that asks. The client's were
// on a shared link, which must not block, so a borrowed one makes a write of its
// own, and waits for that: whoever has it has all that came before.
func (s *session) wait(ctx context.Context, j *job) resp.Raw {
	targets := slices.DeleteFunc(slices.Clone(s.wrote), func(w written) bool {
		return !slices.Contains(j.round.topology.Shards, w.shard)
	})
	marked := len(targets) > 0
	if !marked {
		targets = []written{{shard: j.Shard}}
	}
	done := make(backend.Signal, len(targets))
	var links []*backend.Link
	for _, w := range targets {
		r := &backend.Request{Wire: j.Wire, Wait: j.Cmd.Blocks(j.Args), Owner: done}
		id := s.identity
		if marked {
			id = w.shard.Own(s.identity.Protocol, 0)
			key := "heatsink:wait"
			if s.backend.IsCluster() {
				key += tagFor(w.slot)
			}
			r.Wire, r.Replies = slices.Concat(resp.Command("SET", key, ""), resp.Command("DEL", key), j.Wire), 3
		}
		l := w.shard.Borrow(id)
		defer l.Return()
		links = append(links, l)
		l.SendOrFail(r)
	}

	s.conn.watch()
	defer context.AfterFunc(ctx, func() {
		for _, l := range links {
			l.Close()
		}
	})()
	var worst resp.Raw
	for range targets {
		worst = worseWait(worst, lastOrError((<-done).Reply))
	}
	return worst
}

// tagFor returns a {tag} that puts a key in the given slot.
func tagFor(slot int) string {
	for n := 0; ; n++ {
		if tag := strconv.AppendInt(make([]byte, 0, 8), int64(n), 36); shard.Slot(tag) == slot {
			return "{" + string(tag) + "}"
		}
	}
}

func lastOrError(replies resp.Raw) (last resp.Raw) {
	for len(replies) > 0 && !last.IsError() {
		last, replies = replies.Cut()
	}
	return last
}

// worseWait joins two replies, each a count or, for WAITAOF, a pair of them.
func worseWait(a, b resp.Raw) resp.Raw {
	switch {
	case a == nil || b.IsError():
		return b
	case a.IsError():
		return a
	case a.Kind() == '*':
		return slices.Concat(resp.AppendArray(nil, 2), worseWait(a.At(0), b.At(0)), worseWait(a.At(1), b.At(1)))
	}
	x, _ := a.Int()
	y, _ := b.Int()
	return resp.AppendInt(nil, min(x, y))
}
