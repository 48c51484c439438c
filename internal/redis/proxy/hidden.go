package proxy

import (
	"bytes"
	"context"
	"slices"
	"strconv"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// This file keeps what Heatsink leaves on the shards from clients: the signpost, and
// the copies of keys that are not served.

// guardSignpost refuses the commands that name one of the signpost's keys.
func (r *round) guardSignpost() {
	for _, c := range r.Calls {
		for i := range c.Keys {
			if placement.IsSignpostKey(c.Key(i)) && c.Fate() == call.Pass && !c.Cmd.Is(command.Channel) {
				c.Answer(resp.Errorf("ERR heatsink: the key %s is reserved; the command was not run", c.Key(i)))
			}
		}
	}
}

// hide mends the replies of commands that look at a whole shard.
func (s *session) hide(ctx context.Context, r *round) {
	t := s.backend.Topology()
	if t.Placement.Revision == 0 {
		return
	}
	for _, e := range r.errands[:len(r.Calls)] {
		if len(e.Keys) > 0 || e.Fate() != call.Pass || e.Outcome != backend.Replied || e.Reply.IsError() || e.shed {
			continue
		}
		hidden := func(key resp.Raw) bool { return t.Placement.Hides(e.Shard.Name(), key.Bytes()) }
		switch e.Cmd.Name {
		case "keys":
			e.SetReply(appendExcept(nil, e.Reply, hidden))
		case "scan":
			e.SetReply(appendExcept(append(resp.AppendArray(nil, 2), e.Reply.At(0)...), e.Reply.At(1), hidden))
		case "randomkey":
			if hidden(e.Reply) {
				e.SetReply(s.drawAgain(e, hidden))
			}
		case "dbsize":
			s.discountSignpost(context.WithoutCancel(ctx), e)
		default:
			if e.sweeps() {
				// If this fails, the node's next look at it tries again.
				_ = e.Shard.RaiseSignpost(context.WithoutCancel(ctx), t.Placement)
			}
			continue
		}
		if t.Switches() != r.topology.Switches() && r.steps[e.step].first >= r.ReadsFrom {
			r.Repeat(&e.Call) // The shards may have answered from either side of a switch.
		}
	}
}

func appendExcept(dst []byte, keys resp.Raw, hidden func(resp.Raw) bool) []byte {
	shown := slices.DeleteFunc(slices.Collect(keys.Values()), hidden)
	dst = resp.AppendArray(dst, len(shown))
	for _, key := range shown {
		dst = append(dst, key...)
	}
	return dst
}

// draws makes it as good as certain that a key beside the signpost is found.
const draws = 64

func (s *session) drawAgain(e *errand, hidden func(resp.Raw) bool) resp.Raw {
	r := e.Shard.Run(s.identity, &backend.Request{Wire: bytes.Repeat(e.Wire, draws), Replies: draws})
	for key, rest := r.Reply.Cut(); key != nil; key, rest = rest.Cut() {
		if !hidden(key) {
			return key
		}
	}
	return resp.Null(s.identity.Protocol, '$')
}

func (s *session) discountSignpost(ctx context.Context, e *errand) {
	// A SWAPDB can have taken them to any database.
	reply, _ := client.OnShard(e.Shard, s.identity.DB).Ask(ctx,
		"EXISTS", placement.SignpostKey, placement.GuestsKey, placement.AcksKey, placement.WrittenKey)
	all, _ := e.Reply.Int()
	ours, _ := reply.Int()
	e.SetReply(resp.AppendInt(nil, max(all-ours, 0)))
}

// sweeps reports whether the errand changes keys that it does not name, as FLUSHALL does.
func (e *errand) sweeps() bool { return e.Write && e.Cmd.Is(command.Sweeping) }

// keepSignpost has a sweeping command put the signpost back in the same transaction, so
// that no node can find the shard without one.
func (e *errand) keepSignpost() {
	s := e.round.session
	e.signpost = s.backend.Topology().Placement
	e.Encode()
	e.Replies, e.keptAt = 0, 0
	if e.signpost.Revision == 0 || e.bare || s.watch != nil { // An EXEC would end the watch.
		return
	}
	inZero := func(request []byte) [][]byte {
		if s.identity.DB == 0 {
			return [][]byte{request}
		}
		return [][]byte{resp.Command("SELECT", "0"), request, resp.Command("SELECT", strconv.Itoa(s.identity.DB))}
	}
	// SWAPDB would otherwise leave a signpost in the other database.
	before := slices.Concat([][]byte{resp.Command("MULTI")}, inZero(resp.Command("DEL", placement.SignpostKey)))
	all := slices.Concat(before, [][]byte{e.Wire},
		inZero(e.Shard.SetSignpost(e.signpost)), [][]byte{resp.Command("EXEC")})
	e.Wire, e.Replies, e.keptAt = slices.Concat(all...), len(all), len(before)
}

// unwrap takes the command's own reply out of keepSignpost's transaction. If the user
// may not run all of that, or Redis is full, the command is sent again by itself, and hide mends the signpost.
func (e *errand) unwrap() {
	var replies []resp.Raw
	for reply, rest := e.Reply.Cut(); reply != nil; reply, rest = rest.Cut() {
		replies = append(replies, reply)
	}
	own := replies[e.keptAt] // Without MULTI, they ran one by one.
	switch exec := replies[len(replies)-1]; {
	case replies[0].IsError(), own.IsError() && !own.IsErrorWith("OOM"): // A full Redis queues nothing.
	case exec.Kind() == '*':
		own = exec.At(e.keptAt - 1)
	default:
		e.bare, e.Outcome, e.Cause = true, backend.NotSent, backend.Moved
	}
	e.Reply = append(e.Reply[:0], own...)
}
