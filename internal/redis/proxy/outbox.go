package proxy

import (
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// maxOutbox is Redis's limit on a subscriber's unread messages.
const maxOutbox = 32 << 20

var errOutboxLimit = errors.New("it left more than 32 MiB of messages unread")

// An outbox holds what Redis has pushed to a client. Between rounds its goroutine
// delivers that. During a round each push is put after the reply that preceded
// it on its link, because an invalidation that overtook its read would leave the
// client's cache stale for good.
type outbox struct {
	session *session
	wake    chan struct{}
	closing chan struct{}
	ended   chan struct{}

	mu     sync.Mutex
	pushes []push
	bytes  int
}

type push struct {
	frame []byte
	after int // a step of the round in flight, or -1
}

func newOutbox(s *session) *outbox {
	o := &outbox{session: s, wake: make(chan struct{}, 1), closing: make(chan struct{}), ended: make(chan struct{})}
	go o.run()
	return o
}

func (o *outbox) add(frame resp.Raw, from *privateLink) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.bytes > maxOutbox {
		if o.pushes != nil {
			o.pushes = nil
			o.session.disconnect(errOutboxLimit)
		}
		return
	}
	o.pushes = append(o.pushes, push{slices.Clone(frame), int(from.after.Load())})
	o.bytes += len(frame)
	clock.Nudge(o.wake)
}

// take removes the pushes that may follow the given step. It needs o.mu.
func (o *outbox) take(step int) (frames []byte) {
	o.pushes = slices.DeleteFunc(o.pushes, func(p push) bool {
		if p.after <= step {
			frames = append(frames, p.frame...)
		}
		return p.after <= step
	})
	o.bytes -= len(frames)
	return frames
}

func (o *outbox) due(step int) []byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.take(step)
}

// deliverAll ends a round.
func (o *outbox) deliverAll(r *round) {
	o.mu.Lock()
	frames := o.take(math.MaxInt)
	for _, p := range o.session.private.links {
		p.after.Store(-1)
	}
	o.mu.Unlock()
	r.send(frames)
}

func (o *outbox) run() {
	defer close(o.ended)
	s := o.session
	for open := true; open; {
		select {
		case <-o.wake:
		case <-o.closing:
			open = false
		}
		s.writing.Lock()
		frames := o.due(-1)
		if len(frames) > 0 {
			if _, err := s.stream.Write(frames); err != nil {
				s.conn.cut()
			}
		}
		s.writing.Unlock()
	}
}

// close delivers what is left, if the client takes it promptly.
func (o *outbox) close() {
	_ = o.session.conn.SetWriteDeadline(time.Now().Add(drainGrace))
	close(o.closing)
	<-o.ended
}
