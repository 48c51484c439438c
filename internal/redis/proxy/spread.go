package proxy

import (
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A join says how a step's replies become the client's one.
type join uint8

const (
	joinOne    join = iota
	joinBlock       // a transaction
	joinExec        // a transaction whose commands were acknowledged earlier
	joinSame        // every shard must succeed; the first one's reply
	joinEither      // one shard must succeed
	joinSum
	joinLeast
	joinConcat
	joinAll    // arrays of 0 and 1, where 1 means 1 everywhere
	joinValues // MGET's, back in the order of its keys
	joinScan   // one shard's page, with a cursor that names the shard
	joinFound  // any reply that is not null
	joinLeft   // the shard channels that were left
)

// everyShard says how the replies to a command that concerns all shards are joined.
func (s *session) everyShard(e *errand) join {
	name := e.Cmd.Name
	switch name {
	case "dbsize":
		return joinSum
	case "lastsave":
		return joinLeast
	case "keys":
		return joinConcat
	case "randomkey":
		return joinFound
	case "script|exists":
		return joinAll
	case "flushall", "flushdb", "swapdb", "script|load", "config|set", "acl|setuser", "acl|deluser", "acl|load",
		"save", "bgsave", "bgrewriteaof", "monitor":
		return joinSame
	case "script", "function", "config", "acl":
		if len(e.Args) < 2 {
			break
		}
		if resp.Is(e.Args[1], "kill") {
			return joinEither
		}
		for _, sub := range [...]string{"flush", "load", "delete", "restore", "resetstat", "rewrite", "save"} {
			if resp.Is(e.Args[1], sub) {
				return joinSame
			}
		}
	}
	// A Cluster passes messages between its nodes. Standalone shards do not, and
	// scripts and keyspace events publish on any of them.
	if isSubscription(name) && !s.backend.IsCluster() || e.Cmd.Is(command.Everywhere) {
		return joinSame
	}
	return joinOne
}

// spread fits a command to several shards: it splits it, repeats it or refuses it.
func (s *session) spread(r *round, e *errand, st *step) {
	switch name := e.Cmd.Name; {
	case s.onlyListening() && !isSubscription(name) && name != "ping" && name != "quit" && name != "reset":
		// Its key may be on a shard that does not know of the subscription.
		e.Shard = s.keyless(r.topology, e.Cmd)
		e.Answer(resp.Errorf("ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET "+
			"are allowed in this context", name))
	case s.unplaced(e):
		e.Shard = r.topology.Any()
		e.Answer(cannotPlace(e))
	case e.Shard == nil:
		s.split(r, e, st)
	case len(e.Keys) > 0 && !isSubscription(name):
		if e.Cmd.SortsByPattern(e.Args) {
			e.Answer(resp.Errorf("CROSSSLOT SORT's BY and GET patterns need the key's own {tag} across shards"))
		}
	case name == "scan":
		s.planScan(r, e, st)
	case name == "shutdown", name == "replicaof", name == "slaveof", name == "failover", name == "backup":
		e.Answer(resp.Errorf("ERR heatsink: '%s' is for one server; connect to that shard itself", name))
	case name == "client|caching" && s.private.tracking:
		e.Answer(ackOK) // See track.
	case name == "sunsubscribe" && len(e.Args) == 1 && s.backend.IsCluster() && len(s.private.links) > 1:
		st.join, e.Shard = joinLeft, s.private.links[0].shard
		for _, p := range s.private.links[1:] {
			r.addTwin(e, p.shard)
		}
	default:
		st.join = s.everyShard(e)
		if st.join == joinOne {
			return
		}
		e.Shard = r.topology.Shards[0]
		for _, sh := range r.topology.Shards[1:] {
			r.addTwin(e, sh)
		}
	}
}

// unplaced reports whether e would go to a shard that may not have its keys. A Cluster
// sees to that itself.
func (s *session) unplaced(e *errand) bool {
	return (e.Cmd.Is(command.Unplaced) || len(e.Keys) > 0 && !e.Cmd.Accepts(len(e.Args))) && !s.backend.IsCluster()
}

func cannotPlace(e *errand) resp.Raw {
	switch {
	case e.Cmd.Is(command.Unknown):
		return resp.Errorf("ERR unknown command '%.64s': heatsink cannot find its shard unless Redis answers COMMAND",
			e.Args[0])
	case !e.Cmd.Accepts(len(e.Args)):
		return wrongArity(e)
	}
	return resp.Errorf("ERR heatsink: '%s' does not name all of its keys, so it needs a single shard", e.Cmd.Name)
}

func wrongArity(e *errand) resp.Raw {
	return resp.Errorf("ERR wrong number of arguments for '%s' command", e.Cmd.Name)
}

// addTwin repeats e for another shard.
func (r *round) addTwin(e *errand, sh *backend.Shard) {
	twin := r.add()
	twin.Cmd, twin.Wire, twin.Write, twin.Slot, twin.Shard = e.Cmd, e.Wire, e.Write, -1, sh
	twin.Args, twin.Keys = append(twin.Args, e.Args...), append(twin.Keys, e.Keys...)
}

// splitting says how a command's pieces are joined, how many arguments go with each
// key, and which last ones go with every piece. It is joinOne for a command that
// cannot be split.
func splitting(e *errand) (how join, width int, tail [][]byte) {
	switch e.Cmd.Name {
	case "mget":
		return joinValues, 1, nil
	case "json.mget":
		return joinValues, 1, [][]byte{e.Args[len(e.Args)-1]}
	case "del", "unlink", "exists", "touch":
		return joinSum, 1, nil
	case "mset":
		return joinSame, 2, nil
	}
	return joinOne, 1, nil
}

// split turns e into one piece for each place that its keys are in.
func (s *session) split(r *round, e *errand, st *step) {
	how, width, tail := splitting(e)
	st.join, st.order = how, len(r.order)
	e.Shard = r.topology.Owner(e.Slot)
	switch {
	case st.join == joinOne:
		e.Answer(resp.Raw(errCrossSlot))
		return
	case (len(e.Args)-1)%width != 0:
		return // Redis has the words for it.
	}

	// The first piece takes e's place, so its arguments move to a copy.
	r.args = append(r.args[:0], e.Args[:len(e.Args)-len(tail)]...)
	clear(r.pieces)
	for i := 1; i < len(r.args); i += width {
		slot := r.topology.Slot(r.args[i])
		where := place{shard: r.topology.Owner(slot)}
		if s.backend.IsCluster() {
			where.slot = slot
		}
		p := r.pieces[where]
		if p == nil {
			p = e
			if i > 1 {
				p = r.add()
			}
			p.Cmd, p.Write, p.Slot, p.Shard, p.Piece = e.Cmd, e.Write, slot, where.shard, p != e
			p.Args, p.Keys = append(p.Args[:0], r.args[0]), p.Keys[:0]
			r.pieces[where] = p
		}
		p.Keys = append(p.Keys, len(p.Args))
		p.Args = append(p.Args, r.args[i:i+width]...)
		if st.join == joinValues {
			r.order = append(r.order, p.Index)
		}
	}
	for _, p := range r.Calls[e.Index:] {
		p.Args = append(p.Args, tail...)
		p.Encode()
	}
}

// A place is where keys can be served together.
type place struct {
	shard *backend.Shard
	slot  int // in a Cluster
}
