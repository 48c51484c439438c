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

var _ backend.Routed = (*job)(nil)

// Belongs implements backend.Routed. What follows a declined job is declined too, to keep their order.
func (j *job) Belongs(t *backend.Topology) bool {
	return !j.group().declined && j.goes(t)
}

// goes reports whether the job fits, and if so tells a mover that asks what it writes.
func (j *job) goes(t *backend.Topology) bool {
	if !j.fits(t) {
		return false
	}
	if t.Placement.Journal {
		for m, key := range j.keys {
			if m.Write {
				j.Shard.NoteWrite(t, key, j.Wait > 0)
			}
		}
	}
	return true
}

// Declined implements backend.Routed.
func (j *job) Declined() { j.group().declined = true }

// Keyless implements backend.Routed.
func (j *job) Keyless() bool { return len(j.Keys) == 0 && j.block == nil && !j.sweeps() }

func (j *job) group() *group {
	groups := j.round.groups
	i := 0
	for groups[i].shard != j.Shard {
		i++
	}
	return &groups[i]
}

// keys yields the keys that the job would send, each with the job that names it.
func (j *job) keys(yield func(*job, []byte) bool) {
	for _, m := range append(slices.Clip(j.block), j) {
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

// watched reports whether the job is an EXEC that depends on a WATCH.
func (j *job) watched() bool { return j.block != nil && j.round.session.watch != nil }

// held reports whether the job must wait for a switch.
func (j *job) held(t *backend.Topology) bool {
	return t.Placement.Phase == placement.Holding && (j.moves(t) || j.sweeps() || j.watched())
}

// moves reports whether the job names a key that a move covers.
func (j *job) moves(t *backend.Topology) bool {
	for _, key := range j.keys {
		if t.Placement.Moves(key) {
			return true
		}
	}
	return false
}

// lost reports whether the job names a key that a move gave to a shard which has come back without it.
func (j *job) lost(t *backend.Topology) bool {
	if !j.Shard.Emptied(t) {
		return false
	}
	for _, key := range j.keys {
		if t.Placement.Moves(key) && t.Placement.Layout.Owner(key) == j.Shard.Name() {
			return true
		}
	}
	return false
}

// fits reports whether the job may run on its shard now.
func (j *job) fits(t *backend.Topology) bool {
	switch {
	case j.held(t), j.lost(t), j.watched() && j.round.session.watch.switches != t.Switches():
		return false
	case j.sweeps():
		return j.signpost == t.Placement
	}
	for _, key := range j.keys {
		if t.Placement.Layout.Owner(key) != j.Shard.Name() {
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

// followMove sends the jobs that were declined for a move on their way again, or
// concludes them. It reports false if it sent none, and others may still be due a retry.
func (s *session) followMove(ctx context.Context, r *round) bool {
	var moved []*job
	for _, j := range r.jobs[:len(r.Calls)] {
		if j.retry && r.routedBy != nil && (j.Cause == backend.Moved || j.Cause == backend.Withdrawn) {
			moved = append(moved, j)
		}
	}
	if moved == nil {
		return false
	}
	t := s.awaitSwitch(ctx, moved)
	r.repeatHitsAfter(moved[0])
	for _, j := range moved {
		to, spans := j.destination(t)
		if spans && len(r.groups) > 0 {
			break // It runs by itself, after those before it.
		}
		j.retry = false
		switch {
		case j.Wait > 0 && ctx.Err() != nil:
			if s.conn.ctx.Err() != nil {
				s.ending, r.muted = true, true // as in awaitBlocked
			}
		case j.held(t):
			j.abort(resp.Errorf("ERR heatsink: shard %s timed out handing the key over to another shard; "+
				"the command was not run", j.Shard.Name()))
		case j.lost(t):
			j.abort(resp.Errorf("ERR heatsink: shard %s came back without the keys that were moved to it, and "+
				"heatsink move abort %s goes back to their old copies; the command was not run",
				j.Shard.Name(), t.Placement.Move))
		case j.watched() && s.watch.switches != t.Switches():
			j.abort(resp.Null(s.identity.Protocol, '*'))
		case spans:
			s.runKeyByKey(ctx, j)
		case t.Named(to) == nil:
			j.abort(resp.Errorf("ERR heatsink: shard %s has the key, and is not in this node's configuration; "+
				"the command was not run", to))
		default:
			for _, m := range j.block {
				m.Shard = t.Named(to)
			}
			j.shortenWait()
			j.redirectTo(t.Named(to), false)
			continue
		}
		j.conclude()
	}
	if len(r.groups) == 0 {
		return false
	}
	r.again.Store(slices.ContainsFunc(r.jobs[:len(r.Calls)], func(j *job) bool { return j.retry }))
	return true
}

// awaitSwitch returns a topology that holds none of the jobs, or the last one within the timeout.
func (s *session) awaitSwitch(ctx context.Context, jobs []*job) *backend.Topology {
	var gone <-chan struct{}
	if jobs[0].Wait > 0 { // Other commands are finished even if the proxy drains.
		gone = ctx.Done()
	}
	for timeout := time.After(s.backend.Timeout()); ; {
		t := s.backend.Topology()
		if !slices.ContainsFunc(jobs, func(j *job) bool { return j.held(t) }) {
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
// since j may see what was written later.
func (r *round) repeatHitsAfter(j *job) {
	for _, later := range r.jobs[j.Index:len(r.Calls)] {
		if later.Fate() == call.Answered && later.step > j.step &&
			later.Index >= r.ReadsFrom && !later.Reply.IsError() {
			r.Repeat(&later.Call)
			return
		}
	}
}

// destination names the shard of the job's keys, unless they span several.
func (j *job) destination(t *backend.Topology) (to string, spans bool) {
	for _, key := range j.keys {
		owner := t.Placement.Layout.Owner(key)
		if to != "" && owner != to {
			return "", true
		}
		to = owner
	}
	if to == "" {
		to = j.Shard.Name()
	}
	return to, false
}

// runKeyByKey gives a reply to a job whose keys were together when it was planned.
func (s *session) runKeyByKey(ctx context.Context, j *job) {
	how, width, tail := splitting(j)
	if how == joinOne || (len(j.Args)-1)%width != 0 {
		refusal := resp.Raw(errCrossSlot)
		if j.block != nil {
			refusal = abortedBy(refusal)
		}
		j.abort(refusal)
		return
	}
	r := s.newRound()
	defer r.release()
	r.stages, r.steps = nil, append(r.steps, make([]step, j.step+1)...)
	for args := range slices.Chunk(j.Args[1:len(j.Args)-len(tail)], width) {
		p := r.add()
		p.step, p.Args = j.step, slices.Concat(j.Args[:1], args, tail)
		p.Encode()
		s.resolve(r.topology, &p.Call)
		r.enlist(p)
	}
	r.ReadsFrom = len(r.Calls)
	s.exchange(ctx, r)

	var sum int64
	values := resp.AppendArray(nil, len(r.Calls))
	j.Outcome, j.Cause = backend.Replied, 0
	for _, p := range r.Calls {
		if p.Reply.IsError() {
			j.SetReply(slices.Clone(p.Reply))
			j.Outcome = backend.Unknown // Other keys may have been written.
			return
		}
		n, _ := p.Reply.Int()
		sum, values = sum+n, append(values, p.Reply.At(0)...)
	}
	j.SetReply(map[join]resp.Raw{joinValues: values, joinSum: resp.AppendInt(nil, sum), joinSame: ackOK}[how])
}

// stays reports whether a blocked job may go on waiting under t. If not, it readies it to wait elsewhere.
func (s *session) stays(ctx context.Context, j *job, g *group, t *backend.Topology) bool {
	switch {
	case g.link != nil && t.Placement.BeforeSwitch() && j.moves(t) && !g.link.MayWithdraw(ctx):
		// Closing its connection could lose an element, so it is the move that gives way.
		j.Shard.Object(t, "a client is blocked on a moving key, as in BLPOP, and shard "+j.Shard.Name()+
			" forbids CLIENT UNBLOCK or CLIENT INFO; stop such consumers for the time of the move")
	case !j.goes(t):
		s.pinStreamEnds(ctx, j)
		return false
	}
	if g.link != nil {
		g.link.Vouch(t)
	}
	return true
}

// pinStreamEnds finds what each $ of an XREAD stood for, or it would miss the entries
// that are added before it blocks again. They have no entry since, if it is then withdrawn.
func (s *session) pinStreamEnds(ctx context.Context, j *job) {
	if j.Cmd.Name != "xread" {
		return
	}
	var ends [][]byte
	for i := range j.Keys {
		end := j.Args[len(j.Args)-len(j.Keys)+i]
		if string(end) == "$" {
			ask := &backend.Request{Wire: resp.Command("XINFO", "STREAM", string(j.Key(i)))}
			about := j.Shard.Run(j.Shard.Own(2, s.identity.DB), ask).Reply
			if about.IsErrorWith("ERR no such key") {
				end = []byte("0-0")
			} else if last := about.Field("last-generated-id"); last != nil {
				end = last.Bytes()
			}
		}
		ends = append(ends, end)
	}
	// After a switch the old home may have answered for a stream that it has deleted.
	_, err := j.Shard.ReadSignpost(ctx)
	if to, _ := j.destination(s.backend.Topology()); err == nil && to == j.Shard.Name() {
		j.ends = ends
	}
}

// shortenWait rewrites a blocking command to wait only for what is left of its time.
func (j *job) shortenWait() {
	at, unit := j.Cmd.Timeout(j.Args)
	if j.Wait == 0 || at == 0 {
		return
	}
	copy(j.Args[len(j.Args)-len(j.ends):], j.ends)
	if j.Wait != command.Forever {
		now := time.Now()
		if j.waitsUntil.IsZero() {
			j.waitsUntil = j.round.Now.Add(j.Wait)
		}
		left := max(j.waitsUntil.Sub(now), 2*time.Millisecond).Round(time.Millisecond)
		j.Args[at] = strconv.AppendFloat(nil, float64(left)/float64(unit), 'f', -1, 64)
	}
	j.Encode()
}

var forgetAll = resp.Raw(">2\r\n$10\r\ninvalidate\r\n_\r\n")

// KeysMoved implements backend.Cacher, for a client with tracking of its own.
func (p *privateLink) KeysMoved(protocol int) {
	if protocol == 3 && p.session.caches.Load() {
		p.Push(forgetAll)
	}
}
