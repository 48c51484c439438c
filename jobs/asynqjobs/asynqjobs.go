// Package asynqjobs applies a Heatsink server's job rules to asynq tasks, as
// middleware in the worker. A task's type is its class.
//
// Use it to quarantine, reroute, postpone or limit one type or tenant of task
// without a deploy. If a verdict is lost, a task may run twice, but is never lost.
//
// The server judges each task as it is about to start, and keeps those that it
// holds, so the commands for held jobs work on them. It must have jobs.system set
// to asynq, and jobs.redis to the Redis that the workers use.
package asynqjobs

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"golang.org/x/time/rate"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
)

// ErrHeld is matched by what the middleware returns for a task that a rule has
// held, rerouted or dropped. It wraps [asynq.RevokeTask], so asynq forgets the task
// without a retry. An [asynq.ErrorHandler] should ignore it.
var ErrHeld = fmt.Errorf("taken by Heatsink: %w", asynq.RevokeTask)

// Options configure the middleware. The zero value will do if tasks have no tenants.
type Options struct {
	// Tenant returns a task's tenant, or "" if it has none.
	Tenant func(*asynq.Task) string
	// Wait makes a task wait while the server gives no verdict, for as long as its
	// context lasts. By default it runs as if there were no rules.
	Wait bool
	// Lease is how long a dead worker keeps its slots under a concurrency limit:
	// 30 seconds by default, and from a second to an hour.
	Lease time.Duration
	// Timeout bounds each request to the server. The default is 2 seconds.
	Timeout time.Duration
	// Logger hears of trouble with the server. The default is [slog.Default].
	Logger *slog.Logger
}

const (
	rest      = 5 * time.Second // a silent server is left alone, or every task would wait for it
	askEvery  = time.Second / 2
	warnEvery = 10 * time.Second
)

type gate struct {
	Options
	client *heatsink.Client

	warning  rate.Sometimes
	silentAt atomic.Pointer[time.Time]
}

// Middleware returns middleware for [asynq.ServeMux.Use]. Put it first, so that
// other middleware sees only tasks that run. It makes one request for each task.
func Middleware(client *heatsink.Client, opts Options) asynq.MiddlewareFunc {
	opts.Lease = min(max(cmp.Or(opts.Lease, 30*time.Second), time.Second), time.Hour)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	if opts.Timeout <= 0 {
		opts.Timeout = 2 * time.Second
	}
	g := &gate{Options: opts, client: client, warning: rate.Sometimes{Interval: warnEvery}}
	g.silentAt.Store(new(time.Time))
	return func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			verdict, err := g.await(ctx, g.offer(ctx, task))
			if err != nil {
				return err
			}
			if verdict.Verdict != "run" {
				return fmt.Errorf("%s by rule %s: %w", verdict.Verdict, verdict.Rule, ErrHeld)
			}
			if verdict.Lease != "" {
				defer g.keep(ctx, verdict.Lease)()
			}
			return next.ProcessTask(ctx, task)
		})
	}
}

func (g *gate) offer(ctx context.Context, task *asynq.Task) heatsink.JobOffer {
	o := heatsink.JobOffer{
		Phase: "run", System: "asynq", Class: task.Type(), LeaseSeconds: g.Lease.Seconds(), Token: rand.Text(),
	}
	o.JID, _ = asynq.GetTaskID(ctx)
	o.Queue, _ = asynq.GetQueueName(ctx)
	if g.Tenant != nil {
		o.Tenant = g.Tenant(task)
	}
	return o
}

// await returns a verdict, unless ctx ends. Repeats carry one token, so the task
// is held once even if a verdict was lost.
func (g *gate) await(ctx context.Context, offer heatsink.JobOffer) (heatsink.JobVerdict, error) {
	for {
		verdict, ok := g.ask(ctx, offer)
		switch {
		case ok:
			return verdict, nil
		case !g.Wait:
			return heatsink.JobVerdict{Verdict: "run"}, ctx.Err()
		}
		if err := clock.Sleep(ctx, askEvery); err != nil {
			return verdict, err
		}
	}
}

func (g *gate) ask(ctx context.Context, offer heatsink.JobOffer) (verdict heatsink.JobVerdict, ok bool) {
	silentAt := g.silentAt.Load()
	if time.Since(*silentAt) < rest {
		return verdict, false
	}
	request, cancel := context.WithTimeout(ctx, g.Timeout)
	defer cancel()
	verdict, err := g.client.AdmitJob(request, offer)
	if _, refused := errors.AsType[*heatsink.Error](err); err != nil && !refused && request.Err() == nil {
		verdict, err = g.client.AdmitJob(request, offer) // The connection may only have broken.
	}
	switch {
	case err == nil && (verdict.Verdict == "run" || verdict.Verdict == "held" || verdict.Verdict == "dropped"):
		return verdict, true
	case err == nil: // This must not pass for "held": the task would be lost.
		err = errors.New("the reply has no verdict")
	case ctx.Err() != nil:
		return verdict, false
	case request.Err() != nil:
		g.silentAt.CompareAndSwap(silentAt, new(time.Now()))
	}
	g.warn("heatsink: no verdict on a task", "tasks_wait", g.Wait, "error", err)
	return verdict, false
}

// keep renews a lease until release is called. A handler can outlive its context,
// and has the slot for as long as it runs.
func (g *gate) keep(ctx context.Context, lease string) (release func()) {
	ctx = context.WithoutCancel(ctx)
	stop := async.Beside(ctx, func(ctx context.Context) { g.renew(ctx, lease) })
	return func() {
		stop()
		request, cancel := context.WithTimeout(ctx, g.Timeout)
		defer cancel()
		if err := g.client.ReleaseJobLeases(request, lease); err != nil {
			g.warn("heatsink: a slot will be freed only when its lease ends", "error", err)
		}
	}
}

func (g *gate) renew(ctx context.Context, lease string) {
	for range clock.Ticks(ctx, g.Lease/4) {
		request, cancel := context.WithTimeout(ctx, g.Timeout)
		lost, err := g.client.RenewJobLeases(request, g.Lease, lease)
		cancel()
		if len(lost) > 0 {
			g.warn("heatsink: a task has outlived its lease, and no longer counts toward its limit")
			return
		}
		if err != nil && ctx.Err() == nil {
			g.warn("heatsink: a slot may lapse", "error", err)
		}
	}
}

func (g *gate) warn(message string, args ...any) {
	g.warning.Do(func() { g.Logger.Warn(message, args...) })
}
