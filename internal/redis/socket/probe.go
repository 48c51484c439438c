package socket

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// These look at a connection and take nothing from it. Any goroutine may call them.
// Control fails only if the socket is closed.

// Acknowledged reports whether the peer's host has taken all that has been written.
func Acknowledged(c Conn) (all bool) {
	_ = c.Control(func(fd uintptr) {
		n, err := unacknowledged(int(fd))
		all = n == 0 && err == nil
	})
	return all
}

// Connected is false once the socket is closed, or the peer has reset it.
func Connected(c Conn) (connected bool) {
	_ = c.Control(func(fd uintptr) {
		_, err := syscall.Getpeername(int(fd))
		connected = err == nil
	})
	return connected
}

// Peek reports whether a Read would find more, or the end of the connection.
func Peek(c Conn) (more, ended bool) {
	ended = true
	_ = c.Control(func(fd uintptr) {
		n, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
		more = n > 0
		ended = !more && !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EINTR)
	})
	return more, ended
}

// Ended reports whether the peer will send no more than it has.
func Ended(c Conn) bool {
	var events int
	err := c.Control(func(fd uintptr) {
		events, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: pollEnd}}, 0) // An interrupted look is repeated.
	})
	return events > 0 || err != nil
}
