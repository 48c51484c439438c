package proxy

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A group is a round's requests for one shard, in order.
type group struct {
	shard    *backend.Shard
	requests []*backend.Request
	write    bool
	pausable bool
	large    bool
	declined bool // by its link, which alone uses this
	borrowed *backend.Link
	link     *backend.Link // if it is not the shared one
}

// sort answers or enlists each call of a round that the stages have admitted.
func (s *session) sort(ctx context.Context, r *round) {
	s.activeAt.Store(int64(r.Now.Sub(s.since)))
	if last := r.Calls[len(r.Calls)-1].Cmd; s.lastCommand.Load() != last && s.handing == nil {
		s.lastCommand.Store(last)
	}
	errands := r.errands[:len(r.Calls)]
	takeOver := slices.IndexFunc(errands, func(e *errand) bool { return e.Fate() == call.TakenOver })
	if takeOver >= 0 {
		last := r.steps[errands[takeOver].step].last
		r.cut(errands[takeOver].step + 1)
		for _, e := range errands[last+1:] {
			e.Outcome = backend.NotSent
			e.tell()
		}
		errands = errands[:last+1]
	}

	for _, e := range errands {
		if e.block != nil && e.Fate() == call.Pass {
			s.packBlock(e)
		}
		switch {
		case e.InTx && e.block == nil: // Its EXEC carries it.
		case e.Fate() == call.Answered:
			e.conclude()
		case e.Fate() == call.TakenOver:
		case r.kind == local:
			s.control(ctx, e)
		case r.kind == together && !e.InTx && e.Cmd.Is(command.Stateful|command.Blocking) && s.kindOf(e) != together:
			e.Answer(resp.Errorf("ERR heatsink: a stage made '%s' of a command that shares its link", e.Cmd.Name))
			e.conclude()
		default:
			r.enlist(e)
		}
	}
	r.live = errands
}

// follow does what had to wait for Redis's replies.
func (s *session) follow(ctx context.Context, r *round) {
	if last := r.live[len(r.live)-1]; r.kind == apart && last.block != nil {
		s.absorbBlock(last)
	} else if r.kind == apart {
		s.keepAltered(r.live)
	}
	for _, e := range r.live {
		if e.Fate() == call.TakenOver {
			s.handOver(ctx, e)
		}
	}
}

// enlist puts e in its shard's group.
func (r *round) enlist(e *errand) {
	i := len(r.groups) - 1
	for i >= 0 && r.groups[i].shard != e.Shard {
		i--
	}
	if i < 0 {
		i = len(r.groups)
		r.groups = slices.Grow(r.groups, 1)[:i+1]
		r.groups[i] = group{shard: e.Shard, requests: r.groups[i].requests[:0]}
	}
	g := &r.groups[i]
	g.requests = append(g.requests, &e.Request)
	// A stage may have to undo what its own command did for a client that has left.
	e.Wanted, e.Insists = r.session.conn.open, r.session.handing != nil
	g.pausable = g.pausable || e.pausable()
	e.large = r.kind == together && e.tries == 0 && r.session.server.large.has(e)
	g.large = g.large || e.large
	r.triesLarge = r.triesLarge || e.large
	e.RoutedBy = r.routedBy
	if r.routedBy != nil && e.sweeps() {
		e.keepSignpost()
	}
	if e.Write && !g.write {
		g.write = true
		r.session.noteWrite(e)
	}
	if r.kind != together && e.block == nil {
		e.Wait, e.Subscription = e.Cmd.Blocks(e.Args), subscription(e)
		e.slice()
	}
}

// exchange sends the enlisted errands and waits for them.
func (s *session) exchange(ctx context.Context, r *round) {
	s.depart(r)
	s.await(ctx, r)
}

// depart sends the enlisted errands.
func (s *session) depart(r *round) {
	n := 0
	for i := range r.groups {
		n += len(r.groups[i].requests)
	}
	r.blocks = n > 0 && r.groups[0].requests[0].Wait > 0
	r.flight.Add(n)
	s.sendGroups(r)
}

// await waits for the errands that have departed, and sends them again as often as it takes.
func (s *session) await(ctx context.Context, r *round) {
	for {
		if r.blocks {
			s.awaitBlocked(ctx, r)
		} else {
			r.flight.wait()
		}
		for i := range r.groups {
			r.groups[i].giveBack()
		}
		r.groups = r.groups[:0]
		if !r.again.Load() {
			return
		}
		r.again.Store(false)
		if !s.followMove(ctx, r) {
			s.reenlist(ctx, r)
		}
		s.depart(r)
	}
}

// sendGroups leaves the shards that take no writes for last: other clients may be
// waiting for the calls to the healthy ones.
func (s *session) sendGroups(r *round) {
	var fenced []*group
	for i := range r.groups {
		if g := &r.groups[i]; g.write && g.shard.Fenced() {
			fenced = append(fenced, g)
		} else {
			s.send(r, g)
		}
	}
	if fenced == nil {
		return
	}
	began := time.Now()
	for _, g := range fenced {
		if g.shard.AwaitUnfenced(began, g.requests) {
			s.send(r, g)
		}
	}
}

func (s *session) send(r *round, g *group) {
	first, _ := g.requests[0].Owner.(*errand)
	own := s.privateFor(g.shard, first)
	switch {
	case own != nil:
		for _, request := range g.requests {
			e, _ := request.Owner.(*errand)
			e.link = own
		}
		g.link = own.Link
	case r.kind == together:
		g.shard.Send(s.identity, r.laneOf(g), g.requests...)
		return
	default:
		id := s.identity
		if first.endsScript() {
			id.DB = 0 // A busy Redis would refuse a new link's SELECT.
		}
		g.borrowed = g.shard.Borrow(id)
		g.link = g.borrowed
	}
	g.link.SendOrFail(g.requests...)
}

// giveBack returns a borrowed link, unless it is of no further use.
func (g *group) giveBack() {
	if g.borrowed == nil {
		return
	}
	e, _ := g.requests[0].Owner.(*errand)
	switch {
	case e.Reply.IsErrorWith("ERR Protocol error"):
		e.round.session.ending = true
		g.borrowed.Close()
	// A command that was withdrawn while Redis was paused is run again when the pause ends.
	case e.Outcome != backend.Replied:
		g.borrowed.Close()
	default:
		g.borrowed.Return()
	}
	g.borrowed, g.link = nil, nil
}

func (e *errand) endsScript() bool {
	name := e.Cmd.Name
	kills := len(e.Args) > 1 && resp.Is(e.Args[1], "kill")
	return name == "shutdown" || kills && (name == "script" || name == "function")
}

// drainPatience is how long a stopping node waits for a blocked command that Redis
// will not let it withdraw. Job workers block for less.
const drainPatience = 5 * time.Second

// awaitBlocked waits for a command that may take for ever. It withdraws the command
// if the client leaves, so that a dead worker cannot swallow a job, or if its key
// gets a new owner.
func (s *session) awaitBlocked(ctx context.Context, r *round) {
	g := &r.groups[0]
	e, _ := g.requests[0].Owner.(*errand)
	s.conn.watch()
	s.conn.watchIfFull = false
	s.blocked.Store(g.link)
	s.writing.Unlock() // Pushes need not wait.
	defer func() {
		s.unblocking.Lock()
		s.blocked.Store(nil)
		s.unblocking.Unlock()
		s.writing.Lock()
		s.conn.watchIfFull = true
	}()

	done := r.flight.ended()
	for t := r.topology; ; {
		select {
		case <-done:
			return
		case <-t.Replaced:
			old := t.Owner(max(e.Slot, 0))
			t = s.backend.Topology()
			now := t.Owner(max(e.Slot, 0))
			stays := now == old || now == g.shard
			if t.Placement != nil {
				stays = s.stays(ctx, e, g, t)
			}
			if stays {
				continue
			}
		case <-ctx.Done():
		}
		switch {
		case g.link == nil: // The shard was fenced, and the command never left.
			<-done
		case s.server.draining.Err() != nil:
			g.link.Withdraw(done, drainPatience)
		default:
			g.link.Withdraw(done, 0)
		}
		if ctx.Err() != nil && e.Outcome != backend.Replied {
			r.hushIfEnding()
		}
		return
	}
}

// hushIfEnding follows a blocked command that was given up. If the client has left or the proxy
// drains, it says nothing, as Redis does when it stops: clients then reconnect.
func (r *round) hushIfEnding() {
	if r.session.conn.ctx.Err() != nil {
		r.session.ending, r.muted = true, true
	}
}

// handOver runs the handler of a call that a stage has taken over.
func (s *session) handOver(ctx context.Context, e *errand) {
	r := e.round
	if last := r.errands[r.steps[e.step].last]; !e.InTx || e == last || last.ran() {
		s.handing = e
		reply, outcome := s.handle(ctx, e)
		s.handing = nil
		e.SetReply(reply)
		e.Outcome = outcome
		if outcome != backend.Replied {
			r.hushIfEnding()
		}
	}
	e.conclude()
}

// handle lets CLIENT UNBLOCK end a handler that stands in for a blocking command.
func (s *session) handle(ctx context.Context, e *errand) (resp.Raw, backend.Outcome) {
	if e.InTx || e.Cmd.Blocks(e.Args) == 0 {
		return e.Handler()(ctx, &e.Call)
	}
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	s.interrupt.Store(&interrupt)
	defer s.interrupt.Store(nil)
	reply, outcome := e.Handler()(ctx, &e.Call)
	switch cause := context.Cause(ctx); {
	case outcome != backend.NotSent:
	case errors.Is(cause, errUnblocked):
		return resp.Null(s.identity.Protocol, '*'), backend.Replied
	case errors.Is(cause, errUnblockedWithError):
		return resp.Errorf("%v", cause), backend.Replied
	}
	return reply, outcome
}

// ID implements call.Client.
func (s *session) ID() int64 { return s.id }

// Input implements call.Client.
func (s *session) Input() <-chan struct{} {
	input := s.conn.watch()
	if len(s.in.Bytes()) > s.round.parsed {
		now := make(chan struct{})
		close(now)
		return now
	}
	return input
}

// Do implements call.Client.
func (s *session) Do(ctx context.Context, args ...[]byte) (resp.Raw, backend.Outcome) {
	outer, handing := s.round, s.handing
	r := s.newRound()
	defer func() {
		s.round, s.handing = outer, handing
		outer.muted = outer.muted || r.muted
		r.release()
	}()
	s.round, r.stages = r, outer.stages[handing.stage+1:]

	e := r.add()
	r.steps, r.ReadsFrom = append(r.steps, step{}), 1
	e.Args = append(e.Args, args...)
	e.Encode()
	s.Resolve(&e.Call)
	r.kind = s.kindOf(e)
	if r.kind == local {
		return resp.Errorf("ERR heatsink: a stage may not send '%s'", e.Cmd.Name), backend.NotSent
	}
	s.launch(ctx, r)
	s.land(ctx, r)
	return slices.Clone(e.Reply), e.Outcome
}
