package proxy

import (
	"context"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// control runs a command that concerns the connection itself, and concludes it.
func (s *session) control(ctx context.Context, e *errand) {
	name := e.Cmd.Name
	switch {
	case name == "quit" || name == "post" || name == "host:" || name == "reset" && len(e.Args) == 1:
	case s.onlyListening(), !e.Cmd.Accepts(len(e.Args)) && s.access == granted:
		// Redis will refuse it.
		e.round.enlist(e)
		s.exchange(ctx, e.round)
		return
	case name == "watch":
		s.startWatch(ctx, e)
		return
	}
	reply := s.controlReply(ctx, e)
	e.SetReply(reply)
	e.Outcome = backend.Replied
	e.conclude()
}

func (s *session) controlReply(ctx context.Context, e *errand) resp.Raw {
	name := e.Cmd.Name
	if !e.Cmd.Accepts(len(e.Args)) {
		return wrongArity(e)
	}
	if refusal := s.forbidden(e); refusal != nil {
		return refusal
	}
	switch name {
	case "quit":
		s.ending = true
		return ackOK
	case "post", "host:": // A browser has been tricked into talking to us.
		s.ending = true
		return nil
	case "reset":
		s.reset()
		e.round.muted = false
		return resp.Raw("+RESET\r\n")
	case "hello":
		return s.hello(e)
	case "auth", "select":
		if id, ok := s.identityAfter(e); ok {
			return s.become(e, id, e.Wire)
		}
		return s.aside(e)
	case "multi":
		return s.multi(e)
	case "exec":
		return resp.Errorf("ERR EXEC without MULTI")
	case "discard":
		return resp.Errorf("ERR DISCARD without MULTI")
	case "unwatch":
		s.unwatch(false)
		return ackOK
	case "wait", "waitaof":
		return s.wait(ctx, e)
	case "cluster":
		return s.cluster(e)
	case "readonly", "readwrite", "asking":
		if s.backend.IsCluster() {
			return ackOK
		}
		return s.aside(e)
	}
	if isUnsupported(name) {
		return resp.Errorf("ERR heatsink: '%s' cannot pass a proxy; connect to Redis itself", name)
	}
	return s.client(e)
}

// forbidden returns Redis's refusal of a command that the proxy would carry out
// itself. It asks with a form of the command that leaves a shared link as it is.
func (s *session) forbidden(e *errand) resp.Raw {
	var harmless []string
	switch e.Cmd.Name {
	case "wait":
		harmless = []string{"WAIT", "0", "0"}
	case "waitaof":
		harmless = []string{"WAITAOF", "0", "0", "0"}
	case "client|getname":
		harmless = []string{"CLIENT", "GETNAME"}
	case "client|setname":
		harmless = []string{"CLIENT", "SETNAME", s.backend.LinkName()}
	case "client|reply":
		harmless = []string{"CLIENT", "REPLY", "ON"}
	default:
		return nil
	}
	reply := s.ask(e.Shard, s.identity, resp.Command(harmless...)).Reply
	if reply.IsErrorWith("NOPERM") {
		return reply
	}
	return nil
}

func isUnsupported(name string) bool {
	return name == "sync" || name == "psync" || name == "replconf" || name == "script|debug"
}

// aside runs e on a borrowed link, which it keeps only if e failed.
func (s *session) aside(e *errand) resp.Raw {
	l := e.Shard.Borrow(s.identity)
	reply := l.Do(e.Wire)
	if reply.IsError() {
		l.Return()
	} else {
		l.Close()
	}
	return reply
}

// absorb notes what a command that succeeded on the client's own link did to it.
func (s *session) absorb(e *errand) {
	switch e.Cmd.Name {
	case "auth", "select":
		id, _ := s.identityAfter(e)
		s.setIdentity(id)
	case "hello":
		g, _ := s.parseHello(e.Args)
		s.setIdentity(g.identity)
		if g.name != nil {
			s.rename(func(p *profile) { p.name = string(g.name) })
		}
	case "client|setname", "client|setinfo":
		s.client(e)
	case "client|tracking":
		s.private.tracking = resp.Is(e.Args[2], "on")
		s.caches.Store(s.private.tracking)
		s.setMode(tracking, s.private.tracking)
		s.remember(e, !s.private.tracking)
	case "client|no-touch", "client|no-evict", "client|import-source":
		s.remember(e, true)
		s.setMode(modeSetBy(e.Cmd.Name), resp.Is(e.Args[2], "on"))
	}
}

// remember keeps a setting for the links that the client has yet to get.
func (s *session) remember(e *errand, replace bool) {
	s.private.settings = slices.DeleteFunc(s.private.settings, func(wire []byte) bool {
		args, _, _ := new(resp.Parser).Parse(wire, nil)
		return slices.Equal(wire, e.Wire) || replace && s.backend.Commands().Lookup(args) == e.Cmd
	})
	if resp.Is(e.Args[2], "on") {
		s.private.settings = append(s.private.settings, slices.Clone(e.Wire))
	}
	s.private.always = len(s.private.settings) > 0
}

var _ call.Client = (*session)(nil)
