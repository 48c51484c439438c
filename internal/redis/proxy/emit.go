package proxy

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// flushAt is the size at which replies go to the client without waiting for the rest.
const flushAt = 128 << 10

// worthCopying is the size up to which a lone reply is gathered with what may follow it.
const worthCopying = 4 << 10

var errReplyLimit = errors.New("one pipeline of its commands drew more than 1 GiB of replies")

// emit writes the round's replies, and the pushes that came between them.
func (r *round) emit() {
	s := r.session
	steps := r.steps
	for _, e := range r.errands[:len(r.Calls)] {
		switch {
		case e.shed && (e.Index < r.ReadsFrom || e.step == 0):
			s.disconnect(errReplyLimit)
			s.ending = true
			return
		case e.shed:
			r.Repeat(&e.Call)
		case e.Cause == backend.Refused:
			s.ending = true // Redis no longer knows this user, and would have closed the connection.
		}
	}
	repeats := s.repeats
	s.repeats = 0
	if c := r.Repeated(); c != nil && r.errands[c.Index].step < len(steps) {
		at := r.errands[c.Index].step
		s.repeats = 1
		if at == 0 {
			s.repeats += repeats
		}
		r.cut(at)
		steps = r.steps
	}
	if len(steps) > 0 {
		answered := r.errands[:steps[len(steps)-1].last+1]
		s.server.meter.record(answered, time.Since(r.began))
		for _, e := range answered {
			s.server.large.learn(e)
		}
	}
	for i := range steps {
		if s.outbox != nil {
			r.send(s.outbox.due(i - 1))
		}
		r.emitStep(&steps[i])
	}
}

// cut leaves the steps from i on in the input, for the next round.
func (r *round) cut(i int) {
	if i < len(r.steps) {
		r.commands -= len(r.steps) - i
		r.used, r.steps = r.steps[i].start, r.steps[:i]
	}
}

// write adds to the client's replies, unless it has switched them off.
func (r *round) write(reply []byte) {
	if !r.muted {
		r.send(reply)
	}
}

func (r *round) send(b []byte) {
	if len(r.out)+len(b) > flushAt {
		r.writeOut()
	}
	if len(b) > flushAt || len(b) > worthCopying && len(r.Calls) == 1 && len(r.out) == 0 {
		r.session.write(b)
	} else {
		r.out = append(r.out, b...)
	}
}

func (r *round) writeOut() {
	r.session.write(r.out)
	r.out = r.out[:0]
}

// flush ends the round's output.
func (r *round) flush() {
	if o := r.session.outbox; o != nil {
		o.deliverAll(r)
	}
	r.writeOut()
}

func (s *session) write(b []byte) {
	if len(b) == 0 {
		return
	}
	if _, err := s.stream.Write(b); err != nil {
		s.ending = true
	}
}

func (r *round) writeHeader(kind byte, n int64) {
	if !r.muted {
		r.out = resp.AppendHeader(r.out, kind, n)
	}
}

func (r *round) emitStep(st *step) {
	errands := r.errands[st.first : st.last+1]
	if r.muted && errands[0].confirmed() {
		r.muted = false
		defer func() { r.muted = true }()
	}
	switch st.join {
	case joinOne:
		r.write(errands[0].Reply)
		return
	case joinBlock, joinExec:
		r.emitBlock(errands[len(errands)-1], st.join == joinBlock)
		return
	}
	for _, e := range errands {
		if e.Reply.IsError() != (st.join == joinEither) {
			r.write(e.Reply)
			return
		}
	}
	switch st.join {
	case joinSum:
		var sum int64
		for _, e := range errands {
			n, _ := e.Reply.Int()
			sum += n
		}
		r.writeHeader(':', sum)
	case joinLeast:
		least := errands[0].Reply
		for _, e := range errands[1:] {
			least = worseWait(least, e.Reply)
		}
		r.write(least)
	case joinConcat:
		r.writeHeader('*', r.open(errands))
		for _, e := range errands {
			r.write(e.values)
		}
	case joinValues:
		n := r.open(errands)
		r.writeHeader('*', n)
		for _, at := range r.order[st.order:][:n] {
			r.write(r.errands[at].nextValue())
		}
	case joinAll:
		r.emitAll(errands)
	case joinLeft:
		r.emitLeft(errands)
	case joinScan:
		r.emitScan(errands[0].Reply, st.scanned)
	case joinFound:
		found := slices.DeleteFunc(slices.Clone(errands), func(e *errand) bool { return e.Reply.IsNull() })
		if len(found) > 0 {
			errands = found[rand.IntN(len(found)):]
		}
		r.write(errands[0].Reply)
	default:
		r.write(errands[0].Reply)
	}
}

// confirmed reports whether the reply is the confirmations of a subscription. Those are
// pushes, which CLIENT REPLY does not switch off.
func (e *errand) confirmed() bool {
	return e.Subscription.Command != "" && (e.Reply.Kind() == '>' || e.Reply.Kind() == '*')
}

// open readies the errands' arrays for nextValue, and returns how many values they hold.
func (r *round) open(errands []*errand) (total int64) {
	for _, e := range errands {
		var n int
		n, e.values = e.Reply.Body()
		total += int64(n)
	}
	return total
}

func (e *errand) nextValue() (v resp.Raw) {
	v, e.values = e.values.Cut()
	return v
}

func (r *round) emitAll(errands []*errand) {
	each := r.open(errands) / int64(len(errands))
	r.writeHeader('*', each)
	for range each {
		all := int64(1)
		for _, e := range errands {
			n, _ := e.nextValue().Int()
			all &= n
		}
		r.writeHeader(':', all)
	}
}

// emitLeft counts the confirmations of several nodes down to zero together, since
// that is how a client knows the last.
func (r *round) emitLeft(errands []*errand) {
	var left []resp.Raw
	for _, e := range errands {
		for rest := e.Reply; len(rest) > 0; {
			var confirmation resp.Raw
			confirmation, rest = rest.Cut()
			if !confirmation.At(1).IsNull() {
				left = append(left, confirmation)
			}
		}
	}
	if left == nil {
		r.write(errands[0].Reply)
	}
	for i, confirmation := range left {
		r.write(confirmation[:len(confirmation)-len(confirmation.At(2))])
		r.writeHeader(':', int64(len(left)-1-i))
	}
}
