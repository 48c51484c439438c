package proxy

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// How often an errand is sent again.
const (
	// brokenTries is after a broken link, or a replica's refusal.
	brokenTries = 2
	// promptTries is how many redirects are followed at once, and however long they took.
	promptTries = 2
	// blockedTries is the most for a blocked command, which has no deadline to end its redirects.
	blockedTries = 100
)

// mayRetry reports whether the errand has had no effect and might do better on
// another try. A write of unknown outcome is never sent again.
func (e *errand) mayRetry() bool {
	b := e.round.session.backend
	// A client's own link has state that another would lack.
	repeatable := e.link == nil && (e.Outcome == backend.NotSent || e.Cmd.Is(command.Read))
	switch e.Cause {
	case backend.Unmerged, backend.Withdrawn, backend.Moved:
		return true
	case backend.Displaced:
		return repeatable
	case backend.Broken:
		return repeatable && e.tries < brokenTries
	case backend.Unreachable:
		return repeatable && e.tries == 0 && b.Topology() != e.round.topology
	case backend.Refused, backend.Declined:
		// The ordinary links stay open if Redis is full, or the password has changed.
		return repeatable && e.tries == 0 && e.round.triesLarge
	case backend.TimedOut, backend.Abandoned:
		return false
	}
	if e.sliced && e.Reply.IsNull() {
		return true
	}
	if b.IsCluster() {
		return e.refusal(backend.IsRedirect) != nil
	}
	return e.link == nil && e.tries < brokenTries && e.refusal(backend.IsDemotion) != nil
}

// refusal returns the reply of the given kind with which Redis declined the errand, or nil.
func (e *errand) refusal(is func(resp.Raw) bool) resp.Raw {
	if e.block == nil {
		if e.Reply.IsError() && is(e.Reply) {
			return e.Reply
		}
		return nil
	}
	var found, frame resp.Raw
	for rest := e.Reply; len(rest) > 0; {
		frame, rest = rest.Cut()
		if found == nil && is(frame) {
			found = frame
		}
	}
	if !frame.IsError() {
		return nil
	}
	return found
}

// fluxPause is the wait before another try at a slot that is on the move.
const fluxPause = 5 * time.Millisecond

// reenlist sends the errands that may be retried on their way again, or concludes them.
func (s *session) reenlist(ctx context.Context, r *round) {
	errands := r.errands[:len(r.Calls)]
	overtaken := r.overtaken(errands)
	wasBlocked := slices.ContainsFunc(errands, func(e *errand) bool { return e.retry && e.Wait > 0 && e.tries == 0 })
	if r.giveUpAt.IsZero() || wasBlocked {
		r.giveUpAt = time.Now().Add(s.backend.Patience())
	}
	late := time.Now().After(r.giveUpAt)

	// Jobs that go again take their turns together, so all get one answer to this.
	renewed := map[*backend.Shard]bool{}
	pause := false
	for _, e := range errands {
		if !e.retry {
			continue
		}
		e.retry = false
		e.tries++
		inTurn := !overtaken[e] && (e.Wait == 0 || ctx.Err() == nil && e.tries < blockedTries)
		switch {
		case e.Cause == backend.Unmerged:
			r.sendSingly(e, overtaken[e])
		case e.sliced && e.Reply.IsNull():
			e.tries = 0
			r.hushIfEnding()
			s.resend(e, ctx.Err() == nil)
		case e.Outcome == backend.Replied && s.backend.IsCluster():
			inTime := !late || e.tries <= promptTries || e.Wait > 0
			pause = s.followRedirect(e, inTurn && inTime, overtaken[e]) || pause
		case e.Outcome == backend.Replied:
			if _, known := renewed[e.Shard]; !known {
				renewed[e.Shard] = e.Shard.RenewedSince(r.Now)
			}
			s.resend(e, inTurn && renewed[e.Shard])
		default:
			s.resend(e, inTurn)
		}
	}
	if pause {
		time.Sleep(fluxPause)
	}
}

// resend enlists the errand for its owner if it may go again, and otherwise concludes it.
func (s *session) resend(e *errand, may bool) {
	if !may {
		e.conclude()
		return
	}
	e.goAgain(s.owner(e), false)
}

// sendSingly enlists an increment whose sum Redis has refused, and has the reads after it run again.
func (r *round) sendSingly(e *errand, overtaken bool) {
	if overtaken {
		e.abort(resp.Errorf("ERR heatsink: shard %s refused a combined increment, and has run later commands; "+
			"the command was not run", e.Shard.Name()))
		e.conclude()
		return
	}
	if r.ReadsFrom < len(r.Calls) {
		r.Repeat(r.Calls[r.ReadsFrom])
	}
	e.redirectTo(e.Shard, false)
}

// followRedirect is resend for an errand that a Cluster node has declined. It reports
// whether the next try should wait a moment.
func (s *session) followRedirect(e *errand, may, overtaken bool) (pause bool) {
	r, reply := e.round, e.refusal(backend.IsRedirect)
	to := e.Shard.Redirect(reply)
	switch {
	case e.block != nil && s.watch != nil:
		// The watch stayed behind, so the client must start over.
		e.abort(resp.Null(s.identity.Protocol, '*'))
	case may:
		e.goAgain(cmp.Or(to.To, s.owner(e)), to.Asking)
		return to.To == nil || e.tries > promptTries
	case !reply.IsErrorWith("CLUSTERDOWN"):
		// The client must not learn the nodes' addresses, and go around us.
		e.abort(resp.Errorf("TRYAGAIN the key's slot is moving; the command was not run"))
		if overtaken && r.steps[e.step].first >= r.ReadsFrom && r.Repeats == 0 {
			r.Repeat(&e.Call) // See keepsSlotOrder.
		}
	}
	e.conclude()
	return false
}

// owner returns the errand's shard by the latest topology.
func (s *session) owner(e *errand) *backend.Shard {
	t := s.backend.Topology()
	switch {
	case e.Slot >= 0:
		return t.Owner(e.Slot)
	case s.sharded(t) && (slices.Contains(t.Shards, e.Shard) || e.round.steps[e.step].join != joinOne):
		return e.Shard
	}
	return t.Any()
}

// overtaken finds the errands that another try would put after a command that the client sent later.
func (r *round) overtaken(errands []*errand) map[*errand]bool {
	// What has run on a shard after the errand in hand. Final commands cannot be repeated.
	type later struct{ any, write, final bool }
	shards, keys, late := map[*backend.Shard]later{}, map[string]bool{}, map[*errand]bool{}
	for _, e := range slices.Backward(errands) {
		if e.InTx && e.block == nil {
			continue
		}
		on := shards[e.Shard]
		switch {
		case !e.retry && e.Outcome != backend.NotSent:
			shards[e.Shard] = later{true, on.write || e.Write, on.final || e.Index < r.ReadsFrom}
			for key := range e.namedKeys {
				keys[string(key)] = true
			}
		case !e.retry:
		case e.Cause == backend.Unmerged:
			late[e] = on.final
		case e.Outcome == backend.Replied && !r.session.backend.IsCluster():
			late[e] = on.any // A replica has answered the reads.
		default:
			// After a redirect, commands on other keys are on another shard.
			late[e] = on.write && (e.Cause == backend.Broken || e.Cause == backend.Unreachable)
			for key := range e.namedKeys {
				// An EXPIRE that rode with increments commutes with them.
				late[e] = late[e] || keys[string(key)] && e.Merge.Kind != backend.MergeExpire
			}
		}
	}
	return late
}

// namedKeys yields the keys of the errand and of any block that it carries.
func (e *errand) namedKeys(yield func([]byte) bool) {
	for _, m := range append(slices.Clip(e.block), e) {
		for i := range m.Keys {
			if !yield(m.Key(i)) {
				return
			}
		}
	}
}

const askingRequest = "*1\r\n$6\r\nASKING\r\n"

// goAgain is redirectTo for an errand that may have used up some of its time to block.
func (e *errand) goAgain(to *backend.Shard, asking bool) {
	e.setAsking(false)
	e.shortenWait()
	e.redirectTo(to, asking)
}

// popSlice is the longest that a pop blocks where Redis will not withdraw it. Closing its
// connection could lose an element, so a stopping node has to be able to wait it out.
const popSlice = drainPatience - time.Second

// slice shortens a pop that blocks for too long. It goes again if it finds nothing.
func (e *errand) slice() {
	at, unit := e.Cmd.Timeout(e.Args)
	e.sliced = e.Write && e.Wait > popSlice && at > 0 && !e.round.session.backend.CanWithdraw()
	if !e.sliced {
		return
	}
	if e.waitsUntil.IsZero() {
		e.waitsUntil = e.round.Now.Add(e.Wait)
	}
	asking := e.asking
	e.setAsking(false)
	e.Wait, e.Args[at] = popSlice, strconv.AppendInt(nil, int64(popSlice/unit), 10)
	e.Encode()
	e.setAsking(asking)
}

// redirectTo enlists the errand again.
func (e *errand) redirectTo(to *backend.Shard, asking bool) {
	e.setAsking(asking)
	e.Shard, e.link = to, nil
	e.round.enlist(e)
}

func (e *errand) setAsking(asking bool) {
	switch {
	case asking && !e.asking:
		e.Wire, e.Replies = append([]byte(askingRequest), e.Wire...), max(e.Replies, 1)+1
		e.Merge.Kind = 0
	case !asking && e.asking:
		e.Wire, e.Replies = e.Wire[len(askingRequest):], e.Replies-1
	}
	e.asking = asking
}
