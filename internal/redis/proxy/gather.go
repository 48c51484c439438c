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

// parse adds a job for the request at buf[at:], and returns where it ends. It
// adds none if the request is incomplete, which it shows by returning at, or empty.
func (s *session) parse(r *round, p *resp.Parser, buf []byte, at int) (*job, int, error) {
	j := r.add()
	args, n, err := p.Parse(buf[at:], j.Args)
	j.Args = args
	if len(args) == 0 {
		r.truncate(j.Index)
		return nil, at + n, err
	}
	j.Wire = buf[at : at+n]
	if resp.IsInline(j.Wire) {
		j.Encode()
	}
	s.resolve(r.topology, &j.Call)
	if j.Cmd.Is(command.Unknown) && s.access == granted {
		s.inquire(j)
	}
	return j, at + n, nil
}

// inquire resolves a command that the shards may have gained since they were last asked.
func (s *session) inquire(j *job) {
	if j.Shard.Inquire(j.Args[0]) {
		j.Cmd = command.Absent()
	} else {
		s.resolve(j.round.topology, &j.Call)
	}
}

// Resolve implements call.Client.
func (s *session) Resolve(c *call.Call) {
	r := s.round
	s.resolve(r.topology, c)
	if !c.Cmd.Is(command.Read) {
		r.ReadsFrom = max(r.ReadsFrom, r.steps[r.jobs[c.Index].step].last+1)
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
		j, end, err := s.parse(r, &s.parser, buf, r.parsed)
		if s.access != granted && (j != nil || isGuestLimit(err)) && !isSignIn(j) {
			r.truncate(0)
			return s.gatherGuest(r)
		}
		if err != nil || end == r.parsed {
			return err
		}
		if j != nil {
			first := j.Index
			end = s.plan(r, j, end)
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

// plan makes a step of j, which ends at end, and returns where the step ends. It
// returns 0 if the step must wait for the next round.
func (s *session) plan(r *round, j *job, end int) int {
	st := step{first: j.Index, start: r.parsed}
	kind := together
	if j.Cmd.Is(command.Stateful|command.Admin|command.Blocking) || len(j.Wire) > bigRequest {
		kind = s.kindOf(j)
		if j.Cmd.Name == "multi" && s.replies != replySkip && !s.onlyListening() {
			blockEnd := s.gatherBlock(r, j, end)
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
	if s.backend.IsCluster() && !s.keepsSlotOrder(r, j) {
		return 0
	}
	if j.Cmd.Is(command.Script) {
		r.lane = backend.Scripts
	}
	if st.join == joinOne && s.sharded(r.topology) {
		s.spread(r, j, &st)
	}
	st.last, st.end, r.kind = len(r.Calls)-1, end, kind
	if !j.Cmd.Is(command.Read) || kind != together {
		r.ReadsFrom = len(r.Calls)
	}
	r.commands++
	if st.join == joinBlock {
		r.commands += st.last - st.first
	}
	r.steps = append(r.steps, st)
	return end
}

func (s *session) kindOf(j *job) roundKind {
	switch name := j.Cmd.Name; {
	case name == "client|caching" && s.private.tracking:
		return together // It is part of a pipelined read.
	case isSubscription(name) && j.Cmd.Accepts(len(j.Args)):
		return apart
	case j.Cmd.Is(command.Stateful), name == "wait", name == "waitaof", name == "cluster" && s.backend.IsCluster():
		return local
	case j.Cmd.Is(command.Admin), len(j.Wire) > bigRequest, j.Cmd.Blocks(j.Args) > 0:
		return apart
	}
	return together
}

// keepsSlotOrder reports whether j may join a round on a Cluster.
//
// A command with several keys is declined while they are split by a migration, and
// its successors in that slot must not have run ahead of it. So they wait for the
// next round, unless the round has only reads: those can all run again.
func (s *session) keepsSlotOrder(r *round, j *job) bool {
	follows := r.followsMultiKey(j)
	if !follows && !r.onlyReads {
		return true
	}
	ok := j.Cmd.Is(command.Read) && r.ReadsFrom == 0 && s.repeats == 0
	r.onlyReads = r.onlyReads || ok
	return ok
}

// followsMultiKey reports whether the jobs from j on share a slot with an earlier
// call or transaction that has several keys.
func (r *round) followsMultiKey(j *job) bool {
	blocked := false
	for _, c := range r.Calls[j.Index:] {
		for i := 0; i < len(c.Keys) && len(r.multiKey) > 0; i++ {
			blocked = blocked || r.multiKey[shard.Slot(c.Key(i))]
		}
	}
	var first []byte
	for _, c := range r.Calls[j.Index:] {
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
