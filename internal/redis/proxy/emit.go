package proxy

import (
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// flushAt is the size at which replies go to the client without waiting for the rest.
const flushAt = 128 << 10

var errReplyLimit = errors.New("one pipeline of its commands drew more than 1 GiB of replies")

// emit writes the round's replies, and the pushes that came between them.
func (r *round) emit() {
	s := r.session
	steps := r.steps
	for _, j := range r.jobs[:len(r.Calls)] {
		switch {
		case j.shed && (j.Index < r.ReadsFrom || j.step == 0):
			s.disconnect(errReplyLimit)
			s.ending = true
			return
		case j.shed:
			r.Repeat(&j.Call)
		case j.Cause == backend.Refused:
			s.ending = true // Redis no longer knows this user, and would have closed the connection.
		}
	}
	repeats := s.repeats
	s.repeats = 0
	if c := r.Repeated(); c != nil && r.jobs[c.Index].step < len(steps) {
		at := r.jobs[c.Index].step
		s.repeats = 1
		if at == 0 {
			s.repeats += repeats
		}
		r.cut(at)
		steps = r.steps
	}
	for i := range steps {
		if s.outbox != nil {
			s.outbox.deliver(r, i-1)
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
	if len(b) > flushAt {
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
	jobs := r.jobs[st.first : st.last+1]
	if r.muted && jobs[0].confirmed() {
		r.muted = false
		defer func() { r.muted = true }()
	}
	switch st.join {
	case joinOne:
		r.write(jobs[0].Reply)
		return
	case joinBlock, joinExec:
		r.emitBlock(jobs[len(jobs)-1], st.join == joinBlock)
		return
	}
	for _, j := range jobs {
		if j.Reply.IsError() != (st.join == joinEither) {
			r.write(j.Reply)
			return
		}
	}
	switch st.join {
	case joinSum:
		var sum int64
		for _, j := range jobs {
			n, _ := j.Reply.Int()
			sum += n
		}
		r.writeHeader(':', sum)
	case joinLeast:
		least := jobs[0].Reply
		for _, j := range jobs[1:] {
			least = worseWait(least, j.Reply)
		}
		r.write(least)
	case joinConcat:
		r.writeHeader('*', r.open(jobs))
		for _, j := range jobs {
			r.write(j.values)
		}
	case joinValues:
		n := r.open(jobs)
		r.writeHeader('*', n)
		for _, at := range r.order[st.order:][:n] {
			r.write(r.jobs[at].nextValue())
		}
	case joinAll:
		r.emitAll(jobs)
	case joinLeft:
		r.emitLeft(jobs)
	case joinScan:
		r.emitScan(jobs[0].Reply, st.scanned)
	case joinFound:
		found := slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool { return j.Reply.IsNull() })
		if len(found) > 0 {
			jobs = found[rand.IntN(len(found)):]
		}
		r.write(jobs[0].Reply)
	default:
		r.write(jobs[0].Reply)
	}
}

// confirmed reports whether the reply is the confirmations of a subscription. Those are
// pushes, which CLIENT REPLY does not switch off.
func (j *job) confirmed() bool {
	return j.Subscription.Command != "" && (j.Reply.Kind() == '>' || j.Reply.Kind() == '*')
}

// open readies the jobs' arrays for nextValue, and returns how many values they hold.
func (r *round) open(jobs []*job) (total int64) {
	for _, j := range jobs {
		var n int
		n, j.values = j.Reply.Body()
		total += int64(n)
	}
	return total
}

func (j *job) nextValue() (v resp.Raw) {
	v, j.values = j.values.Cut()
	return v
}

func (r *round) emitAll(jobs []*job) {
	each := r.open(jobs) / int64(len(jobs))
	r.writeHeader('*', each)
	for range each {
		all := int64(1)
		for _, j := range jobs {
			n, _ := j.nextValue().Int()
			all &= n
		}
		r.writeHeader(':', all)
	}
}

// emitLeft counts the confirmations of several nodes down to zero together, since
// that is how a client knows the last.
func (r *round) emitLeft(jobs []*job) {
	var left []resp.Raw
	for _, j := range jobs {
		for rest := j.Reply; len(rest) > 0; {
			var confirmation resp.Raw
			confirmation, rest = rest.Cut()
			if !confirmation.At(1).IsNull() {
				left = append(left, confirmation)
			}
		}
	}
	if left == nil {
		r.write(jobs[0].Reply)
	}
	for i, confirmation := range left {
		r.write(confirmation[:len(confirmation)-len(confirmation.At(2))])
		r.writeHeader(':', int64(len(left)-1-i))
	}
}
