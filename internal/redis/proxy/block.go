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
// Its EXEC is the job that carries it.

// gatherBlock adds the rest of a transaction that is complete in the input, and
// returns where it ends. For one that needs more care it adds nothing and returns 0.
func (s *session) gatherBlock(r *round, multi *job, at int) int {
	buf, start := s.in.Bytes(), at
	var p resp.Parser
	route := route{slot: -1}
	for len(multi.Args) == 1 && at-start < bigRequest {
		j, end, _ := s.parse(r, &p, buf, at)
		at = end
		if j == nil || at-start > bigRequest {
			break
		}
		if j.Cmd.Name == "exec" && len(j.Args) == 1 {
			s.sealBlock(r, multi, &route)
			return at
		}
		if j.Cmd.Is(command.Stateful|command.Admin|command.Blocking) || s.place(r, &route, j) != nil {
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

// place narrows the route to suit j, or returns why it cannot.
func (s *session) place(r *round, to *route, j *job) resp.Raw {
	t := r.topology
	switch {
	case !s.sharded(t):
	case s.unplaced(j):
		return cannotPlace(j)
	case j.Shard == nil, j.Cmd.SortsByPattern(j.Args):
		return resp.Raw(errCrossSlot)
	case j.Cmd.Name == "scan", s.everyShard(j) != joinOne:
		return resp.Errorf("CROSSSLOT '%s' covers every shard, and a transaction only one", j.Cmd.Name)
	case j.Slot < 0:
	case to.placed && !s.together(t, to.slot, j.Slot),
		s.watch != nil && !s.watch.broken && t.Owner(s.watch.slot) != t.Owner(j.Slot):
		return resp.Raw(errCrossSlot)
	default:
		to.placed, to.slot = true, j.Slot
	}
	return nil
}

// sealBlock makes a block of the jobs from multi to the round's last.
func (s *session) sealBlock(r *round, multi *job, to *route) {
	exec := r.jobs[len(r.Calls)-1]
	exec.block = r.jobs[multi.Index:exec.Index:exec.Index]
	exec.Slot = to.slot
	switch {
	case s.watch != nil:
		exec.Shard = s.watch.shard
	case to.placed:
		exec.Shard = r.topology.Owner(to.slot)
	}
	for _, j := range r.jobs[multi.Index : exec.Index+1] {
		j.InTx, j.Shard = true, exec.Shard
		if j.Cmd.Is(command.Script) {
			r.lane = backend.Scripts
		}
	}
	if s.watch != nil && s.watch.broken {
		exec.Answer(resp.Null(s.identity.Protocol, '*'))
	}
}

// packBlock writes the request, once the stages have had their say.
func (s *session) packBlock(exec *job) {
	if slices.ContainsFunc(exec.block, func(j *job) bool { return j.Slot >= 0 && j.Shard != exec.Shard }) {
		s.reroute(exec)
	}
	wire, sent := exec.buf[:0], 0
	for i, j := range exec.block {
		if i == 0 || j.Fate() == call.Pass {
			wire, sent = append(wire, j.Wire...), sent+1
			exec.Write = exec.Write || j.Write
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
func (s *session) reroute(exec *job) {
	to := route{slot: -1}
	for _, j := range exec.block {
		if j.Fate() != call.Pass {
			continue
		}
		if refusal := s.place(exec.round, &to, j); refusal != nil {
			exec.Answer(refusal)
			return
		}
	}
	if to.placed && s.watch == nil {
		exec.Slot, exec.Shard = to.slot, exec.round.topology.Owner(to.slot)
	}
}

// abort gives a job that did not run its final reply.
func (j *job) abort(reply resp.Raw) {
	j.SetReply(reply)
	j.Outcome = backend.NotSent
}

var (
	ackOK     = resp.Raw(resp.OK)
	ackQueued = resp.Raw(resp.Queued)
)

// concludeBlock deals the replies out to the block, and leaves EXEC its own.
func (j *job) concludeBlock() {
	replied := j.Outcome == backend.Replied && j.Fate() == call.Pass
	rest := j.Reply
	for i, m := range j.block {
		switch {
		case replied && (i == 0 || m.Fate() == call.Pass):
			m.ack, rest = rest.Cut()
		case i == 0:
			m.ack = ackOK
		default:
			m.ack = ackQueued
		}
	}
	j.SetReply(rest)
	ran := j.ran()
	_, values := rest.Body()
	for _, m := range j.block {
		switch {
		case m.Fate() == call.TakenOver && j.Fate() != call.TakenOver:
			continue
		case m.Fate() != call.Pass:
		case string(m.ack) != resp.Queued:
			m.SetReply(m.ack)
			m.Outcome = j.Outcome
		case ran:
			var v resp.Raw
			v, values = values.Cut()
			m.SetReply(v)
			m.Outcome, m.Merged = backend.Replied, j.Merged
		case j.Outcome == backend.Unknown:
			m.SetReply(rest)
			m.Outcome = backend.Unknown
		default:
			m.abort(rest)
		}
		m.tell()
	}
}

// ran reports whether Redis carried out the transaction of a concluded EXEC.
func (j *job) ran() bool {
	return j.Outcome == backend.Replied && j.Fate() == call.Pass && j.Reply.Kind() == '*' && !j.Reply.IsNull()
}

// emitBlock writes a transaction's replies, with its acknowledgements if they are still owed.
func (r *round) emitBlock(exec *job, acks bool) {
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

// isNested reports whether j is refused inside MULTI in a way that aborts the
// transaction on some servers and not on others.
func isNested(j *job) bool { return j.Cmd.Name == "multi" || j.Cmd.Name == "watch" }

// absorbBlock applies what a transaction did to its connection.
func (s *session) absorbBlock(exec *job) {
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
