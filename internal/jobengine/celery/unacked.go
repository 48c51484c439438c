package celery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tidwall/gjson"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

// A worker keeps each task that it has fetched in the hash unacked, until the task starts or,
// with acks_late, ends. The sorted set unacked_index has when each was fetched.

// unackedMessage reads a value of the hash: the message, its exchange and its routing key.
func unackedMessage(record []byte) []byte { return []byte(gjson.GetBytes(record, "0").Raw) }

func (s *system) readUnacked(record []byte) (jobengine.Location, bool) {
	payload := unackedMessage(record)
	j, ok := s.Parse(payload)
	l := jobengine.Location{State: jobengine.Prefetched, Job: j, Payload: payload}
	if j.Due > time.Now().Unix() {
		l.State = jobengine.Scheduled
	}
	return l, ok
}

// justFetched returns the tasks of the last minute that are due and not acknowledged. Older
// ones may be a dead worker's.
func (s *system) justFetched(ctx context.Context, on *jobengine.Redis) (found []jobengine.Location, _ error) {
	since := time.Now().Add(-time.Minute).Unix()
	index := s.namespace + "unacked_index"
	tags, err := client.List(on.Ask(ctx, "ZREVRANGEBYSCORE", index, "+inf", since, "LIMIT", 0, 1000))
	if len(tags) == 0 {
		return nil, err
	}
	records, err := client.List(on.Ask(ctx, "HMGET", s.namespace+"unacked", tags))
	for _, record := range records {
		if l, ok := s.readUnacked(record); ok && l.State == jobengine.Prefetched {
			found = append(found, l)
		}
	}
	return found, err
}

// withWorkers returns the tasks that workers have fetched and not finished, of those that keep accepts.
func (s *system) withWorkers(
	ctx context.Context, on *jobengine.Redis, keep func(jobs.Job) bool,
) (map[string]jobengine.Location, error) {
	found := map[string]jobengine.Location{}
	err := on.ScanHash(ctx, s.namespace+"unacked", func(_, record []byte) {
		if l, ok := s.readUnacked(record); ok && keep(l.Job) {
			found[l.Job.ID] = l
		}
	})
	workers, failure := s.Workers(ctx, on)
	for _, w := range workers {
		for _, l := range w.Jobs {
			if l.State != jobengine.Running || !keep(l.Job) {
				continue
			}
			if late, ok := found[l.Job.ID]; ok {
				l.Payload = late.Payload
			}
			found[l.Job.ID] = l
		}
	}
	return found, errors.Join(err, failure)
}

func (s *system) Locate(ctx context.Context, on *jobengine.Redis, id string) ([]jobengine.Location, error) {
	found, err := s.withWorkers(ctx, on, func(j jobs.Job) bool { return j.ID == id })
	if l, ok := found[id]; ok {
		return []jobengine.Location{l}, err
	}
	return nil, err
}

func (s *system) Caveats(ctx context.Context, on *jobengine.Redis, r jobs.Rule) (caveats []string, _ error) {
	past, err := s.withWorkers(ctx, on, r.Matches)
	if err != nil {
		return nil, err
	}
	count := map[jobengine.State]int{}
	for _, l := range past {
		count[l.State]++
	}
	tasks := fmt.Sprintf("%d tasks are", len(past))
	if len(past) == 1 {
		tasks = "1 task is"
	}
	const text = "%s already past the rule, in workers: %d prefetched, %d waiting for an ETA, %d running."
	caveats = append(caveats,
		fmt.Sprintf(text, tasks, count[jobengine.Prefetched], count[jobengine.Scheduled], count[jobengine.Running]))
	if r.Shell != "" && r.ToQueue != "" {
		caveats = append(caveats, "A retry in the shell goes to the task's first queue there, so serve that too.")
	}
	return caveats, nil
}
