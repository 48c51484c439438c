// Package proxy serves Redis's protocol to clients, and makes many of them on
// shared links, and many shards, look like one connection to one Redis.
//
// Each client has a session, which works in rounds: parse all that one read
// returned, show it to the stages, hand it to the links, wait for every reply,
// answer with one write. A client never has two rounds in flight. That one rule
// is what keeps its commands in order across links, merges and cache hits.
package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/socket"
)

// Options configure a Server.
type Options struct {
	Backend *backend.Backend
	// Stages see every command, in this order.
	Stages []call.Stage
	// TLS, if set, is required of clients. Give Serve a plain listener.
	TLS *tls.Config
	// MaxClients is the most connections at once. The default is 50,000.
	MaxClients int
	// Advertise is the host:port that cluster clients are sent to. The default
	// is the address that each of them reached.
	Advertise string
	// Database is the one that clients start in.
	Database int
	Logger   *slog.Logger
}

// A Server is the proxy.
type Server struct {
	opts    Options
	backend *backend.Backend
	log     *slog.Logger
	rounds  sync.Pool
	cursors keptCursors
	meter   *meter
	large   *largeSet
	crew    *crew

	draining context.Context
	drain    context.CancelFunc
	running  sync.WaitGroup // sessions

	commands, rejected, malformed atomic.Uint64

	mu       sync.Mutex
	sessions map[int64]*session
	lastID   int64
}

// Stats are a Server's counts since it started.
type Stats struct {
	Clients     int    // connected now
	Connections uint64 // accepted
	Rejected    uint64 // connections over MaxClients
	Commands    uint64
	Malformed   uint64 // connections closed for a protocol error
}

// firstID keeps the proxy's client ids clear of Redis's.
const firstID = 1 << 40

// New returns a Server that is ready to Serve.
func New(opts Options) *Server {
	opts.MaxClients = cmp.Or(opts.MaxClients, 50_000)
	s := &Server{
		opts:     opts,
		backend:  opts.Backend,
		log:      cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		meter:    newMeter(opts.Backend),
		large:    newLargeSet(),
		crew:     newCrew(),
		sessions: map[int64]*session{},
		lastID:   firstID,
	}
	s.rounds.New = func() any { return newRound() }
	s.draining, s.drain = context.WithCancel(context.Background())
	return s
}

// Serve accepts clients until Shutdown, and returns nil once they have gone. It closes ln.
func (s *Server) Serve(ln net.Listener) error {
	clients, err := socket.Adopt(ln)
	if err != nil {
		return err
	}
	defer clients.Wait()
	defer clients.Close()
	defer context.AfterFunc(s.draining, func() { _ = clients.Close() })()
	defer async.Beside(s.draining, s.lookOut)()
	for {
		sock, err := clients.Accept()
		switch {
		case err == nil:
			s.accept(sock)
		case s.draining.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed), errors.Is(err, socket.ErrNoSockets):
			return err
		default: // Usually out of file descriptors, which passes.
			s.log.Error("cannot accept a client", "error", err)
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func (s *Server) accept(sock socket.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.draining.Err() != nil:
		_ = sock.Close()
	case len(s.sessions) >= s.opts.MaxClients:
		s.rejected.Add(1)
		_, _ = sock.Write([]byte("-ERR max number of clients reached\r\n")) // A new socket has room.
		_ = sock.Close()
	default:
		s.lastID++
		client := newSession(s, s.lastID, sock)
		s.sessions[client.id] = client
		s.running.Add(1)
		client.resume()
	}
}

func (s *Server) forget(client *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sessions, client.id)
}

// drainGrace lets requests that are on their way arrive.
const drainGrace = 100 * time.Millisecond

// Shutdown stops accepting, lets each client finish the commands or transaction
// that it has begun, and closes it. Blocked commands are withdrawn. When ctx
// ends, the clients that remain are cut off, and ctx's error is returned. From
// then on the backend waits only briefly for Redis.
func (s *Server) Shutdown(ctx context.Context) error {
	s.drain()
	s.each(func(c *session) { c.conn.stopReadingAt(time.Now().Add(drainGrace)) })
	stop := context.AfterFunc(ctx, func() {
		s.each(func(c *session) { c.conn.cut() })
		s.backend.Hurry()
	})
	s.running.Wait()
	s.crew.dismiss()
	s.backend.Hurry()
	if !stop() {
		return ctx.Err()
	}
	return nil
}

// session returns the client with this id, or nil.
func (s *Server) session(id int64) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sessions[id]
}

func (s *Server) each(visit func(*session)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.sessions {
		visit(c)
	}
}

// Stats returns the current counts.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Stats{
		Clients:     len(s.sessions),
		Connections: uint64(s.lastID - firstID),
		Rejected:    s.rejected.Load(),
		Commands:    s.commands.Load(),
		Malformed:   s.malformed.Load(),
	}
}
