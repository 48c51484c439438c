package tenant

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
)

// notes is what a batch has been charged.
type notes struct{ charges []charge }

// A charge is what one command or transaction costs one tenant.
type charge struct {
	bucket *bucket
	cost   int
	last   int // the index of its last call
}

// charge takes what the batch costs from the buckets, refuses what they cannot
// pay for in time, and returns how long the batch must wait.
func (s *Stage) charge(b *call.Batch, n *notes, buckets map[string]*bucket) (wait time.Duration) {
	refused := false
	for whole := range b.Wholes() {
		from := len(n.charges)
		n.charges = s.appendCharges(n.charges, whole, buckets)
		due, short := s.pay(n.charges[from:], b.Now)
		wait = max(wait, due)
		if short == nil {
			continue
		}
		refused = true
		n.charges = n.charges[:from]
		call.Refuse(whole, short.refusal)
	}
	if refused {
		// A refusal waits too: at once, it would let a flood take the proxy's CPU instead
		// of Redis's. The time varies, or all of a flood's clients would return in one wave.
		wait = max(wait, s.wait-rand.N(s.wait/2+1))
	}
	return wait
}

// appendCharges adds one charge for each capped tenant whose keys are named.
func (s *Stage) appendCharges(charges []charge, whole []*call.Call, buckets map[string]*bucket) []charge {
	from, last := len(charges), whole[len(whole)-1]
	if last.Fate() != call.Pass {
		return charges
	}
	for _, c := range whole {
		// A refused WATCH would let the transaction pipelined behind it run unguarded.
		if !c.NamesKeys() || c.Cmd.Name == "watch" {
			continue
		}
		for _, at := range c.Keys {
			tenant, _ := s.key.Split(c.Args[at])
			b := buckets[string(tenant)]
			if b == nil {
				continue
			}
			if i := slices.IndexFunc(charges[from:], func(ch charge) bool { return ch.bucket == b }); i >= 0 {
				charges[from+i].cost++
			} else {
				charges = append(charges, charge{b, 1, last.Index})
			}
		}
	}
	return charges
}

// pay takes all the charges or none. It returns how long to wait, and the bucket that refused, if any.
func (s *Stage) pay(charges []charge, now time.Time) (wait time.Duration, short *bucket) {
	for i, ch := range charges {
		due, ok := ch.bucket.take(now, ch.cost, s.wait)
		if !ok {
			for _, paid := range charges[:i] {
				paid.bucket.refund(paid.cost)
			}
			s.refused.Add(uint64(ch.cost))
			return 0, ch.bucket
		}
		wait = max(wait, due)
		if due > 0 {
			s.delayed.Add(uint64(ch.cost))
		}
	}
	return wait, nil
}

// neverRan reports whether a call got no reply from Redis or from a cache.
func neverRan(c *call.Call) bool {
	return c.Outcome == backend.NotSent && (c.Fate() == call.Pass || c.Reply.IsError())
}
