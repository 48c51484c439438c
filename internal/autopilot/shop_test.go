package autopilot

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/jobrule"
	"github.com/heatsink/heatsink/internal/sqlwatch"
	"github.com/heatsink/heatsink/jobs"
)

// A stream is one kind of work: jobs if it has a class, and otherwise requests from outside the workers.
type stream struct {
	class, tenant, query string
	rate                 float64
	habits
	protected string

	enqueued, started, running       float64 // in this second, and at the last heartbeat
	arrived, done, cancelled, parked int
}

// Habits are what a task does. Its seconds are spent in this order.
type habits struct {
	cpu, wait, idle, outside float64 // in a statement, in a statement but off the processors, in a transaction, elsewhere
	loops                    float64 // the share of its wait that goes on quick statements, one after another
	locks                    bool    // it needs the one contested row
	connections              int     // besides its own
}

type task struct {
	*stream
	left       habits
	id         int64
	began, due float64
	job        bool
}

// A gate enforces one adaptive limit as the wire does: a slot is freed only at a heartbeat.
type gate struct {
	Limit
	parked, slots []*task
	next          float64
}

// A shop is a database, a pool of workers with one queue, and a web tier, which move in small steps of time.
// Its processors are shared equally. Autopilot sees it as it would a real one, and its rules work on it.
type shop struct {
	*desk
	random *rand.Rand
	// glimpses is apart, so that a shop that is not watched draws the same arrivals.
	glimpses *rand.Rand
	start    time.Time
	clock    float64

	workers, cores, connections int
	tags, lateCounts, unwatched bool
	tenantsUnread               bool    // from the jobs' payloads
	speed                       float64 // of the processors
	maxRunning                  float64 // the threshold of a signal, if not zero
	streams                     []*stream

	queue, retries, tasks []*task
	holder                *task
	gates                 []*gate
	matched               map[string]int64
	samples               []sqlwatch.Sample
	counts                []Jobs
	ids                   int64
}

const ticks = 8 // in a second

func newShop(seed uint64, settings Settings) *shop {
	random := rand.New(rand.NewPCG(seed, 15))
	s := &shop{
		desk: newDesk(settings), random: random, glimpses: rand.New(rand.NewPCG(seed, 16)), start: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		workers: 8 + random.IntN(18), cores: 2 + random.IntN(7), connections: 100, speed: 1,
		tags: true, lateCounts: random.IntN(2) == 0, matched: map[string]int64{},
	}
	// The bystanders use under half of the workers and of the processors.
	s.add(&stream{class: "OrderJob", tenant: "globex", rate: s.between(6, 10), habits: habits{cpu: 0.004, locks: true}})
	s.add(&stream{class: "ReportJob", tenant: "initech", rate: s.between(1, 5), habits: habits{cpu: 0.01}})
	s.add(&stream{rate: s.between(5, 20), habits: habits{cpu: s.between(0.002, 0.01)}})
	for i := range random.IntN(4) {
		s.add(&stream{
			class: fmt.Sprint("Job", i), tenant: []string{"acme", "globex", ""}[random.IntN(3)], rate: s.between(0.2, 6),
			habits: habits{cpu: s.between(0, 0.02), outside: s.between(0, 0.1)},
		})
	}
	return s
}

func (s *shop) between(least, most float64) float64 { return least + (most-least)*s.random.Float64() }

func (s *shop) add(st *stream) *stream {
	st.query = fmt.Sprintf("%08x", len(s.streams))
	s.streams = append(s.streams, st)
	return st
}

func (s *shop) run(seconds int) {
	for range seconds {
		for tick := range ticks {
			for _, st := range s.streams {
				for t := s.random.ExpFloat64(); t < st.rate/ticks; t += s.random.ExpFloat64() {
					s.arrive(st)
				}
			}
			// A quick job leaves its worker free for more within a tick.
			const steps = 5
			sampled := s.random.IntN(steps)
			for step := range steps {
				s.admit()
				if tick%2 == 1 && step == sampled && !s.unwatched {
					s.sample()
				}
				s.work(1.0 / ticks / steps)
			}
		}
		if !s.unwatched {
			s.tell()
		}
	}
}

// arrive queues a job. A request is refused if the server is full.
func (s *shop) arrive(st *stream) {
	s.ids++
	st.arrived++
	t := &task{stream: st, id: s.ids, job: st.class != "", due: s.clock}
	if t.job {
		st.enqueued++
		s.enqueue(t)
	} else if s.used() < s.connections {
		s.begin(t)
	}
}

func (s *shop) enqueue(t *task) {
	for _, g := range s.gates {
		if g.Matches(jobs.Job{Class: t.class, Tenant: t.tenant}) {
			g.parked, t.parked = append(g.parked, t), t.parked+1
			s.matched[g.ID]++
			return
		}
	}
	s.queue = append(s.queue, t)
}

func (s *shop) count(fits func(*task) bool) (n int) {
	for _, t := range s.tasks {
		if fits(t) {
			n++
		}
	}
	return n
}

func (s *shop) begin(t *task) {
	t.left, t.began, t.started = t.habits, s.clock, t.started+1
	s.tasks = append(s.tasks, t)
}

func (s *shop) admit() {
	for len(s.retries) > 0 && s.retries[0].due <= s.clock {
		s.retries[0].enqueued++
		s.enqueue(s.retries[0])
		s.retries = s.retries[1:]
	}
	free := s.workers - s.count(func(t *task) bool { return t.job })
	for _, g := range s.gates {
		pace := cmp.Or(g.Pace, Pace{Rate: 0.5})
		for free > 0 && len(g.parked) > 0 && g.next+1/pace.Rate <= s.clock && (pace.Concurrency == 0 || len(g.slots) < pace.Concurrency) {
			if pace.Concurrency > 0 {
				g.slots = append(g.slots, g.parked[0])
			}
			s.begin(g.parked[0])
			g.parked, g.next, free = g.parked[1:], max(g.next+1/pace.Rate, s.clock-0.1), free-1
		}
	}
	for ; free > 0 && len(s.queue) > 0; free-- {
		s.begin(s.queue[0])
		s.queue = s.queue[1:]
	}
}

func (t *task) inStatement() bool { return t.left.cpu > 0 || t.left.wait > 0 }

func (s *shop) waits(t *task) bool { return t.locks && s.holder != nil && s.holder != t }

func (s *shop) used() (n int) {
	for _, t := range s.tasks {
		n += t.left.connections
	}
	return min(s.connections, n+s.workers+10)
}

func (s *shop) work(dt float64) {
	s.clock += dt
	share := s.speed * min(1, float64(s.cores)/float64(s.count(func(t *task) bool { return t.left.cpu > 0 && !s.waits(t) })))
	s.tasks = slices.DeleteFunc(s.tasks, func(t *task) bool {
		if t.locks && t.left.idle > 0 && s.holder == nil {
			s.holder = t
		}
		switch {
		case s.waits(t):
			return false
		case t.left.cpu > 0:
			t.left.cpu -= dt * share
		case t.left.wait > 0:
			t.left.wait -= dt
		case t.left.idle > 0:
			t.left.idle -= dt
		default:
			t.left.outside -= dt
		}
		if t.inStatement() || t.left.idle > 0 || t.left.outside > 0 {
			return false
		}
		t.done++
		if s.holder == t {
			s.holder = nil
		}
		return true
	})
}

func (s *shop) who(t *task) sqlwatch.Who {
	w := sqlwatch.Who{App: "shop", Query: "SELECT ?", QueryID: t.query}
	if s.tags && t.job {
		w.Job, w.Tenant = t.class, t.tenant
	}
	return w
}

// sample looks at the sessions, and lets the cancel rules act on them.
func (s *shop) sample() {
	sample := sqlwatch.Sample{Host: "db1", Connections: sqlwatch.Connections{Used: s.used(), Allowed: s.connections}}
	sample.Connections.Holders = []sqlwatch.Holder{{Who: sqlwatch.Who{App: "shop"}, Count: s.workers + 10}}
	for _, t := range slices.Clone(s.tasks) {
		if t.left.connections > 0 {
			who := sqlwatch.ByJobAndTenant(s.who(t))
			sample.Connections.Holders = append(sample.Connections.Holders, sqlwatch.Holder{Who: who, Count: t.left.connections})
		}
		session := sqlwatch.Session{ID: t.id, Who: s.who(t), State: sqlwatch.Running, Wait: sqlwatch.WaitCPU, Protected: t.protected}
		session.Age = time.Duration((s.clock - t.began) * float64(time.Second))
		if t.left.loops > 0 {
			session.Age, session.Loop = 0, session.Age
			if s.glimpses.Float64() > t.left.loops {
				session.State, session.Wait = sqlwatch.Idle, sqlwatch.WaitIdle
			}
			if session.Loop < 800*time.Millisecond || !s.tags {
				session.Loop = 0
			}
		}
		switch {
		case s.waits(t):
			session.State, session.Wait, session.Root = sqlwatch.Waiting, sqlwatch.WaitLock, s.holder.id
		case s.holder == t:
			session.State, session.Wait, session.Blocks = sqlwatch.IdleInTransaction, sqlwatch.WaitIdle, s.count(s.waits)
		case !t.inStatement():
			continue
		}
		sample.Sessions = append(sample.Sessions, session)
		s.cancel(t, session)
	}
	s.samples = append(s.samples, sample)
}

func (s *shop) cancel(t *task, session sqlwatch.Session) {
	for _, iv := range s.active {
		if iv.Kind != apiv1.KindCancel {
			continue
		}
		rule, err := sqlwatch.ParseRule(iv.Params)
		if err != nil {
			panic(err)
		}
		if matches, spared := rule.Judge(session); !matches || spared != "" {
			continue
		}
		s.matched[iv.ID]++
		s.tasks, t.cancelled = slices.DeleteFunc(s.tasks, func(u *task) bool { return u == t }), t.cancelled+1
		if s.holder == t {
			s.holder = nil
		}
		if t.job {
			t.due, s.retries = s.clock+20, append(s.retries, t)
		}
		return
	}
}

// tell gives autopilot the last second, and puts its decisions in force.
func (s *shop) tell() {
	second := int(math.Round(s.clock))
	at := s.start.Add(time.Duration(second) * time.Second)
	rows := sqlwatch.LoadOf(s.samples...)
	host := s.samples[len(s.samples)-1]
	fullest := slices.MaxFunc(s.samples, func(a, b sqlwatch.Sample) int { return a.Connections.Used - b.Connections.Used })
	host.At, host.Connections = at, fullest.Connections
	sample := Sample{At: at, Matched: map[string]int64{}, Jobs: s.jobs(second%5 == 0), Stores: []sqlwatch.Second{
		{Store: "main", At: at, Rows: rows, Hosts: []sqlwatch.Sample{host}},
	}}
	s.samples = nil
	if s.maxRunning > 0 {
		sample.Signals = []Signal{{Store: "main", Name: "running", Value: sqlwatch.Total(rows), Threshold: s.maxRunning}}
	}
	for _, g := range s.gates {
		g.Held, g.Oldest = int64(len(g.parked)), 0
		if g.Held > 0 {
			g.Oldest = time.Duration((s.clock - g.parked[0].due) * float64(time.Second))
		}
		sample.Limits = append(sample.Limits, g.Limit)
	}
	for _, iv := range s.active {
		sample.Matched[iv.ID] = s.matched[iv.ID]
	}
	s.step(sample)
	s.enforce()
}

func (s *shop) jobs(heartbeat bool) []Jobs {
	var counts, others []Jobs
	waiting := map[*stream]float64{}
	for _, t := range s.queue {
		waiting[t.stream]++
	}
	for _, st := range s.streams {
		if heartbeat {
			st.running = float64(s.count(func(t *task) bool { return t.stream == st }))
		}
		tenant := st.tenant
		if s.tenantsUnread {
			tenant = ""
		}
		if st.class != "" {
			counts = append(counts, Jobs{Class: st.class, Tenant: tenant, Enqueued: st.enqueued, Started: st.started})
			others = append(others, Jobs{Class: st.class, Tenant: tenant, Running: st.running, Waiting: waiting[st]})
		}
		st.enqueued, st.started = 0, 0
	}
	for _, g := range s.gates {
		g.slots = slices.DeleteFunc(g.slots, func(t *task) bool { return heartbeat && !slices.Contains(s.tasks, t) })
	}
	if s.lateCounts { // as in a fleet
		counts, s.counts = s.counts, counts
	}
	return MergeJobs(counts, others)
}

func (s *shop) enforce() {
	old := s.gates
	s.gates = nil
	for _, iv := range s.active {
		if iv.Kind != string(jobs.Limit) {
			continue
		}
		g, known := find(old, func(g *gate) bool { return g.ID == iv.ID })
		if !known {
			rule, _ := jobrule.Parse(iv.Kind, iv.Target, iv.Params)
			rule.ID = iv.ID
			g = &gate{Limit: Limit{Rule: rule}}
		}
		g.Pace, s.gates = s.policy.Paces()[iv.ID], append(s.gates, g)
	}
	if slices.Equal(old, s.gates) {
		return
	}
	queue := s.queue
	s.queue = nil
	for _, g := range old {
		if !slices.Contains(s.gates, g) {
			queue = append(queue, g.parked...)
		}
	}
	for _, t := range queue {
		s.enqueue(t)
	}
}
