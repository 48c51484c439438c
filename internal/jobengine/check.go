package jobengine

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/heatsink/heatsink/jobs"
)

// Check says why a valid rule should not be put in force: Redis is too old for it,
// or it would strand jobs where no live worker looks.
func (e *Engine) Check(ctx context.Context, r jobs.Rule) error {
	if err := e.checkVersion(ctx); err != nil {
		return err
	}
	if r.Queue != "" && e.lists != nil {
		if _, listed := e.lists.QueueOf([]byte(e.toQueue(r.Queue).key)); !listed {
			return refuse("queue %q is not in jobs.queues, so no rule reaches it", r.Queue)
		}
	}
	if r.Action == jobs.Fair && e.lists == nil {
		return refuse("a fair rule needs queues that are lists of whole jobs, and those of %s are not", e.system)
	}
	if r.Action != jobs.Reroute {
		return nil
	}
	queues := map[string]bool{target(&r, r.Queue): true}
	if queues[""] { // Jobs keep their queues, so the shell must serve those they are seen in.
		seen, _, err := e.survey(ctx, false)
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

// checkVersion refuses a Redis that lacks LMOVE. One that does not say gets the benefit of the doubt.
func (e *Engine) checkVersion(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, e.opts.Backend.Patience())
	defer cancel()
	info, _ := e.source.Info(ctx, "server")
	var major, minor int
	if _, err := fmt.Sscanf(info["redis_version"], "%d.%d", &major, &minor); err != nil {
		return nil
	}
	if major < 6 || major == 6 && minor < 2 {
		return refuse("job rules need Redis 6.2 or later, and the jobs' is %s", info.Version())
	}
	return nil
}

// CheckServed refuses queues that no live worker serves in a shell or, with none,
// in the jobs' Redis. An empty name stands for any queue.
func (e *Engine) CheckServed(ctx context.Context, shell string, queues ...string) error {
	on := e.source
	if shell != "" {
		on = e.shells[shell]
	}
	if on == nil {
		return refuse("there is no shell %q with a Redis in the configuration", shell)
	}
	workers, err := e.opts.System.Workers(ctx, on)
	if err != nil {
		return refuse("cannot see who serves %w", err)
	}
	served := map[string]bool{}
	for _, w := range workers {
		for _, queue := range w.Queues {
			if !w.Quiet {
				served[queue], served[""] = true, true
			}
		}
	}
	for _, queue := range queues {
		switch {
		case served[queue]:
		case queue == "":
			return refuse("no live worker serves %s; start one first", on.Name())
		default:
			return refuse("no live worker serves queue %q in %s; start one first", queue, on.Name())
		}
	}
	return nil
}
