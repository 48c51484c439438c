// Package socket reads and writes a connection with less overhead than package net.
//
// Go announces each system call to its scheduler, in case it blocks. These never
// do, but a loopback write takes long enough that the runtime's monitor keeps
// waking to hand the processor to another thread, which costs a busy proxy a tenth
// of its CPU. So on Linux the calls are made directly.
//
// A Socket leaves waiting and deadlines to package net. On Linux, clients' connections
// have a poller instead, so that no goroutine need wait for each.
package socket

import (
	"cmp"
	"io"
	"net"
	"os"
	"syscall"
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
	onFull  func()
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
	c := &Socket{Stream: s, raw: raw, onFull: func() {}}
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
			c.onFull()
			return false
		case syscall.EINTR:
		default:
			t.err = os.NewSyscallError("write", errno)
		}
	}
	return true
}

// Control implements Conn.
func (c *Socket) Control(f func(fd uintptr)) error { return c.raw.Control(f) }

// OnFull implements Conn.
func (c *Socket) OnFull(f func()) { c.onFull = f }

// Park implements Conn. Only a Read finds out whether a Socket has input.
func (c *Socket) Park(func()) bool { return false }
