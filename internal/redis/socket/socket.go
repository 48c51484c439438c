// Package socket reads and writes a connection with less overhead than package net.
//
// Go announces each system call to its scheduler, in case it blocks. These never
// do, but a loopback write takes long enough that the runtime's monitor keeps
// waking to hand the processor to another thread, which costs a busy proxy a tenth
// of its CPU. So on Linux the calls are made directly. Waiting and deadlines are
// still package net's.
package socket

import (
	"cmp"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Stream is a TCP or Unix connection.
type Stream interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

// A Socket allows one reader and one writer at a time.
type Socket struct {
	Stream
	// OnFull, if set, is called by Write before it waits for room.
	OnFull func()

	raw     syscall.RawConn
	in, out transfer
}

// A transfer is a call in progress. It is kept here so that none allocates.
type transfer struct {
	buf []byte
	n   int
	err error
	try func(fd uintptr) (done bool)
}

// New wraps s.
func New(s Stream) (*Socket, error) {
	raw, err := s.SyscallConn()
	c := &Socket{Stream: s, raw: raw}
	c.in.try, c.out.try = c.tryRead, c.tryWrite
	return c, err
}

func (c *Socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	c.in.start(p)
	return c.in.end(c.raw.Read(c.in.try))
}

func (c *Socket) Write(p []byte) (int, error) {
	c.out.start(p)
	return c.out.end(c.raw.Write(c.out.try))
}

func (t *transfer) start(p []byte) { t.buf, t.n, t.err = p, 0, nil }

func (t *transfer) end(waitErr error) (int, error) {
	t.buf = nil
	return t.n, cmp.Or(waitErr, t.err)
}

func (c *Socket) tryRead(fd uintptr) bool {
	for t := &c.in; ; {
		n, errno := receive(fd, t.buf)
		switch {
		case errno == syscall.EAGAIN:
			return false
		case errno == syscall.EINTR:
			continue
		case errno != 0:
			t.err = os.NewSyscallError("read", errno)
		case n == 0:
			t.err = io.EOF
		default:
			t.n = n
		}
		return true
	}
}

func (c *Socket) tryWrite(fd uintptr) bool {
	for t := &c.out; t.n < len(t.buf) && t.err == nil; {
		n, errno := send(fd, t.buf[t.n:])
		switch errno {
		case 0:
			t.n += n
		case syscall.EAGAIN:
			if c.OnFull != nil {
				c.OnFull()
			}
			return false
		case syscall.EINTR:
		default:
			t.err = os.NewSyscallError("write", errno)
		}
	}
	return true
}

// Ended reports whether the peer will send no more than it has. It reads nothing,
// and any goroutine may call it.
func (c *Socket) Ended() bool {
	var events int
	err := c.raw.Control(func(fd uintptr) {
		events, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: pollEnd}}, 0) // An interrupted look is repeated.
	})
	return events > 0 || err != nil
}
