package hotkey

import (
	"context"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A proof is a recent reply to an increment that was sent alone. Increments are
// combined only while they have one, because it shows two things that a sum
// cannot: that this user may run this very command, and that the counter is far
// from overflow, where some increments would succeed and others not.
type proof struct {
	at       time.Time
	renewing bool // one is on its way alone, so that there is no gap
}

type proofKey struct {
	identity backend.Identity
	cmd      *command.Info
	field    string
	inTx     bool
}

const (
	maxProofs   = 4096 // for one key
	maxField    = 256  // the longest field that is combined
	safeCounter = 1 << 62
)

// admitWrite marks an increment or EXPIRE that may be combined. It needs k.mu.
func (k *key) admitWrite(c *call.Call, n *notes) {
	note := &n.calls[c.Index]
	m, ok := mergeOf(c)
	if !ok {
		k.rewrites++
		clear(k.proofs)
		return
	}
	if m.Kind == 0 || k.care == retired {
		return
	}
	note.key = k
	if m.Kind == backend.MergeAdd {
		permitted := k.permitted(c, n)
		if !k.proven(c, m.Field, n.table.MaxStale) {
			note.proving, note.rewrites = true, k.rewrites
			return
		}
		if !permitted {
			return
		}
	}
	m.Hash, m.Key, m.DryRun = k.hash, c.Args[1], n.table.Observe
	c.Merge = m
}

// proven is false if c must go alone, to make a proof or to renew one. It needs k.mu.
func (k *key) proven(c *call.Call, field []byte, maxAge time.Duration) bool {
	p, ok := k.proofs[proofKey{c.Batch.Identity, c.Cmd, string(field), c.InTx}]
	switch age := c.Batch.Now.Sub(p.at); {
	case !ok || age >= maxAge:
		return false
	case age >= maxAge/2 && !p.renewing:
		k.proofs[proofKey{c.Batch.Identity, c.Cmd, string(field), c.InTx}] = proof{at: p.at, renewing: true}
		return false
	}
	return true
}

// A permit is Redis's latest word on whether a user may run the INCRBY that a sum
// becomes. Finding out from the sum would be too late: its parts would run after
// the commands that followed them.
type permit struct {
	askedAt time.Time
	granted bool
}

// permitted reports whether c's user may send a sum. If that is due to be asked
// again, it leaves c to do so. It needs k.mu.
func (k *key) permitted(c *call.Call, n *notes) bool {
	if c.Cmd.Name == "incrby" || c.Cmd.Name == "hincrby" || n.table.Observe {
		return true
	}
	p := k.permits[c.Batch.Identity]
	if c.Batch.Now.Sub(p.askedAt) >= n.table.MaxStale && n.asker == nil {
		if k.permits == nil || len(k.permits) == maxProofs {
			k.permits = map[backend.Identity]permit{}
		}
		n.asker = c
		k.permits[c.Batch.Identity] = permit{askedAt: c.Batch.Now, granted: p.granted}
	}
	return p.granted
}

// renewPermit asks on behalf of c, which is done.
func (k *key) renewPermit(c *call.Call) {
	var p permit // Without an answer, the next increment asks.
	if c.Outcome == backend.Replied {
		// Should it run after all, its step is no number.
		_, verdict := c.Shard.Rehearse(context.Background(), c.Batch.Identity, resp.Command("INCRBY", k.name, "none"))
		p.granted = !verdict.IsError() || verdict.IsErrorWith("ERR value is not an integer")
		if p.granted || verdict.IsErrorWith("NOPERM") || verdict.IsErrorWith("ERR unknown command") {
			p.askedAt = c.Batch.Now
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.permits[c.Batch.Identity] = p
}

// mergeOf says how a write can be combined; Kind is 0 if it cannot. ok is false
// if the write might move a counter by any amount.
func mergeOf(c *call.Call) (m backend.Merge, ok bool) {
	if !c.Cmd.Accepts(len(c.Args)) {
		return m, true
	}
	switch c.Cmd.Name {
	case "incr":
		m.Delta, ok = 1, true
	case "decr":
		m.Delta, ok = -1, true
	case "incrby":
		m.Delta, ok = resp.ParseInt(c.Args[2])
	case "decrby":
		m.Delta, ok = resp.ParseInt(c.Args[2])
		m.Delta = -m.Delta
	case "hincrby":
		m.Field = c.Args[2]
		m.Delta, ok = resp.ParseInt(c.Args[3])
	case "expire", "pexpire":
		return expiryOf(c), true
	}
	ok = ok && m.Delta >= -backend.MaxDelta && m.Delta <= backend.MaxDelta
	if len(m.Field) <= maxField {
		m.Kind = backend.MergeAdd
	}
	return m, ok
}

// expiryOf accepts an EXPIRE that does the same whether it runs once or many
// times over. GT and LT depend on how much time lies between two of them.
func expiryOf(c *call.Call) backend.Merge {
	ttl, _ := resp.ParseInt(c.Args[2])
	nx := len(c.Args) == 4 && resp.Is(c.Args[3], "nx")
	if ttl <= 0 || len(c.Args) > 3 && !nx {
		return backend.Merge{}
	}
	return backend.Merge{Kind: backend.MergeExpire, Expire: c.Wire, OnlyFirst: nx}
}

// prove takes the reply to an increment that was sent alone.
func (k *key) prove(c *call.Call, rewrites uint64) {
	m, _ := mergeOf(c)
	total, ok := c.Reply.Int()
	// For a user who may not use MULTI, the commands behind it run one by one.
	ok = ok && (!c.InTx || !c.Batch.Calls[c.Index-1].Reply.IsError())
	id := proofKey{c.Batch.Identity, c.Cmd, string(m.Field), c.InTx}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !ok || total > safeCounter || total < -safeCounter || rewrites != k.rewrites {
		delete(k.proofs, id)
		return
	}
	if k.proofs == nil || len(k.proofs) == maxProofs {
		k.proofs = map[proofKey]proof{}
	}
	k.proofs[id] = proof{at: c.Batch.Now}
}
