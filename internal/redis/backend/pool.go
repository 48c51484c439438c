package backend

import (
	"context"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A Lane separates shared links that must not wait for each other.
type Lane uint8

// The lanes.
const (
	// Ordinary is for clients' batches that CLIENT PAUSE WRITE may hold.
	Ordinary Lane = iota
	// Reads is for batches that it does not hold.
	Reads
	// Scripts and ReadScripts are the same for batches with a script, so that when
	// one runs long, other clients get Redis's BUSY error and not silence.
	Scripts
	ReadScripts
	// Large and LargeReads are the same for batches that are likely to draw a large
	// reply, which would delay all those behind it.
	Large
	LargeReads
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

// maxSpare bounds the idle links that are kept for one identity.
const maxSpare = 1024

// idleAfter is how long an unused link is kept, at least.
const idleAfter = time.Minute

// Send queues requests on the link that all clients with this identity share.
func (s *Shard) Send(id Identity, lane Lane, requests ...*Request) {
	key, l := sharing{id, lane}, s.usual[lane].Load()
	if l == nil || l.id != id || l.Failed() {
		s.mu.RLock()
		l = s.shared[key]
		s.mu.RUnlock()
		s.usual[lane].Store(l)
	}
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
// it must be harmless. A silent shard is waited for until wanted ends.
func (s *Shard) Rehearse(wanted context.Context, id Identity, request []byte) (multi, queued resp.Raw) {
	l := s.Borrow(id)
	defer l.Return()
	r := &Request{Wire: slices.Concat(resp.Command("MULTI"), request, resp.Command("DISCARD")), Replies: 2}
	r.Wanted = wanted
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
		for _, l := range spare {
			l.closeIfIdle()
		}
		s.spare[id] = slices.DeleteFunc(spare, (*Link).Failed)
		if len(s.spare[id]) == 0 {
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

// Waiting counts the requests on shared links that the shard has yet to answer.
// Blocking commands have links of their own, and are not among them.
func (s *Shard) Waiting() (n int) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, l := range s.shared {
		n += int(l.pending.Load())
	}
	return n
}
