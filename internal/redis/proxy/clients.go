package proxy

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// This file has the commands that are about other connections.

// administer runs e where it holds up no other client.
func (s *session) administer(e *errand) resp.Raw {
	return s.runAlone(e.Shard, &backend.Request{Wire: e.Wire}).Reply
}

func (s *session) runAlone(sh *backend.Shard, r *backend.Request) *backend.Request {
	r.Wanted = s.conn.open
	if own := s.private.to(sh); own != nil {
		return own.Run(r)
	}
	l := sh.Borrow(s.identity)
	defer l.Return()
	return l.Run(r)
}

// selected returns the proxy's clients that pass a filter, oldest first.
func (s *session) selected(f clientFilter) (found []listing) {
	now := time.Now()
	s.server.each(func(c *session) {
		leaving := c.conn.ctx.Err() != nil
		if l := c.listing(now); !leaving && f.selects(l, s) {
			found = append(found, l)
		}
	})
	slices.SortFunc(found, func(a, b listing) int { return cmp.Compare(a.session.id, b.session.id) })
	return found
}

// listClients adds the proxy's clients to Redis's, which are mostly links.
func (s *session) listClients(e *errand) resp.Raw {
	reply := s.administer(e)
	if reply.IsError() {
		return reply
	}
	var text strings.Builder
	text.Write(reply.Bytes())
	for _, l := range s.selected(parseClientFilter(e.Args[2:])) {
		text.WriteString(l.String())
	}
	return resp.AppendText(nil, s.identity.Protocol, text.String())
}

// unblockClient follows the id of one of the proxy's clients to the link that it is blocked on,
// or to the stage that keeps it waiting.
func (s *session) unblockClient(e *errand) resp.Raw {
	id, _ := resp.ParseInt(e.Args[2])
	if c := s.server.session(id); c != nil {
		c.unblocking.Lock()
		defer c.unblocking.Unlock()
		if l := c.blocked.Load(); l != nil {
			sh, linkID := l.Where()
			args := slices.Clone(e.Args)
			args[2] = []byte(cmp.Or(linkID, "0")) // which nobody has
			return s.runAlone(sh, &backend.Request{Wire: resp.AppendCommand(nil, args...)}).Reply
		}
	}
	reply := s.administer(e)
	if reply.IsError() {
		return reply
	}
	cause := errUnblocked
	if len(e.Args) > 3 && resp.Is(e.Args[3], "error") {
		cause = errUnblockedWithError
	}
	s.server.each(func(c *session) {
		named := id != 0 && (c.id == id || c.profile.Load().linkID == id)
		if n, _ := reply.Int(); !named || n > 0 {
			return
		}
		if interrupt := c.interrupt.Swap(nil); interrupt != nil {
			(*interrupt)(cause)
			reply = resp.AppendInt(nil, 1)
		}
	})
	return reply
}

var (
	errUnblocked          = errors.New("unblocked")
	errUnblockedWithError = errors.New("UNBLOCKED client unblocked via CLIENT UNBLOCK")
)

// killOptions returns the options of a CLIENT KILL, with SKIPME's default spelled out.
func killOptions(args [][]byte) [][]byte {
	if len(args) == 3 {
		return [][]byte{[]byte("ADDR"), args[2], []byte("SKIPME"), []byte("no")}
	}
	return append([][]byte{[]byte("SKIPME"), []byte("yes")}, args[2:]...)
}

// killClients closes the clients that match, on the proxy and then on the shards.
func (s *session) killClients(e *errand) resp.Raw {
	// The link that asks must live to answer.
	args := slices.Concat(e.Args[:2], killOptions(e.Args), [][]byte{[]byte("SKIPME"), []byte("yes")})
	// Redis decides whether this user may, and whether the options are right, on a kill that finds nobody.
	trial := resp.AppendCommand(nil, slices.Concat(args, [][]byte{[]byte("ADDR"), []byte("nobody")})...)
	verdict := s.runAlone(e.Shard, &backend.Request{Wire: trial}).Reply
	if verdict.IsError() {
		return verdict
	}
	filter := parseClientFilter(killOptions(e.Args))
	killed := s.dismiss(filter)

	shards := e.round.topology.Shards
	if filter["id"] != nil { // Each shard has its own ids, and CLIENT LIST shows this one's.
		shards = []*backend.Shard{e.Shard}
	}
	var failure resp.Raw
	for _, sh := range shards {
		n, refusal := s.killOn(sh, resp.AppendCommand(nil, args...), filter["id"] != nil || filter["addr"] != nil)
		if refusal != nil {
			failure = refusal
		}
		killed += n
	}
	switch {
	case failure != nil:
		return failure
	case len(e.Args) > 3:
		return resp.AppendInt(nil, killed)
	case killed == 0:
		return resp.Errorf("ERR No such client")
	}
	return ackOK
}

// killOn runs a CLIENT KILL on one shard, and counts the connections that it closed.
// The node's links count only if they were named: to a client, they are not clients.
func (s *session) killOn(sh *backend.Shard, kill []byte, named bool) (killed int64, refusal resp.Raw) {
	r := &backend.Request{Wire: kill}
	if !named {
		list := resp.Command("CLIENT", "LIST")
		r.Wire, r.Replies = slices.Concat(list, r.Wire, list), 3
	}
	reply := s.runAlone(sh, r).Reply
	var before, after resp.Raw
	if !named && r.Outcome == backend.Replied {
		before, reply = reply.Cut()
		reply, after = reply.Cut()
	}
	if reply.IsError() {
		return 0, reply
	}
	killed, _ = reply.Int()
	ours := sh.OwnAddrs()
	return max(killed-countAt(before, ours)+countAt(after, ours), 0), nil
}

// countAt counts the connections in a reply to CLIENT LIST that come from these addresses.
func countAt(list resp.Raw, addrs map[string]bool) (n int64) {
	for line := range strings.Lines(string(list.Bytes())) {
		_, rest, _ := strings.Cut(line, " addr=")
		if addr, _, _ := strings.Cut(rest, " "); addrs[addr] {
			n++
		}
	}
	return n
}

// finishKill closes the proxy's clients for a CLIENT KILL that Redis ran in a transaction.
func (s *session) finishKill(e *errand) {
	if e.Reply.IsError() && !e.Reply.IsErrorWith("ERR No such client") {
		return
	}
	ours := s.dismiss(parseClientFilter(killOptions(e.Args)))
	if theirs, counts := e.Reply.Int(); counts {
		e.SetReply(resp.AppendInt(nil, theirs+ours))
	} else if ours > 0 {
		e.SetReply(ackOK)
	}
}

// dismiss closes the proxy's clients that pass a filter, and counts them. If this
// one is among them, it is answered first.
func (s *session) dismiss(f clientFilter) int64 {
	clients := s.selected(f)
	for _, l := range clients {
		if l.session == s {
			s.ending = true
		} else {
			l.session.conn.cut()
		}
	}
	return int64(len(clients))
}
