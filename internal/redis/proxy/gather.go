package proxy

import (
	"errors"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/shard"
)

// bigRequest is the lowest that Redis's limits on a request can be set. Anything
// longer might get its connection closed, so it stays off shared links.
const bigRequest = 1<<20 - 64<<10

// parse adds an errand for the request at buf[at:], and returns where it ends. It
// adds none if the request is incomplete, which it shows by returning at, or empty.
func (s *session) parse(r *round, p *resp.Parser, buf []byte, at int) (*errand, int, error) {
	e := r.add()
	args, n, err := p.Parse(buf[at:], e.Args)
	e.Args = args
	if len(args) == 0 {
		r.truncate(e.Index)
		return nil, at + n, err
	}
	e.Wire = buf[at : at+n]
	if resp.IsInline(e.Wire) {
		e.Encode()
	}
	s.resolve(r.topology, &e.Call)
	if e.Cmd.Is(command.Unknown) && s.access == granted {
		s.inquire(e)
	}
	return e, at + n, nil
}

// inquire resolves a command that the shards may have gained since they were last asked.
func (s *session) inquire(e *errand) {
	if e.Shard.Inquire(e.Args[0]) {
		e.Cmd = command.Absent()
	} else {
		s.resolve(e.round.topology, &e.Call)
	}
}

// Resolve implements call.Client.
func (s *session) Resolve(c *call.Call) {
	r := s.round
	s.resolve(r.topology, c)
	if !c.Cmd.Is(command.Read) {
		r.ReadsFrom = max(r.ReadsFrom, r.steps[r.errands[c.Index].step].last+1)
	}
	if c.Shard == nil {
		c.Shard = r.topology.Owner(max(c.Slot, 0))
		c.Answer(resp.Raw(errCrossSlot))
	}
}

const errCrossSlot = "-CROSSSLOT Keys in request don't hash to the same slot\r\n"

// resolve leaves Shard nil if the keys cannot be served together.
func (s *session) resolve(t *backend.Topology, c *call.Call) {
	if s.last == nil || !resp.Is(c.Args[0], s.last.Name) || !s.last.IsLeaf() {
		s.last = s.backend.Commands().Lookup(c.Args)
	}
	c.Cmd, c.Slot = s.last, -1
	c.Keys = c.Cmd.AppendKeys(c.Keys[:0], c.Args)
	c.Write = c.Cmd.Is(command.Write)
	switch {
	case !s.sharded(t):
		c.Shard = t.Shards[0]
	case len(c.Keys) == 0 || !c.Cmd.Accepts(len(c.Args)):
		c.Shard = s.keyless(t, c.Cmd)
	case c.Cmd.Is(command.Channel) && !s.backend.IsCluster():
		c.Shard = t.Home() // Subscribers listen to every shard.
	default:
		c.Slot = t.Slot(c.Key(0))
		c.Shard = t.Owner(c.Slot)
		for i := 1; i < len(c.Keys) && c.Shard != nil; i++ {
			if !s.together(t, c.Slot, t.Slot(c.Key(i))) {
				c.Shard = nil
			}
		}
	}
}

// together reports whether one command can touch both slots.
func (s *session) together(t *backend.Topology, a, b int) bool {
	return a == b || !s.backend.IsCluster() && t.Owner(a) == t.Owner(b)
}

// keyless picks the shard for a command that no key places.
func (s *session) keyless(t *backend.Topology, cmd *command.Info) *backend.Shard {
	if cmd.Name == "publish" || cmd.Is(command.Script) {
		return t.Home()
	}
	if len(s.private.links) > 0 {
		return s.private.links[0].shard
	}
	return t.Any()
}

// gather fills a round from the input. It stops before a command that needs a
// round to itself, and after one.
func (s *session) gather(r *round, window int) error {
	buf := s.in.Bytes()
	for r.parsed < len(buf) && len(r.Calls) < window && r.kind == together {
		e, end, err := s.parse(r, &s.parser, buf, r.parsed)
		if s.access != granted && (e != nil || isGuestLimit(err)) && !isSignIn(e) {
			r.truncate(0)
			return s.gatherGuest(r)
		}
		if err != nil || end == r.parsed {
			return err
		}
		if e != nil {
			first := e.Index
			end = s.plan(r, e, end)
			if end == 0 {
				r.truncate(first)
				return nil
			}
		}
		r.parsed, r.used = end, end
	}
	return nil
}

func isGuestLimit(err error) bool {
	return err != nil && (errors.Is(err, resp.ErrGuestArgs) || errors.Is(err, resp.ErrGuestBulk))
}

// plan makes a step of e, which ends at end, and returns where the step ends. It
// returns 0 if the step must wait for the next round.
func (s *session) plan(r *round, e *errand, end int) int {
	st := step{first: e.Index, start: r.parsed}
	kind := together
	if e.Cmd.Is(command.Stateful|command.Admin|command.Blocking) || len(e.Wire) > bigRequest {
		kind = s.kindOf(e)
		if e.Cmd.Name == "multi" && s.replies != replySkip && !s.onlyListening() {
			blockEnd := s.gatherBlock(r, e, end)
			if blockEnd > 0 {
				kind, end, st.join = together, blockEnd, joinBlock
			}
			if st.join == joinBlock && s.watch != nil {
				kind = apart // Its EXEC ends the watch.
			}
		}
		if kind != together && len(r.steps) > 0 {
			return 0
		}
	}
	if s.backend.IsCluster() && !s.keepsSlotOrder(r, e) {
		return 0
	}
	if e.Cmd.Is(command.Script) {
		r.lane = backend.Scripts
	}
	if st.join == joinOne && s.sharded(r.topology) {
		s.spread(r, e, &st)
	}
	st.last, r.kind = len(r.Calls)-1, kind
	if !e.Cmd.Is(command.Read) || kind != together {
		r.ReadsFrom = len(r.Calls)
	}
	r.commands++
	if st.join == joinBlock {
		r.commands += st.last - st.first
	}
	r.steps = append(r.steps, st)
	return end
}

func (s *session) kindOf(e *errand) roundKind {
	switch name := e.Cmd.Name; {
	case name == "client|caching" && s.private.tracking:
		return together // It is part of a pipelined read.
	case isSubscription(name) && e.Cmd.Accepts(len(e.Args)):
		return apart
	case e.Cmd.Is(command.Stateful), name == "wait", name == "waitaof", name == "cluster" && s.backend.IsCluster():
		return local
	case e.Cmd.Is(command.Admin), len(e.Wire) > bigRequest, e.Cmd.Blocks(e.Args) > 0:
		return apart
	}
	return together
}

// keepsSlotOrder reports whether e may join a round on a Cluster.
//
// A command with several keys is declined while they are split by a migration, and
// its successors in that slot must not have run ahead of it. So they wait for the
// next round, unless the round has only reads: those can all run again.
func (s *session) keepsSlotOrder(r *round, e *errand) bool {
	follows := r.followsMultiKey(e)
	if !follows && !r.onlyReads {
		return true
	}
	ok := e.Cmd.Is(command.Read) && r.ReadsFrom == 0 && s.repeats == 0
	r.onlyReads = r.onlyReads || ok
	return ok
}

// followsMultiKey reports whether the errands from e on share a slot with an earlier
// call or transaction that has several keys.
func (r *round) followsMultiKey(e *errand) bool {
	blocked := false
	for _, c := range r.Calls[e.Index:] {
		for i := 0; i < len(c.Keys) && len(r.multiKey) > 0; i++ {
			blocked = blocked || r.multiKey[shard.Slot(c.Key(i))]
		}
	}
	var first []byte
	for _, c := range r.Calls[e.Index:] {
		for i := range c.Keys {
			if first == nil {
				first = c.Key(i)
			} else if string(first) != string(c.Key(i)) {
				r.multiKey[shard.Slot(first)], r.multiKey[shard.Slot(c.Key(i))] = true, true
			}
		}
	}
	return blocked
}
