package socket

import (
	"errors"
	"fmt"
	"net"
)

// A Conn is a client's connection. It allows one reader and one writer at a time.
type Conn interface {
	net.Conn
	CloseWrite() error
	// Control runs f on the descriptor, unless that is closed.
	Control(f func(fd uintptr)) error
	// OnFull names what Write calls before it waits for room. That must not use the Conn.
	OnFull(f func())
	// Park has wake called once, as soon as Read has something to return. It reports false, and
	// does nothing, if that is so already or cannot be known. wake must not block or use the Conn.
	Park(wake func()) bool
}

// A Listener accepts clients.
type Listener interface {
	Accept() (Conn, error)
	Close() error
	// Wait returns when the Listener has nothing running. Close it and its Conns first.
	Wait()
}

// ErrNoSockets means that a listener gives something else, such as TLS connections.
var ErrNoSockets = errors.New("the listener does not give sockets")

// portable is the Listener for any system. Its Conns do not park.
type portable struct{ net.Listener }

func (l portable) Accept() (Conn, error) {
	nc, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	stream, ok := nc.(Stream)
	if !ok {
		return nil, errors.Join(fmt.Errorf("%w, but %T", ErrNoSockets, nc), nc.Close())
	}
	sock, err := New(stream)
	if err != nil {
		return nil, errors.Join(err, nc.Close())
	}
	return sock, nil
}

func (portable) Wait() {}
