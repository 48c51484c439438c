package proxy

import (
	"fmt"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A transaction is a MULTI whose EXEC has yet to come.
//
// Its commands are kept here and run as one block at EXEC, so that the stages see
// it whole and the keys can choose the shard. With one shard they are also queued
// on a rehearsal link, which is discarded: that is how the client gets Redis's
// own verdict on each, such as NOPERM or OOM, at the time that it expects it.
type transaction struct {
	wire      []byte
	route     route
	rehearsal *backend.Link
	aborted   bool
	refused   bool // by Redis, so the rehearsal can no longer run
	special   bool // some command needs a link to itself
	// began is the topology of its first command, and switches is the count that route is good for.
	began    *backend.Topology
	switches int
}

func (s *session) multi(e *errand) resp.Raw {
	tx := &transaction{wire: append([]byte(nil), e.Wire...), route: route{slot: -1}}
	if !s.sharded(e.round.topology) {
		tx.rehearsal = e.Shard.Borrow(s.identity)
		reply := tx.rehearsal.Do(e.Wire)
		if reply.IsError() {
			tx.rehearsal.Return()
			if reply.IsErrorWith("NOPERM") || reply.IsErrorWith("NOAUTH") {
				return reply
			}
			// Refusing MULTI would let the commands behind it run one by one.
			tx.rehearsal = nil
		}
	}
	s.tx = tx
	s.setMode(inMulti, true)
	return ackOK
}

func (s *session) dropTransaction() {
	if s.tx == nil {
		return
	}
	if l := s.tx.rehearsal; l != nil {
		l.SendOrFail(&backend.Request{Wire: resp.Command("DISCARD"), Owner: discarding{l}})
	}
	s.tx = nil
	s.setMode(inMulti, false)
}

// discarding gives a rehearsal link back once it is clean, so that nobody waits for that.
type discarding struct{ link *backend.Link }

func (d discarding) Finish(r *backend.Request) {
	if r.Reply.IsError() {
		d.link.Close()
	}
	d.link.Return()
}

// abortion returns EXEC's reply to an aborted transaction, in Redis's words if it has some.
func (tx *transaction) abortion(exec []byte) resp.Raw {
	if tx.refused {
		defer func() { tx.rehearsal = nil }()
		reply := tx.rehearsal.Do(exec)
		if reply.IsErrorWith("EXECABORT") {
			tx.rehearsal.Return()
			return reply
		}
		tx.rehearsal.Close()
	}
	return resp.Errorf("EXECABORT Transaction discarded because of previous errors.")
}

// queue is gather for a client that is inside MULTI.
func (s *session) queue(r *round, window int) error {
	buf := s.in.Bytes()
	var err error
	for r.parsed < len(buf) && len(r.Calls) < window {
		var e *errand
		var end int
		e, end, err = s.parse(r, &s.parser, buf, r.parsed)
		if end == r.parsed {
			break
		}
		if e != nil && endsQueue(e) {
			if e.Index == 0 {
				s.endTransaction(r, e, end)
				return nil
			}
			r.truncate(e.Index)
			break
		}
		r.parsed, r.used = end, end
	}
	s.rehearse(r)
	r.commands = len(r.Calls)
	return err
}

func endsQueue(e *errand) bool {
	switch e.Cmd.Name {
	case "exec", "quit", "post", "host:":
		return true
	case "discard", "reset":
		return len(e.Args) == 1
	}
	return false
}

// rehearse acknowledges the round's commands, and keeps those that were accepted.
func (s *session) rehearse(r *round) {
	tx, errands := s.tx, r.errands[:len(r.Calls)]
	verdicts := make([]backend.Request, len(errands))
	done := make(backend.Signal, len(errands))
	var asked []*backend.Request
	for i, e := range errands {
		v := &verdicts[i]
		v.Reply = s.vet(r, e)
		if v.Reply == nil {
			v.Wire, v.Owner, v.Wanted = e.Wire, done, s.conn.open
			asked = append(asked, v)
		}
	}
	if len(asked) > 0 {
		tx.rehearsal.SendOrFail(asked...)
		for range asked {
			<-done
		}
	}
	for i, e := range errands {
		verdict := verdicts[i].Reply
		r.write(verdict)
		tx.aborted = tx.aborted || verdict.IsError() && (!isNested(e) || verdicts[i].Cause != 0)
		tx.refused = tx.refused || verdict.IsError() && !isNested(e) && verdicts[i].Owner != nil
		if !tx.aborted {
			tx.wire = append(tx.wire, e.Wire...)
			tx.special = tx.special || e.Cmd.Is(command.Stateful|command.Admin|command.Blocking)
		}
	}
	if len(tx.wire) > maxInput {
		s.disconnect(errInputLimit)
		s.ending = true
	}
}

// vet returns the verdict on a command inside MULTI, or nil to leave it to the rehearsal.
func (s *session) vet(r *round, e *errand) resp.Raw {
	name := e.Cmd.Name
	stateful := e.Cmd.Is(command.Stateful) && !isNested(e) && name != "unwatch"
	switch {
	case isSubscription(name), isUnsupported(name), name == "client|reply", stateful && s.sharded(r.topology):
		return resp.Errorf("ERR heatsink: '%s' cannot be used inside MULTI", name)
	case s.tx.rehearsal != nil:
		return nil
	case e.Cmd.Is(command.Unknown) && !e.Cmd.Is(command.Unplaced):
		return unknownCommand(e.Args)
	case !e.Cmd.Accepts(len(e.Args)):
		return wrongArity(e)
	case name == "multi":
		return resp.Errorf("ERR MULTI calls can not be nested")
	case name == "watch":
		return resp.Errorf("ERR WATCH inside MULTI is not allowed")
	}
	refusal := s.place(r, &s.tx.route, e)
	if refusal != nil {
		return refusal
	}
	return ackQueued
}

func unknownCommand(args [][]byte) resp.Raw {
	const most = 128
	var rest strings.Builder
	for _, a := range args[1:] {
		if rest.Len() >= most {
			break
		}
		fmt.Fprintf(&rest, "'%s' ", a[:min(len(a), most-rest.Len())])
	}
	name := args[0][:min(len(args[0]), most)]
	return resp.Errorf("ERR unknown command '%s', with args beginning with: %s", name, &rest)
}

// endTransaction plans the round for a command that leaves MULTI.
func (s *session) endTransaction(r *round, e *errand, end int) {
	tx := s.tx
	defer s.dropTransaction()
	st := step{start: r.parsed}
	r.parsed, r.used, r.commands, r.kind = end, end, 1, local
	switch name := e.Cmd.Name; {
	case name == "discard":
		e.Answer(ackOK)
		s.unwatch(false)
	case name != "exec":
	case len(e.Args) > 1:
		e.Answer(abortedBy(resp.Errorf("wrong number of arguments for 'exec' command")))
		s.unwatch(false)
	case tx.aborted:
		e.Answer(tx.abortion(e.Wire))
		s.unwatch(false)
	default:
		tx.wire = append(tx.wire, e.Wire...)
		wire := tx.wire
		r.truncate(0)
		for at, p := 0, new(resp.Parser); at < len(wire); {
			_, at, _ = s.parse(r, p, wire, at)
		}
		r.kind = together
		if tx.special || s.watch != nil || len(wire) > bigRequest {
			r.kind = apart
		}
		s.sealBlock(r, r.errands[0], &tx.route)
		st.join, st.last = joinExec, len(r.Calls)-1
		if tx.rehearsal == nil && !s.mayMulti {
			s.checkMulti(r.errands[st.last])
		}
	}
	r.steps, r.ReadsFrom = append(r.steps, st), len(r.Calls)
}

// checkMulti refuses the transaction of a user who may not use MULTI. The client was
// told QUEUED, and Redis would run the commands one by one.
func (s *session) checkMulti(exec *errand) {
	verdict, _ := exec.Shard.Rehearse(s.conn.open, s.identity, nil)
	s.mayMulti = !verdict.IsError()
	if verdict.IsErrorWith("NOPERM") {
		exec.Answer(abortedBy(verdict))
	}
}

func abortedBy(refusal resp.Raw) resp.Raw {
	return resp.Errorf("EXECABORT Transaction discarded because of: %s", refusal.Bytes())
}
