package backend

import (
	"bytes"
	"strconv"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// MergeKind says what a request may be merged with.
type MergeKind uint8

const (
	// MergeRead joins reads with the same bytes.
	MergeRead MergeKind = iota + 1
	// MergeAdd joins increments of one counter that have the same sign.
	MergeAdd
	// MergeExpire lets an EXPIRE ride with increments of its key. Its TTL must
	// be positive, so that it cannot delete the key between two of them.
	MergeExpire
	// MergeTransaction joins transactions of an increment and an optional EXPIRE.
	MergeTransaction
)

// Merge marks a request that may share a trip with others that are still unsent.
// Nothing waits for company: requests merge only when they meet in the queue.
type Merge struct {
	Kind MergeKind
	// DryRun only sets Request.Merged, and sends the request all the same.
	DryRun bool
	// OnlyFirst marks an EXPIRE with NX, which succeeds once.
	OnlyFirst bool
	// Hash is the same for any two requests that can merge.
	Hash uint64

	Key    []byte
	Field  []byte // nil unless the counter is in a hash
	Delta  int64  // at most MaxDelta either way
	Expire []byte // the EXPIRE request, if there is one
}

// MaxDelta keeps the sum of a slot's increments far from overflow.
const MaxDelta = 1 << 32

// maxScan bounds the search for a slot to join, which holds the link's lock.
const maxScan = 256

// A slot is one request on the wire and everyone who waits for its reply. It is
// copied from queue to queue, and so kept small.
type slot struct {
	first, last *Request
	delta       int64    // the sum of its members'
	expirer     *Request // the first member with an EXPIRE, if any
}

func slotFor(r *Request) slot {
	s := slot{first: r, last: r}
	if r.Merge.Kind != 0 {
		s.delta = r.Merge.Delta
		if r.Merge.Expire != nil {
			s.expirer = r
		}
	}
	return s
}

func (s *slot) kind() MergeKind { return s.first.Merge.Kind }

func (s *slot) expire() []byte {
	if s.expirer == nil {
		return nil
	}
	return s.expirer.Merge.Expire
}

func (s *slot) shared() bool { return s.first != s.last }

func (s *slot) add(r *Request) {
	if s.first == nil {
		s.first = r
	} else {
		s.last.next = r
	}
	s.last, r.next = r, nil
}

// An outgoing is the slots that will leave in one write.
type outgoing struct {
	slots []slot
	open  []opening // the slots that take members, in order
}

type opening struct {
	hash uint64
	slot int
}

// add queues one client's requests.
//
// Joining a slot moves a request forward, which is safe only while it passes none
// of the same client's. So the search for each starts where the one before it landed.
func (o *outgoing) add(requests []*Request) {
	from := len(o.open) - min(len(o.open), maxScan)
	for _, r := range requests {
		r.next, r.Merged = nil, false
		joined := -1
		if r.Merge.Kind != 0 {
			joined = o.join(r, from)
		}
		if joined < 0 || r.Merge.DryRun {
			o.slots = append(o.slots, slotFor(r))
		}
		if joined >= 0 {
			from = joined
			continue
		}
		from = len(o.open)
		if r.Merge.Kind != 0 && r.Merge.Kind != MergeExpire {
			o.open = append(o.open, opening{r.Merge.Hash, len(o.slots) - 1})
		}
	}
}

func (o *outgoing) join(r *Request, from int) int {
	for i := from; i < len(o.open); i++ {
		if o.open[i].hash != r.Merge.Hash {
			continue
		}
		s := &o.slots[o.open[i].slot]
		if !s.accepts(r) {
			continue
		}
		r.Merged = r.Merge.Kind != MergeExpire || s.expirer != nil
		if !r.Merged {
			s.expirer = r // The first EXPIRE joins, but is sent all the same.
		}
		if !r.Merge.DryRun {
			s.add(r)
			s.delta += r.Merge.Delta
		}
		return i
	}
	return -1
}

func (s *slot) accepts(r *Request) bool {
	have, m := &s.first.Merge, &r.Merge
	switch {
	case have.DryRun != m.DryRun:
		return false
	case m.Kind == MergeRead:
		return have.Kind == MergeRead && bytes.Equal(s.first.Wire, r.Wire)
	case m.Kind == MergeExpire:
		return have.Kind == MergeAdd && bytes.Equal(have.Key, m.Key) &&
			(s.expirer == nil || bytes.Equal(s.expire(), m.Expire))
	case m.Kind == MergeTransaction && !bytes.Equal(s.expire(), m.Expire):
		return false
	}
	// With mixed signs a step on the way could overflow although the sum does not.
	return have.Kind == m.Kind && (s.delta < 0) == (m.Delta < 0) && bytes.Equal(have.Key, m.Key) &&
		(have.Field == nil) == (m.Field == nil) && bytes.Equal(have.Field, m.Field)
}

// appendWire appends the slot's request.
func (s *slot) appendWire(dst []byte) []byte {
	m := &s.first.Merge
	if !s.shared() || m.Kind == MergeRead {
		return append(dst, s.first.Wire...)
	}
	if m.Kind == MergeTransaction {
		dst = append(dst, "*1\r\n$5\r\nMULTI\r\n"...)
	}
	if m.Field == nil {
		dst = resp.AppendBulk(append(dst, "*3\r\n$6\r\nINCRBY\r\n"...), m.Key)
	} else {
		dst = resp.AppendBulk(resp.AppendBulk(append(dst, "*4\r\n$7\r\nHINCRBY\r\n"...), m.Key), m.Field)
	}
	var digits [20]byte
	dst = append(resp.AppendBulk(dst, strconv.AppendInt(digits[:0], s.delta, 10)), s.expire()...)
	if m.Kind == MergeTransaction {
		dst = append(dst, "*1\r\n$4\r\nEXEC\r\n"...)
	}
	return dst
}

// replies is how many replies the slot's request draws.
func (s *slot) replies() int {
	if s.shared() && s.kind() == MergeAdd && s.expirer != nil {
		return 2
	}
	return max(s.first.Replies, 1)
}

// each visits the members. A finished request may be reused at once, hence the care.
func (s *slot) each(visit func(*Request)) {
	for r := s.first; r != nil; {
		next := r.next
		visit(r)
		r = next
	}
}

// share gives every member the reply that it would have had alone. The last keeps one that is given.
func (s *slot) share(reply resp.Raw, given bool) {
	if !s.shared() || s.kind() == MergeRead {
		s.each(func(r *Request) {
			if given && r == s.last {
				r.Reply = reply
			} else {
				r.Reply = resp.Copy(r.Reply, reply)
			}
			r.succeed()
		})
		return
	}
	head, sum, expiry := s.parts(reply)
	total, ok := sum.Int()
	if !ok && s.unmerge(reply, sum) {
		return
	}
	total -= s.delta
	s.each(func(r *Request) {
		r.Reply = append(r.Reply[:0], head...)
		switch {
		case r.Merge.Kind == MergeExpire:
		case ok:
			total += r.Merge.Delta
			r.Reply = resp.AppendInt(r.Reply, total)
		default:
			r.Reply = append(r.Reply, sum...)
		}
		if r.Merge.Expire != nil {
			r.Reply = append(r.Reply, expiry...)
			if r.Merge.OnlyFirst && expiry.Kind() == ':' {
				expiry = notSet
			}
		}
		r.succeed()
	})
}

var notSet = resp.Raw(":0\r\n")

// parts takes a merged reply apart. head is what precedes the sum.
func (s *slot) parts(reply resp.Raw) (head, sum, expiry resp.Raw) {
	rest := reply
	if s.kind() == MergeTransaction {
		for range s.first.Replies - 1 {
			_, rest = rest.Cut()
		}
		if rest.Kind() != '*' || rest.IsNull() {
			return reply, nil, nil
		}
		_, rest = rest.Body()
	}
	sum, expiry = rest.Cut()
	return reply[:len(reply)-len(rest)], sum, expiry
}

// unmerge hands the members back if the sum's error need not be theirs: some of
// them may fit below the maximum, and a user who may INCR need not have INCRBY.
func (s *slot) unmerge(reply, sum resp.Raw) bool {
	if !sum.IsErrorWith("ERR increment or decrement would overflow") && !sum.IsErrorWith("NOPERM") &&
		!bytes.Contains(reply, []byte("\r\n-EXECABORT")) {
		return false
	}
	s.each(func(r *Request) {
		r.Merge.Kind = 0
		r.Fail(NotSent, Unmerged, nil)
	})
	return true
}
