package celery

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

// Celery leaves no heartbeat in Redis, and by default acknowledges a task when it starts. So
// only a worker knows what is running, and it is asked as `celery inspect` would.

//go:embed ask.lua
var askLua string

// The questions.
const (
	askQueues   = "active_queues"
	askReserved = "reserved"
	askActive   = "active"
)

const (
	// round is how long one broadcast serves all nodes.
	round = 500 * time.Millisecond
	// answerWithin is how long workers have. One of the solo pool answers only between tasks.
	answerWithin = 2 * time.Second
	// fetchedWithin is how recent a fetch shows that its queue is served.
	fetchedWithin = 15 * time.Second
	// formFor is how long an app must have kept to one form of message to have given up the other.
	formFor = 24 * time.Hour
)

// hearsay is what the wire has shown of the workers.
type hearsay struct {
	served []string
	// askable is false if they seem not to accept JSON, and would log an error at each question.
	askable bool
	// mixed means that a task's arguments may not fit in JSON, and listing them would do the same.
	mixed bool
}

func (s *system) hearsay(ctx context.Context) (h hearsay, _ error) {
	e := s.engine.Load()
	if e == nil {
		return hearsay{askable: true}, nil
	}
	seen, err := e.Sightings(ctx)
	for fact, age := range seen {
		if queue, ok := strings.CutPrefix(fact, sawFetch); ok && age < fetchedWithin {
			h.served = append(h.served, queue)
		}
	}
	jsonAge, anyJSON := seen[sawJSON]
	otherAge, anyOther := seen[sawOther]
	h.mixed = anyOther && (!anyJSON || otherAge < jsonAge+formFor)
	h.askable = !anyOther || anyJSON && jsonAge < otherAge+formFor
	return h, err
}

// Workers returns those that answer. Those that do not have a zero Beat, and no ID.
func (s *system) Workers(ctx context.Context, on *jobengine.Redis) (workers []jobengine.Worker, err error) {
	h, err := s.hearsay(ctx)
	if err != nil {
		return nil, err
	}
	if h.askable {
		workers, err = s.inspect(ctx, on, h.mixed)
	}
	switch {
	case err != nil:
		return nil, err
	case len(workers) == 0 && on.Shell != "":
		return s.bound(ctx, on)
	case len(workers) == 0:
		workers = make([]jobengine.Worker, 1)
	}
	if on.Shell != "" {
		return workers, nil
	}
	first := &workers[0] // It stands for whichever workers these were.
	first.Queues = append(first.Queues, h.served...)
	if h.mixed || first.Beat.IsZero() {
		fetched, failure := s.justFetched(ctx, on)
		first.Jobs, err = append(fetched, first.Jobs...), failure
	}
	return workers, err
}

// bound is for a shell whose workers cannot be asked. They declare their queues, and subscribe while they live.
func (s *system) bound(ctx context.Context, on *jobengine.Redis) ([]jobengine.Worker, error) {
	subscribed, err := client.Int(on.Ask(ctx, "PUBSUB", "NUMPAT"))
	if subscribed == 0 {
		return nil, err
	}
	var w jobengine.Worker
	for _, queue := range s.queues {
		declared, err := client.Int(on.Ask(ctx, "EXISTS", s.namespace+"_kombu.binding."+queue))
		if err != nil {
			return nil, err
		}
		if declared == 1 {
			w.Queues = append(w.Queues, queue)
		}
	}
	return []jobengine.Worker{w}, nil
}

func (*system) Running(
	_ context.Context, _ *jobengine.Redis, workers []jobengine.Worker,
) (all []jobengine.Location, _ error) {
	for _, w := range workers {
		all = append(all, w.Jobs...)
	}
	return all, nil
}

// inspect asks for reserved tasks before active ones, so that none is missed as it starts.
func (s *system) inspect(ctx context.Context, on *jobengine.Redis, mixed bool) ([]jobengine.Worker, error) {
	questions := []string{askQueues, askReserved, askActive}
	if mixed {
		questions = []string{askQueues, askActive}
	}
	began := time.Now().Truncate(round)
	number := began.UnixMilli() / round.Milliseconds()
	// The lists are reused, since a reply that comes late makes a key that never expires.
	// They end as Celery's own do, which a worker's ACL must allow.
	ticket, inbox := strconv.FormatInt(number, 10), on.Own(fmt.Sprintf("celery:%d.reply.celery.pidbox", number%8))
	channel := fmt.Sprintf("%s/%d.celery.pidbox", s.namespace, on.DB)
	args := client.Args{}.And(2, on.Own("celery:asked:"+ticket), inbox, channel)
	for _, question := range questions {
		args = args.And(control(question, ticket+" "+question, strings.TrimPrefix(inbox, s.namespace), mixed))
	}
	listening, err := client.Int(on.Ask(ctx, "EVAL", askLua, args))
	if client.HasCode(err, "NOPERM", "ERR", "OOM") {
		return nil, nil
	}
	if listening == 0 {
		return nil, err
	}
	replies, err := collect(ctx, on, inbox, listening*len(questions))
	workers := s.readReplies(replies, ticket, began)
	if len(workers) < listening {
		workers = append(workers, jobengine.Worker{})
	}
	return workers, err
}

// control returns a message of Celery's remote control. With no exchange, the reply goes straight to a list.
func control(method, ticket, inbox string, safe bool) []byte {
	type object = map[string]any
	arguments := object{}
	if method == askActive {
		arguments["safe"] = safe
	}
	body, _ := json.Marshal(object{
		"method": method, "arguments": arguments, "ticket": ticket,
		"reply_to": object{"exchange": "", "routing_key": inbox},
	})
	envelope, _ := json.Marshal(object{
		"body": body, "content-type": "application/json", "content-encoding": "utf-8", "headers": object{},
		"properties": object{
			"body_encoding": "base64", "delivery_tag": ticket,
			"delivery_info": object{"exchange": "celery.pidbox", "routing_key": ""},
		},
	})
	return envelope
}

// collect waits for so many replies, and returns those that came in time, the oldest first.
func collect(ctx context.Context, on *jobengine.Redis, inbox string, want int) (client.Args, error) {
	deadline := time.Now().Add(answerWithin)
	if end, ok := ctx.Deadline(); ok && time.Until(end)*3/4 < answerWithin {
		deadline = time.Now().Add(time.Until(end) * 3 / 4)
	}
	for {
		n, err := client.Int(on.Ask(ctx, "LLEN", inbox))
		if err != nil {
			return nil, err
		}
		if n >= want || time.Now().After(deadline) {
			break
		}
		if err := clock.Sleep(ctx, 20*time.Millisecond); err != nil {
			return nil, err
		}
	}
	replies, err := client.List(on.Ask(ctx, "LRANGE", inbox, 0, 2*want))
	if err == nil {
		_, err = on.Ask(ctx, "EXPIRE", inbox, 10)
	}
	slices.Reverse(replies)
	return replies, err
}

// readReplies gives a Beat to each worker that has answered the last question.
func (s *system) readReplies(replies client.Args, ticket string, asked time.Time) (workers []jobengine.Worker) {
	at := map[string]int{}
	for _, reply := range replies {
		m := readMessage(reply)
		question, ok := strings.CutPrefix(m.headers.Get("ticket").Str, ticket+" ")
		if !ok {
			continue
		}
		m.decode().ForEach(func(name, answer gjson.Result) bool {
			if _, known := at[name.Str]; !known {
				at[name.Str], workers = len(workers), append(workers, jobengine.Worker{ID: name.Str})
			}
			w := &workers[at[name.Str]]
			if !answer.IsArray() { // an error
				return true
			}
			for _, item := range answer.Array() {
				if question == askQueues {
					w.Queues = append(w.Queues, item.Get("name").Str)
				} else {
					w.Jobs = append(w.Jobs, s.readTask(item, question == askActive))
				}
			}
			if question == askActive {
				w.Beat = asked
			}
			return true
		})
	}
	return workers
}

// readTask reads a worker's account of a task, which lacks its headers.
func (s *system) readTask(task gjson.Result, active bool) jobengine.Location {
	j := jobs.Job{
		ID: short(task.Get("id").Str), Class: short(task.Get("type").Str),
		Queue: task.Get("delivery_info.routing_key").Str,
	}
	taken, _ := s.taken.get(j.ID)
	path := s.pathFor(j.Class)
	j.Tenant = cmp.Or(tenantIn(task.Get(path.root+"."+path.rest)), taken.Tenant)
	l := jobengine.Location{State: jobengine.Prefetched, Job: j, Payload: []byte(task.Raw)}
	if active {
		l.State = jobengine.Running
	}
	if started := task.Get("time_start").Float(); active && started > 0 {
		l.Since = time.UnixMilli(int64(started * 1000))
	}
	return l
}
