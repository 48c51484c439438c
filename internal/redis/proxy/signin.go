package proxy

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// access is whether Redis would let the client run commands.
type access uint8

const (
	unchecked access = iota
	locked
	granted
)

func (s *session) setAccess(a access) { s.access, s.parser.Guest = a, a != granted }

// isSignIn reports whether e may come from a client that has not signed in.
func isSignIn(e *errand) bool {
	if e == nil {
		return false
	}
	switch e.Cmd.Name {
	case "auth", "hello", "quit", "reset", "post", "host:":
		return true
	}
	return false
}

// gatherGuest is gather for a client that sends a command without signing in.
func (s *session) gatherGuest(r *round) error {
	began := time.Now()
	refusal, why := s.checkAccess(s.guestShard(r))
	if refusal == nil {
		return s.gather(r, s.window)
	}
	// One answer does for all that came with it, which matters if it took a timeout.
	for buf := s.in.Bytes(); r.parsed < len(buf); {
		s.parser.Guest = s.access == locked
		e, end, err := s.parse(r, &s.parser, buf, r.parsed)
		s.parser.Guest = true
		signIn := isSignIn(e)
		if e != nil && !signIn {
			e.Answer(refusal)
			e.Cause = why
			s.server.meter.record(r.errands[:1], time.Since(began))
		}
		r.truncate(0)
		if end == r.parsed || signIn {
			return err
		}
		r.parsed, r.used = end, end
		if e != nil {
			r.write(refusal)
			r.commands++
		}
	}
	return nil
}

// guestShard is the shard of the client's next command, so that trouble on
// another cannot hold it up.
func (s *session) guestShard(r *round) *backend.Shard {
	defer r.truncate(0)
	e, _, _ := s.parse(r, new(resp.Parser), s.in.Bytes(), r.parsed)
	if e != nil && e.Shard != nil {
		return e.Shard
	}
	return r.topology.Any()
}

var anyPassword = resp.Command("AUTH", "default", "")

// checkAccess finds out whether Redis admits clients without a password, and
// returns the error for the client if not, with its cause.
//
// The shared link cannot simply be tried: it stays signed in if a password is set
// after it was made. But only a user without a password accepts any password.
func (s *session) checkAccess(sh *backend.Shard) (resp.Raw, backend.Cause) {
	if s.access == unchecked {
		anyone := backend.Identity{Protocol: s.identity.Protocol}
		probe := s.ask(sh, anyone, anyPassword)
		if probe.Outcome == backend.Replied && probe.Reply.IsError() {
			fresh := sh.Open(anyone)
			probe = fresh.Run(&backend.Request{Wire: resp.Command("PING"), Wanted: s.conn.open})
			fresh.Close()
		}
		switch {
		case probe.Reply.IsErrorWith("NOAUTH"):
			s.setAccess(locked)
		case probe.Outcome != backend.Replied:
			refusal := bytes.Replace(probe.Reply, []byte("may or may not have run"), []byte("was not run"), 1)
			return refusal, probe.Cause
		default:
			s.setAccess(granted)
		}
	}
	if s.access == locked {
		return resp.Errorf("NOAUTH Authentication required."), 0
	}
	return nil, 0
}

// hedgeAfter is how long a question that any shard can answer waits for one of them.
const hedgeAfter = 100 * time.Millisecond

// ask sends a request that changes nothing on a link with this identity. It turns
// to other shards if the first is slow or gone.
func (s *session) ask(first *backend.Shard, id backend.Identity, wire []byte) *backend.Request {
	others := slices.Clone(s.backend.Topology().Shards)
	others = slices.DeleteFunc(others, func(sh *backend.Shard) bool { return sh == first })
	shards := append([]*backend.Shard{first}, others...)
	if len(others) == 0 {
		shards = append(shards, nil) // One more try, if an idle link turns out to be broken.
	}
	done := make(backend.Signal, len(shards))
	wanted := s.conn.open
	if len(others) > 0 { // A request that loses the race outlives the input, and is no longer wanted.
		var giveUp context.CancelFunc
		wire = slices.Clone(wire)
		wanted, giveUp = context.WithCancel(wanted)
		defer giveUp()
	}
	merge := backend.Merge{Kind: backend.MergeRead} // Clients that connect together ask together.
	var failed *backend.Request
	for sent, ended := 0, 0; ; {
		var hedge <-chan time.Time
		if sent < len(shards) {
			sh := shards[sent]
			if sh == nil {
				sh = s.backend.Topology().Any() // After a failover it is not the first.
			}
			sh.Send(id, backend.Reads, &backend.Request{Wire: wire, Owner: done, Wanted: wanted, Merge: merge})
			sent++
			if sent < len(shards) && len(others) > 0 {
				hedge = time.After(hedgeAfter)
			}
		}
		select {
		case <-hedge:
		case r := <-done:
			if r.Outcome == backend.Replied || r.Cause == backend.Refused {
				return r
			}
			ended++
			if failed == nil {
				failed = r
			}
			if ended == len(shards) || len(others) == 0 && r.Cause != backend.Broken && r.Cause != backend.Displaced {
				return failed
			}
		}
	}
}

// become takes on a new identity if Redis accepts wire, which must lead to it.
// Redis is asked even if such a link exists, since a password may have changed.
func (s *session) become(e *errand, id backend.Identity, wire []byte) resp.Raw {
	asked := s.ask(e.Shard, id, wire)
	reply := asked.Reply
	if asked.Cause != backend.Refused { // That would end the session, and Redis lets it try again.
		e.Cause = asked.Cause
	}
	if !reply.IsError() {
		s.inform(wire, nil)
		s.setIdentity(id)
	}
	return reply
}

func (s *session) setIdentity(id backend.Identity) {
	s.identity, s.mayMulti = id, false
	if id.Credentials != "" {
		s.setAccess(granted)
	}
	for _, p := range s.private.links {
		p.SetProtocol(id.Protocol)
	}
	s.editProfile(func(p *profile) {
		p.protocol, p.db = id.Protocol, id.DB
		if args, _, _ := new(resp.Parser).Parse([]byte(id.Credentials), nil); len(args) > 0 {
			p.user = "default"
			if len(args) == 3 {
				p.user = string(args[1])
			}
		}
	})
}

// identityAfter returns the identity that AUTH or SELECT leads to, if it can succeed.
func (s *session) identityAfter(e *errand) (backend.Identity, bool) {
	id := s.identity
	if e.Cmd.Name == "auth" {
		id.Credentials = credentials(e.Args[1:])
		return id, true
	}
	db, ok := resp.ParseInt(e.Args[1])
	id.DB = int(db)
	return id, ok
}

func credentials(args [][]byte) string {
	return string(resp.AppendCommand(nil, append([][]byte{[]byte("AUTH")}, args...)...))
}

// A greeting is a parsed HELLO.
type greeting struct {
	identity backend.Identity
	auth     [][]byte
	name     []byte // nil to leave it
}

func (s *session) parseHello(args [][]byte) (g greeting, refusal resp.Raw) {
	g.identity = s.identity
	if len(args) > 1 {
		version, ok := resp.ParseInt(args[1])
		if !ok {
			return g, resp.Errorf("ERR Protocol version is not an integer or out of range")
		}
		if version != 2 && version != 3 {
			return g, resp.Errorf("NOPROTO unsupported protocol version")
		}
		g.identity.Protocol = int(version)
	}
	for rest := args[min(2, len(args)):]; len(rest) > 0; {
		switch {
		case resp.Is(rest[0], "auth") && len(rest) >= 3:
			g.auth, g.identity.Credentials, rest = rest[:3], credentials(rest[1:3]), rest[3:]
		case resp.Is(rest[0], "setname") && len(rest) >= 2:
			g.name, rest = rest[1], rest[2:]
			if !isName(g.name) {
				return g, resp.Errorf(errName, "Client names")
			}
		default:
			return g, resp.Errorf("ERR Syntax error in HELLO option '%s'", rest[0])
		}
	}
	return g, nil
}

func (s *session) hello(e *errand) resp.Raw {
	g, refusal := s.parseHello(e.Args)
	if refusal == nil && g.auth == nil {
		refusal, e.Cause = s.checkAccess(e.Shard)
		if s.access == locked {
			refusal = resp.Errorf("NOAUTH HELLO must be called with the client already authenticated, otherwise the " +
				"HELLO AUTH <user> <pass> option can be used to authenticate the client and select the RESP " +
				"protocol version at the same time")
		}
	}
	if refusal != nil {
		return refusal
	}
	args := append([][]byte{e.Args[0], []byte(strconv.Itoa(g.identity.Protocol))}, g.auth...)
	reply := s.become(e, g.identity, resp.AppendCommand(nil, args...))
	if reply.IsError() {
		return reply
	}
	if g.name != nil {
		s.rename(func(p *profile) { p.name = string(g.name) })
	}
	// The id is the shared link's. A client that killed it would cut off all the others.
	field := resp.AppendBulk(nil, "id")
	return bytes.Replace(reply, slices.Concat(field, reply.Field("id")), resp.AppendInt(field, s.id), 1)
}
