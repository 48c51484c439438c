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
func (s *session) everyShard(j *job) join {
	name := j.Cmd.Name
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
		if len(j.Args) < 2 {
			break
		}
		if resp.Is(j.Args[1], "kill") {
			return joinEither
		}
		for _, sub := range [...]string{"flush", "load", "delete", "restore", "resetstat", "rewrite", "save"} {
			if resp.Is(j.Args[1], sub) {
				return joinSame
			}
		}
	}
	// A Cluster passes messages between its nodes. Standalone shards do not, and
	// scripts and keyspace events publish on any of them.
	if isSubscription(name) && !s.backend.IsCluster() || j.Cmd.Is(command.Everywhere) {
		return joinSame
	}
	return joinOne
}

// spread fits a command to several shards: it splits it, repeats it or refuses it.
func (s *session) spread(r *round, j *job, st *step) {
	switch name := j.Cmd.Name; {
	case s.onlyListening() && !isSubscription(name) && name != "ping" && name != "quit" && name != "reset":
		// Its key may be on a shard that does not know of the subscription.
		j.Shard = s.keyless(r.topology, j.Cmd)
		j.Answer(resp.Errorf("ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET "+
			"are allowed in this context", name))
	case s.unplaced(j):
		j.Shard = r.topology.Any()
		j.Answer(cannotPlace(j))
	case j.Shard == nil:
		s.split(r, j, st)
	case len(j.Keys) > 0 && !isSubscription(name):
		if j.Cmd.SortsByPattern(j.Args) {
			j.Answer(resp.Errorf("CROSSSLOT SORT's BY and GET patterns need the key's own {tag} across shards"))
		}
	case name == "scan":
		s.planScan(r, j, st)
	case name == "shutdown", name == "replicaof", name == "slaveof", name == "failover", name == "backup":
		j.Answer(resp.Errorf("ERR heatsink: '%s' is for one server; connect to that shard itself", name))
	case name == "client|caching" && s.private.tracking:
		j.Answer(resp.Raw(resp.OK)) // See track.
	case name == "sunsubscribe" && len(j.Args) == 1 && s.backend.IsCluster() && len(s.private.links) > 1:
		st.join, j.Shard = joinLeft, s.private.links[0].shard
		for _, p := range s.private.links[1:] {
			r.addTwin(j, p.shard)
		}
	default:
		st.join = s.everyShard(j)
		if st.join == joinOne {
			return
		}
		j.Shard = r.topology.Shards[0]
		for _, sh := range r.topology.Shards[1:] {
			r.addTwin(j, sh)
		}
	}
}

// unplaced reports whether j would go to a shard that may not have its keys. A Cluster
// sees to that itself.
func (s *session) unplaced(j *job) bool {
	return (j.Cmd.Is(command.Unplaced) || len(j.Keys) > 0 && !j.Cmd.Accepts(len(j.Args))) && !s.backend.IsCluster()
}

func cannotPlace(j *job) resp.Raw {
	switch {
	case j.Cmd.Is(command.Unknown):
		return resp.Errorf("ERR unknown command '%.64s': heatsink cannot find its shard unless Redis answers COMMAND",
			j.Args[0])
	case !j.Cmd.Accepts(len(j.Args)):
		return wrongArity(j)
	}
	return resp.Errorf("ERR heatsink: '%s' does not name all of its keys, so it needs a single shard", j.Cmd.Name)
}

func wrongArity(j *job) resp.Raw {
	return resp.Errorf("ERR wrong number of arguments for '%s' command", j.Cmd.Name)
}

// addTwin repeats j for another shard.
func (r *round) addTwin(j *job, sh *backend.Shard) {
	twin := r.add()
	twin.Cmd, twin.Wire, twin.Write, twin.Slot, twin.Shard = j.Cmd, j.Wire, j.Write, -1, sh
	twin.Args, twin.Keys = append(twin.Args, j.Args...), append(twin.Keys, j.Keys...)
}

// splitting says how a command's pieces are joined, how many arguments go with each
// key, and which last ones go with every piece. It is joinOne for a command that
// cannot be split.
func splitting(j *job) (how join, width int, tail [][]byte) {
	switch j.Cmd.Name {
	case "mget":
		return joinValues, 1, nil
	case "json.mget":
		return joinValues, 1, [][]byte{j.Args[len(j.Args)-1]}
	case "del", "unlink", "exists", "touch":
		return joinSum, 1, nil
	case "mset":
		return joinSame, 2, nil
	}
	return joinOne, 1, nil
}

// split turns j into one piece for each place that its keys are in.
func (s *session) split(r *round, j *job, st *step) {
	how, width, tail := splitting(j)
	st.join, st.order = how, len(r.order)
	j.Shard = r.topology.Owner(j.Slot)
	switch {
	case st.join == joinOne:
		j.Answer(resp.Raw(errCrossSlot))
		return
	case (len(j.Args)-1)%width != 0:
		return // Redis has the words for it.
	}

	// The first piece takes j's place, so its arguments move to a copy.
	r.args = append(r.args[:0], j.Args[:len(j.Args)-len(tail)]...)
	clear(r.pieces)
	for i := 1; i < len(r.args); i += width {
		slot := r.topology.Slot(r.args[i])
		where := place{shard: r.topology.Owner(slot)}
		if s.backend.IsCluster() {
			where.slot = slot
		}
		p := r.pieces[where]
		if p == nil {
			p = j
			if i > 1 {
				p = r.add()
			}
			p.Cmd, p.Write, p.Slot, p.Shard, p.Piece = j.Cmd, j.Write, slot, where.shard, p != j
			p.Args, p.Keys = append(p.Args[:0], r.args[0]), p.Keys[:0]
			r.pieces[where] = p
		}
		p.Keys = append(p.Keys, len(p.Args))
		p.Args = append(p.Args, r.args[i:i+width]...)
		if st.join == joinValues {
			r.order = append(r.order, p.Index)
		}
	}
	for _, p := range r.Calls[j.Index:] {
		p.Args = append(p.Args, tail...)
		p.Encode()
	}
}

// A place is where keys can be served together.
type place struct {
	shard *backend.Shard
	slot  int // in a Cluster
}
