package testenv

import (
	"bytes"
	"net"
	"sync"
)

// Direction says which way bytes travel through a [Relay].
type Direction int

// The directions.
const (
	ToServer Direction = 1 << iota
	ToClient
	BothWays = ToServer | ToClient
)

// Relay passes TCP connections on to a server, and injects the faults of a
// network. It is safe for concurrent use.
type Relay struct {
	Addr string // where clients connect

	wg sync.WaitGroup

	mu       sync.Mutex
	target   string
	changed  sync.Cond // signalled when a link may have been released or cut
	links    map[*link]bool
	refusing bool
	held     Direction // for new links
	trap     []byte    // spring is applied to the next link whose client writes this
	spring   func(*link)
}

// A link is one relayed connection. Relay.mu guards all but its sockets.
type link struct {
	client, server net.Conn

	held    Direction
	waiting Direction // where bytes are being held
	lost    bool      // drops all bytes, and passes on no close
	doomed  bool      // is cut when the server next sends
}

// StartRelay relays to target until the test ends.
func StartRelay(t T, target string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r := &Relay{Addr: listener.Addr().String(), target: target, links: map[*link]bool{}}
	r.changed.L = &r.mu
	r.wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.wg.Go(func() { r.serve(client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		r.Refuse()
		r.wg.Wait()
	})
	return r
}

// Point sends new connections to another server, as a change in DNS does. The open ones stay.
func (r *Relay) Point(target string) { r.locked(func() { r.target = target }) }

// Cut closes the open connections, and drops whatever they hold. New ones work.
func (r *Relay) Cut() { r.each(r.cut) }

// Refuse cuts the open connections, and every new one until [Relay.Restore].
func (r *Relay) Refuse() {
	r.locked(func() { r.refusing = true })
	r.Cut()
}

// Hold stalls open and new connections in a direction. The bytes are delivered
// at [Relay.Restore], even if their sender has closed by then.
func (r *Relay) Hold(d Direction) {
	r.locked(func() { r.held |= d })
	r.HoldOpen(d)
}

// HoldOpen is [Relay.Hold] for only the connections that are open now.
func (r *Relay) HoldOpen(d Direction) { r.each(func(l *link) { l.held |= d }) }

// Holding reports whether any bytes are waiting to go in a direction.
func (r *Relay) Holding(d Direction) (holding bool) {
	r.each(func(l *link) { holding = holding || l.waiting&d != 0 })
	return holding
}

// Blackhole makes the open connections lose everything from now on, with
// neither end told, as when a firewall forgets them. New ones work.
func (r *Relay) Blackhole() { r.each(func(l *link) { l.lost = true }) }

// DropReplyTo waits for the next write by a client that contains text, passes
// it on, and cuts that connection in place of the server's answer.
func (r *Relay) DropReplyTo(text string) { r.setTrap(text, func(l *link) { l.doomed = true }) }

// HoldReplyTo is like [Relay.DropReplyTo], but holds what the server sends on
// that connection until [Relay.Restore].
func (r *Relay) HoldReplyTo(text string) { r.setTrap(text, func(l *link) { l.held |= ToClient }) }

func (r *Relay) setTrap(text string, spring func(*link)) {
	r.locked(func() { r.trap, r.spring = []byte(text), spring })
}

// Restore ends Refuse and every kind of hold.
func (r *Relay) Restore() {
	r.locked(func() { r.refusing, r.held = false, 0 })
	r.each(func(l *link) { l.held = 0 })
}

func (r *Relay) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
	r.changed.Broadcast()
}

func (r *Relay) each(f func(*link)) {
	r.locked(func() {
		for l := range r.links {
			f(l)
		}
	})
}

// cut needs r.mu.
func (r *Relay) cut(l *link) {
	delete(r.links, l)
	_ = l.client.Close()
	_ = l.server.Close()
}

func (r *Relay) serve(client net.Conn) {
	var target string
	r.locked(func() { target = r.target })
	server, err := net.DialTimeout("tcp", target, Patience)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	r.locked(func() {
		l.held, r.links[l] = r.held, true
		if r.refusing {
			r.cut(l)
		}
	})
	var requests sync.WaitGroup
	requests.Go(func() { r.pump(l, ToServer, client, server) })
	r.pump(l, ToClient, server, client)
	requests.Wait()
	r.locked(func() {
		if !l.lost {
			r.cut(l)
		}
	})
}

func (r *Relay) pump(l *link, d Direction, from, to net.Conn) {
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		pass := r.admit(l, d, buf[:n])
		if pass && err == nil {
			_, err = to.Write(buf[:n])
		}
		if err != nil {
			if tcp, ok := to.(*net.TCPConn); ok && pass {
				_ = tcp.CloseWrite()
			}
			return
		}
	}
}

// admit waits out any hold, and reports whether data, or the end of the stream
// if data is empty, is to be passed on.
func (r *Relay) admit(l *link, d Direction, data []byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for l.held&d != 0 && r.links[l] {
		if len(data) > 0 {
			l.waiting |= d
		}
		r.changed.Wait()
	}
	l.waiting &^= d
	switch {
	case d == ToServer && r.trap != nil && bytes.Contains(data, r.trap):
		r.trap = nil
		r.spring(l)
	case d == ToClient && l.doomed:
		r.cut(l)
	}
	return r.links[l] && !l.lost
}
