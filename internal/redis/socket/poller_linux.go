//go:build amd64 || arm64

package socket

import (
	"errors"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A poller tells connections when they can be read or written. It is an epoll set
// that the runtime watches as one file, so it needs no thread of its own.
type poller struct {
	file  *os.File
	fd    int
	ended chan struct{}

	mu    sync.Mutex
	conns []*polled // by descriptor
	users int       // the listener and the conns; the last to leave closes file
}

func newPoller() (*poller, error) {
	fd, err := syscall.EpollCreate1(syscall.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	err = syscall.SetNonblock(fd, true) // That is how package os knows to watch it.
	p := &poller{file: os.NewFile(uintptr(fd), "epoll"), fd: fd, ended: make(chan struct{}), users: 1}
	raw, unwatched := p.file.SyscallConn()
	if err := errors.Join(err, unwatched); err != nil {
		return nil, errors.Join(err, p.file.Close())
	}
	go p.run(raw)
	return p, nil
}

func (p *poller) run(raw syscall.RawConn) {
	defer close(p.ended)
	var events [256]syscall.EpollEvent
	_ = raw.Read(func(fd uintptr) bool { // It fails when the file is closed.
		for more := true; more; {
			n, errno := ready(fd, events[:])
			p.tell(events[:max(n, 0)])
			more = n == len(events) || errno == syscall.EINTR
		}
		return false
	})
}

// tell may pass a closed connection's event to the next with its descriptor. That
// one then only tries a Read too early.
func (p *poller) tell(events []syscall.EpollEvent) {
	for _, event := range events {
		p.mu.Lock()
		c := p.conns[event.Fd]
		p.mu.Unlock()
		if c != nil {
			c.hear(event.Events)
		}
	}
}

func (p *poller) add(c *polled) error {
	p.mu.Lock()
	if p.users == 0 {
		p.mu.Unlock()
		return os.ErrClosed
	}
	p.users++
	if missing := c.fd + 1 - len(p.conns); missing > 0 {
		p.conns = append(p.conns, make([]*polled, missing)...)
	}
	p.conns[c.fd] = c
	p.mu.Unlock()

	event := syscall.EpollEvent{Events: inputEvents | unix.EPOLLOUT | unix.EPOLLET, Fd: int32(c.fd)}
	err := syscall.EpollCtl(p.fd, syscall.EPOLL_CTL_ADD, c.fd, &event)
	if err != nil {
		p.remove(c.fd)
	}
	return os.NewSyscallError("epoll_ctl", err)
}

// remove comes before the descriptor is closed, which takes it out of the set.
func (p *poller) remove(fd int) {
	p.mu.Lock()
	p.conns[fd] = nil
	p.mu.Unlock()
	p.leave()
}

func (p *poller) leave() {
	p.mu.Lock()
	p.users--
	last := p.users == 0
	p.mu.Unlock()
	if last {
		_ = p.file.Close()
	}
}
