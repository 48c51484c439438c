//go:build amd64 || arm64

package socket

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
)

// Adopt takes over a listener. If that is one of package net's, its Conns can park.
func Adopt(ln net.Listener) (Listener, error) {
	socket, ok := ln.(interface{ File() (*os.File, error) })
	if !ok {
		return portable{ln}, nil
	}
	file, err := socket.File() // Package net lets nobody else wait on its own descriptor.
	if err != nil {
		return nil, errors.Join(err, ln.Close())
	}
	l := &pollingListener{}
	l.raw, err = file.SyscallConn()
	if err == nil {
		l.poller, err = newPoller()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close(), ln.Close())
	}
	l.close = sync.OnceValue(func() error {
		defer l.poller.leave()
		return errors.Join(file.Close(), ln.Close())
	})
	return l, nil
}

type pollingListener struct {
	raw    syscall.RawConn
	poller *poller
	close  func() error
}

func (l *pollingListener) Accept() (Conn, error) {
	var (
		fd   int
		peer syscall.Sockaddr
		err  error
	)
	closed := l.raw.Read(func(listening uintptr) bool {
		for again := true; again; {
			fd, peer, err = syscall.Accept4(int(listening), syscall.SOCK_NONBLOCK|syscall.SOCK_CLOEXEC)
			again = errors.Is(err, syscall.EINTR) || errors.Is(err, syscall.ECONNABORTED)
		}
		return !errors.Is(err, syscall.EAGAIN)
	})
	switch {
	case closed != nil:
		return nil, net.ErrClosed
	case err != nil:
		return nil, os.NewSyscallError("accept", err)
	}
	_ = syscall.SetsockoptInt(fd, syscall.IPPROTO_TCP, syscall.TCP_NODELAY, 1) // A Unix socket has no delay.
	c := &polled{poller: l.poller, fd: fd, remote: addrOf(peer), onFull: func() {}}
	c.changed.L = &c.mu
	if err := l.poller.add(c); err != nil {
		return nil, errors.Join(err, syscall.Close(fd))
	}
	return c, nil
}

func (l *pollingListener) Close() error { return l.close() }
func (l *pollingListener) Wait()        { <-l.poller.ended }

func addrOf(name syscall.Sockaddr) net.Addr {
	switch name := name.(type) {
	case *syscall.SockaddrInet4:
		return &net.TCPAddr{IP: name.Addr[:], Port: name.Port}
	case *syscall.SockaddrInet6:
		return &net.TCPAddr{IP: name.Addr[:], Port: name.Port}
	case *syscall.SockaddrUnix:
		return &net.UnixAddr{Net: "unix", Name: name.Name}
	}
	return &net.TCPAddr{}
}
