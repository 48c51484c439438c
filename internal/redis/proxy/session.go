package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/socket"
)

// A session is one client. The goroutine that is serving it owns every field that does not
// say otherwise. While it waits for input or for ordinary replies it is parked, and has none.
type session struct {
	server  *Server
	backend *backend.Backend
	id      int64
	since   time.Time
	conn    *conn
	stream  io.ReadWriter // conn, or TLS over it
	// resume has the crew serve the session.
	resume func()
	next   *session // in the crew's queue, which owns it

	in     resp.Buffer
	parser resp.Parser
	// last spares a pipeline of one command from looking it up each time.
	last *command.Info
	// window is how many calls the next round may have; see resize.
	window  int
	repeats int
	round   *round  // in flight
	handing *errand // whose Handler is running
	// starved means that the input holds no whole request.
	starved bool
	// ending closes the connection after this round's replies.
	ending bool

	identity backend.Identity
	access   access
	// mayMulti means that Redis has let this user begin a transaction.
	mayMulti bool
	// caches means that the client has tracking on. Any goroutine may read it.
	caches atomic.Bool
	// Other sessions read these three, for CLIENT LIST and CLIENT KILL.
	profile  atomic.Pointer[profile]
	activeAt atomic.Int64 // the client's age at its last command
	blocked  atomic.Pointer[backend.Link]
	// lastCommand is for CLIENT LIST too.
	lastCommand atomic.Pointer[command.Info]
	// interrupt ends the wait of a blocking command that a stage has taken over.
	interrupt atomic.Pointer[context.CancelCauseFunc]
	// unblocking keeps the link in blocked from going to another client.
	unblocking sync.Mutex

	replies replyMode
	tx      *transaction
	watch   *watch
	private private
	// wrote holds a slot for each shard that the client has written to, for WAIT.
	wrote []written

	receipts receipts

	// waits is odd while a round has yet to be answered. The server's lookout reads it, and owns vigil.
	waits atomic.Uint64
	vigil vigil

	// writing is held while a round is in flight, which keeps pushes from
	// overtaking its replies.
	writing sync.Mutex
	outbox  *outbox // nil until the client has a link of its own
}

func newSession(server *Server, id int64, sock socket.Conn) *session {
	s := &session{
		server: server, backend: server.backend, id: id, since: time.Now(),
		conn: newConn(server.draining, sock), window: firstWindow,
	}
	s.stream, s.resume = s.conn, func() { server.crew.add(s) }
	if server.opts.TLS != nil {
		s.stream = tls.Server(s.conn, server.opts.TLS)
	}
	s.reset()
	return s
}

// reset gives the session the state of a new connection.
func (s *session) reset() {
	s.dropTransaction()
	s.closePrivate()
	s.identity, s.replies, s.watch = backend.Identity{Protocol: 2, DB: s.server.opts.Database}, replyOn, nil
	s.setAccess(unchecked)
	s.mayMulti = false
	s.caches.Store(false)
	s.profile.Store(&profile{user: "default", protocol: 2, db: s.identity.DB})
}

// serve carries on until the session parks or ends.
func (s *session) serve() {
	for s.round != nil || !s.ending && s.conn.open.Err() == nil {
		switch {
		case s.round != nil:
			s.endTurn(s.round)
		case len(s.in.Bytes()) > 0 && !s.starved:
			r := s.beginTurn()
			if r.park() {
				return
			}
		default:
			s.in.Rest()
			// TLS may hold input that the socket has given up.
			if s.server.opts.TLS == nil && s.conn.park(s.resume) {
				return
			}
			s.read()
		}
	}
	s.close()
}

func (s *session) close() {
	s.dropTransaction()
	s.closePrivate()
	if s.outbox != nil {
		s.outbox.close()
	}
	s.closeReceipts()
	s.conn.part()
	s.in.Release()
	s.server.forget(s)
	s.server.running.Done()
}

// read waits for more input.
func (s *session) read() {
	s.starved = false
	err := errInputLimit
	if len(s.in.Bytes()) < maxInput {
		err = s.fill()
	}
	switch {
	case err == nil:
		return
	case errors.Is(err, os.ErrDeadlineExceeded) && s.server.draining.Err() != nil && s.midway():
		s.conn.stopReadingAt(time.Now().Add(drainGrace))
		return
	case errors.Is(err, errInputLimit):
		s.disconnect(err)
	case errors.As(err, new(tls.RecordHeaderError)):
		s.disconnect(errors.New("it does not speak TLS"))
	}
	s.ending = true
}

// midway reports whether the client has begun something that a drain should let it finish.
func (s *session) midway() bool { return len(s.in.Bytes()) > 0 || s.tx != nil || s.watch != nil }

// disconnect ends a client that is at fault. Any goroutine may call it.
func (s *session) disconnect(why error) {
	s.server.log.Warn("disconnected a client", "client", s.conn.RemoteAddr().String(), "reason", why.Error())
	s.conn.cut()
}

// beginTurn makes a round of the input, and sends it on its way.
func (s *session) beginTurn() *round {
	r := s.newRound()
	s.writing.Lock()
	s.round, s.conn.watchIfFull = r, true
	r.muted, r.skipping = s.replies != replyOn, s.replies == replySkip
	window := s.window
	switch {
	case r.skipping:
		window = 1
	case s.tx != nil:
		window = maxWindow // The replies are only QUEUED.
	}

	s.waits.Add(1)
	if s.tx != nil || s.watch != nil {
		s.noticeMove(r)
	}
	if s.tx != nil {
		r.malformed = s.queue(r, window)
	} else {
		r.malformed = s.gather(r, window)
	}
	if r.skipping {
		s.replies = replyOn
	}
	if len(r.steps) > 0 {
		s.launch(s.conn.ctx, r)
	}
	return r
}

// endTurn waits for the round's replies, if it must, and answers the client.
func (s *session) endTurn(r *round) {
	executes := len(r.steps) > 0
	if executes {
		s.land(s.conn.ctx, r)
	}
	s.waits.Add(1)
	if executes {
		s.resize(r)
		r.emit()
	}
	if r.skipping && r.commands == 0 {
		s.replies = replySkip
	}
	if r.malformed != nil && !s.ending && r.Repeated() == nil && r.used == r.parsed {
		s.server.malformed.Add(1)
		r.write(resp.Errorf("ERR %v", r.malformed))
		s.ending = true
	}
	r.flush()
	s.tidyPrivate()
	s.server.commands.Add(uint64(r.commands))

	s.round, s.conn.watchIfFull = nil, false
	s.writing.Unlock()
	if r.used != r.parsed {
		s.parser.Forget()
	}
	s.in.Use(r.used)
	s.starved = r.parsed == 0
	r.release()
}

// A round is at most this many calls, unless one command or transaction needs more.
const (
	firstWindow = 16
	maxWindow   = 512
	// roundBytes is the size of replies that the window aims for.
	roundBytes = 1 << 20
)

// resize fits the window to the client's replies. Those must be taken off a
// shared link whether or not the client reads, so the window is what bounds the
// memory that a slow reader holds.
func (s *session) resize(r *round) {
	switch bytes := int(r.bytes.Load()); {
	case bytes > roundBytes:
		s.window = max(1, len(r.Calls)*roundBytes/bytes)
	case len(r.Calls) >= s.window && bytes <= roundBytes/2:
		s.window = min(2*s.window, maxWindow)
	}
}

type replyMode uint8

const (
	replyOn replyMode = iota
	replyOff
	replySkip
)

// sharded reports whether keys can be in different places.
func (s *session) sharded(t *backend.Topology) bool {
	return len(t.Shards) > 1 || s.backend.IsCluster()
}
