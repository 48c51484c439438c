package hotkey

import (
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A hit is decided when its batch is admitted, and has to be confirmed before the
// client hears of it. When that is done depends on its place among the calls that
// go to its shard:
//
//	                  only reads follow             a write follows
//	first             checked while the rest runs   checked before the rest is sent
//	behind others     checked when they are done    goes to Redis
//
// One that fails is read from Redis. The last kind could not be: it would run after
// the write. A key under Policy.Stale has no check, and so can be a hit there too.

// A due is a tracker that a batch needs a check from.
type due struct {
	tracker *tracker
	// late means that the check must follow the batch's calls to Redis:
	//
	//	reader: sends GET flag, and has a hit for GET data
	//	writer: sets data and then flag
	//	reader: gets the new flag, and must not get the old data
	late bool
}

// owe notes that a hit needs a check, if it does.
func (n *notes) owe(rd *read) {
	if rd.tracker == nil {
		return
	}
	i := slices.IndexFunc(n.dues, func(d due) bool { return d.tracker == rd.tracker })
	if i < 0 {
		i = len(n.dues)
		n.dues = append(n.dues, due{tracker: rd.tracker})
	}
	n.dues[i].late = n.dues[i].late || rd.behind
}

// askChecks asks for the checks that are late, or for those that are not.
func (n *notes) askChecks(late bool, waiting call.Work) {
	for _, d := range n.dues {
		if d.late == late {
			d.tracker.check(n, waiting)
		}
	}
}

// confirmEarly answers the hits that a write follows, or leaves them all to Redis.
func (s *Stage) confirmEarly(b *call.Batch, n *notes) {
	for _, d := range n.dues {
		d.tracker.check(n, n.checking)
	}
	n.checking.Wait()
	b.Now = time.Now()

	calls, t := b.Calls[:b.ReadsFrom], s.backend.Topology()
	failed := slices.ContainsFunc(calls, func(c *call.Call) bool {
		return n.calls[c.Index].early && !n.readsOf(c)[0].stands(b.Now, t)
	})
	for _, c := range calls {
		note := &n.calls[c.Index]
		switch {
		case !note.early:
		case failed:
			note.hit = false
			s.mergeable(c, n)
		default:
			c.Answer(n.readsOf(c)[0].reply)
		}
	}

	// The hits after the last write may now be behind calls to Redis.
	n.dues = n.dues[:0]
	for i := range n.reads {
		if rd := &n.reads[i]; rd.call >= b.ReadsFrom {
			rd.behind = true
			n.owe(rd)
		}
	}
}

// confirm repeats the batch from the first hit that does not stand.
func (s *Stage) confirm(b *call.Batch, n *notes) {
	n.askChecks(true, n.checking)
	n.checking.Wait()
	now, t := time.Now(), s.backend.Topology()
	for i := range n.reads {
		rd := &n.reads[i]
		if rd.reply == nil || rd.call < b.ReadsFrom || rd.tracker == nil && !rd.behind || rd.stands(now, t) {
			continue
		}
		// A shard that has timed out is not waited for a second time.
		if timeout := rd.timeout(); timeout != nil {
			n.failHits(b, rd.view.shard, timeout)
		} else {
			b.Repeat(b.Calls[rd.call])
		}
	}
}

// failHits gives an error to the calls that have a hit from the shard and could be repeated.
func (n *notes) failHits(b *call.Batch, sh *backend.Shard, reply resp.Raw) {
	for _, c := range b.Calls[b.ReadsFrom:] {
		if c.Shard == sh && (n.calls[c.Index].hit || len(n.readsOf(c)) > 0) {
			c.Answer(reply)
		}
	}
}

// stands reports whether a hit is right, once its check is back.
func (rd *read) stands(now time.Time, t *backend.Topology) bool {
	v := rd.view
	if v.ended.Load() || !v.expires.IsZero() && !now.Before(v.expires) {
		return false
	}
	if rd.tracker != nil && (rd.tracker.link.Failed() || !serves(t, v.shard, rd.key.bytes)) {
		return false
	}
	v.use()
	return true
}

func (rd *read) timeout() resp.Raw {
	if rd.tracker == nil || rd.tracker.timeout.Load() == nil {
		return nil
	}
	return *rd.tracker.timeout.Load()
}

// serves reports whether every write to a key still goes to the shard. While a
// move holds the key, other nodes may have switched to its new home already.
func serves(t *backend.Topology, sh *backend.Shard, key []byte) bool {
	if p := t.Placement; p != nil && p.Revision > 0 {
		return !p.Holds(key) && t.Named(p.Layout.Owner(key)) == sh
	}
	if len(t.Shards) == 1 {
		return t.Shards[0] == sh
	}
	return t.Owner(t.Slot(key)) == sh
}
