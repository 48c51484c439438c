package jobengine

import (
	"context"
	"maps"
	"slices"

	"github.com/heatsink/heatsink/jobs"
)

// Check says why a rule should not be put in force: it is not valid, or it would
// strand jobs where no live worker looks.
func (e *Engine) Check(ctx context.Context, r jobs.Rule) error {
	if err := r.Validate(); err != nil {
		return refusalError{err}
	}
	if r.Action != jobs.Reroute {
		return nil
	}
	queues := map[string]bool{target(&r, r.Queue): true}
	if queues[""] { // Jobs keep their queues, so the shell must serve those they are seen in.
		seen, err := e.survey(ctx, false)
		if err != nil {
			return err
		}
		for j := range seen {
			if r.Matches(j) {
				queues[j.Queue] = true
			}
		}
	}
	return e.CheckServed(ctx, r.Shell, slices.Sorted(maps.Keys(queues))...)
}

// CheckServed refuses queues that no live worker serves in a shell or, with none,
// in the jobs' Redis. An empty name stands for any queue.
func (e *Engine) CheckServed(ctx context.Context, shell string, queues ...string) error {
	on := e.source
	if shell != "" {
		if on = e.shells[shell]; on == nil {
			return refuse("there is no shell %q with a Redis in the configuration", shell)
		}
	}
	workers, err := e.workers(ctx, on)
	if err != nil {
		return refuse("cannot see who serves %w", err)
	}
	served := map[string]bool{}
	for _, w := range workers {
		for _, queue := range w.queues {
			if !w.quiet {
				served[queue], served[""] = true, true
			}
		}
	}
	for _, queue := range queues {
		ok := served[queue]
		if !ok && e.opts.Serves != nil {
			if ok, err = e.opts.Serves(ctx, shell, queue); err != nil {
				return err
			}
		}
		if !ok && queue == "" {
			return refuse("no live worker serves %s; start one first", on.name)
		} else if !ok {
			return refuse("no live worker serves queue %q in %s; start one first", queue, on.name)
		}
	}
	return nil
}
