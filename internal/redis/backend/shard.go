package backend

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A Shard is one primary at one address. After a failover it is another Shard.
type Shard struct {
	backend  *Backend
	name     string
	endpoint *endpoint
	ctx      context.Context // ends when the shard leaves the topology
	cancel   context.CancelCauseFunc

	links    linkSet
	journal  journal
	fence    fence
	renewal  renewal
	probe    probe
	commands atomic.Uint64
	// emptied is the count of switches at which it was found without the keys that a move gave it.
	emptied   atomic.Int64
	objection atomic.Pointer[objection]
	// suspected is set by a failure or a long silence, and cleared by any reply.
	suspected atomic.Bool
	// down means that it cannot be reached, and mute that it has long been Silent.
	down, mute atomic.Bool
	// When suspected was last set and last cleared, by Backend.clock.
	suspectedAt, answeredAt atomic.Int64
	// mistake is what the last greeting found wrong with the configuration, if anything.
	mistake atomic.Pointer[string]
	// redialAt paces attempts to reach a shard that is down, by Backend.clock.
	redialAt atomic.Int64
	// greeted means that table is this server's reply to COMMAND. Only Backend.learn uses table.
	greeted atomic.Bool
	table   resp.Raw

	mu     sync.RWMutex
	shared map[sharing]*Link
	spare  map[Identity][]*Link
}

// A Lane separates shared links that must not wait for each other.
type Lane uint8

const (
	// Ordinary is for clients' batches that CLIENT PAUSE WRITE may hold.
	Ordinary Lane = iota
	// Reads is for batches that it does not hold.
	Reads
	// Scripts and ReadScripts are the same for batches with a script, so that when
	// one runs long, other clients get Redis's BUSY error and not silence.
	Scripts
	ReadScripts
	// Chores is for Heatsink's own work.
	Chores
	// signposts is for the reads that other links wait for before they send.
	signposts
	lanes
)

type sharing struct {
	id   Identity
	lane Lane
}

// twin returns the other of the two links that every client needs. They are opened and
// kept together, so that a client which is signed in stays so if its password changes.
func (k sharing) twin() (_ sharing, ok bool) {
	switch k.lane {
	case Ordinary:
		return sharing{k.id, Reads}, true
	case Reads:
		return sharing{k.id, Ordinary}, true
	default:
		return k, false
	}
}

const (
	retryPause = 20 * time.Millisecond
	// maxSpare bounds the idle links that are kept for one identity.
	maxSpare = 1024
)

var ping = resp.Command("PING")

func (b *Backend) newShard(name string, e *endpoint) *Shard {
	s := &Shard{backend: b, name: name, endpoint: e, shared: map[sharing]*Link{}, spare: map[Identity][]*Link{}}
	s.ctx, s.cancel = context.WithCancelCause(b.ctx)
	s.probe.shard = s
	return s
}

// Name is the configured name, or in a Cluster the address.
func (s *Shard) Name() string { return s.name }

// Addr is the primary's host and port.
func (s *Shard) Addr() string { return s.endpoint.addr }

// Commands counts the commands that have been sent to the shard.
func (s *Shard) Commands() uint64 { return s.commands.Load() }

// Up is false from a failure to reach the shard, or a long silence, until its next reply.
func (s *Shard) Up() bool { return !s.down.Load() && !s.mute.Load() }

// Own returns the identity for Heatsink's own work, from the shard's URL.
func (s *Shard) Own(protocol, db int) Identity {
	return Identity{Protocol: protocol, DB: db, Credentials: s.endpoint.credentials}
}

// Send queues requests on the link that all clients with this identity share.
func (s *Shard) Send(id Identity, lane Lane, requests ...*Request) {
	key := sharing{id, lane}
	s.mu.RLock()
	l := s.shared[key]
	s.mu.RUnlock()
	if l != nil && !l.Failed() && l.Send(requests...) {
		return
	}
	s.mu.Lock()
	l = s.share(key)
	if twin, ok := key.twin(); ok {
		s.share(twin)
	}
	s.mu.Unlock()
	l.SendOrFail(requests...)
}

// share returns a shared link, and opens it if need be. It needs s.mu.
func (s *Shard) share(key sharing) *Link {
	if l := s.shared[key]; l == nil || l.Failed() {
		s.shared[key] = s.Open(key.id)
	}
	return s.shared[key]
}

// Run sends a request of Heatsink's own on a shared link and waits for it to end.
func (s *Shard) Run(id Identity, r *Request) *Request {
	done := make(Signal, 1)
	r.Owner = done
	s.Send(id, Chores, r)
	return <-done
}

// Borrow returns a link for the caller's sole use, until Return or Close.
func (s *Shard) Borrow(id Identity) *Link {
	s.mu.Lock()
	defer s.mu.Unlock()
	for spare := s.spare[id]; len(spare) > 0; {
		l := spare[len(spare)-1]
		spare[len(spare)-1], spare = nil, spare[:len(spare)-1]
		s.spare[id] = spare
		if !l.Failed() {
			return l
		}
	}
	return s.Open(id)
}

// Rehearse finds out whether a user may run MULTI, and the request if there is
// one, by queueing it and discarding that. It returns the two replies, or an
// error for each if there was no answer. Without MULTI the request does run, so
// it must be harmless.
func (s *Shard) Rehearse(id Identity, request []byte) (multi, queued resp.Raw) {
	l := s.Borrow(id)
	defer l.Return()
	r := &Request{Wire: slices.Concat(resp.Command("MULTI"), request, resp.Command("DISCARD")), Replies: 2}
	if request != nil {
		r.Replies++
	}
	if l.Run(r).Outcome != Replied {
		return r.Reply, r.Reply
	}
	multi, rest := r.Reply.Cut()
	if request != nil {
		queued, rest = rest.Cut()
	}
	if rest.IsError() {
		l.Close() // It may be left inside MULTI.
	}
	return multi, queued
}

// Return takes back a borrowed link, which must be idle and as it was lent.
func (l *Link) Return() {
	s, id := l.shard, l.id
	l.listener.Store(nil)
	l.mu.Lock()
	spent := l.hungUp || l.Failed()
	l.used = true
	l.mu.Unlock()
	// A link that was opened while Redis was busy has no id, and could not be withdrawn or killed.
	if c := l.conn.Load(); c != nil && c.id == "" && !c.anonymous {
		spent = true
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if spent || len(s.spare[id]) == maxSpare {
		l.Close()
		return
	}
	s.spare[id] = append(s.spare[id], l)
}

// closeIdle closes the links that nobody has used since the last call.
func (s *Shard) closeIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, l := range s.shared {
		if twin, ok := key.twin(); ok && s.shared[twin] != nil && l.wasUsed() {
			s.shared[twin].markUsed()
		}
	}
	for _, l := range s.shared {
		l.closeIfIdle()
	}
	for id, spare := range s.spare {
		var kept []*Link
		for _, l := range spare {
			l.closeIfIdle()
			if !l.Failed() {
				kept = append(kept, l)
			}
		}
		s.spare[id] = kept
		if kept == nil {
			delete(s.spare, id)
		}
	}
}

func (l *Link) wasUsed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.used
}

func (l *Link) markUsed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.used = true
}

func (l *Link) closeIfIdle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.used && l.pending.Load() == 0 {
		l.failed = true
		l.Close()
	}
	l.used = false
}

// connect gives the link its connection.
func (l *Link) connect() (*conn, error) {
	s := l.shard
	if pause := time.Duration(s.redialAt.Load() - s.backend.clock()); pause > 0 {
		_ = clock.Sleep(l.ctx, pause)
	}
	ctx, cancel := s.backend.withReplyTimeout(l.ctx)
	defer cancel()
	renewedAt := s.renewal.at.Load()
	sock, err := reach(ctx, s.endpoint)
	// Once a frozen server's backlog is full, its host ignores new connections.
	for isTimeout(err) && ctx.Err() == nil && l.pending.Load() > 0 && s.hostIsAlive() {
		sock, err = reach(ctx, s.endpoint)
	}
	if err != nil {
		return nil, err
	}
	l.socket.Store(sock)
	c, err := signIn(ctx, sock, s.endpoint, l.id.handshake())
	if err == nil {
		err = s.backend.label(ctx, c, l.id)
	}
	if err != nil {
		return nil, err
	}
	if c.anonymous {
		s.backend.noUnblock.Store(true)
	}
	s.meet(ctx, c)
	l.conn.Store(c)
	if s.renewal.at.Load() != renewedAt && *s.renewal.run.Load() != c.run {
		l.cancel(errReplaced) // It may have been dialled before the address changed.
	}
	return c, nil
}

func isTimeout(err error) bool {
	failure, ok := errors.AsType[net.Error](err)
	return ok && failure.Timeout()
}

// linkEnded forgets l, and judges the shard by how it ended.
func (s *Shard) linkEnded(l *Link, cause error, hungUp bool) {
	s.mu.Lock()
	for lane := range lanes {
		if key := (sharing{l.id, lane}); s.shared[key] == l {
			delete(s.shared, key)
		}
	}
	s.mu.Unlock()

	if hungUp || errors.Is(cause, errClosed) || s.ctx.Err() != nil {
		return
	}
	switch why, _ := l.explain(NotSent); why {
	case Unreachable, TimedOut:
		s.redialAt.Store(s.backend.clock() + int64(retryPause))
		s.suspect()
		s.greeted.Store(false) // It may come back as another version.
		wasDown := s.down.Swap(true)
		if !wasDown {
			s.backend.log.Error("shard is down", "shard", s.name, "addr", s.Addr(), "error", cause)
		}
	case Broken:
		s.greeted.Store(false) // A restart may be over before anyone dials.
		s.backend.Refresh()
	case Declined:
		s.redialAt.Store(s.backend.clock() + int64(retryPause))
		if refusal, ok := errors.AsType[*RefusalError](cause); ok && isFull(refusal.Reply) {
			s.backend.Notice(noticeFull)
		}
	default:
	}
}

const noticeFull = "Redis has turned a connection away; its maxclients must cover every client that blocks, " +
	"watches or subscribes, and a few links for each node"

func (s *Shard) suspect() {
	if !s.suspected.Load() {
		s.suspectedAt.Store(s.backend.clock())
		s.suspected.Store(true)
	}
	s.backend.Refresh()
}

// noteSilence tells the operator of a shard that clients have long been waiting for.
func (s *Shard) noteSilence() {
	if s.Up() && s.silentFor(patience) {
		s.mute.Store(true)
		s.suspect() // A reply may just have come, and the next one must still end this.
		s.backend.log.Error("shard does not answer; its clients wait", "shard", s.name, "addr", s.Addr())
	}
}

func (s *Shard) trust() {
	if s.suspected.Load() {
		s.suspected.Store(false)
		s.answeredAt.Store(s.backend.clock())
		wasDown, wasMute := s.down.Swap(false), s.mute.Swap(false)
		if wasDown || wasMute {
			s.backend.log.Info("shard is back", "shard", s.name)
		}
	}
}

func (s *Shard) errorReply(what string, o Outcome) resp.Raw {
	effect := "was not run"
	if o == Unknown {
		effect = "may or may not have run"
	}
	return resp.Errorf("ERR heatsink: shard %s %s; the command %s", s.name, what, effect)
}
