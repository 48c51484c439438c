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

// How often a job is sent again.
const (
	// brokenTries is after a broken link, or a replica's refusal.
	brokenTries = 2
	// promptTries is how many redirects are followed at once, and however long they took.
	promptTries = 2
	// blockedTries is the most for a blocked command, which has no deadline to end its redirects.
	blockedTries = 100
)

// mayRetry reports whether the job has had no effect and might do better on
// another try. A write of unknown outcome is never sent again.
func (j *job) mayRetry() bool {
	b := j.round.session.backend
	// A client's own link has state that another would lack.
	repeatable := j.link == nil && (j.Outcome == backend.NotSent || j.Cmd.Is(command.Read))
	switch j.Cause {
	case backend.Unmerged, backend.Withdrawn, backend.Moved:
		return true
	case backend.Displaced:
		return repeatable
	case backend.Broken:
		return repeatable && j.tries < brokenTries
	case backend.Unreachable:
		return repeatable && j.tries == 0 && b.Topology() != j.round.topology
	case backend.Refused, backend.Declined, backend.TimedOut, backend.Abandoned:
		return false
	}
	if j.sliced && j.Reply.IsNull() {
		return true
	}
	if b.IsCluster() {
		return j.refusal(backend.IsRedirect) != nil
	}
	return j.link == nil && j.tries < brokenTries && j.refusal(backend.IsDemotion) != nil
}

// refusal returns the reply of the given kind with which Redis declined the job, or nil.
func (j *job) refusal(is func(resp.Raw) bool) resp.Raw {
	if j.block == nil {
		if j.Reply.IsError() && is(j.Reply) {
			return j.Reply
		}
		return nil
	}
	var found, frame resp.Raw
	for rest := j.Reply; len(rest) > 0; {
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

// reenlist sends the jobs that may be retried on their way again, or concludes them.
func (s *session) reenlist(ctx context.Context, r *round) {
	jobs := r.jobs[:len(r.Calls)]
	overtaken := r.overtaken(jobs)
	wasBlocked := slices.ContainsFunc(jobs, func(j *job) bool { return j.retry && j.Wait > 0 && j.tries == 0 })
	if r.giveUpAt.IsZero() || wasBlocked {
		r.giveUpAt = time.Now().Add(s.backend.Timeout())
	}
	late := time.Now().After(r.giveUpAt)

	// Jobs that go again take their turns together, so all get one answer to this.
	renewed := map[*backend.Shard]bool{}
	pause := false
	for _, j := range jobs {
		if !j.retry {
			continue
		}
		j.retry = false
		j.tries++
		inTurn := !overtaken[j] && (j.Wait == 0 || ctx.Err() == nil && j.tries < blockedTries)
		switch {
		case j.Cause == backend.Unmerged:
			r.sendSingly(j, overtaken[j])
		case j.sliced && j.Reply.IsNull():
			j.tries = 0
			if s.conn.ctx.Err() != nil {
				s.ending, r.muted = true, true // as in awaitBlocked
			}
			s.resend(j, ctx.Err() == nil)
		case j.Outcome == backend.Replied && s.backend.IsCluster():
			inTime := !late || j.tries <= promptTries || j.Wait > 0
			pause = s.followRedirect(j, inTurn && inTime, overtaken[j]) || pause
		case j.Outcome == backend.Replied:
			if _, known := renewed[j.Shard]; !known {
				renewed[j.Shard] = j.Shard.RenewedSince(r.Now)
			}
			s.resend(j, inTurn && renewed[j.Shard])
		default:
			s.resend(j, inTurn)
		}
	}
	if pause {
		time.Sleep(fluxPause)
	}
}

// resend enlists the job for its owner if it may go again, and otherwise concludes it.
func (s *session) resend(j *job, may bool) {
	if !may {
		j.conclude()
		return
	}
	j.goAgain(s.owner(j), false)
}

// sendSingly enlists an increment whose sum Redis has refused, and has the reads after it run again.
func (r *round) sendSingly(j *job, overtaken bool) {
	if overtaken {
		j.abort(resp.Errorf("ERR heatsink: shard %s refused a combined increment, and has run later commands; "+
			"the command was not run", j.Shard.Name()))
		j.conclude()
		return
	}
	if r.ReadsFrom < len(r.Calls) {
		r.Repeat(r.Calls[r.ReadsFrom])
	}
	j.redirectTo(j.Shard, false)
}

// followRedirect is resend for a job that a Cluster node has declined. It reports
// whether the next try should wait a moment.
func (s *session) followRedirect(j *job, may, overtaken bool) (pause bool) {
	r, reply := j.round, j.refusal(backend.IsRedirect)
	to := j.Shard.Redirect(reply)
	switch {
	case j.block != nil && s.watch != nil:
		// The watch stayed behind, so the client must start over.
		j.abort(resp.Null(s.identity.Protocol, '*'))
	case may:
		j.goAgain(cmp.Or(to.To, s.owner(j)), to.Asking)
		return to.To == nil || j.tries > promptTries
	case !reply.IsErrorWith("CLUSTERDOWN"):
		// The client must not learn the nodes' addresses, and go around us.
		j.abort(resp.Errorf("TRYAGAIN the key's slot is moving; the command was not run"))
		if overtaken && r.steps[j.step].first >= r.ReadsFrom && r.Repeats == 0 {
			r.Repeat(&j.Call) // See keepsSlotOrder.
		}
	}
	j.conclude()
	return false
}

// owner returns the job's shard by the latest topology.
func (s *session) owner(j *job) *backend.Shard {
	t := s.backend.Topology()
	switch {
	case j.Slot >= 0:
		return t.Owner(j.Slot)
	case s.sharded(t) && (slices.Contains(t.Shards, j.Shard) || j.round.steps[j.step].join != joinOne):
		return j.Shard
	}
	return t.Any()
}

// overtaken finds the jobs that another try would put after a command that the client sent later.
func (r *round) overtaken(jobs []*job) map[*job]bool {
	// What has run on a shard after the job in hand. Final commands cannot be repeated.
	type later struct{ any, write, final bool }
	shards, keys, late := map[*backend.Shard]later{}, map[string]bool{}, map[*job]bool{}
	for _, j := range slices.Backward(jobs) {
		if j.InTx && j.block == nil {
			continue
		}
		on := shards[j.Shard]
		switch {
		case !j.retry && j.Outcome != backend.NotSent:
			shards[j.Shard] = later{true, on.write || j.Write, on.final || j.Index < r.ReadsFrom}
			for key := range j.namedKeys {
				keys[string(key)] = true
			}
		case !j.retry:
		case j.Cause == backend.Unmerged:
			late[j] = on.final
		case j.Outcome == backend.Replied && !r.session.backend.IsCluster():
			late[j] = on.any // A replica has answered the reads.
		default:
			// After a redirect, commands on other keys are on another shard.
			late[j] = on.write && (j.Cause == backend.Broken || j.Cause == backend.Unreachable)
			for key := range j.namedKeys {
				// An EXPIRE that rode with increments commutes with them.
				late[j] = late[j] || keys[string(key)] && j.Merge.Kind != backend.MergeExpire
			}
		}
	}
	return late
}

// namedKeys yields the keys of the job and of any block that it carries.
func (j *job) namedKeys(yield func([]byte) bool) {
	for _, m := range append(slices.Clip(j.block), j) {
		for i := range m.Keys {
			if !yield(m.Key(i)) {
				return
			}
		}
	}
}

const askingRequest = "*1\r\n$6\r\nASKING\r\n"

// goAgain is redirectTo for a job that may have used up some of its time to block.
func (j *job) goAgain(to *backend.Shard, asking bool) {
	j.setAsking(false)
	j.shortenWait()
	j.redirectTo(to, asking)
}

// popSlice is the longest that a pop blocks where Redis will not withdraw it. Closing its
// connection could lose an element, so a stopping node has to be able to wait it out.
const popSlice = drainPatience - time.Second

// slice shortens a pop that blocks for too long. It goes again if it finds nothing.
func (j *job) slice() {
	at, unit := j.Cmd.Timeout(j.Args)
	j.sliced = j.Write && j.Wait > popSlice && at > 0 && !j.round.session.backend.CanWithdraw()
	if !j.sliced {
		return
	}
	if j.waitsUntil.IsZero() {
		j.waitsUntil = j.round.Now.Add(j.Wait)
	}
	asking := j.asking
	j.setAsking(false)
	j.Wait, j.Args[at] = popSlice, strconv.AppendInt(nil, int64(popSlice/unit), 10)
	j.Encode()
	j.setAsking(asking)
}

// redirectTo enlists the job again.
func (j *job) redirectTo(to *backend.Shard, asking bool) {
	j.setAsking(asking)
	j.Shard, j.link = to, nil
	j.round.enlist(j)
}

func (j *job) setAsking(asking bool) {
	switch {
	case asking && !j.asking:
		j.Wire, j.Replies = append([]byte(askingRequest), j.Wire...), max(j.Replies, 1)+1
		j.Merge.Kind = 0
	case !asking && j.asking:
		j.Wire, j.Replies = j.Wire[len(askingRequest):], j.Replies-1
	}
	j.asking = asking
}
