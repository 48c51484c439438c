package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/redis/socket"
)

// maxInput bounds what a client may have sent that has yet to run. It is Redis's
// limit for the query buffer.
const maxInput = 1 << 30

var errInputLimit = errors.New("more than 1 GiB of requests are waiting")

// A conn is a client's socket, below TLS if there is any.
//
// While the session is not reading, a watcher can read ahead for it. That shows
// when a blocked client leaves. It also saves a client that writes a whole
// pipeline before it reads: Redis would buffer the replies, but the requests
// are smaller, so we buffer those.
type conn struct {
	socket.Conn
	// ctx ends when the client is seen to leave, or the server drains.
	ctx    context.Context
	cancel context.CancelFunc
	// open ends when the socket is closed, after which no reply can be delivered.
	open   context.Context
	closed context.CancelFunc

	// These belong to the watcher while it runs, and otherwise to the session.
	ahead    bytes.Buffer
	aheadErr error

	watching chan struct{} // closed when the watcher has ended; nil if there is none
	input    chan struct{} // closed when the watcher has something

	// watchIfFull is set by the session while it is the one that writes.
	watchIfFull bool

	mu       sync.Mutex
	deadline time.Time
}

func newConn(parent context.Context, sock socket.Conn) *conn {
	c := &conn{Conn: sock}
	c.ctx, c.cancel = context.WithCancel(parent)
	c.open, c.closed = context.WithCancel(context.Background())
	c.OnFull(func() {
		if c.watchIfFull {
			c.watch()
		}
	})
	return c
}

func (c *conn) Read(p []byte) (int, error) {
	c.unwatch()
	if c.ahead.Len() > 0 {
		n, _ := c.ahead.Read(p)
		if c.ahead.Len() == 0 {
			c.ahead = bytes.Buffer{}
		}
		return n, nil
	}
	if c.aheadErr != nil {
		return 0, c.aheadErr
	}
	n, err := c.Conn.Read(p)
	if errors.Is(err, io.EOF) {
		c.aheadErr = err
	}
	return n, err
}

// park has wake called when there is something to read. It reports false if Read must find that out.
func (c *conn) park(wake func()) bool {
	c.unwatch()
	return c.ahead.Len() == 0 && c.aheadErr == nil && c.Park(wake)
}

// watch reads ahead until the next Read, and returns a channel that is closed
// once there is something to read.
func (c *conn) watch() <-chan struct{} {
	if c.watching != nil {
		return c.input
	}
	input, ended := make(chan struct{}), make(chan struct{})
	c.input, c.watching = input, ended
	announce := sync.OnceFunc(func() { close(input) })
	go func() {
		defer close(ended)
		for c.aheadErr == nil {
			if c.ahead.Len() > 0 {
				announce()
			}
			c.ahead.Grow(bytes.MinRead)
			room := c.ahead.AvailableBuffer()
			n, err := c.Conn.Read(room[:cap(room)])
			c.ahead.Write(room[:n])
			if errors.Is(err, os.ErrDeadlineExceeded) {
				return
			}
			c.aheadErr = err
			if c.ahead.Len() > maxInput {
				c.ahead, c.aheadErr = bytes.Buffer{}, errInputLimit
				c.cut()
			}
		}
		c.cancel()
	}()
	return input
}

func (c *conn) unwatch() {
	if c.watching == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.SetReadDeadline(time.Unix(1, 0)) // It fails only if the socket is closed, which ends the watcher too.
	<-c.watching
	c.watching = nil
	_ = c.SetReadDeadline(c.deadline)
}

// stopReadingAt makes reads fail from t on. Any goroutine may call it.
func (c *conn) stopReadingAt(t time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deadline = t
	_ = c.SetReadDeadline(t)
}

// cut closes the socket under the session. Any goroutine may call it.
func (c *conn) cut() {
	c.cancel()
	c.closed()
	_ = c.Close()
}

// part closes gently. Closing a socket with unread input resets it, and a reset
// can destroy the last replies on their way.
func (c *conn) part() {
	c.unwatch()
	if !errors.Is(c.aheadErr, io.EOF) && c.CloseWrite() == nil {
		c.stopReadingAt(time.Now().Add(drainGrace))
		_, _ = io.Copy(io.Discard, c.Conn)
	}
	c.cut()
}
