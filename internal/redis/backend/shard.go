package backend

import (
	"context"
	"errors"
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
	commands atomic.Uint64
	// suspected is set by a failure or a long silence, and cleared by any reply.
	suspected atomic.Bool
	down      atomic.Bool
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
	// Ordinary is for commands that Redis answers at once.
	Ordinary Lane = iota
	// Scripts is for batches with a script, so that when one runs long, other
	// clients get Redis's BUSY error and not silence.
	Scripts
	// signposts is for what other links wait for before they send.
	signposts
)

type sharing struct {
	id   Identity
	lane Lane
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
	return s
}

// Name is the configured name, or in a Cluster the address.
func (s *Shard) Name() string { return s.name }

// Addr is the primary's host and port.
func (s *Shard) Addr() string { return s.endpoint.addr }

// Commands counts the commands that have been sent to the shard.
func (s *Shard) Commands() uint64 { return s.commands.Load() }

// Up is false from a failure to reach the shard until its next reply.
func (s *Shard) Up() bool { return !s.down.Load() }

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
	if l = s.shared[key]; l == nil || l.Failed() {
		l = s.Open(id)
		s.shared[key] = l
	}
	s.mu.Unlock()
	l.SendOrFail(requests...)
}

// Run sends r on a shared link and waits for it to end.
func (s *Shard) Run(id Identity, r *Request) *Request {
	done := make(Signal, 1)
	r.Owner = done
	s.Send(id, Ordinary, r)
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
	for _, l := range s.shared {
		l.closeIfIdle()
	}
	for id, spare := range s.spare {
		var kept []*Link
		for _, l := range spare {
			if l.closeIfIdle(); !l.Failed() {
				kept = append(kept, l)
			}
		}
		if s.spare[id] = kept; kept == nil {
			delete(s.spare, id)
		}
	}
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

func (s *Shard) connect(ctx context.Context, id Identity) (*conn, error) {
	if pause := time.Duration(s.redialAt.Load() - s.backend.clock()); pause > 0 {
		_ = clock.Sleep(ctx, pause)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.backend.timeout, errTimeout)
	defer cancel()
	c, err := dial(ctx, s.endpoint, id.handshake())
	if err == nil {
		err = s.backend.label(ctx, c, id)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// linkEnded forgets l, and judges the shard by how it ended.
func (s *Shard) linkEnded(l *Link, cause error, hungUp bool) {
	s.mu.Lock()
	for _, lane := range [...]Lane{Ordinary, Scripts, signposts} {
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
		if !s.down.Swap(true) {
			s.backend.log.Error("shard is down", "shard", s.name, "addr", s.Addr(), "error", cause)
		}
	case Broken:
		s.backend.Refresh()
	case Declined:
		s.redialAt.Store(s.backend.clock() + int64(retryPause))
		if refusal := new(RefusalError); errors.As(cause, &refusal) && isFull(refusal.Reply) {
			s.backend.Notice(noticeFull)
		}
	default:
	}
}

const noticeFull = "Redis has turned a connection away; its maxclients must cover every client that blocks, " +
	"watches or subscribes, and a few links for each node"

func (s *Shard) suspect() {
	s.suspected.Store(true)
	s.backend.Refresh()
}

func (s *Shard) trust() {
	if s.suspected.Load() {
		s.suspected.Store(false)
		if s.down.Swap(false) {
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
