package proxy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A profile is how a client appears in CLIENT LIST. It never changes once stored.
type profile struct {
	name, libName, libVersion string
	user                      string
	protocol, db              int
	modes                     modes
	capabilities              string
	linkID                    int64 // what CLIENT ID has told it, on a single shard
}

func (s *session) editProfile(edit func(*profile)) {
	p := *s.profile.Load()
	edit(&p)
	s.profile.Store(&p)
}

// rename edits the client's names, here and on its own links.
func (s *session) rename(edit func(*profile)) {
	s.editProfile(edit)
	for _, l := range s.private.links {
		if !l.kept {
			continue
		}
		l.Do(resp.Command("CLIENT", "SETNAME", s.backend.LinkName()))
		for _, request := range s.profile.Load().requests(s.backend.LinkName()) {
			l.Do(request)
		}
	}
}

// requests returns the commands that give a link the client's names. A mover knows the link by the prefix.
func (p *profile) requests(prefix string) (list [][]byte) {
	for _, args := range [][]string{
		{"CLIENT", "SETNAME", prefix + p.name},
		{"CLIENT", "SETINFO", "LIB-NAME", p.libName},
		{"CLIENT", "SETINFO", "LIB-VER", p.libVersion},
	} {
		if args[len(args)-1] != "" {
			list = append(list, resp.Command(args...))
		}
	}
	return list
}

const errName = "ERR %s cannot contain spaces, newlines or special characters."

func isName(b []byte) bool {
	return !slices.ContainsFunc(b, func(c byte) bool { return c < '!' || c > '~' })
}

// client runs the CLIENT subcommands that concern the connection.
func (s *session) client(e *errand) resp.Raw {
	last := e.Args[len(e.Args)-1]
	switch e.Cmd.Name {
	case "client|getname":
		if name := s.profile.Load().name; name != "" {
			return resp.AppendBulk(nil, name)
		}
		return resp.Null(s.identity.Protocol, '$')
	case "client|setname":
		if !isName(last) {
			return resp.Errorf(errName, "Client names")
		}
		s.rename(func(p *profile) { p.name = string(last) })
	case "client|setinfo":
		return s.setInfo(e.Args[2], last)
	case "client|reply":
		return s.setReplies(e, last)
	case "client|capa":
		if slices.ContainsFunc(e.Args[2:], func(arg []byte) bool { return resp.Is(arg, "redirect") }) {
			s.editProfile(func(p *profile) { p.capabilities = "r" })
		}
	case "client|maint_notifications": // Its pushes would name servers that the client cannot use.
		return resp.Errorf("ERR unknown subcommand '%s'. Try CLIENT HELP.", e.Args[1])
	case "client|list":
		return s.listClients(e)
	case "client|kill":
		return s.killClients(e)
	case "client|unblock":
		return s.unblockClient(e)
	case "client|id", "client|info":
		return s.describe(e)
	case "client|tracking":
		return s.track(e)
	default:
		return s.onOwnLink(e)
	}
	return ackOK
}

// describe runs CLIENT ID or CLIENT INFO. With several shards no link's id stands for
// the client, and the same id means a stranger on the next shard, so it gets the proxy's.
func (s *session) describe(e *errand) resp.Raw {
	reply, sharded := s.onOwnLink(e), s.sharded(e.round.topology)
	switch {
	case reply.IsError():
		return reply
	case e.Cmd.Name == "client|id" && !sharded:
		s.editProfile(func(p *profile) { p.linkID, _ = reply.Int() })
		return reply
	case e.Cmd.Name == "client|id":
		return resp.AppendInt(nil, s.id)
	}
	text := strings.Replace(string(reply.Bytes()), " name="+s.backend.LinkName(), " name=", 1)
	if sharded {
		_, rest, _ := strings.Cut(text, " ")
		text = fmt.Sprintf("id=%d %s", s.id, rest)
	}
	return resp.AppendText(nil, s.identity.Protocol, text)
}

// onOwnLink runs a command for which the client needs a connection of its own to Redis.
func (s *session) onOwnLink(e *errand) resp.Raw {
	own := s.privateLink(e.Shard, true)
	reply := own.Do(e.Wire)
	if !reply.IsError() && len(e.Args) > 2 && e.Cmd.Name != "client|caching" {
		s.inform(e.Wire, own)
		s.absorb(e)
	}
	return reply
}

func (s *session) setInfo(attribute, value []byte) resp.Raw {
	switch {
	case !resp.Is(attribute, "lib-name") && !resp.Is(attribute, "lib-ver"):
		return resp.Errorf("ERR Unrecognized option '%s'", attribute)
	case !isName(value):
		return resp.Errorf(errName, attribute)
	case resp.Is(attribute, "lib-name"):
		s.rename(func(p *profile) { p.libName = string(value) })
	default:
		s.rename(func(p *profile) { p.libVersion = string(value) })
	}
	return ackOK
}

func (s *session) setReplies(e *errand, mode []byte) resp.Raw {
	switch {
	case resp.Is(mode, "on"):
		s.replies, e.round.muted = replyOn, false
		return ackOK
	case resp.Is(mode, "off"):
		s.replies = replyOff
	case !resp.Is(mode, "skip"):
		return resp.Errorf("ERR syntax error")
	case s.replies != replyOff:
		s.replies = replySkip
	}
	return nil
}

// track runs CLIENT TRACKING. Across shards there is no one "next command" for
// CLIENT CACHING to apply to, so OPTIN and OPTOUT become plain tracking, which
// only invalidates more.
func (s *session) track(e *errand) resp.Raw {
	t := e.round.topology
	if !s.sharded(t) {
		return s.onOwnLink(e)
	}
	args, broadcast := slices.Clone(e.Args[:3]), false
	for rest := e.Args[3:]; len(rest) > 0; rest = rest[1:] {
		switch {
		case resp.Is(rest[0], "redirect"):
			return resp.Errorf("ERR heatsink: REDIRECT needs a single shard; use RESP3 to get invalidations")
		case resp.Is(rest[0], "optin"), resp.Is(rest[0], "optout"):
			continue
		case resp.Is(rest[0], "bcast"):
			broadcast = true
		case resp.Is(rest[0], "prefix") && len(rest) > 1:
			args, rest = append(args, rest[0]), rest[1:]
		}
		args = append(args, rest[0])
	}
	e.Rewrite(args...)
	reply := s.onOwnLink(e)
	if broadcast && !reply.IsError() {
		for _, sh := range t.Shards {
			s.privateLink(sh, true)
		}
	}
	return reply
}
