// Package celery is what job control knows of Celery 5 on Redis: its lists and messages,
// its unacknowledged tasks, and how to ask its workers what they are doing.
package celery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/redis/client"
)

// Name is the value of jobs.system.
const Name = "celery"

// separator joins a queue to a priority, and the parts of a binding.
const separator = "\x06\x16"

type system struct {
	namespace string            // Celery's global_keyprefix
	queues    []string          // as configured
	lists     map[string]string // the name of each list that they may have, by key
	ranked    []string          // those of the keys that have a priority
	paths     atomic.Pointer[tenantPaths]
	engine    atomic.Pointer[jobengine.Engine] // nil unless the node is on the wire
	taken     memory
}

var (
	_ jobengine.ListSystem = (*system)(nil)
	_ jobengine.Prefetcher = (*system)(nil)
)

// Open is a [jobengine.Opener].
func Open(settings jobengine.Settings) (jobengine.System, error) {
	s := &system{namespace: settings.Namespace, lists: map[string]string{}}
	s.queues = slices.Compact(slices.Sorted(slices.Values(settings.Queues)))
	if len(s.queues) == 0 {
		s.queues = []string{"celery"}
	}
	apply, err := s.Retarget(settings.TenantPaths)
	if slices.ContainsFunc(s.queues, unfit) {
		const problem = "has a name that is empty or has control characters"
		err = errors.Join(err, &jobengine.SettingError{Key: "queues", Problem: problem})
	}
	if err != nil {
		return nil, err
	}
	apply()
	// Celery's manual suggests a colon in place of the separator, and all ten priorities.
	for _, queue := range s.queues {
		s.lists[s.namespace+queue] = queue
		for step := 1; step <= 9; step++ {
			for _, priority := range []string{fmt.Sprint(separator, step), fmt.Sprint(":", step)} {
				if key := s.namespace + queue + priority; !slices.Contains(s.queues, queue+priority) {
					s.lists[key], s.ranked = jobengine.ListName(queue, priority), append(s.ranked, key)
				}
			}
		}
	}
	return s, nil
}

func unfit(queue string) bool {
	return queue == "" || strings.ContainsFunc(queue, func(r rune) bool { return r < ' ' })
}

func (*system) Name() string { return Name }

func (s *system) Retarget(paths map[string]string) (apply func(), err error) {
	parsed, err := parsePaths(paths)
	return func() { s.paths.Store(&parsed) }, err
}

func (s *system) List(name string) (key, index string) {
	queue, priority := jobengine.SplitList(name)
	return s.namespace + queue + priority, ""
}

func (s *system) QueueOf(key []byte) (string, bool) {
	name, ok := s.lists[string(key)]
	return name, ok
}

// Queues leaves out the priorities that have no task.
func (s *system) Queues(ctx context.Context, on *jobengine.Redis) ([]string, error) {
	names := slices.Clone(s.queues)
	if n, err := client.Int(on.Ask(ctx, "EXISTS", s.ranked)); n == 0 {
		return names, err
	}
	var p client.Pipeline
	for _, key := range s.ranked {
		p.Add("TYPE", key) // The app may have a key such as celery:1 for something else.
	}
	replies, err := on.Run(ctx, &p)
	for i, reply := range replies {
		if string(reply.Bytes()) == "list" {
			names = append(names, s.lists[s.ranked[i]])
		}
	}
	return names, err
}

// HasWorker is for middleware, which Celery lacks.
func (*system) HasWorker(context.Context, *jobengine.Redis, string) (bool, error) { return false, nil }

func (*system) EnqueuedAt([]byte) time.Time { return time.Time{} }
