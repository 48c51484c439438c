package proxy

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// private is the links that a client has to itself, because Redis keeps state
// for it there. A client that has one for a shard uses it for everything on that
// shard, and is disconnected if it fails, as it would be from Redis.
type private struct {
	links []*privateLink
	// settings are the commands that each link must have seen, besides the client's names.
	settings [][]byte
	// always means that even plain commands must go where the settings apply.
	always   bool
	tracking bool
}

type privateLink struct {
	*backend.Link
	session *session
	shard   *backend.Shard
	// kept means that it has more of the client's state than a watch, and cannot be given back.
	kept bool
	// after is the last step of this round that the link has answered, or -1.
	after atomic.Int32
}

// Do is Link.Do for as long as the client is there.
func (p *privateLink) Do(wire []byte) resp.Raw {
	return p.Run(&backend.Request{Wire: wire, Wanted: p.session.conn.open}).Reply
}

// Push implements backend.Listener.
func (p *privateLink) Push(frame resp.Raw) { p.session.outbox.add(frame, p) }

// End implements backend.Listener. It wakes the session if that is waiting for input.
func (p *privateLink) End() { p.session.conn.stopReadingAt(time.Now()) }

// privateFor returns the link of the client's own that e must use, or nil if it may share.
func (s *session) privateFor(sh *backend.Shard, e *errand) *privateLink {
	keep := s.private.always || e.Subscription.Command != "" ||
		e.round.kind == apart && slices.ContainsFunc(e.block, altersConnection)
	if keep || e.Cmd.Name == "watch" || e.Cmd.Is(command.Personal) {
		return s.privateLink(sh, keep)
	}
	return s.private.to(sh)
}

func altersConnection(e *errand) bool {
	return e.Cmd.Is(command.Stateful|command.Personal) && !isNested(e) && e.Cmd.Name != "unwatch"
}

// keepAltered keeps the links on which a round's command may have left state, and notes that state.
func (s *session) keepAltered(errands []*errand) {
	for _, e := range errands {
		if e.link == nil || e.Reply.IsError() {
			continue
		}
		if e.Cmd.Is(command.Personal) {
			s.privateLink(e.link.shard, true)
		}
		if e.Cmd.Name == "monitor" {
			s.setMode(monitoring, true)
		}
	}
}

func (p *private) to(sh *backend.Shard) *privateLink {
	for _, l := range p.links {
		if l.shard == sh {
			return l
		}
	}
	return nil
}

// privateLink returns the client's own link to a shard, and makes it if need be.
func (s *session) privateLink(sh *backend.Shard, keep bool) *privateLink {
	p := s.private.to(sh)
	if p == nil {
		p = &privateLink{Link: sh.Borrow(s.identity), session: s, shard: sh}
		p.after.Store(-1)
		s.private.links = append(s.private.links, p)
	}
	if keep && !p.kept {
		if s.outbox == nil {
			s.outbox = newOutbox(s)
		}
		p.kept = true
		p.Listen(p)
		for _, name := range s.profile.Load().requests(s.backend.LinkName()) {
			p.Do(name) // An older server has no SETINFO, and a name is not worth failing for.
		}
		for _, setting := range s.private.settings {
			if p.Do(setting).IsError() {
				p.Close()
			}
		}
	}
	return p
}

// inform repeats a command that altered the session on its links, except the one that ran it.
func (s *session) inform(wire []byte, except *privateLink) {
	for _, p := range s.private.links {
		if p != except && s.privateLink(p.shard, true).Do(wire).IsError() {
			p.Close()
		}
	}
}

// onlyListening reports whether the client is a RESP2 subscriber, which may do little else.
func (s *session) onlyListening() bool {
	return s.identity.Protocol == 2 && s.subscribed()
}

func (s *session) subscribed() bool {
	return slices.ContainsFunc(s.private.links, (*privateLink).Subscribed)
}

// tidyPrivate ends a round: it gives back the links that have no state, and ends
// the session if one that has was lost.
func (s *session) tidyPrivate() {
	if len(s.private.links) == 0 {
		return
	}
	s.setMode(subscribed, s.subscribed())
	if s.listens() && s.round.topology.Lineup != s.backend.Topology().Lineup {
		s.ending = true // DropListeners may have come too early to see it.
	}
	s.private.links = slices.DeleteFunc(s.private.links, func(p *privateLink) bool {
		if p.kept || s.watch != nil && s.watch.shard == p.shard {
			s.ending = s.ending || p.Failed()
			return false
		}
		p.Return()
		return true
	})
}

// listens reports whether the client expects pushes from every shard. Any goroutine may call it.
func (s *session) listens() bool {
	return s.caches.Load() || s.profile.Load().modes&(subscribed|monitoring) != 0
}

// DropListeners must follow a change of shards. It disconnects the clients that subscribe,
// monitor or track, which would otherwise hear nothing of a new shard.
func (s *Server) DropListeners() {
	s.each(func(c *session) {
		if c.listens() {
			c.conn.stopReadingAt(time.Now())
		}
	})
}

func (s *session) closePrivate() {
	for _, p := range s.private.links {
		p.Listen(deaf{})
		p.Close()
	}
	s.private = private{}
}

type deaf struct{}

func (deaf) Push(resp.Raw) {}
func (deaf) End()          {}

func isSubscription(name string) bool {
	switch name {
	case "subscribe", "unsubscribe", "psubscribe", "punsubscribe", "ssubscribe", "sunsubscribe", "monitor":
		return true
	}
	return false
}

func subscription(e *errand) backend.Subscription {
	if !isSubscription(e.Cmd.Name) {
		return backend.Subscription{}
	}
	return backend.Subscription{Command: e.Cmd.Name, Channels: len(e.Args) - 1}
}
