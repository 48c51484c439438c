package proxy

import (
	"context"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// control runs a command that concerns the connection itself, and concludes it.
func (s *session) control(ctx context.Context, j *job) {
	name := j.Cmd.Name
	switch {
	case name == "quit" || name == "post" || name == "host:" || name == "reset" && len(j.Args) == 1:
	case s.onlyListening(), !j.Cmd.Accepts(len(j.Args)) && s.access == granted:
		// Redis will refuse it.
		j.round.enlist(j)
		s.exchange(ctx, j.round)
		return
	case name == "watch":
		s.startWatch(ctx, j)
		return
	}
	reply := s.controlReply(ctx, j)
	j.SetReply(reply)
	j.Outcome = backend.Replied
	j.conclude()
}

func (s *session) controlReply(ctx context.Context, j *job) resp.Raw {
	name := j.Cmd.Name
	if !j.Cmd.Accepts(len(j.Args)) {
		return wrongArity(j)
	}
	if refusal := s.forbidden(j); refusal != nil {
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
		j.round.muted = false
		return resp.Raw("+RESET\r\n")
	case "hello":
		return s.hello(j)
	case "auth", "select":
		if id, ok := s.identityAfter(j); ok {
			return s.become(j, id, j.Wire)
		}
		return s.aside(j)
	case "multi":
		return s.multi(j)
	case "exec":
		return resp.Errorf("ERR EXEC without MULTI")
	case "discard":
		return resp.Errorf("ERR DISCARD without MULTI")
	case "unwatch":
		s.unwatch(false)
		return ackOK
	case "wait", "waitaof":
		return s.wait(ctx, j)
	case "cluster":
		return s.cluster(j)
	case "readonly", "readwrite", "asking":
		if s.backend.IsCluster() {
			return ackOK
		}
		return s.aside(j)
	}
	if isUnsupported(name) {
		return resp.Errorf("ERR heatsink: '%s' cannot pass a proxy; connect to Redis itself", name)
	}
	return s.client(j)
}

// forbidden returns Redis's refusal of a command that the proxy would carry out
// itself. It asks with a form of the command that leaves a shared link as it is.
func (s *session) forbidden(j *job) resp.Raw {
	var harmless []string
	switch j.Cmd.Name {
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
	reply := s.ask(j.Shard, s.identity, resp.Command(harmless...)).Reply
	if reply.IsErrorWith("NOPERM") {
		return reply
	}
	return nil
}

func isUnsupported(name string) bool {
	return name == "sync" || name == "psync" || name == "replconf" || name == "script|debug"
}

// aside runs j on a borrowed link, which it keeps only if j failed.
func (s *session) aside(j *job) resp.Raw {
	l := j.Shard.Borrow(s.identity)
	reply := l.Do(j.Wire)
	if reply.IsError() {
		l.Return()
	} else {
		l.Close()
	}
	return reply
}

// absorb notes what a command that succeeded on the client's own link did to it.
func (s *session) absorb(j *job) {
	switch j.Cmd.Name {
	case "auth", "select":
		id, _ := s.identityAfter(j)
		s.setIdentity(id)
	case "hello":
		g, _ := s.parseHello(j.Args)
		s.setIdentity(g.identity)
		if g.name != nil {
			s.rename(func(p *profile) { p.name = string(g.name) })
		}
	case "client|setname", "client|setinfo":
		s.client(j)
	case "client|tracking":
		s.private.tracking = resp.Is(j.Args[2], "on")
		s.caches.Store(s.private.tracking)
		s.setMode(tracking, s.private.tracking)
		s.remember(j, !s.private.tracking)
	case "client|no-touch", "client|no-evict", "client|import-source":
		s.remember(j, true)
		s.setMode(modeSetBy(j.Cmd.Name), resp.Is(j.Args[2], "on"))
	}
}

// remember keeps a setting for the links that the client has yet to get.
func (s *session) remember(j *job, replace bool) {
	s.private.settings = slices.DeleteFunc(s.private.settings, func(wire []byte) bool {
		args, _, _ := new(resp.Parser).Parse(wire, nil)
		return slices.Equal(wire, j.Wire) || replace && s.backend.Commands().Lookup(args) == j.Cmd
	})
	if resp.Is(j.Args[2], "on") {
		s.private.settings = append(s.private.settings, slices.Clone(j.Wire))
	}
	s.private.always = len(s.private.settings) > 0
}

var _ call.Client = (*session)(nil)
