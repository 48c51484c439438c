//go:build !linux

package socket

import "syscall"

// unacknowledged knows only of a reset, which leaves the socket with no peer.
func unacknowledged(fd int) (int, error) {
	_, err := syscall.Getpeername(fd)
	return 0, err
}
