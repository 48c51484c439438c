package proxy

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/shard"
)

// written is a shard that a client has written to, and a slot that it did so in.
type written struct {
	shard *backend.Shard
	slot  int
}

func (s *session) noteWrite(e *errand) {
	for i := range s.wrote {
		if s.wrote[i].shard == e.Shard {
			s.wrote[i].slot = max(e.Slot, 0)
			return
		}
	}
	s.wrote = append(s.wrote, written{e.Shard, max(e.Slot, 0)})
}

// wait runs WAIT or WAITAOF on every shard that the client has written to, and
// reports the worst.
//
// Redis waits for the last write of the connection that asks. The client's were
// on a shared link, which must not block, so a borrowed one makes a write of its
// own, and waits for that: whoever has it has all that came before.
func (s *session) wait(ctx context.Context, e *errand) resp.Raw {
	targets := slices.DeleteFunc(slices.Clone(s.wrote), func(w written) bool {
		return !slices.Contains(e.round.topology.Shards, w.shard)
	})
	marked := len(targets) > 0
	if !marked {
		targets = []written{{shard: e.Shard}}
	}
	var waits []shardWait
	for _, w := range targets {
		done := make(backend.Signal, 1)
		r := &backend.Request{Wire: e.Wire, Wait: e.Cmd.Blocks(e.Args), Owner: done}
		id := s.identity
		if marked {
			id = w.shard.Own(s.identity.Protocol, 0)
			key := "heatsink:wait"
			if s.backend.IsCluster() {
				key += tagFor(w.slot)
			}
			r.Wire, r.Replies = slices.Concat(resp.Command("SET", key, ""), resp.Command("DEL", key), e.Wire), 3
		}
		l := w.shard.Borrow(id)
		defer l.Return()
		waits = append(waits, shardWait{w.shard, l, done})
		l.SendOrFail(r)
	}

	s.conn.watch()
	defer context.AfterFunc(ctx, func() {
		for _, w := range waits {
			w.link.Close()
		}
	})()
	var worst resp.Raw
	for _, w := range waits {
		worst = worseWait(worst, w.await(e, marked && e.Cmd.Name == "wait"))
	}
	return worst
}

// A shardWait is a WAIT that is under way on one shard.
type shardWait struct {
	shard *backend.Shard
	link  *backend.Link
	done  backend.Signal
}

// offsetPoll is how often a WAIT that has no reply compares the replicas' offsets.
const offsetPoll = 250 * time.Millisecond

// await returns the shard's reply. CLIENT PAUSE WRITE holds the write that comes first,
// and is just when WAIT is used to prepare a failover. So if polls is set, the replicas'
// offsets answer when Redis does not.
func (w shardWait) await(e *errand, polls bool) resp.Raw {
	var poll <-chan time.Time
	if polls {
		poll = time.Tick(offsetPoll)
	}
	wanted, _ := resp.ParseInt(e.Args[1])
	var offset int64 // includes the client's writes
	var roles backend.Signal
	for {
		select {
		case r := <-w.done:
			return lastOrError(r.Reply)
		case <-poll:
			if roles == nil {
				roles = make(backend.Signal, 1)
				role := &backend.Request{Wire: resp.Command("ROLE"), Owner: roles, Wanted: e.round.session.conn.open}
				w.shard.Send(w.shard.Own(2, 0), backend.Reads, role)
			}
		case r := <-roles:
			if string(r.Reply.At(0).Bytes()) != "master" {
				poll = nil
				continue
			}
			now, _ := r.Reply.At(1).Int()
			offset, roles = cmp.Or(offset, now), nil
			count := caughtUp(r.Reply.At(2), offset)
			if count >= wanted || time.Since(e.round.Now) > e.Cmd.Blocks(e.Args)+offsetPoll {
				w.link.Close()
				return resp.AppendInt(nil, count)
			}
		}
	}
}

// caughtUp counts the replicas in a reply to ROLE that have acknowledged an offset.
func caughtUp(replicas resp.Raw, offset int64) (count int64) {
	for replica := range replicas.Values() {
		if has, _ := resp.ParseInt(replica.At(2).Bytes()); has >= offset {
			count++
		}
	}
	return count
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
