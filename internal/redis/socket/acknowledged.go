package socket

import "syscall"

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
