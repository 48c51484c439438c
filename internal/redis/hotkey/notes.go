package hotkey

import (
	"slices"
	"sync"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// notes is what the stage remembers of a batch. Admit writes it; Done and Settle read it.
type notes struct {
	table *table
	calls []note

	stripes []uint16 // the stripes that each write holds, one call after another
	reads   []read   // likewise for hot keys that are read
	holds   []hold
	// passed has, for each shard, the latest call so far that goes to Redis.
	passed []*call.Call
	waits  int
	// committed means that others may be waiting for this batch, so it must not wait.
	committed bool

	// asker is the increment that is to renew its user's permit, if any.
	asker *call.Call
	// splicing is the bytes that are to be copied from the cache into replies to MGET.
	splicing int

	dues     []due
	checking *sync.WaitGroup // counts the checks that Admit or Settle itself waits for
	// early means that some call's note has early set.
	early bool

	args    [][]byte
	spliced []byte
}

// A note is about one call.
type note struct {
	stripes, reads span
	holds          int // the first that its end releases, from 1; 0 for none
	sweeping       bool

	key *key // if it is a hot one that the call reads or adds to
	hit bool // the cache answered, or in observe mode could have
	// early marks a hit that a write follows. It has no reply until it is confirmed.
	early bool

	// For an increment that may prove its counter.
	proving  bool
	rewrites uint64
}

type span struct{ from, to int32 }

// A read is a call's dealings with the cache for one key.
type read struct {
	key  *key
	view *view
	call int // its index in the batch
	at   int // its position in the arguments of an MGET of several keys; otherwise 0
	// Either fill is to receive the reply, or the cache had this one.
	fill  *entry
	reply resp.Raw
	// tracker must check the hit. It is nil for a fill, and for a key that may be stale.
	tracker *tracker
	// behind means that the hit stands only if the view outlasts calls that go to Redis.
	behind bool
}

// A hold keeps writes to a key waiting until a call is done.
type hold struct {
	key  *key
	next int
}

func (n *notes) reset(calls int) {
	clear(n.reads)
	clear(n.holds)
	clear(n.args)
	clear(n.dues)
	*n = notes{
		calls: n.calls[:0], stripes: n.stripes[:0], reads: n.reads[:0], holds: n.holds[:0], passed: n.passed[:0],
		args: n.args[:0], spliced: n.spliced[:0], dues: n.dues[:0], checking: n.checking,
	}
	if n.checking == nil {
		n.checking = new(sync.WaitGroup)
	}
	if cap(n.spliced) > 64<<10 {
		n.spliced = nil
	}
	n.calls = slices.Grow(n.calls, calls)[:calls]
	clear(n.calls)
}

func (n *notes) readsOf(c *call.Call) []read {
	s := n.calls[c.Index].reads
	return n.reads[s.from:s.to]
}

// ahead returns the latest call before this point that goes to the shard, or nil.
func (n *notes) ahead(sh *backend.Shard) *call.Call {
	for _, c := range n.passed {
		if c.Shard == sh {
			return c
		}
	}
	return nil
}

func (n *notes) pass(c *call.Call) {
	for i := range n.passed {
		if n.passed[i].Shard == c.Shard {
			n.passed[i] = c
			return
		}
	}
	n.passed = append(n.passed, c)
}

// hold has the end of c release one hold on k.
func (n *notes) hold(k *key, c *call.Call) {
	n.holds = append(n.holds, hold{k, n.calls[c.Index].holds})
	n.calls[c.Index].holds, n.committed = len(n.holds), true
}
