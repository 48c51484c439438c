package proxy

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/redis/socket"
)

// receipts are the stages' requests to be told whether a client got its replies.
//
// Redis's protocol has no acknowledgement. A reply counts as received once the
// client's host has acknowledged every byte, and the client has then sent more,
// has closed with nothing unread, or has stayed for receiptAfter.
type receipts struct {
	// early means that the next input was sent before the replies, and proves nothing.
	early bool
	// left means that the client was seen to leave before the replies were written.
	left    bool
	onClose []func()

	timer *time.Timer // nil until there has been a request
	mu    sync.Mutex
	owed  []func(received bool)
}

const (
	// receiptAfter is longer than a job worker waits for a reply before it hangs up.
	receiptAfter = 10 * time.Second
	// lastAck is how long a closing session waits for its bytes to be acknowledged.
	lastAck = time.Second
)

// OnReceipt implements call.Client.
func (s *session) OnReceipt(tell func(received bool)) {
	r := &s.receipts
	r.left = s.conn.ctx.Err() != nil && s.server.draining.Err() == nil
	if s.conn.watching == nil {
		more, ended := socket.Peek(s.conn)
		r.early, r.left = r.early || more || s.conn.ahead.Len() > 0, r.left || ended
	} else {
		select {
		case <-s.conn.input:
			r.early = true
		default:
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.owed = append(r.owed, tell)
	if r.timer == nil {
		r.timer = time.AfterFunc(receiptAfter, s.stayed)
	}
	r.timer.Reset(receiptAfter)
}

// OnClose implements call.Client.
func (s *session) OnClose(f func()) { s.receipts.onClose = append(s.receipts.onClose, f) }

func (r *receipts) pending() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.owed) > 0
}

func (r *receipts) settle(received bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, tell := range r.owed {
		tell(received)
	}
	clear(r.owed)
	r.owed = r.owed[:0]
}

// stayed runs on the timer's goroutine. During a round, some replies may not have been written.
func (s *session) stayed() {
	if !s.writing.TryLock() {
		return
	}
	defer s.writing.Unlock()
	if s.conn.ctx.Err() == nil && socket.Acknowledged(s.conn) {
		s.receipts.settle(true)
	}
}

// fill reads more input, and settles the receipts that the result decides.
func (s *session) fill() error {
	r := &s.receipts
	if r.timer == nil || !r.pending() {
		return s.in.Fill(s.stream)
	}
	early := r.early || len(s.in.Bytes()) > 0
	err := s.in.Fill(s.stream)
	r.early = s.conn.ahead.Len() > 0
	switch {
	case err == nil && !early && socket.Acknowledged(s.conn):
		r.settle(true)
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrDeadlineExceeded):
		r.settle(false) // A client that closes with a reply unread resets its connection.
	}
	return err
}

// closeReceipts settles what is owed when the session ends.
func (s *session) closeReceipts() {
	r := &s.receipts
	if r.timer != nil {
		r.timer.Stop()
		r.settle(r.pending() && !r.left && s.awaitAck())
	}
	for _, f := range r.onClose {
		f()
	}
}

// awaitAck also looks for a reset, after which a write fails and leaves nothing to acknowledge.
func (s *session) awaitAck() bool {
	for pause := time.Millisecond; pause < lastAck && socket.Connected(s.conn); pause *= 2 {
		if socket.Acknowledged(s.conn) {
			return true
		}
		time.Sleep(pause)
	}
	return false
}
