package jobengine

import (
	"context"
	"crypto/tls"
	"errors"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/jobs"
)

// A System is a kind of job queue. Each is also a ListSystem or a ClientSystem.
// Its methods are safe for concurrent use.
type System interface {
	// Name is the system's in the configuration, and in the names of held jobs.
	Name() string
	// Workers returns the live worker processes of the jobs' Redis or of a shell's.
	Workers(ctx context.Context, on *Redis) ([]Worker, error)
	// Locate finds a job in the system's own structures, other than a ListSystem's queues.
	Locate(ctx context.Context, on *Redis, id string) ([]Location, error)
}

// A ListSystem keeps each queue as a Redis list of whole jobs, pushed on the left and
// popped from the right. The engine controls it on the wire and sweeps its backlog.
type ListSystem interface {
	System
	// Parse reports false for a payload that is not a job.
	Parse(payload []byte) (jobs.Job, bool)
	// EnqueuedAt returns the zero time if the payload does not say.
	EnqueuedAt(payload []byte) time.Time
	// Retarget checks new paths to tenants, and returns what makes Parse use them.
	Retarget(tenantPaths map[string]string) (apply func(), err error)

	// The next three name a queue's lists as ListName does.

	// List returns a queue's key, and that of the set that names the queues if there is one.
	List(queue string) (key, index string)
	// QueueOf returns the name of the queue that has this key.
	QueueOf(key []byte) (string, bool)
	// Queues returns the names of the queues.
	Queues(ctx context.Context, on *Redis) ([]string, error)

	// Running returns the jobs that the workers had at their last heartbeats.
	Running(ctx context.Context, on *Redis, workers []Worker) ([]Location, error)
	// HasWorker reports whether a worker sends its heartbeats to this Redis.
	HasWorker(ctx context.Context, on *Redis, id string) (bool, error)
	// Stage follows what the system does on the wire besides pushing and popping.
	Stage(e *Engine) call.Stage
}

// A Prefetcher is a ListSystem whose workers take jobs before they have room for them.
type Prefetcher interface {
	// Caveats says in sentences which of a new rule's jobs are beyond it.
	Caveats(ctx context.Context, on *Redis, r jobs.Rule) ([]string, error)
}

// A ClientSystem can be reached only through its own client, and so is controlled by middleware.
type ClientSystem interface {
	System
	// Read returns the payload of a job that was offered without one, or nil if the
	// job is in a shell and so beyond the rules.
	Read(j jobs.Job) ([]byte, error)
	// Deliver gives a job back, at least once.
	Deliver(ctx context.Context, d Delivery) error
	// Backlog counts the jobs that wait for a worker.
	Backlog(ctx context.Context, on *Redis, queue string) (int, error)
	// Close ends the system's connections.
	Close()
}

// Settings are what it takes to open a System.
type Settings struct {
	// Namespace begins each of the app's keys, with its colon. It may be empty.
	Namespace   string
	TenantPaths map[string]string
	// Queues is for a system whose keys do not show which are queues.
	Queues []string
	// URLs has each shell's Redis, and under "" the jobs' own.
	URLs    map[string]string
	TLS     *tls.Config
	Timeout time.Duration
}

// An Opener makes a System, without connecting to anything.
// A mistake in the settings is a *SettingError, or several joined.
type Opener func(Settings) (System, error)

// A SettingError is a mistake at a key of the jobs section.
type SettingError struct{ Key, Problem string }

func (e *SettingError) Error() string { return e.Key + " " + e.Problem }

// SettingErrors returns the mistakes in an Opener's error.
func SettingErrors(err error) (all []*SettingError) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, each := range joined.Unwrap() {
			all = append(all, SettingErrors(each)...)
		}
	} else if one, ok := errors.AsType[*SettingError](err); ok {
		all = append(all, one)
	}
	return all
}

// A Worker is a process that runs jobs, as of its last heartbeat.
type Worker struct {
	ID     string
	Beat   time.Time
	Quiet  bool // it takes no more jobs
	Queues []string
	// Jobs is for a system that learns them along with the rest, to give to its Running.
	Jobs []Location
}

// A Delivery is a job going back to a ClientSystem.
type Delivery struct {
	Shell     string // empty for the jobs' own Redis
	Queue, ID string
	Payload   []byte
}

// ListName names the list that has a queue's jobs of one priority. A ListSystem and the
// engine's loops go by these names, and rules by the queue's. With no priority they are the same.
func ListName(queue, priority string) string {
	if priority == "" {
		return queue
	}
	return queue + "\x00" + priority
}

// SplitList undoes ListName.
func SplitList(name string) (queue, priority string) {
	queue, priority, _ = strings.Cut(name, "\x00")
	if priority == "" {
		return name, ""
	}
	return queue, priority
}

// inList returns a job as it is in a list, whatever its payload says.
func inList(j jobs.Job, name string) jobs.Job {
	j.Queue, j.Priority = SplitList(name)
	return j
}

func listOf(j jobs.Job) string { return ListName(j.Queue, j.Priority) }
