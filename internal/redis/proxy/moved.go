package proxy

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// This file follows keys that move between standalone shards. A round is routed as
// if nothing moved. A link declines what turns out to be held or misplaced, and
// the round then waits, and routes that again.

var _ backend.Routed = (*errand)(nil)

// Belongs implements backend.Routed. What follows a declined errand is declined too, to keep their order.
func (e *errand) Belongs(t *backend.Topology) bool {
	return !e.group().declined && e.goes(t)
}

// goes reports whether the errand fits, and if so tells a mover that asks what it writes.
func (e *errand) goes(t *backend.Topology) bool {
	if !e.fits(t) {
		return false
	}
	if t.Placement.Journal {
		for m, key := range e.keys {
			if m.Write {
				e.Shard.NoteWrite(t, key, e.Wait > 0)
			}
		}
	}
	return true
}

// Declined implements backend.Routed.
func (e *errand) Declined() { e.group().declined = true }

// Keyless implements backend.Routed.
func (e *errand) Keyless() bool { return len(e.Keys) == 0 && e.block == nil && !e.sweeps() }

func (e *errand) group() *group {
	groups := e.round.groups
	i := 0
	for groups[i].shard != e.Shard {
		i++
	}
	return &groups[i]
}

// keys yields the keys that the errand would send, each with the errand that names it.
func (e *errand) keys(yield func(*errand, []byte) bool) {
	for _, m := range append(slices.Clip(e.block), e) {
		if m.Fate() != call.Pass || m.Cmd.Is(command.Channel) || !m.Cmd.Accepts(len(m.Args)) {
			continue
		}
		for i := range m.Keys {
			if !yield(m, m.Key(i)) {
				return
			}
		}
	}
}

// watched reports whether the errand is an EXEC that depends on a WATCH.
func (e *errand) watched() bool { return e.block != nil && e.round.session.watch != nil }

// held reports whether the errand must wait for a switch.
func (e *errand) held(t *backend.Topology) bool {
	return t.Placement.Phase == placement.Holding && (e.moves(t) || e.sweeps() || e.watched())
}

// moves reports whether the errand names a key that a move covers.
func (e *errand) moves(t *backend.Topology) bool {
	for _, key := range e.keys {
		if t.Placement.Moves(key) {
			return true
		}
	}
	return false
}

// lost reports whether the errand names a key that a move gave to a shard which has come back without it.
func (e *errand) lost(t *backend.Topology) bool {
	if !e.Shard.Emptied(t) {
		return false
	}
	for _, key := range e.keys {
		if t.Placement.Moves(key) && t.Placement.Layout.Owner(key) == e.Shard.Name() {
			return true
		}
	}
	return false
}

// fits reports whether the errand may run on its shard now.
func (e *errand) fits(t *backend.Topology) bool {
	switch {
	case e.held(t), e.lost(t), e.watched() && e.round.session.watch.switches != t.Switches():
		return false
	case e.sweeps():
		return e.signpost == t.Placement
	}
	for _, key := range e.keys {
		if t.Placement.Layout.Owner(key) != e.Shard.Name() {
			return false
		}
	}
	return true
}

// noticeMove brings what a client keeps between rounds up to date with the round's topology.
func (s *session) noticeMove(r *round) {
	switches := r.topology.Switches()
	if s.watch != nil && s.watch.switches != switches {
		s.watch.broken = true // Its keys may now change where it cannot see that.
	}
	if tx := s.tx; tx != nil {
		if tx.began == nil {
			tx.began, tx.switches = r.topology, switches
		}
		if tx.switches != switches {
			tx.route, tx.switches = route{slot: -1}, switches
		}
		if r.routedBy != nil {
			r.routedBy = tx.began // so that the link looks at every key
		}
	}
}

// followMove sends the errands that were declined for a move on their way again, or
// concludes them. It reports false if it sent none, and others may still be due a retry.
func (s *session) followMove(ctx context.Context, r *round) bool {
	var moved []*errand
	for _, e := range r.errands[:len(r.Calls)] {
		if e.retry && r.routedBy != nil && (e.Cause == backend.Moved || e.Cause == backend.Withdrawn) {
			moved = append(moved, e)
		}
	}
	if moved == nil {
		return false
	}
	t := s.awaitSwitch(ctx, moved)
	r.repeatHitsAfter(moved[0])
	for _, e := range moved {
		to, spans := e.destination(t)
		if spans && len(r.groups) > 0 {
			break // It runs by itself, after those before it.
		}
		e.retry = false
		switch {
		case e.Wait > 0 && ctx.Err() != nil:
			r.hushIfEnding()
		case e.held(t):
			e.abort(resp.Errorf("ERR heatsink: shard %s timed out handing the key over to another shard; "+
				"the command was not run", e.Shard.Name()))
		case e.lost(t):
			e.abort(resp.Errorf("ERR heatsink: shard %s came back without the keys that were moved to it, and "+
				"heatsink move abort %s goes back to their old copies; the command was not run",
				e.Shard.Name(), t.Placement.Move))
		case e.watched() && s.watch.switches != t.Switches():
			e.abort(resp.Null(s.identity.Protocol, '*'))
		case spans:
			s.runKeyByKey(ctx, e)
		case t.Named(to) == nil:
			e.abort(resp.Errorf("ERR heatsink: shard %s has the key, and is not in this node's configuration; "+
				"the command was not run", to))
		default:
			for _, m := range e.block {
				m.Shard = t.Named(to)
			}
			e.shortenWait()
			e.redirectTo(t.Named(to), false)
			continue
		}
		e.conclude()
	}
	if len(r.groups) == 0 {
		return false
	}
	r.again.Store(slices.ContainsFunc(r.errands[:len(r.Calls)], func(e *errand) bool { return e.retry }))
	return true
}

// awaitSwitch returns a topology that holds none of the errands, or the last one within the timeout.
func (s *session) awaitSwitch(ctx context.Context, errands []*errand) *backend.Topology {
	var gone <-chan struct{}
	if errands[0].Wait > 0 { // Other commands are finished even if the proxy drains.
		gone = ctx.Done()
	}
	for timeout := time.After(s.backend.Patience()); ; {
		t := s.backend.Topology()
		if !slices.ContainsFunc(errands, func(e *errand) bool { return e.held(t) }) {
			return t
		}
		select {
		case <-t.Replaced:
		case <-timeout:
			return t
		case <-gone:
			return t
		}
	}
}

// repeatHitsAfter runs the reads again that were answered from the old home's cache,
// since e may see what was written later.
func (r *round) repeatHitsAfter(e *errand) {
	for _, later := range r.errands[e.Index:len(r.Calls)] {
		if later.Fate() == call.Answered && later.step > e.step &&
			later.Index >= r.ReadsFrom && !later.Reply.IsError() {
			r.Repeat(&later.Call)
			return
		}
	}
}

// destination names the shard of the errand's keys, unless they span several.
func (e *errand) destination(t *backend.Topology) (to string, spans bool) {
	for _, key := range e.keys {
		owner := t.Placement.Layout.Owner(key)
		if to != "" && owner != to {
			return "", true
		}
		to = owner
	}
	if to == "" {
		to = e.Shard.Name()
	}
	return to, false
}

// runKeyByKey gives a reply to an errand whose keys were together when it was planned.
func (s *session) runKeyByKey(ctx context.Context, e *errand) {
	how, width, tail := splitting(e)
	if how == joinOne || (len(e.Args)-1)%width != 0 {
		refusal := resp.Raw(errCrossSlot)
		if e.block != nil {
			refusal = abortedBy(refusal)
		}
		e.abort(refusal)
		return
	}
	r := s.newRound()
	defer r.release()
	r.stages, r.steps = nil, append(r.steps, make([]step, e.step+1)...)
	for args := range slices.Chunk(e.Args[1:len(e.Args)-len(tail)], width) {
		p := r.add()
		p.step, p.Args = e.step, slices.Concat(e.Args[:1], args, tail)
		p.Encode()
		s.resolve(r.topology, &p.Call)
		r.enlist(p)
	}
	r.ReadsFrom = len(r.Calls)
	s.exchange(ctx, r)

	var sum int64
	values := resp.AppendArray(nil, len(r.Calls))
	e.Outcome, e.Cause = backend.Replied, 0
	for _, p := range r.Calls {
		if p.Reply.IsError() {
			e.SetReply(slices.Clone(p.Reply))
			e.Outcome = backend.Unknown // Other keys may have been written.
			return
		}
		n, _ := p.Reply.Int()
		sum, values = sum+n, append(values, p.Reply.At(0)...)
	}
	e.SetReply(map[join]resp.Raw{joinValues: values, joinSum: resp.AppendInt(nil, sum), joinSame: ackOK}[how])
}

// stays reports whether a blocked errand may go on waiting under t. If not, it readies it to wait elsewhere.
func (s *session) stays(ctx context.Context, e *errand, g *group, t *backend.Topology) bool {
	switch {
	case g.link != nil && t.Placement.BeforeSwitch() && e.moves(t) && !g.link.MayWithdraw(ctx):
		// Closing its connection could lose an element, so it is the move that gives way.
		e.Shard.Object(t, "a client is blocked on a moving key, as in BLPOP, and shard "+e.Shard.Name()+
			" forbids CLIENT UNBLOCK or CLIENT INFO; stop such consumers for the time of the move")
	case !e.goes(t):
		s.pinStreamEnds(ctx, e)
		return false
	}
	if g.link != nil {
		g.link.Vouch(t)
	}
	return true
}

// pinStreamEnds finds what each $ of an XREAD stood for, or it would miss the entries
// that are added before it blocks again. They have no entry since, if it is then withdrawn.
func (s *session) pinStreamEnds(ctx context.Context, e *errand) {
	if e.Cmd.Name != "xread" {
		return
	}
	var ends [][]byte
	for i := range e.Keys {
		end := e.Args[len(e.Args)-len(e.Keys)+i]
		if string(end) == "$" {
			ask := &backend.Request{Wire: resp.Command("XINFO", "STREAM", string(e.Key(i)))}
			about := e.Shard.Run(e.Shard.Own(2, s.identity.DB), ask).Reply
			if about.IsErrorWith("ERR no such key") {
				end = []byte("0-0")
			} else if last := about.Field("last-generated-id"); last != nil {
				end = last.Bytes()
			}
		}
		ends = append(ends, end)
	}
	// After a switch the old home may have answered for a stream that it has deleted.
	_, err := e.Shard.ReadSignpost(ctx)
	if to, _ := e.destination(s.backend.Topology()); err == nil && to == e.Shard.Name() {
		e.ends = ends
	}
}

// shortenWait rewrites a blocking command to wait only for what is left of its time.
func (e *errand) shortenWait() {
	at, unit := e.Cmd.Timeout(e.Args)
	if e.Wait == 0 || at == 0 {
		return
	}
	copy(e.Args[len(e.Args)-len(e.ends):], e.ends)
	if e.Wait != command.Forever {
		now := time.Now()
		if e.waitsUntil.IsZero() {
			e.waitsUntil = e.round.Now.Add(e.Wait)
		}
		left := max(e.waitsUntil.Sub(now), 2*time.Millisecond).Round(time.Millisecond)
		e.Args[at] = strconv.AppendFloat(nil, float64(left)/float64(unit), 'f', -1, 64)
	}
	e.Encode()
}

var forgetAll = resp.Raw(">2\r\n$10\r\ninvalidate\r\n_\r\n")

// KeysMoved implements backend.Cacher, for a client with tracking of its own.
func (p *privateLink) KeysMoved(protocol int) {
	if protocol == 3 && p.session.caches.Load() {
		p.Push(forgetAll)
	}
}
