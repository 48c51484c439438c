// Package jobengine applies job rules: on the Redis wire for unmodified workers, to
// the backlog that is already queued, and on behalf of middleware. What is particular
// to one kind of job queue is behind a [System], each in a package below this one.
//
// All that nodes share lives in the jobs' Redis: held jobs, limits and counts.
// Every move there is one script that takes a job only if it is still where it
// was seen, so nodes need no agreement and may die at any moment. A job bound for
// another Redis is deleted here only after it has arrived there, and one that a
// worker pops only after the worker has it.
package jobengine

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/refusal"
	"github.com/heatsink/heatsink/jobs"
)

// Options configure an Engine. Of the functions, only Health may be nil.
type Options struct {
	// Backend is the jobs' Redis, which must be one shard. Close it after the engine.
	Backend *backend.Backend
	// System is the app's. Close it after the engine, if it is a ClientSystem.
	System System
	// DB and Namespace are the app's. Shells and the quarantine have that namespace
	// too, and the database in their URLs.
	DB        int
	Namespace string

	// Quarantine is the URL of a separate Redis for quarantined jobs.
	Quarantine string
	// Shells has the URL of each shell's Redis.
	Shells map[string]string
	// TLS is for those URLs.
	TLS *tls.Config

	// Health is asked about each job that a postpone rule matches, and must be quick.
	Health jobs.Health
	// MinPostpone is the least time that a job is postponed. The default is a minute.
	MinPostpone time.Duration

	// Strained reports whether a store that a tenant's jobs use is unhealthy, and must be quick.
	Strained func(tenant string) bool

	// Ended reports whether a rule is known to have been undone or to have expired. The
	// jobs of one that is neither in force nor ended stay held.
	Ended func(rule string) bool
	// CatchUp is called before a job is let start. It may wait for rules that the node has yet to learn.
	CatchUp func(context.Context)
	// Stale reports whether other nodes may have rules that cannot reach this one.
	Stale func() bool

	// Observe is told of each job that is enqueued or started, and must be quick.
	// The job's strings may share memory with its payload.
	Observe func(j jobs.Job, started bool)

	Logger *slog.Logger
}

// ErrRefused is matched by errors that are the caller's to put right.
var ErrRefused = refusal.Kind("refused")

func refuse(format string, args ...any) error { return ErrRefused.Errorf(format, args...) }

// An Engine is job control for one Redis, and a stage of the proxy before it.
type Engine struct {
	Stats Stats

	opts Options
	log  *slog.Logger
	keys keys

	system  string     // its name
	lists   ListSystem // one of these two is nil
	clients ClientSystem

	source     *Redis
	quarantine *Redis // nil unless it is separate
	shells     map[string]*Redis

	revising  sync.Mutex // held to replace rules
	rules     atomic.Pointer[ruleBook]
	paces     atomic.Pointer[map[string]Pace] // by rule
	strays    strays
	sweeper   sweeper
	keeper    keeper
	dealer    dealer
	watcher   watcher
	lookout   lookout
	workers   sync.Map // call.Client to *worker
	traffic   traffic
	census    census
	sightings sightings
	bunches   bunches
	released  chan struct{} // nudges for the loops of those names
	carried   chan struct{}
	repaced   chan struct{}

	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Stats are a node's counts since it started.
type Stats struct {
	Enqueued, Fetched atomic.Uint64
	// Unparsed and NoTenant count a job when it is enqueued, and again when it is
	// about to start.
	Unparsed, NoTenant atomic.Uint64
	Withheld           atomic.Uint64 // kept from a worker that had fetched them
	Swept              atomic.Uint64 // taken out of a backlog
}

// New starts an engine. It moves no job until SetRules is called.
func New(opts Options) (*Engine, error) {
	if opts.Backend.IsCluster() || len(opts.Backend.Topology().Shards) != 1 {
		return nil, errors.New("jobs need a Redis of one shard")
	}
	opts.MinPostpone = cmp.Or(opts.MinPostpone, time.Minute)
	e := &Engine{
		opts: opts, log: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)), system: opts.System.Name(),
		keys: keys{Prefix(opts.Namespace) + formatPrefix}, shells: map[string]*Redis{},
		released: make(chan struct{}, 1), carried: make(chan struct{}, 1), repaced: make(chan struct{}, 1),
	}
	e.lists, _ = opts.System.(ListSystem)
	e.clients, _ = opts.System.(ClientSystem)
	if err := e.connect(); err != nil {
		return nil, err
	}
	e.rules.Store(&ruleBook{Set: new(jobs.Set)})
	e.paces.Store(new(map[string]Pace))
	e.sweeper = sweeper{
		Engine: e, nudged: make(chan struct{}, 1), settled: e.rules.Load(),
		requested: map[string]bool{}, done: map[string]*ruleBook{},
	}
	e.sweeper.active.Store(new([]string))
	e.dealer = dealer{Engine: e, nudged: make(chan struct{}, 1), priced: make(chan struct{}, 1)}
	e.dealer.known.Store(new([]string))
	e.dealer.weights.Store(new(map[string]float64))
	e.watcher.Engine = e
	e.watcher.last.Store(new(watch))
	e.census = census{
		Engine: e, nudged: make(chan struct{}, 1), wanted: map[string]*recount{}, last: map[string]*recount{},
	}
	e.traffic.flushing = semaphore.NewWeighted(1)
	e.keeper = keeper{Engine: e, node: rand.Text(), nudged: make(chan struct{}, 1), out: map[uint64]bool{}}
	e.lookout = lookout{Engine: e, waiting: map[string][]*waiter{}}
	e.life, e.stop = context.WithCancel(context.Background())

	r := &releaser{Engine: e, seen: e.rules.Load(), easings: map[outlet]*easing{}, marked: map[string]time.Time{}}
	e.loop("release parked jobs", e.released, r.step)
	e.loop("carry jobs away", e.carried, (&courier{Engine: e, down: map[string]time.Time{}}).step)
	e.loop("read paces", e.repaced, e.readPaces)
	e.loop("share job counts", nil, func(ctx context.Context) (time.Duration, error) { return idle, e.flush(ctx) })
	if e.lists != nil {
		e.loop("sweep queues", e.sweeper.nudged, e.sweeper.step)
		e.loop("settle fetched jobs", e.keeper.nudged, e.keeper.step)
		e.loop("count long queues", e.census.nudged, e.census.step)
		e.loop("read heartbeats", nil, e.followHeartbeats)
		e.loop("run fair queues", e.dealer.nudged, e.dealer.step)
		p := &pricer{dealer: &e.dealer, lock: e.newLock("price"), lengths: map[string]*lengths{}}
		e.loop("share the workers' time", e.dealer.priced, p.step)
		e.loop("watch queues", nil, e.watcher.step)
	}
	return e, nil
}

func (e *Engine) connect() (err error) {
	e.source = &Redis{client.New("the jobs' Redis", e.opts.Backend, e.opts.DB), "", e.opts.DB, e.keys.own}
	if e.opts.Quarantine != "" {
		e.quarantine, err = e.remote("the quarantine", "", e.opts.Quarantine)
		if err != nil {
			return err
		}
	}
	for name, address := range e.opts.Shells {
		e.shells[name], err = e.remote("shell "+name, name, address)
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) remote(name, shell, address string) (*Redis, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, fmt.Errorf("%s: not a valid URL", name)
	}
	db, err := strconv.Atoi(cmp.Or(strings.Trim(u.Path, "/"), "0"))
	if err != nil {
		return nil, fmt.Errorf("%s: the URL must end with the port or a database's number", name)
	}
	if u.Host == e.opts.Backend.Topology().Home().Addr() && db == e.opts.DB {
		return nil, fmt.Errorf("%s is the jobs' own Redis, and must be another", name)
	}
	u.Path = ""
	timeout := e.opts.Backend.Patience() // No client waits for it, and it must not hold up the others.
	opts := backend.Options{Shards: map[string]string{"redis": u.String()}, TLS: e.opts.TLS, Timeout: timeout}
	return &Redis{client.Dial(name, opts, db), shell, db, e.keys.own}, nil
}

// loop calls step until the engine closes. Step says how long to wait.
func (e *Engine) loop(what string, nudged <-chan struct{}, step func(context.Context) (time.Duration, error)) {
	e.running.Go(func() {
		warning := rate.Sometimes{Interval: 30 * time.Second}
		for e.life.Err() == nil {
			wait, wake := idle, nudged
			var err error
			if e.rules.Load().given {
				wait, err = step(e.life)
			}
			if err != nil && e.life.Err() == nil {
				wait, wake = max(wait, alert), nil
				warning.Do(func() { e.log.Warn("job control will try again", "to", what, "error", err) })
			}
			_ = clock.SleepOr(e.life, wait, wake)
		}
	})
}

// How often the loops look for what other nodes have left them, with and without rules.
const (
	alert = 100 * time.Millisecond
	idle  = time.Second
)

func (e *Engine) pollEvery() time.Duration {
	if e.rules.Load().Len() == 0 {
		return idle
	}
	return alert
}

// announce wakes the loops that have work from a plan that has run.
func (e *Engine) announce(p *plan) {
	for _, to := range p.to {
		switch {
		case to.gate != "":
			clock.Nudge(e.released)
		case to.held:
			clock.Nudge(e.carried)
		}
	}
}

// move runs a plan on the jobs' Redis, and returns how many jobs it moved.
func (e *Engine) move(ctx context.Context, p *plan) (int, error) {
	defer e.announce(p)
	return client.Int(e.source.run(ctx, "move", "", p.args()))
}

func (e *Engine) observe(j jobs.Job, started bool) {
	if !started {
		e.traffic.record(j, counts{enqueued: 1})
	} else {
		e.Saw(sawOwn)
	}
	e.opts.Observe(j, started)
}

// Stop ends the engine's own work, and soon after that its waiting for a silent Redis,
// which would keep the proxy from ever draining. It does not wait.
func (e *Engine) Stop() {
	e.stop()
	e.opts.Backend.Hurry()
}

// Close finishes the moves that are under way, and stops. Call it after the proxy has drained.
func (e *Engine) Close() {
	e.Stop()
	e.running.Wait()
	e.keeper.close()
	if e.quarantine != nil {
		e.quarantine.Close()
	}
	for _, s := range e.shells {
		s.Close()
	}
}
