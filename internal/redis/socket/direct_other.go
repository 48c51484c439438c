//go:build !linux || !(amd64 || arm64)

package socket

import (
	"errors"
	"net"
	"syscall"
)

// Adopt takes over a listener.
func Adopt(ln net.Listener) (Listener, error) { return portable{ln}, nil }

func receive(fd uintptr, p []byte) (int, syscall.Errno) { return result(syscall.Read(int(fd), p)) }
func send(fd uintptr, p []byte) (int, syscall.Errno)    { return result(syscall.Write(int(fd), p)) }

func result(n int, err error) (int, syscall.Errno) {
	errno, _ := errors.AsType[syscall.Errno](err)
	return n, errno
}
