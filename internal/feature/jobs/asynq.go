package jobs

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
	"github.com/heatsink/heatsink/jobs"
)

// asynqLetGo is how long a worker has to let go of a task that it was told is
// held. The engine allows a delivery a little longer.
const asynqLetGo = 3 * time.Second

// asynqQueues reaches asynq through its own client, in each shell and, under "",
// in the jobs' own Redis.
type asynqQueues map[string]asynqRedis

type asynqRedis struct {
	client    *asynq.Client
	inspector *asynq.Inspector
}

// useAsynq lets the engine take tasks from asynq and give them back. urls has
// each shell's Redis, and under "" the jobs' own.
func useAsynq(opts *jobengine.Options, urls map[string]string) (closeAll func(), err error) {
	var conns []*redis.Client
	closeAll = func() {
		for _, conn := range conns {
			_ = conn.Close() // nothing is in flight
		}
	}
	queues := asynqQueues{}
	for shell, url := range urls {
		o, err := redis.ParseURL(url)
		if err != nil {
			closeAll()
			return nil, fmt.Errorf("the URL of %s is not one that asynq takes", asynqPlace(shell)) // err may quote a password
		}
		if o.TLSConfig != nil && opts.TLS != nil {
			o.TLSConfig = opts.TLS
		}
		timeout := opts.Backend.Timeout()
		o.DialTimeout, o.ReadTimeout, o.ContextTimeoutEnabled, o.MaxRetries, o.DialerRetries = timeout, timeout, true, -1, 1
		conn := redis.NewClient(o)
		conns = append(conns, conn)
		queues[shell] = asynqRedis{asynq.NewClientFromRedisClient(conn), asynq.NewInspectorFromRedisClient(conn)}
	}
	opts.Read, opts.Deliver, opts.Serves, opts.Locate = queues.read, queues.deliver, queues.serves, queues.locate
	return closeAll, nil
}

func asynqPlace(shell string) string {
	if shell == "" {
		return "the jobs' Redis"
	}
	return "shell " + shell
}

// task returns nil if there is none.
func (r asynqRedis) task(queue, id string) (*asynq.TaskInfo, error) {
	info, err := r.inspector.GetTaskInfo(queue, id)
	if errors.Is(err, asynq.ErrTaskNotFound) || errors.Is(err, asynq.ErrQueueNotFound) {
		return nil, nil
	}
	return info, err
}

// read takes a task from Redis and not from its worker, who cannot see its options.
func (q asynqQueues) read(j jobs.Job) ([]byte, error) {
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
	return nil, errors.Join(fmt.Errorf("task %q is not running in queue %q; do jobs.redis and jobs.database name the worker's Redis?", j.ID, j.Queue), failures)
}

// deliver enqueues a held task, under its own ID if that is free.
func (q asynqQueues) deliver(ctx context.Context, d jobengine.Delivery) error {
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
		case (other == nil || other.State == asynq.TaskStateActive) && time.Since(began) < asynqLetGo:
			time.Sleep(pause)
		default:
			return enqueue(d.ID + "~" + rand.Text()[:8])
		}
	}
}

// willRun reports whether info is a copy of task that has yet to start.
func willRun(info *asynq.TaskInfo, task *asynq.Task) bool {
	return (info.State == asynq.TaskStatePending || info.State == asynq.TaskStateRetry) &&
		info.Type == task.Type() && bytes.Equal(info.Payload, task.Payload()) && maps.Equal(info.Headers, task.Headers())
}

func (q asynqQueues) serves(_ context.Context, shell, queue string) (bool, error) {
	servers, err := q[shell].inspector.Servers()
	return slices.ContainsFunc(servers, func(s *asynq.ServerInfo) bool {
		return s.Status == "active" && (queue == "" || s.Queues[queue] > 0)
	}), err
}

func (q asynqQueues) locate(id string) (found []jobengine.Location, failures error) {
	states := map[asynq.TaskState]jobengine.State{
		asynq.TaskStatePending: jobengine.Queued, asynq.TaskStateAggregating: jobengine.Queued, asynq.TaskStateActive: jobengine.Running,
		asynq.TaskStateScheduled: jobengine.Scheduled, asynq.TaskStateRetry: jobengine.Retrying, asynq.TaskStateArchived: jobengine.Dead,
	}
	for _, shell := range slices.Sorted(maps.Keys(q)) {
		queues, err := q[shell].inspector.Queues()
		for _, queue := range queues {
			var info *asynq.TaskInfo
			if info, err = q[shell].task(queue, id); err != nil {
				break
			}
			if info != nil && states[info.State] != "" {
				found = append(found, jobengine.Location{
					State: states[info.State], Job: jobs.Job{ID: id, Class: info.Type, Queue: queue}, Shell: shell, Payload: encodeTask(info),
				})
			}
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", asynqPlace(shell), err))
		}
	}
	return found, failures
}
