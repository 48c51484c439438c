package proxy

import (
	"strconv"

	"github.com/heatsink/heatsink/internal/redis/backend"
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
	if isSubscription(name) && !s.backend.IsCluster() {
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
	case j.Shard == nil:
		s.split(r, j, st)
	case len(j.Keys) > 0 && !isSubscription(name):
		if j.Cmd.SortsByPattern(j.Args) {
			j.Answer(resp.Errorf("CROSSSLOT SORT's BY and GET patterns need the key's own {tag} across shards"))
		}
	case name == "scan":
		s.planScan(r, j, st)
	case name == "shutdown", name == "replicaof", name == "slaveof", name == "failover":
		j.Answer(resp.Errorf("ERR heatsink: '%s' is for one server; connect to that shard itself", name))
	case name == "client|caching" && s.private.tracking:
		j.Answer(resp.Raw(resp.OK)) // See track.
	case name == "sunsubscribe" && len(j.Args) == 1 && s.backend.IsCluster() && len(s.private.links) > 1:
		st.join, j.Shard = joinLeft, s.private.links[0].shard
		for _, p := range s.private.links[1:] {
			r.addTwin(j, p.shard)
		}
	default:
		if st.join = s.everyShard(j); st.join == joinOne {
			return
		}
		j.Shard = r.topology.Shards[0]
		for _, sh := range r.topology.Shards[1:] {
			r.addTwin(j, sh)
		}
	}
}

// addTwin repeats j for another shard.
func (r *round) addTwin(j *job, sh *backend.Shard) {
	twin := r.add()
	twin.Cmd, twin.Wire, twin.Write, twin.Slot, twin.Shard = j.Cmd, j.Wire, j.Write, -1, sh
	twin.Args, twin.Keys = append(twin.Args, j.Args...), append(twin.Keys, j.Keys...)
}

// splitting says how a command's pieces are joined, and how many arguments go with
// each key. It is joinOne for a command that cannot be split.
func splitting(name string) (how join, width int) {
	switch name {
	case "mget":
		return joinValues, 1
	case "del", "unlink", "exists", "touch":
		return joinSum, 1
	case "mset":
		return joinSame, 2
	}
	return joinOne, 1
}

// split turns j into one piece for each place that its keys are in.
func (s *session) split(r *round, j *job, st *step) {
	var width int
	st.join, width = splitting(j.Cmd.Name)
	st.order = len(r.order)
	j.Shard = r.topology.Owner(j.Slot)
	switch {
	case st.join == joinOne:
		j.Answer(resp.Raw(errCrossSlot))
		return
	case (len(j.Args)-1)%width != 0:
		return // Redis has the words for it.
	}

	// The first piece takes j's place, so its arguments move to a copy.
	r.args = append(r.args[:0], j.Args...)
	clear(r.pieces)
	for i := 1; i < len(r.args); i += width {
		slot := r.topology.Slot(r.args[i])
		where := place{shard: r.topology.Owner(slot)}
		if s.backend.IsCluster() {
			where.slot = slot
		}
		p := r.pieces[where]
		if p == nil {
			if p = j; i > 1 {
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
		p.Encode()
	}
}

// A place is where keys can be served together.
type place struct {
	shard *backend.Shard
	slot  int // in a Cluster
}

// scanBits is how much of a SCAN cursor, at its low end, numbers the shard.
const scanBits = 10

// Between standalone shards, the bits from switchShift up count the switches. A
// move takes keys to shards that a scan has passed, so after one it starts again.
const (
	switchShift = 48
	switchMarks = 1 << 5 // which keeps cursors exact as doubles
)

func scanMark(t *backend.Topology) uint64 { return uint64(t.Switches()%switchMarks) << switchShift }

func (s *session) planScan(r *round, j *job, st *step) {
	if len(j.Args) < 2 {
		return
	}
	cursor, err := strconv.ParseUint(string(j.Args[1]), 10, 64)
	if r.topology.Switches() > 0 {
		if cursor ^= scanMark(r.topology); cursor>>switchShift != 0 {
			cursor = 0
		}
	}
	at := int(cursor % (1 << scanBits))
	if err != nil || at >= len(r.topology.Shards) {
		j.Answer(resp.Errorf("ERR invalid cursor"))
		return
	}
	st.join, st.scanned = joinScan, at
	j.Shard, j.Args[1] = r.topology.Shards[at], strconv.AppendUint(nil, cursor>>scanBits, 10)
	j.Encode()
}
