package sidekiq

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A stage counts failures, and guards the jobs that Sidekiq's poller moves.
//
// The poller takes a job that is due out of a sorted set, and then enqueues it. In between,
// only the poller has it, and forgets it if the enqueue fails. So the copy that the engine
// keeps lasts until the job is seen enqueued. It also ends if the poller asks for the next
// job, since the app's middleware may have dropped this one. Otherwise it goes back.
//
// Since 6.3 the poller takes a job with a script that is given the set and the time.
// Before that it read the due jobs by score, and took each with ZREM.
type stage struct {
	jobengine.CallStage
	*system
	engine *jobengine.Engine

	polled  atomic.Int32 // how many pollers have a job, which spares other enqueues the lock
	mu      sync.Mutex
	pollers map[call.Client]*poller
	moving  map[string]*poller // those that have a job, by its ID
}

// A poller is a connection that polls.
type poller struct {
	due [][]byte // its last reading by score
	// ticket is nil unless it has a job, whose ID is then id.
	ticket *jobengine.Ticket
	id     string
}

// settle needs mu.
func (s *stage) settle(p *poller, arrived bool) {
	if p.ticket == nil {
		return
	}
	p.ticket.Settle(arrived)
	p.ticket = nil
	delete(s.moving, p.id)
	s.polled.Add(-1)
}

func (s *system) Stage(e *jobengine.Engine) call.Stage {
	st := &stage{system: s, engine: e, pollers: map[call.Client]*poller{}, moving: map[string]*poller{}}
	st.Each = st.admit
	return &st.CallStage
}

func (s *stage) admit(c *call.Call) {
	args := c.Args
	if len(args) < 2 {
		return
	}
	switch c.Cmd.Name {
	case "lpush":
		if _, ok := s.QueueOf(args[1]); ok {
			s.followPush(c, args[2:])
		}
	case "zadd":
		if s.isSet(c, args[1], "schedule", "retry", "dead") {
			s.followPush(c, args[len(args)-1:])
		}
		if s.isSet(c, args[1], "retry", "dead") {
			if j, ok := s.Parse(args[len(args)-1]); ok {
				s.CountFailure(s.engine, c, j)
			}
		}
	case "eval", "evalsha":
		if len(args) == 5 && string(args[2]) == "1" && s.polls(c, args[3]) {
			s.guard(c, args[3], nil)
		}
	case "zrangebyscore", "zrange":
		if len(args) > 4 && string(args[2]) == "-inf" && s.polls(c, args[1]) {
			s.followReading(c)
		}
	case "zrem":
		// Any other ZREM is someone deleting a job.
		if len(args) == 3 && s.polls(c, args[1]) && s.hasRead(c.Batch.Client, args[2]) {
			s.guard(c, args[1], args[2])
		}
	}
}

func (s *stage) isSet(c *call.Call, key []byte, names ...string) bool {
	name, ok := bytes.CutPrefix(key, []byte(s.namespace))
	return ok && slices.Contains(names, string(name)) && s.engine.Reaches(c.Batch)
}

func (s *stage) polls(c *call.Call, key []byte) bool {
	return !c.InTx && s.isSet(c, key, "schedule", "retry")
}

// with gives use a client's record, which lasts as long as its connection.
func (s *stage) with(client call.Client, use func(*poller)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pollers[client]
	if p == nil {
		p = new(poller)
		s.pollers[client] = p
		client.OnClose(func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.settle(p, false)
			delete(s.pollers, client)
		})
	}
	use(p)
}

// guard takes over the ZREM of a member, or with none the poller's script.
func (s *stage) guard(c *call.Call, set, member []byte) {
	client := c.Batch.Client
	kept := func(reply resp.Raw, payload []byte, t jobengine.Ticket) {
		removed, _ := reply.Int()
		if member != nil && removed != 1 || member == nil && !bytes.Equal(reply.Bytes(), payload) {
			t.Settle(true) // The job was not taken.
			return
		}
		j, _ := s.Parse(payload)
		s.with(client, func(p *poller) {
			p.ticket, p.id = &t, j.ID
			s.moving[j.ID] = p
			s.polled.Add(1)
		})
	}
	c.TakeOver(func(ctx context.Context, c *call.Call) (resp.Raw, backend.Outcome) {
		s.with(client, func(p *poller) { s.settle(p, true) })
		return s.engine.Guard(ctx, c, set, member, kept)
	})
}

func (s *stage) followReading(c *call.Call) {
	limited := slices.ContainsFunc(c.Args[4:], func(arg []byte) bool { return resp.Is(arg, "limit") })
	s.Later(c, func(context.Context) {
		if !limited || c.Outcome != backend.Replied {
			return
		}
		s.with(c.Batch.Client, func(p *poller) {
			s.settle(p, true)
			p.due = nil
			for member := range c.Reply.Values() {
				p.due = append(p.due, slices.Clone(member.Bytes()))
			}
		})
	})
}

func (s *stage) hasRead(client call.Client, payload []byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pollers[client]
	return p != nil && slices.ContainsFunc(p.due, func(due []byte) bool { return bytes.Equal(due, payload) })
}

// followPush settles the polled job that a command stores, on whichever connection.
func (s *stage) followPush(c *call.Call, payloads [][]byte) {
	if s.polled.Load() == 0 || len(payloads) != 1 {
		return
	}
	j, _ := s.Parse(payloads[0])
	s.Later(c, func(context.Context) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if p := s.moving[j.ID]; p != nil && j.ID != "" {
			s.settle(p, c.Outcome == backend.Replied && !c.Reply.IsError())
		}
	})
}
