// Package asynq takes tasks from asynq and gives them back, through its own client.
package asynq

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

// letGo is how long a worker has to let go of a task that it was told is
// held. The engine allows a delivery a little longer.
const letGo = 3 * time.Second

// Name is the value of jobs.system.
const Name = "asynq"

// A system reaches asynq in each shell and, under "", in the jobs' own Redis.
type system map[string]server

var _ jobengine.ClientSystem = system{}

type server struct {
	conn      *redis.Client
	client    *asynq.Client
	inspector *asynq.Inspector
}

// Open is a [jobengine.Opener].
func Open(settings jobengine.Settings) (jobengine.System, error) {
	q := system{}
	for shell, url := range settings.URLs {
		o, err := redis.ParseURL(url)
		if err != nil { // It may quote a password.
			q.Close()
			if shell == "" {
				return nil, errors.New("the URL of the jobs' Redis is not one that asynq takes")
			}
			return nil, fmt.Errorf("the URL of shell %s is not one that asynq takes", shell)
		}
		if o.TLSConfig != nil && settings.TLS != nil {
			o.TLSConfig = settings.TLS
		}
		o.DialTimeout, o.ReadTimeout, o.ContextTimeoutEnabled = settings.Timeout, settings.Timeout, true
		o.MaxRetries, o.DialerRetries = -1, 1
		conn := redis.NewClient(o)
		q[shell] = server{conn, asynq.NewClientFromRedisClient(conn), asynq.NewInspectorFromRedisClient(conn)}
	}
	return q, nil
}

func (system) Name() string { return Name }

func (q system) Close() {
	for _, s := range q {
		_ = s.conn.Close() // nothing is in flight
	}
}

// task returns nil if there is none.
func (r server) task(queue, id string) (*asynq.TaskInfo, error) {
	info, err := r.inspector.GetTaskInfo(queue, id)
	if errors.Is(err, asynq.ErrTaskNotFound) || errors.Is(err, asynq.ErrQueueNotFound) {
		return nil, nil
	}
	return info, err
}

// Read takes a task from Redis and not from its worker, who cannot see its options.
func (q system) Read(j jobs.Job) ([]byte, error) {
	var failures error
	for _, shell := range slices.Sorted(maps.Keys(q)) {
		info, err := q[shell].task(j.Queue, j.ID)
		switch {
		case err != nil && shell == "":
			return nil, err
		case info == nil || info.State != asynq.TaskStateActive:
			failures = errors.Join(failures, err)
		case shell == "":
			return encodeTask(info), nil
		default:
			return nil, nil
		}
	}
	const text = "task %q is not running in queue %q; do jobs.redis and jobs.database name the worker's Redis?"
	return nil, errors.Join(fmt.Errorf(text, j.ID, j.Queue), failures)
}

// Deliver enqueues a held task, under its own ID if that is free.
func (q system) Deliver(ctx context.Context, d jobengine.Delivery) error {
	task, err := decodeTask(d.Payload)
	if err != nil {
		return err
	}
	to, began := q[d.Shell], time.Now()
	enqueue := func(id string) error {
		_, err := to.client.EnqueueContext(ctx, task, asynq.Queue(d.Queue), asynq.TaskID(id))
		return err
	}
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if err := enqueue(d.ID); !errors.Is(err, asynq.ErrTaskIDConflict) {
			return err
		}
		other, err := to.task(d.Queue, d.ID)
		switch {
		case err != nil:
			return err
		case other != nil && willRun(other, task):
			return nil // An earlier delivery arrived, or asynq recovered the original.
		case (other == nil || other.State == asynq.TaskStateActive) && time.Since(began) < letGo:
			time.Sleep(pause)
		default:
			return enqueue(d.ID + "~" + rand.Text()[:8])
		}
	}
}

// willRun reports whether info is a copy of task that has yet to start.
func willRun(info *asynq.TaskInfo, task *asynq.Task) bool {
	return (info.State == asynq.TaskStatePending || info.State == asynq.TaskStateRetry) &&
		info.Type == task.Type() && bytes.Equal(info.Payload, task.Payload()) &&
		maps.Equal(info.Headers, task.Headers())
}

// Backlog reads the list itself, because asynq's inspector also samples the queue's memory.
func (system) Backlog(ctx context.Context, on *jobengine.Redis, queue string) (int, error) {
	return client.Int(on.Ask(ctx, "LLEN", "asynq:{"+queue+"}:pending"))
}

func (q system) Workers(_ context.Context, on *jobengine.Redis) (workers []jobengine.Worker, _ error) {
	servers, err := q[on.Shell].inspector.Servers()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", on.Name(), err)
	}
	for _, s := range servers {
		queues := slices.Collect(maps.Keys(s.Queues))
		workers = append(workers, jobengine.Worker{ID: s.ID, Quiet: s.Status != "active", Queues: queues})
	}
	return workers, nil
}

func (q system) Locate(_ context.Context, on *jobengine.Redis, id string) (found []jobengine.Location, _ error) {
	states := map[asynq.TaskState]jobengine.State{
		asynq.TaskStatePending: jobengine.Queued, asynq.TaskStateAggregating: jobengine.Queued,
		asynq.TaskStateActive: jobengine.Running, asynq.TaskStateScheduled: jobengine.Scheduled,
		asynq.TaskStateRetry: jobengine.Retrying, asynq.TaskStateArchived: jobengine.Dead,
	}
	queues, err := q[on.Shell].inspector.Queues()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", on.Name(), err)
	}
	for _, queue := range queues {
		info, err := q[on.Shell].task(queue, id)
		if err != nil {
			return found, fmt.Errorf("%s: %w", on.Name(), err)
		}
		if info != nil && states[info.State] != "" {
			j := jobs.Job{ID: id, Class: info.Type, Queue: queue}
			found = append(found, jobengine.Location{State: states[info.State], Job: j, Payload: encodeTask(info)})
		}
	}
	return found, nil
}
