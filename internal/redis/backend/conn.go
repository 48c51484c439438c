package backend

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/socket"
)

// A conn is a socket to Redis that has signed in.
type conn struct {
	net.Conn
	raw socket.Stream // beneath any TLS
	to  *endpoint
	in  resp.Buffer
	// kill and unblock act on this connection from another. They are nil if Redis
	// has not told us enough to write them.
	kill, unblock []byte
	// id is Redis's for the connection, and run is the server's own. Either may be unknown.
	id, run string
	// anonymous means that Redis forbids it to ask for its id.
	anonymous bool
}

// A RefusalError is Redis turning down a step of a new connection, such as AUTH.
type RefusalError struct{ Reply resp.Raw }

func (e *RefusalError) Error() string { return string(e.Reply.Bytes()) }

// passing reports whether the same connection might be accepted a moment later.
func (e *RefusalError) passing() bool { return isFull(e.Reply) || isOccupied(e.Reply) }

func isFull(reply resp.Raw) bool { return reply.IsErrorWith("ERR max number of clients") }

func isOccupied(reply resp.Raw) bool {
	return reply.IsErrorWith("BUSY") || reply.IsErrorWith("LOADING")
}

var errHandshake = errors.New("handshake failed")

// errNoPrimary is the failure to reach an endpoint that has no address.
var errNoPrimary = errors.New("no Sentinel has named the primary yet")

// dial connects, and signs in as the user in the URL. ctx bounds both.
func (e *endpoint) dial(ctx context.Context) (*conn, error) {
	sock, err := reach(ctx, e)
	if err != nil {
		return nil, err
	}
	return signIn(ctx, sock, e, Identity{Credentials: e.credentials}.handshake())
}

// reach makes a connection, which needs the host's kernel and nothing of Redis.
func reach(ctx context.Context, e *endpoint) (*socket.Socket, error) {
	if e.addr == "" {
		return nil, errNoPrimary
	}
	d := net.Dialer{Timeout: deadAfter, KeepAliveConfig: keepAlive()}
	raw, err := d.DialContext(ctx, e.network(), e.addr)
	if err != nil {
		return nil, err
	}
	stream, _ := raw.(socket.Stream)
	sock, err := socket.New(stream)
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	return sock, nil
}

// signIn sends the handshake, and closes the socket if that fails.
func signIn(ctx context.Context, sock *socket.Socket, e *endpoint, handshake [][]byte) (*conn, error) {
	c := &conn{Conn: sock, raw: sock.Stream, to: e}
	e.open.Store(c.raw, sock.LocalAddr().String())
	if e.tls != nil {
		c.Conn = tls.Client(sock, e.tls)
	}
	questions := [][]byte{resp.Command("CLIENT", "INFO"), resp.Command("INFO", "server")}
	replies, err := c.exchange(ctx, slices.Concat(handshake, questions)...)
	for i, r := range replies {
		if i < len(handshake) && r.IsError() || isFull(r) {
			c.close()
			return nil, &RefusalError{r}
		}
	}
	if err != nil {
		c.close()
		if len(replies) > 0 { // A server in protected mode says so, and closes.
			err = cmp.Or(replies[0].Err(), err)
		}
		return nil, fmt.Errorf("%w: %w", errHandshake, err)
	}
	c.identify(replies[len(handshake)])
	if _, rest, found := strings.Cut(string(replies[len(handshake)+1].Bytes()), "\nrun_id:"); found {
		c.run, _, _ = strings.Cut(rest, "\r")
	}
	return c, nil
}

// sameServer reports whether both connections are known to lead to one process.
func (c *conn) sameServer(other *conn) bool { return c.run != "" && c.run == other.run }

func (c *conn) identify(clientInfo resp.Raw) {
	c.anonymous = isForbidden(clientInfo)
	fields := strings.Fields(string(clientInfo.Bytes()))
	if len(fields) < 2 {
		return
	}
	id, hasID := strings.CutPrefix(fields[0], "id=")
	addr, hasAddr := strings.CutPrefix(fields[1], "addr=")
	if hasID && hasAddr {
		c.id = id
		// A kill may come after a restart, when the id alone would name a stranger.
		c.kill = resp.Command("CLIENT", "KILL", "ID", id, "ADDR", addr)
		c.unblock = resp.Command("CLIENT", "UNBLOCK", id, "ERROR")
	}
}

// handshake returns the requests that give a new connection this identity.
func (id Identity) handshake() [][]byte {
	var steps [][]byte
	if id.Credentials != "" {
		steps = append(steps, []byte(id.Credentials))
	}
	if id.Protocol == 3 {
		steps = append(steps, resp.Command("HELLO", "3"))
	}
	if id.DB != 0 {
		steps = append(steps, resp.Command("SELECT", strconv.Itoa(id.DB)))
	}
	return steps
}

// exchange is a round trip on a connection that no link is using. It returns
// the replies that arrived, even with an error.
func (c *conn) exchange(ctx context.Context, requests ...[]byte) (replies []resp.Raw, err error) {
	stop := context.AfterFunc(ctx, c.interrupt)
	defer func() {
		if !stop() {
			err = context.Cause(ctx)
		}
	}()
	if _, err := c.Write(slices.Concat(requests...)); err != nil {
		return nil, err
	}
	var s resp.Scanner
	for len(replies) < len(requests) {
		n, err := s.Scan(c.in.Bytes())
		if n > 0 {
			replies = append(replies, slices.Clone(c.in.Bytes()[:n]))
			c.in.Use(n)
		} else if err == nil {
			err = c.in.Fill(c)
		}
		if err != nil {
			return replies, err
		}
	}
	return replies, nil
}

// interrupt fails reads and writes, and leaves the socket open.
func (c *conn) interrupt() { _ = c.raw.SetDeadline(time.Unix(1, 0)) }

// Errors in closing are dropped: the connection is unusable either way.
func (c *conn) closeWrite() { _ = c.raw.CloseWrite() }

func (c *conn) close() {
	_ = c.raw.Close()
	open, key := c.to.open, c.raw
	time.AfterFunc(deadAfter, func() { open.Delete(key) }) // A CLIENT LIST on its way may still show it.
}

// abort closes the socket and discards what the kernel has yet to deliver.
func (c *conn) abort() {
	if tcp, ok := c.raw.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	c.close()
}
