// Package sidekiq is what job control knows of Sidekiq 6, 7 and 8: its keys, its
// heartbeats and its poller.
package sidekiq

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/glob"
	"github.com/heatsink/heatsink/jobs"
)

// Name is the value of jobs.system.
const Name = "sidekiq"

type system struct {
	namespace string
	queueKeys []byte // what each begins with
	reader    atomic.Pointer[jobs.Sidekiq]
}

var _ jobengine.ListSystem = (*system)(nil)

// Open is a [jobengine.Opener].
func Open(settings jobengine.Settings) (jobengine.System, error) {
	s := &system{namespace: settings.Namespace, queueKeys: []byte(settings.Namespace + "queue:")}
	apply, err := s.Retarget(settings.TenantPaths)
	if len(settings.Queues) > 0 {
		const problem = "is not needed: Sidekiq lists its queues"
		err = errors.Join(err, &jobengine.SettingError{Key: "queues", Problem: problem})
	}
	if err != nil {
		return nil, err
	}
	apply()
	return s, nil
}

func (*system) Name() string { return Name }

func (s *system) Parse(payload []byte) (jobs.Job, bool) { return s.reader.Load().Parse(payload) }

func (s *system) Retarget(tenantPaths map[string]string) (apply func(), err error) {
	for class, path := range tenantPaths {
		if _, wrong := jobs.NewSidekiq(map[string]string{class: path}); wrong != nil {
			const problem = "must be a path such as args.0, args.1.shop_id, cattr.tenant_id or globalid.Account"
			err = errors.Join(err, &jobengine.SettingError{Key: "tenant." + class, Problem: problem})
		}
	}
	reader, _ := jobs.NewSidekiq(tenantPaths)
	return func() { s.reader.Store(reader) }, err
}

func (s *system) List(queue string) (key, index string) {
	return string(s.queueKeys) + queue, s.namespace + "queues"
}

func (s *system) QueueOf(key []byte) (string, bool) {
	name, ok := bytes.CutPrefix(key, s.queueKeys)
	if !ok || len(name) == 0 {
		return "", false
	}
	return string(name), true
}

func (s *system) Queues(ctx context.Context, on *jobengine.Redis) ([]string, error) {
	return on.Members(ctx, s.namespace+"queues")
}

func (s *system) HasWorker(ctx context.Context, on *jobengine.Redis, id string) (bool, error) {
	n, err := client.Int(on.Ask(ctx, "EXISTS", s.namespace+id))
	return n == 1, err
}

func (s *system) Workers(ctx context.Context, on *jobengine.Redis) ([]jobengine.Worker, error) {
	ids, err := on.Members(ctx, s.namespace+"processes")
	if err != nil {
		return nil, err
	}
	var all []jobengine.Worker
	for _, id := range ids {
		f, err := client.List(on.Ask(ctx, "HMGET", s.namespace+id, "info", "beat", "quiet"))
		if err != nil {
			return nil, err
		}
		if len(f) < 3 || f[0] == nil {
			continue
		}
		beat, _ := strconv.ParseFloat(string(f[1]), 64)
		w := jobengine.Worker{ID: id, Beat: time.UnixMilli(int64(beat * 1000)), Quiet: string(f[2]) == "true"}
		for _, queue := range gjson.GetBytes(f[0], "queues").Array() {
			w.Queues = append(w.Queues, queue.Str)
		}
		all = append(all, w)
	}
	return all, nil
}

func (s *system) Running(
	ctx context.Context, on *jobengine.Redis, workers []jobengine.Worker,
) (running []jobengine.Location, _ error) {
	for _, w := range workers {
		for _, suffix := range []string{":work", ":workers"} { // The latter before Sidekiq 7.
			threads, err := client.List(on.Ask(ctx, "HVALS", s.namespace+w.ID+suffix))
			if err != nil {
				return nil, err
			}
			for _, thread := range threads {
				payload := []byte(gjson.GetBytes(thread, "payload").String())
				if j, ok := s.Parse(payload); ok {
					j.Queue = gjson.GetBytes(thread, "queue").Str
					l := jobengine.Location{State: jobengine.Running, Job: j, Payload: payload}
					if began := gjson.GetBytes(thread, "run_at").Int(); began > 0 {
						l.Since = time.Unix(began, 0)
					}
					running = append(running, l)
				}
			}
		}
	}
	return running, nil
}

func (s *system) Locate(ctx context.Context, on *jobengine.Redis, id string) (found []jobengine.Location, err error) {
	pattern := "*" + glob.Quote(id) + "*"
	sets := map[string]jobengine.State{
		"schedule": jobengine.Scheduled, "retry": jobengine.Retrying, "dead": jobengine.Dead,
	}
	for set, state := range sets {
		err = errors.Join(err, on.Scan(ctx, "ZSCAN", s.namespace+set, pattern, func(page client.Args) error {
			for _, payload := range page {
				if j, _ := s.Parse(payload); j.ID == id {
					found = append(found, jobengine.Location{State: state, Job: j, Payload: payload})
					break
				}
			}
			return nil
		}))
	}
	workers, failure := s.Workers(ctx, on)
	running, another := s.Running(ctx, on, workers)
	for _, l := range running {
		if l.Job.ID == id {
			found = append(found, l)
		}
	}
	return found, errors.Join(err, failure, another)
}

// EnqueuedAt reads seconds, or since Sidekiq 8 milliseconds.
func (*system) EnqueuedAt(payload []byte) time.Time {
	const fewestMillis = 1e11 // As seconds, that is past the year 5000.
	at := gjson.GetBytes(payload, "enqueued_at").Num
	if at < fewestMillis {
		at *= 1000
	}
	if at <= 0 || at >= 1000*fewestMillis {
		return time.Time{}
	}
	return time.UnixMicro(int64(at * 1000))
}
