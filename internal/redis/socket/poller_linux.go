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
	raw, noRaw := p.file.SyscallConn()
	bell, noBell := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err := errors.Join(err, noRaw, noBell, p.watch(bell)); err != nil {
		return nil, errors.Join(err, p.file.Close(), syscall.Close(bell))
	}
	p.conns = make([]*polled, bell+1)
	go p.run(raw, bell)
	return p, nil
}

// batch is the most clients that are woken before the runtime polls again, and so brings in the replies
// for those before them. With thousands at once, the processor would forget each before its reply came.
const batch = 64

// run has a bell in the set. A write to it makes the set ready again.
func (p *poller) run(raw syscall.RawConn, bell int) {
	defer close(p.ended)
	defer syscall.Close(bell)
	var events [batch]syscall.EpollEvent
	_ = raw.Read(func(fd uintptr) bool { // It fails when the file is closed.
		n, errno := ready(fd, events[:])
		p.tell(events[:max(n, 0)])
		if n == batch || errno != 0 {
			ring(bell)
		}
		return false
	})
}

func (p *poller) watch(fd int) error {
	event := syscall.EpollEvent{Events: inputEvents | unix.EPOLLOUT | unix.EPOLLET, Fd: int32(fd)}
	return os.NewSyscallError("epoll_ctl", syscall.EpollCtl(p.fd, syscall.EPOLL_CTL_ADD, fd, &event))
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

// few is the number of clients up to which the runtime watches each as well. Linux then wakes the
// process on the core that a local client is about to leave, which it does not through a nested set.
// That saves a lone client a fifth of its round trip, and would cost a crowd more than it saves.
const few = 8

func (p *poller) add(c *polled) error {
	p.mu.Lock()
	if p.users == 0 {
		p.mu.Unlock()
		return os.ErrClosed
	}
	alone := p.users <= few
	p.users++
	if missing := c.fd + 1 - len(p.conns); missing > 0 {
		p.conns = append(p.conns, make([]*polled, missing)...)
	}
	p.conns[c.fd] = c
	p.mu.Unlock()

	err := p.watch(c.fd)
	if err != nil {
		p.remove(c.fd)
		return err
	}
	if alone {
		c.watched = os.NewFile(uintptr(c.fd), "client")
	}
	return nil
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
