//go:build amd64 || arm64

package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// After one of these, a short read does not prove that the next would find nothing.
	oddEvents   = unix.EPOLLRDHUP | unix.EPOLLHUP | unix.EPOLLERR | unix.EPOLLPRI
	inputEvents = unix.EPOLLIN | oddEvents
)

// A polled is a Conn that a poller watches. It knows when it has no input,
// so it can park, and it spends no system call on a read that finds nothing.
type polled struct {
	poller *poller
	fd     int
	remote net.Addr
	onFull func()
	// watched owns fd, if the runtime watches it too.
	watched *os.File

	// mu is held during system calls, which never block. So none can meet a descriptor
	// that has been closed and used again, and no event falls between a call and a wait.
	mu               sync.Mutex
	changed          sync.Cond
	input            uint32 // the inputEvents that a Read has yet to use up
	closed           bool
	wake             func() // if parked
	reading, writing deadline
}

type deadline struct {
	passed bool
	timer  *time.Timer
}

func (c *polled) hear(events uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.input |= events & inputEvents
	c.announce()
}

// announce needs c.mu.
func (c *polled) announce() {
	c.changed.Broadcast()
	if wake := c.wake; wake != nil && c.readable() {
		c.wake = nil
		wake()
	}
}

func (c *polled) readable() bool { return c.input != 0 || c.closed || c.reading.passed }

func (c *polled) Park(wake func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.readable() {
		return false
	}
	c.wake = wake
	return true
}

func (c *polled) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(p) > 0 {
		for !c.readable() {
			c.changed.Wait()
		}
		if err := c.barred(&c.reading); err != nil {
			return 0, err
		}
		n, errno := receive(uintptr(c.fd), p)
		switch {
		case errno == syscall.EAGAIN:
			c.input = 0
		case errno == syscall.EINTR:
		case errno != 0:
			return 0, os.NewSyscallError("read", errno)
		case n == 0:
			return 0, io.EOF
		case n < len(p):
			c.input &= oddEvents
			return n, nil
		default:
			return n, nil
		}
	}
	return 0, nil
}

// maxSend bounds how long a write holds c.mu, for which the poller, and so every other client, may be waiting.
const maxSend = 512 << 10

func (c *polled) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = c.writeSome(p[written:min(len(p), written+maxSend)])
		written += n
	}
	return written, err
}

func (c *polled) writeSome(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.barred(&c.writing); err != nil {
		return 0, err
	}
	n, errno := send(uintptr(c.fd), p)
	switch errno {
	case 0:
		return n, nil
	case syscall.EAGAIN:
		c.onFull()
		c.changed.Wait()
	case syscall.EINTR:
	default:
		return 0, os.NewSyscallError("write", errno)
	}
	return 0, nil
}

func (c *polled) barred(d *deadline) error {
	switch {
	case c.closed:
		return net.ErrClosed
	case d.passed:
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (c *polled) OnFull(f func()) { c.onFull = f }

func (c *polled) Control(f func(fd uintptr)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	f(uintptr(c.fd))
	return nil
}

func (c *polled) CloseWrite() (err error) {
	closed := c.Control(func(fd uintptr) { err = syscall.Shutdown(int(fd), syscall.SHUT_WR) })
	return errors.Join(closed, os.NewSyscallError("shutdown", err))
}

func (c *polled) Close() error {
	err := c.Control(func(uintptr) {
		c.closed = true
		c.reading.stop()
		c.writing.stop()
		c.announce()
	})
	if err != nil {
		return err
	}
	c.poller.remove(c.fd)
	if c.watched != nil {
		return c.watched.Close()
	}
	release(c.fd)
	return nil
}

func (c *polled) RemoteAddr() net.Addr { return c.remote }

func (c *polled) LocalAddr() net.Addr {
	var name syscall.Sockaddr
	_ = c.Control(func(fd uintptr) { name, _ = syscall.Getsockname(int(fd)) }) // A closed socket has none.
	return addrOf(name)
}

func (c *polled) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *polled) SetReadDeadline(t time.Time) error  { return c.set(&c.reading, t) }
func (c *polled) SetWriteDeadline(t time.Time) error { return c.set(&c.writing, t) }

func (c *polled) set(d *deadline, t time.Time) error {
	return c.Control(func(uintptr) {
		d.stop()
		switch left := time.Until(t); {
		case t.IsZero():
		case left <= 0:
			d.passed = true
			c.announce()
		default:
			var timer *time.Timer
			timer = time.AfterFunc(left, func() {
				c.mu.Lock()
				defer c.mu.Unlock()
				d.passed = d.passed || d.timer == timer // A later deadline may have replaced it.
				c.announce()
			})
			d.timer = timer
		}
	})
}

func (d *deadline) stop() {
	if d.timer != nil {
		d.timer.Stop()
	}
	*d = deadline{}
}
