package socket

import (
	"errors"
	"syscall"
)

// Acknowledged reports whether the peer's host has taken all that has been written.
// Any goroutine may call it.
func (c *Socket) Acknowledged() (all bool) {
	_ = c.raw.Control(func(fd uintptr) { // It fails only if the socket is closed.
		n, err := unacknowledged(int(fd))
		all = n == 0 && err == nil
	})
	return all
}

// Connected is false once the socket is closed, or the peer has reset it.
func (c *Socket) Connected() (connected bool) {
	_ = c.raw.Control(func(fd uintptr) {
		_, err := syscall.Getpeername(int(fd))
		connected = err == nil
	})
	return connected
}

// Peek reports whether a Read would find more, or the end of the connection. It takes nothing.
func (c *Socket) Peek() (more, ended bool) {
	ended = true
	_ = c.raw.Control(func(fd uintptr) {
		n, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
		more = n > 0
		ended = !more && !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EINTR)
	})
	return more, ended
}
