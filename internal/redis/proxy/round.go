package proxy

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A round is a batch, and what the proxy needs to run and answer it. Rounds are
// pooled, so an idle client holds none.
type round struct {
	call.Batch
	session  *session
	stages   []call.Stage
	topology *backend.Topology
	routedBy *backend.Topology // for its requests; nil if keys cannot move

	errands []*errand // errands[i] holds Calls[i]; those past len(Calls) are spare
	steps   []step
	order   []int // for the steps that split an MGET: each key's piece
	// multiKey has, in a Cluster, the slots of commands with several keys.
	multiKey map[int]bool
	// onlyReads means that the round relies on being repeated; see keepsSlotOrder.
	onlyReads bool
	pieces    map[place]*errand // for the command being split
	args      [][]byte
	kind      roundKind
	lane      backend.Lane
	// triesLarge means that a group goes on a link for large replies, at its first try.
	triesLarge bool

	// parsed is how much input the round has looked at, and used is how much it has answered.
	parsed, used int
	commands     int
	malformed    error     // what ended the parsing
	began        time.Time // unlike Now, no stage changes it

	// live is the errands that run, which end with the first step that a stage has taken over.
	live     []*errand
	groups   []group
	blocks   bool // the groups hold a command that may take for ever
	flight   flight
	again    atomic.Bool // some errand wants another try
	giveUpAt time.Time
	bytes    atomic.Int64 // of replies from links

	out      []byte
	muted    bool
	skipping bool // under CLIENT REPLY SKIP
}

type roundKind uint8

const (
	together roundKind = iota // any number of commands that can share a link
	apart                     // one command that needs a link to itself
	local                     // one command that the session handles
)

// A step is one command or transaction of the client's.
type step struct {
	first, last int // its errands, inclusive
	start       int // where its bytes are in the input
	join        join
	order       int // for joinValues: where its keys start in round.order
	scanned     int // for joinScan: the shard's position in the topology
}

// An errand is a call and the proxy's notes on it.
type errand struct {
	call.Call
	round *round
	step  int
	stage int // the stage that took it over

	// block holds, for an EXEC, the errands from its MULTI up to it.
	block []*errand
	ack   resp.Raw // what an errand in a block was told when it was queued
	buf   []byte
	// values is what emit has yet to take of an array that is joined with others.
	values resp.Raw

	link   *privateLink // if it was sent on one
	tries  int
	asking bool // ASKING went first
	retry  bool
	sliced bool // it blocks for less than it was asked to
	large  bool // it is likely to draw a large reply
	shed   bool // its reply was dropped for lack of room

	moving
}

// moving is what an errand needs only around a move of keys.
type moving struct {
	// For a sweeping command: the signpost that it keeps, where it stands in that
	// transaction if there is one, and whether it must do without.
	signpost *placement.State
	keptAt   int
	bare     bool
	// For a blocked command that follows its key.
	waitsUntil time.Time
	ends       [][]byte
}

func newRound() *round {
	return &round{flight: flight{done: make(chan struct{}, 1)}, multiKey: map[int]bool{}, pieces: map[place]*errand{}}
}

func (s *session) newRound() *round {
	r, _ := s.server.rounds.Get().(*round)
	r.session, r.stages, r.topology = s, s.server.opts.Stages, s.backend.Topology()
	r.routedBy = nil
	if r.topology.Placement != nil {
		r.routedBy = r.topology
	}
	return r
}

// keepErrands is the size past which a round is not worth keeping.
const keepErrands = 4 * maxWindow

func (r *round) release() {
	pool := &r.session.server.rounds
	if len(r.errands) > keepErrands || cap(r.order) > 16*keepErrands || cap(r.out) > 4*flushAt {
		return
	}
	r.truncate(0)
	r.Reset()
	r.session, r.steps, r.order = nil, r.steps[:0], r.order[:0]
	r.kind, r.lane, r.parsed, r.used, r.commands, r.muted = together, backend.Ordinary, 0, 0, 0, false
	r.bytes.Store(0)
	r.live, r.malformed = nil, nil
	r.giveUpAt, r.onlyReads, r.triesLarge = time.Time{}, false, false
	clear(r.multiKey)
	clear(r.args)
	r.args = r.args[:0]
	pool.Put(r)
}

// add appends an empty errand.
func (r *round) add() *errand {
	i := len(r.Calls)
	if i == len(r.errands) {
		e := &errand{round: r}
		e.Batch, e.Index, e.Owner = &r.Batch, i, e
		e.Reset()
		r.errands = append(r.errands, e)
	}
	e := r.errands[i]
	e.step, e.stage = len(r.steps), 0
	r.Calls = append(r.Calls, &e.Call)
	return e
}

// truncate takes back the errands from n on.
func (r *round) truncate(n int) {
	for _, e := range r.errands[n:len(r.Calls)] {
		e.Reset()
		e.block, e.ack, e.values, e.link, e.Wanted = nil, nil, nil, nil, nil
		e.tries, e.asking, e.retry, e.sliced, e.large, e.shed = 0, false, false, false, false, false
		if e.signpost != nil || e.ends != nil || !e.waitsUntil.IsZero() {
			e.moving = moving{}
		}
		if cap(e.buf) > flushAt {
			e.buf = nil
		}
	}
	r.Calls = r.Calls[:n]
}

// laneOf keeps reads off the links that CLIENT PAUSE WRITE can hold up. A client has
// one round in flight, so its commands stay in order whichever link each round takes.
func (r *round) laneOf(g *group) backend.Lane {
	switch large := g.large && r.lane == backend.Ordinary; {
	case large && g.pausable:
		return backend.Large
	case large:
		return backend.LargeReads
	case g.pausable:
		return r.lane
	case r.lane == backend.Scripts:
		return backend.ReadScripts
	}
	return backend.Reads
}

// pausable reports whether CLIENT PAUSE WRITE may hold the errand.
func (e *errand) pausable() bool {
	if e.block != nil {
		return slices.ContainsFunc(e.block[1:], (*errand).pausable)
	}
	writes := !e.Cmd.Is(command.Read) || e.Cmd.Name == "pfcount" // PFCOUNT stores what it has counted.
	return writes && e.Cmd.Accepts(len(e.Args))
}

// launch shows a round to the stages, and sends what they leave to Redis.
func (s *session) launch(ctx context.Context, r *round) {
	r.Client, r.Identity, r.Now, r.Repeats = s, s.identity, time.Now(), s.repeats
	r.began, r.Awaited = r.Now, &r.flight
	r.Fresh = s.watch != nil || s.private.always || s.onlyListening()
	if r.routedBy != nil && r.routedBy.Placement.Revision > 0 {
		r.guardSignpost()
	}
	for i, stage := range r.stages {
		if i > 0 {
			r.noteStage(i)
		}
		stage.Admit(ctx, &r.Batch)
	}
	s.sort(ctx, r)
	s.depart(r)
}

// park reports whether the session is to be resumed when the round's flight has ended.
func (r *round) park() bool { return len(r.steps) > 0 && !r.blocks && r.flight.park(r.session.resume) }

// land gets a launched round its final replies.
func (s *session) land(ctx context.Context, r *round) {
	s.await(ctx, r)
	s.follow(ctx, r)
	if r.routedBy != nil {
		s.hide(ctx, r)
	}
	for _, stage := range slices.Backward(r.stages) {
		stage.Settle(ctx, &r.Batch)
	}
}

// noteStage records, for the calls still to be had, that this stage is next to see them.
func (r *round) noteStage(stage int) {
	for _, e := range r.errands[:len(r.Calls)] {
		if e.Fate() != call.TakenOver {
			e.stage = stage
		}
	}
}

// The replies that a round may hold. Past the first limit, reads are dropped and
// run again later; past the second, the client is disconnected.
const (
	shedBytes = 16 << 20
	maxBytes  = 1 << 30
	// trifle is the size of a reply that is not counted: its errand takes more.
	trifle = 256
)

// Finish implements backend.Owner.
func (e *errand) Finish(*backend.Request) {
	r := e.round
	if e.asking && e.Outcome == backend.Replied {
		_, rest := e.Reply.Cut()
		e.Reply = append(e.Reply[:0], rest...)
	}
	if e.Replies > 1 && e.keptAt > 0 && e.Outcome == backend.Replied {
		e.unwrap()
	}
	if e.link != nil {
		e.link.after.Store(int32(e.step))
	}
	e.retry = e.mayRetry()
	if e.retry {
		r.again.Store(true)
	} else {
		e.conclude()
		if len(e.Reply) > trifle {
			e.weigh()
		}
	}
	r.flight.Done()
}

// weigh counts the reply towards what the round holds, and drops it if that is too much.
func (e *errand) weigh() {
	r := e.round
	held := r.bytes.Add(int64(len(e.Reply))) - int64(len(e.Reply))
	if held > maxBytes || held > shedBytes && e.step > 0 && r.steps[e.step].first >= r.ReadsFrom {
		e.Reply, e.shed = nil, true
	}
}

// conclude tells the stages that the errand, and any block it carries, is done.
func (e *errand) conclude() {
	if e.block != nil {
		e.concludeBlock()
	}
	e.tell()
}

func (e *errand) tell() {
	for _, stage := range e.round.stages {
		stage.Done(&e.Call)
	}
}
