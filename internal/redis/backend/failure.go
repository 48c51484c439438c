package backend

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A failure is requests that end without Redis's reply.
type failure struct {
	slots   []slot
	outcome Outcome
	why     Cause
	reply   resp.Raw
}

func (f failure) tell() {
	for i := range f.slots {
		f.slots[i].each(func(r *Request) { r.Fail(f.outcome, f.why, f.reply) })
	}
}

func (l *Link) fail(slots []slot, o Outcome) {
	why, reply := l.explain(o)
	failure{slots, o, why, reply}.tell()
}

// explain words the link's failure for a client.
func (l *Link) explain(o Outcome) (Cause, resp.Raw) {
	why, what := Broken, "lost its connection"
	cause := context.Cause(l.ctx)
	var refusal *RefusalError
	var dial *net.OpError
	switch {
	case errors.As(cause, &refusal) && isFull(refusal.Reply):
		why, what = Declined, "has reached its maxclients"
	case refusal != nil && refusal.passing():
		return Declined, refusal.Reply
	case refusal != nil:
		return Refused, refusal.Reply
	case errors.Is(cause, errTimeout):
		why, what = TimedOut, fmt.Sprintf("timed out after %v", l.shard.backend.replyTimeout())
	case errors.Is(cause, errDeserted) && o == Unknown:
		why, what = Abandoned, "was not waited for"
	case errors.Is(cause, errDeserted):
		why = Displaced
	case errors.Is(cause, errDeadHost), errors.Is(cause, syscall.ETIMEDOUT), errors.Is(cause, syscall.EHOSTUNREACH):
		why, what = Unreachable, fmt.Sprintf("is unreachable (%v)", errDeadHost)
	case errors.As(cause, &dial) && dial.Op == "dial", errors.Is(cause, errHandshake), errors.Is(cause, errNoPrimary):
		why, what = Unreachable, fmt.Sprintf("is unreachable (%v)", cause)
	}
	return why, l.shard.errorReply(what, o)
}

func (s *Shard) errorReply(what string, o Outcome) resp.Raw {
	effect := "was not run"
	if o == Unknown {
		effect = "may or may not have run"
	}
	return resp.Errorf("ERR heatsink: shard %s %s; the command %s", s.name, what, effect)
}
