package proxy

import (
	"slices"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A block is a whole transaction, sent as one request. That leaves no state on
// its link, so it can share one, and it can be redirected or merged as a unit.
// Its EXEC is the errand that carries it.

// gatherBlock adds the rest of a transaction that is complete in the input, and
// returns where it ends. For one that needs more care it adds nothing and returns 0.
func (s *session) gatherBlock(r *round, multi *errand, at int) int {
	buf, start := s.in.Bytes(), at
	var p resp.Parser
	route := route{slot: -1}
	for len(multi.Args) == 1 && at-start < bigRequest {
		e, end, _ := s.parse(r, &p, buf, at)
		at = end
		if e == nil || at-start > bigRequest {
			break
		}
		if e.Cmd.Name == "exec" && len(e.Args) == 1 {
			s.sealBlock(r, multi, &route)
			return at
		}
		if e.Cmd.Is(command.Stateful|command.Admin|command.Blocking) || s.place(r, &route, e) != nil {
			break
		}
	}
	r.truncate(multi.Index + 1)
	return 0
}

// A route is where a transaction must go, given the keys so far.
type route struct {
	placed bool
	slot   int
}

// place narrows the route to suit e, or returns why it cannot.
func (s *session) place(r *round, to *route, e *errand) resp.Raw {
	t := r.topology
	switch {
	case !s.sharded(t):
	case s.unplaced(e):
		return cannotPlace(e)
	case e.Shard == nil, e.Cmd.SortsByPattern(e.Args):
		return resp.Raw(errCrossSlot)
	case e.Cmd.Name == "scan", s.everyShard(e) != joinOne:
		return resp.Errorf("CROSSSLOT '%s' covers every shard, and a transaction only one", e.Cmd.Name)
	case e.Slot < 0:
	case to.placed && !s.together(t, to.slot, e.Slot),
		s.watch != nil && !s.watch.broken && t.Owner(s.watch.slot) != t.Owner(e.Slot):
		return resp.Raw(errCrossSlot)
	default:
		to.placed, to.slot = true, e.Slot
	}
	return nil
}

// sealBlock makes a block of the errands from multi to the round's last.
func (s *session) sealBlock(r *round, multi *errand, to *route) {
	exec := r.errands[len(r.Calls)-1]
	exec.block = r.errands[multi.Index:exec.Index:exec.Index]
	exec.Slot = to.slot
	switch {
	case s.watch != nil:
		exec.Shard = s.watch.shard
	case to.placed:
		exec.Shard = r.topology.Owner(to.slot)
	}
	for _, e := range r.errands[multi.Index : exec.Index+1] {
		e.InTx, e.Shard = true, exec.Shard
		if e.Cmd.Is(command.Script) {
			r.lane = backend.Scripts
		}
	}
	if s.watch != nil && s.watch.broken {
		exec.Answer(resp.Null(s.identity.Protocol, '*'))
	}
}

// packBlock writes the request, once the stages have had their say.
func (s *session) packBlock(exec *errand) {
	if slices.ContainsFunc(exec.block, func(e *errand) bool { return e.Slot >= 0 && e.Shard != exec.Shard }) {
		s.reroute(exec)
	}
	wire, sent := exec.buf[:0], 0
	for i, e := range exec.block {
		if i == 0 || e.Fate() == call.Pass {
			wire, sent = append(wire, e.Wire...), sent+1
			exec.Write = exec.Write || e.Write
		}
	}
	wire = append(wire, exec.Wire...)
	exec.buf, exec.Wire, exec.Replies = wire, wire, sent+1

	switch inner := exec.block[1:]; {
	case s.watch != nil:
		exec.setAsking(s.watch.asking)
	case sent != len(exec.block) || len(inner) == 0 || inner[0].Merge.Kind != backend.MergeAdd:
	case len(inner) == 1:
		exec.Merge = inner[0].Merge
		exec.Merge.Kind = backend.MergeTransaction
	case len(inner) == 2 && inner[1].Merge.Kind == backend.MergeExpire &&
		slices.Equal(inner[0].Key(0), inner[1].Key(0)):
		exec.Merge = inner[0].Merge
		exec.Merge.Kind, exec.Merge.Expire = backend.MergeTransaction, inner[1].Merge.Expire
		exec.Merge.OnlyFirst = inner[1].Merge.OnlyFirst
	}
}

// reroute follows the keys of a block in which a stage has rewritten some.
func (s *session) reroute(exec *errand) {
	to := route{slot: -1}
	for _, e := range exec.block {
		if e.Fate() != call.Pass {
			continue
		}
		if refusal := s.place(exec.round, &to, e); refusal != nil {
			exec.Answer(refusal)
			return
		}
	}
	if to.placed && s.watch == nil {
		exec.Slot, exec.Shard = to.slot, exec.round.topology.Owner(to.slot)
	}
}

// abort gives an errand that did not run its final reply.
func (e *errand) abort(reply resp.Raw) {
	e.SetReply(reply)
	e.Outcome = backend.NotSent
}

var (
	ackOK     = resp.Raw(resp.OK)
	ackQueued = resp.Raw(resp.Queued)
)

// concludeBlock deals the replies out to the block, and leaves EXEC its own.
func (e *errand) concludeBlock() {
	replied := e.Outcome == backend.Replied && e.Fate() == call.Pass
	rest := e.Reply
	for i, m := range e.block {
		switch {
		case replied && (i == 0 || m.Fate() == call.Pass):
			m.ack, rest = rest.Cut()
		case i == 0:
			m.ack = ackOK
		default:
			m.ack = ackQueued
		}
	}
	e.SetReply(rest)
	ran := e.ran()
	_, values := rest.Body()
	for _, m := range e.block {
		switch {
		case m.Fate() == call.TakenOver && e.Fate() != call.TakenOver:
			continue
		case m.Fate() != call.Pass:
		case string(m.ack) != resp.Queued:
			m.SetReply(m.ack)
			m.Outcome = e.Outcome
		case ran:
			var v resp.Raw
			v, values = values.Cut()
			m.SetReply(v)
			m.Outcome, m.Merged = backend.Replied, e.Merged
		case e.Outcome == backend.Unknown:
			m.SetReply(rest)
			m.Outcome = backend.Unknown
		default:
			m.abort(rest)
		}
		m.tell()
	}
}

// ran reports whether Redis carried out the transaction of a concluded EXEC.
func (e *errand) ran() bool {
	return e.Outcome == backend.Replied && e.Fate() == call.Pass && e.Reply.Kind() == '*' && !e.Reply.IsNull()
}

// emitBlock writes a transaction's replies, with its acknowledgements if they are still owed.
func (r *round) emitBlock(exec *errand, acks bool) {
	queued := 0
	aborted := exec.Reply.IsErrorWith("EXECABORT Transaction discarded because of previous")
	for _, m := range exec.block {
		if acks {
			r.write(m.ack)
		} else if aborted && m.ack.IsError() && !isNested(m) {
			// The client was told QUEUED, and has seen no previous error.
			r.write(abortedBy(m.ack))
			return
		}
		if string(m.ack) == resp.Queued {
			queued++
		}
	}
	if !exec.ran() {
		r.write(exec.Reply)
		return
	}
	r.writeHeader('*', int64(queued))
	for _, m := range exec.block {
		if string(m.ack) == resp.Queued {
			r.write(m.Reply)
		}
	}
}

// isNested reports whether e is refused inside MULTI in a way that aborts the
// transaction on some servers and not on others.
func isNested(e *errand) bool { return e.Cmd.Name == "multi" || e.Cmd.Name == "watch" }

// absorbBlock applies what a transaction did to its connection.
func (s *session) absorbBlock(exec *errand) {
	for _, m := range exec.block[1:] {
		if m.Cmd.Name == "client|kill" && m.Outcome == backend.Replied {
			s.finishKill(m)
		}
		if m.Cmd.Is(command.Stateful) && m.Outcome == backend.Replied && !m.Reply.IsError() {
			s.absorb(m)
		}
	}
	s.unwatch(exec.Outcome == backend.Replied)
}
