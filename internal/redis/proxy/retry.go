package proxy

import (
	"context"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// How often a job is sent again: after a broken link, and at most for a blocked
// command, which has no deadline to end its redirects.
const (
	brokenTries  = 2
	blockedTries = 100
)

// mayRetry reports whether the job has had no effect and might do better on
// another try. A write of unknown outcome is never sent again.
func (j *job) mayRetry() bool {
	switch j.Cause {
	case backend.Unmerged, backend.Withdrawn, backend.Moved:
		return true
	case backend.Broken:
		// A client's own link has state that another would lack.
		return j.link == nil && j.tries < brokenTries && (j.Outcome == backend.NotSent || j.Cmd.Is(command.Read))
	case backend.Unreachable:
		s := j.round.session
		return j.link == nil && j.tries == 0 && s.backend.Topology() != j.round.topology
	case backend.Refused, backend.Declined, backend.TimedOut:
		return false
	}
	return j.round.session.backend.IsCluster() && j.redirect() != nil
}

// redirect returns the reply with which a Cluster node declined the job, or nil.
func (j *job) redirect() resp.Raw {
	if j.block == nil {
		if backend.IsRedirect(j.Reply) {
			return j.Reply
		}
		return nil
	}
	var found, frame resp.Raw
	for rest := j.Reply; len(rest) > 0; {
		if frame, rest = rest.Cut(); found == nil && backend.IsRedirect(frame) {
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
	if r.giveUpAt.IsZero() || slices.ContainsFunc(jobs, func(j *job) bool { return j.retry && j.Wait > 0 && j.tries == 0 }) {
		r.giveUpAt = time.Now().Add(s.backend.Timeout())
	}
	late := time.Now().After(r.giveUpAt)

	pause := false
	for _, j := range jobs {
		if !j.retry {
			continue
		}
		j.retry = false
		j.tries++
		var to backend.Redirect
		declined := j.Outcome == backend.Replied
		if declined {
			to = j.Shard.Redirect(j.redirect())
			pause = pause || to.To == nil || j.tries > 2
		}
		switch {
		case declined && j.block != nil && s.watch != nil:
			// The watch stayed behind, so the client must start over.
			j.abort(resp.Null(s.identity.Protocol, '*'))
		case j.Cause == backend.Unmerged:
			j.redirectTo(j.Shard, false)
			continue
		case !overtaken[j] && (!late || j.Wait > 0 && j.tries < blockedTries) && (j.Wait == 0 || ctx.Err() == nil):
			if to.To == nil {
				to.To = s.owner(j)
			}
			j.redirectTo(to.To, to.Asking)
			continue
		case declined && !j.redirect().IsErrorWith("CLUSTERDOWN"):
			// The client must not learn the nodes' addresses, and go around us.
			j.abort(resp.Errorf("TRYAGAIN the key's slot is moving; the command was not run"))
			if overtaken[j] && r.steps[j.step].first >= r.ReadsFrom && r.Repeats == 0 {
				r.Repeat(&j.Call) // See keepsSlotOrder.
			}
		}
		j.conclude()
	}
	if pause {
		time.Sleep(fluxPause)
	}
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

// overtaken finds the jobs that another try would put after a command that the
// client sent later. After a broken link that is any write. After a redirect it
// is a command on the same key: the others are now on another shard.
func (r *round) overtaken(jobs []*job) map[*job]bool {
	late := map[*job]bool{}
	keys, shards := map[string]bool{}, map[*backend.Shard]bool{}
	for _, j := range slices.Backward(jobs) {
		if j.InTx && j.block == nil {
			continue
		}
		ran := !j.retry && j.Outcome != backend.NotSent
		late[j] = j.retry && j.Cause == backend.Broken && shards[j.Shard]
		shards[j.Shard] = shards[j.Shard] || ran && j.Write
		for _, m := range append(slices.Clip(j.block), j) {
			for i := range m.Keys {
				// An EXPIRE that rode with increments commutes with them.
				late[j] = late[j] || j.retry && keys[string(m.Key(i))] && j.Merge.Kind != backend.MergeExpire
			}
		}
		for _, m := range append(slices.Clip(j.block), j) {
			for i := 0; ran && i < len(m.Keys); i++ {
				keys[string(m.Key(i))] = true
			}
		}
	}
	return late
}

const askingRequest = "*1\r\n$6\r\nASKING\r\n"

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
