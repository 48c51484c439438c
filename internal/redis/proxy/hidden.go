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
	for _, j := range r.jobs[:len(r.Calls)] {
		if len(j.Keys) > 0 || j.Fate() != call.Pass || j.Outcome != backend.Replied || j.Reply.IsError() || j.shed {
			continue
		}
		hidden := func(key resp.Raw) bool { return t.Placement.Hides(j.Shard.Name(), key.Bytes()) }
		switch j.Cmd.Name {
		case "keys":
			j.SetReply(appendExcept(nil, j.Reply, hidden))
		case "scan":
			j.SetReply(appendExcept(append(resp.AppendArray(nil, 2), j.Reply.At(0)...), j.Reply.At(1), hidden))
		case "randomkey":
			if hidden(j.Reply) {
				j.SetReply(s.drawAgain(j, hidden))
			}
		case "dbsize":
			s.discountSignpost(context.WithoutCancel(ctx), j)
		default:
			if j.sweeps() {
				// If this fails, the node's next look at it tries again.
				_ = j.Shard.RaiseSignpost(context.WithoutCancel(ctx), t.Placement)
			}
			continue
		}
		if t.Switches() != r.topology.Switches() && r.steps[j.step].first >= r.ReadsFrom {
			r.Repeat(&j.Call) // The shards may have answered from either side of a switch.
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

func (s *session) drawAgain(j *job, hidden func(resp.Raw) bool) resp.Raw {
	r := j.Shard.Run(s.identity, &backend.Request{Wire: bytes.Repeat(j.Wire, draws), Replies: draws})
	for key, rest := r.Reply.Cut(); key != nil; key, rest = rest.Cut() {
		if !hidden(key) {
			return key
		}
	}
	return resp.Null(s.identity.Protocol, '$')
}

func (s *session) discountSignpost(ctx context.Context, j *job) {
	// A SWAPDB can have taken them to any database.
	reply, _ := client.OnShard(j.Shard, s.identity.DB).Ask(ctx,
		"EXISTS", placement.SignpostKey, placement.GuestsKey, placement.AcksKey, placement.WrittenKey)
	all, _ := j.Reply.Int()
	ours, _ := reply.Int()
	j.SetReply(resp.AppendInt(nil, max(all-ours, 0)))
}

// sweeps reports whether the job changes keys that it does not name, as FLUSHALL does.
func (j *job) sweeps() bool { return j.Write && j.Cmd.Is(command.Sweeping) }

// keepSignpost has a sweeping command put the signpost back in the same transaction, so
// that no node can find the shard without one.
func (j *job) keepSignpost() {
	s := j.round.session
	j.signpost = s.backend.Topology().Placement
	j.Encode()
	j.Replies, j.keptAt = 0, 0
	if j.signpost.Revision == 0 || j.bare || s.watch != nil { // An EXEC would end the watch.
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
	all := slices.Concat(before, [][]byte{j.Wire},
		inZero(j.Shard.SetSignpost(j.signpost)), [][]byte{resp.Command("EXEC")})
	j.Wire, j.Replies, j.keptAt = slices.Concat(all...), len(all), len(before)
}

// unwrap takes the command's own reply out of keepSignpost's transaction. If the user
// may not run all of that, or Redis is full, the command is sent again by itself, and hide mends the signpost.
func (j *job) unwrap() {
	var replies []resp.Raw
	for reply, rest := j.Reply.Cut(); reply != nil; reply, rest = rest.Cut() {
		replies = append(replies, reply)
	}
	own := replies[j.keptAt] // Without MULTI, they ran one by one.
	switch exec := replies[len(replies)-1]; {
	case replies[0].IsError(), own.IsError() && !own.IsErrorWith("OOM"): // A full Redis queues nothing.
	case exec.Kind() == '*':
		own = exec.At(j.keptAt - 1)
	default:
		j.bare, j.Outcome, j.Cause = true, backend.NotSent, backend.Moved
	}
	j.Reply = append(j.Reply[:0], own...)
}
