package celery

import (
	"bytes"
	"strings"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/jobs"
)

// What the stage tells all nodes.
const (
	sawFetch = "celery fetch " // and a queue's name
	sawJSON  = "celery json"   // a worker took a message in JSON
	sawOther = "celery other"  // or in another form, such as a pickle
)

// A stage only looks: it learns what workers take, and counts failures.
type stage struct {
	jobengine.CallStage
	*system
	unacked, results []byte
}

func (s *system) Stage(e *jobengine.Engine) call.Stage {
	s.engine.Store(e)
	st := &stage{system: s, unacked: []byte(s.namespace + "unacked"), results: []byte("celery-task-meta-")}
	st.Each = st.admit
	return &st.CallStage
}

func (s *stage) admit(c *call.Call) {
	args := c.Args
	if len(args) < 3 {
		return
	}
	switch c.Cmd.Name {
	case "brpop":
		s.followFetch(c)
	case "hset":
		if len(args) == 4 && bytes.Equal(args[1], s.unacked) && s.engine.Load().Reaches(c.Batch) {
			s.followTaking(args[3])
		}
	case "lpush":
		if _, ok := s.QueueOf(args[1]); ok && !c.InTx && s.engine.Load().Reaches(c.Batch) {
			s.followRetry(c)
		}
	case "publish": // A worker greets the others as it starts, in the form of the app's tasks.
		if bytes.HasSuffix(args[1], []byte(".celery.pidbox")) {
			s.noteForm(readMessage(args[2]))
		}
	case "set", "setex":
		if _, id, ok := bytes.Cut(args[1], s.results); ok {
			s.followResult(c, string(id))
		}
	}
}

// followFetch notes the queues that a worker serves, also those that are not configured. It
// names all of them for the highest priority, and then again for each of the others.
func (s *stage) followFetch(c *call.Call) {
	keys := c.Args[1 : len(c.Args)-1]
	last, e := keys[len(keys)-1], s.engine.Load()
	_, listed := s.QueueOf(last)
	if !listed && !bytes.Contains(last, []byte(separator)) && !bytes.HasSuffix(last, []byte(":9")) {
		return
	}
	if bytes.Contains(last, []byte(".pidbox")) || !e.Reaches(c.Batch) {
		return
	}
	for _, key := range keys {
		queue, ok := bytes.CutPrefix(key, []byte(s.namespace))
		if !ok || bytes.Contains(queue, []byte(separator)) {
			return
		}
		e.Saw(sawFetch + string(queue))
	}
}

func (s *stage) followTaking(record []byte) {
	m := readMessage(unackedMessage(record))
	s.noteForm(m)
	if j, ok := s.job(m); ok {
		s.taken.add(j)
	}
}

func (s *stage) noteForm(m message) {
	if m.isJSON() {
		s.engine.Load().Saw(sawJSON)
	} else if m.contentType != "" {
		s.engine.Load().Saw(sawOther)
	}
}

// followRetry counts the failure that led to a retry. A task that is given back comes in a transaction.
func (s *stage) followRetry(c *call.Call) {
	if bytes.Contains(c.Args[2], []byte(`"retries": 0`)) {
		return
	}
	m := readMessage(c.Args[2])
	if j, ok := s.job(m); ok && m.headers.Get("retries").Int() > 0 {
		s.CountFailure(s.engine.Load(), c, j)
	}
}

// followResult counts a task's last failure, which shows only if its result is kept in this Redis.
func (s *stage) followResult(c *call.Call, id string) {
	if j, ok := s.taken.get(id); ok && gjson.GetBytes(c.Args[len(c.Args)-1], "status").Str == "FAILURE" {
		s.CountFailure(s.engine.Load(), c, j)
	}
}

// A memory has the last tasks that workers took through this node, by ID. A result, or a
// worker's account of a task, has less than its message had.
type memory struct {
	mu           sync.Mutex
	newer, older map[string]jobs.Job
}

const remembered = 8192

func (m *memory) add(j jobs.Job) {
	j = jobs.Job{ // These would hold on to the message.
		ID: strings.Clone(j.ID), Class: strings.Clone(j.Class),
		Tenant: strings.Clone(j.Tenant), Queue: strings.Clone(short(j.Queue)),
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.newer == nil || len(m.newer) == remembered {
		m.newer, m.older = map[string]jobs.Job{}, m.newer
	}
	m.newer[j.ID] = j
}

// get keeps a task that is asked about, so that a long one is not forgotten.
func (m *memory) get(id string) (jobs.Job, bool) {
	m.mu.Lock()
	j, recent := m.newer[id]
	old, known := m.older[id]
	m.mu.Unlock()
	if recent || !known {
		return j, recent
	}
	m.add(old)
	return old, true
}
