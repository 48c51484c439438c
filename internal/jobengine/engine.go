// Package jobengine applies job rules: on the Redis wire for unmodified Sidekiq, to
// the backlog that is already queued, and on behalf of middleware.
//
// All that nodes share lives in the jobs' Redis: held jobs, limits and counts.
// Every move there is one script that takes a job only if it is still where it
// was seen, so nodes need no agreement and may die at any moment. A job bound for
// another Redis is deleted here only after it has arrived there.
//
// The one time that a job is only in a node's memory is between a worker's BRPOP
// and its delivery or return, as it would be in the worker's.
package jobengine

import (
	"cmp"
	"context"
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

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/jobs"
)

// Options configure an Engine.
type Options struct {
	// Backend is the jobs' Redis, which must be one shard. Close it after the engine.
	Backend *backend.Backend
	// DB and Namespace are Sidekiq's. Shells and the quarantine have that namespace
	// too, and the database in their URLs.
	DB        int
	Namespace string
	// TenantPaths are as for jobs.NewSidekiq.
	TenantPaths map[string]string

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

	// Stale reports whether other nodes may have rules that cannot reach this one.
	Stale func() bool

	// Observe is told of each job that is enqueued or started, and must be quick.
	// The job's strings may share memory with its payload.
	Observe func(j jobs.Job, started bool)

	// Deliver gives a job back to a system other than Sidekiq, at least once.
	Deliver func(ctx context.Context, d Delivery) error
	// Serves reports whether that system has a live worker for a queue, or for
	// any if queue is empty.
	Serves func(ctx context.Context, shell, queue string) (bool, error)
	// Read returns the payload of that system's job, which was offered without
	// one, or nil if the job is in a shell and so beyond the rules.
	Read func(j jobs.Job) ([]byte, error)
	// Locate finds a job in that system's own structures.
	Locate func(id string) ([]Location, error)

	Logger *slog.Logger
}

// ErrRefused is matched by errors that are the caller's to put right.
var ErrRefused = errors.New("refused")

type refusalError struct{ error }

func (refusalError) Is(target error) bool { return target == ErrRefused }

func refuse(format string, args ...any) error { return refusalError{fmt.Errorf(format, args...)} }

// An Engine is job control for one Redis, and a stage of the proxy before it.
type Engine struct {
	opts   Options
	log    *slog.Logger
	keys   keys
	reader reader

	source     *server
	quarantine *server // nil unless it is separate
	shells     map[string]*server

	revising sync.Mutex // held to replace rules
	rules    atomic.Pointer[ruleBook]
	strays   strays
	sweeper  sweeper
	traffic  traffic
	released chan struct{} // nudges for the loops of those names
	carried  chan struct{}

	enqueued, fetched, unparsed, noTenant, withheld, swept atomic.Uint64

	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Stats are a node's counts since it started.
type Stats struct {
	Enqueued, Fetched uint64
	// Unparsed and NoTenant count a job when it is enqueued, and again when it is
	// about to start while there are rules.
	Unparsed, NoTenant uint64
	Withheld           uint64 // kept from a worker that had fetched them
	Swept              uint64 // taken out of a backlog
}

// New starts an engine. It moves no job until SetRules is called.
func New(opts Options) (*Engine, error) {
	if opts.Backend.IsCluster() || len(opts.Backend.Topology().Shards) != 1 {
		return nil, errors.New("jobs need a Redis of one shard")
	}
	paths, err := jobs.NewSidekiq(opts.TenantPaths)
	if err != nil {
		return nil, err
	}
	opts.MinPostpone = cmp.Or(opts.MinPostpone, time.Minute)
	e := &Engine{
		opts: opts, log: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		keys: newKeys(opts.Namespace), shells: map[string]*server{},
		released: make(chan struct{}, 1), carried: make(chan struct{}, 1),
	}
	e.reader.Store(paths)
	e.source = e.newServer("the jobs' Redis")
	e.source.backend = opts.Backend
	if opts.Quarantine != "" {
		if e.quarantine, err = e.remote("the quarantine", opts.Quarantine); err != nil {
			return nil, err
		}
	}
	for name, address := range opts.Shells {
		if e.shells[name], err = e.remote("shell "+name, address); err != nil {
			return nil, err
		}
	}
	e.rules.Store(&ruleBook{Set: new(jobs.Set)})
	e.sweeper.init(e)
	e.life, e.stop = context.WithCancel(context.Background())

	e.loop("sweep queues", e.sweeper.nudged, e.sweeper.step)
	e.loop("release parked jobs", e.released, (&releaser{Engine: e, seen: e.rules.Load()}).step)
	e.loop("carry jobs away", e.carried, (&courier{Engine: e, down: map[string]time.Time{}}).step)
	e.loop("read heartbeats", nil, e.followHeartbeats)
	e.loop("share job counts", nil, func(ctx context.Context) (time.Duration, error) { return time.Second, e.flush(ctx) })
	return e, nil
}

func (e *Engine) remote(name, address string) (*server, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, fmt.Errorf("%s: not a valid URL", name)
	}
	s := e.newServer(name)
	if s.db, err = strconv.Atoi(cmp.Or(strings.Trim(u.Path, "/"), "0")); err != nil {
		return nil, fmt.Errorf("%s: the URL must end with the port or a database's number", name)
	}
	if u.Path = ""; u.Host == e.opts.Backend.Topology().Home().Addr() && s.db == e.opts.DB {
		return nil, fmt.Errorf("%s is the jobs' own Redis, and must be another", name)
	}
	s.open = backend.Options{Shards: map[string]string{"redis": u.String()}, TLS: e.opts.TLS, Timeout: e.opts.Backend.Timeout()}
	return s, nil
}

// loop calls step until the engine closes. Step says how long to wait.
func (e *Engine) loop(what string, nudged <-chan struct{}, step func(context.Context) (time.Duration, error)) {
	e.running.Go(func() {
		var warned time.Time
		for e.life.Err() == nil {
			wait, wake := idle, nudged
			var err error
			if e.rules.Load().given {
				wait, err = step(e.life)
			}
			if err != nil && e.life.Err() == nil {
				if wait, wake = max(wait, 100*time.Millisecond), nil; time.Since(warned) > 30*time.Second {
					warned = time.Now()
					e.log.Warn("job control will try again", "to", what, "error", err)
				}
			}
			select {
			case <-time.After(wait):
			case <-wake:
			case <-e.life.Done():
			}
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

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// announce wakes the loops that have work from a plan that has run.
func (e *Engine) announce(p *plan) {
	for _, to := range p.to {
		switch {
		case to.gate != "":
			nudge(e.released)
		case to.held:
			nudge(e.carried)
		}
	}
}

// move runs a plan on the jobs' Redis, and returns how many jobs it moved.
func (e *Engine) move(ctx context.Context, p *plan) (int, error) {
	defer e.announce(p)
	return number(e.source.run(ctx, "move", "", p.words()))
}

func (e *Engine) observe(j jobs.Job, started bool) {
	if !started {
		e.traffic.record(j, counts{enqueued: 1})
	}
	if e.opts.Observe != nil {
		e.opts.Observe(j, started)
	}
}

// Stop makes fetches give up on returning their jobs to a Redis that is away,
// which would keep the proxy from ever draining. It does not wait.
func (e *Engine) Stop() {
	e.stop()
	e.opts.Backend.Hurry()
}

// Close finishes the moves that are under way, and stops. Call it after the proxy has drained.
func (e *Engine) Close() {
	e.Stop()
	e.running.Wait()
	if e.quarantine != nil {
		e.quarantine.close()
	}
	for _, s := range e.shells {
		s.close()
	}
}

// Stats returns this node's counts.
func (e *Engine) Stats() Stats {
	return Stats{e.enqueued.Load(), e.fetched.Load(), e.unparsed.Load(), e.noTenant.Load(), e.withheld.Load(), e.swept.Load()}
}
