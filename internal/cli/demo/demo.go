// Package demo plays a viral key, a flooding tenant and a runaway job against a real node.
package demo

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/config"
)

// Options are the choices for [Run].
type Options struct {
	For time.Duration
	// Listen and HTTP are the usual ports if empty, or any that are free.
	Listen, HTTP config.Addr
	Version      string
	Logger       *slog.Logger
	// Say prints a line of the story, and Note one of advice.
	Say, Note func(format string, args ...any)
}

// Result is what the demo measured.
type Result struct {
	Ordinary     Phase `json:"ordinary"`
	Unprotected  Phase `json:"unprotected"`
	Protected    Phase `json:"protected"`
	ClicksSent   int64 `json:"clicks_sent"`
	ClicksStored int64 `json:"clicks_stored"`

	Incidents    []heatsink.Incident `json:"incidents"`
	JobsEnqueued int64               `json:"jobs_enqueued"`
	JobsRun      int64               `json:"jobs_run"`
	JobsWaiting  int64               `json:"jobs_waiting"`
}

// A show is one run of the demo.
type show struct {
	Options
	stage
	end    time.Time
	result Result

	shortener shortener
	tenants   tenants
	workers   workers
}

// Run plays the demo for as long as opts says.
func Run(ctx context.Context, opts Options) (Result, error) {
	s := &show{Options: opts}
	defer s.close()
	if err := s.set(ctx, opts); err != nil {
		return Result{}, err
	}
	s.shortener.redis = s.dial(s.node.RedisAddr())
	s.tenants.redis = s.dial(s.node.RedisAddr())
	s.workers.redis, s.workers.database = s.dial(s.node.JobsAddr()), s.database

	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	var node errgroup.Group
	node.Go(func() error { return s.node.Run(serving) })
	s.introduce()
	err := s.play(ctx)
	stop()
	if err := errors.Join(err, node.Wait()); err != nil {
		return Result{}, err
	}
	s.countClicks()
	s.countJobs()
	return s.result, nil
}

func (s *show) introduce() {
	host, port, _ := net.SplitHostPort(s.node.RedisAddr())
	s.Note("Real: the proxy, job control, the throttler, autopilot and the dashboard.")
	s.Note("Simulated: four Redis shards and a jobs' Redis (all in this process), " +
		"the database and its lag, the apps and the workers.")
	s.Note("")
	s.Note("The dashboard is at %s for the next %s; --for 10m gives you longer. Or try:", s.node.URL(), s.For)
	s.Note("")
	s.Note("  redis-cli -h %s -p %s GET '%s'", host, port, clicksKey(viralLink))
	s.Note("  heatsink top --server %s", s.node.URL())
	s.Note("")
}

func (s *show) play(ctx context.Context) error {
	if err := s.shortener.createLinks(ctx); err != nil {
		return err
	}
	s.end = time.Now().Add(s.For)
	group, ctx := errgroup.WithContext(ctx)
	traffic, stopTraffic := context.WithCancel(ctx)
	// A step that is under way is finished, so that the counts are exact.
	repeat := func(actors int, every time.Duration, step func(context.Context) error) {
		for range actors {
			group.Go(func() error {
				for next := time.Tick(every); traffic.Err() == nil; <-next {
					if err := step(context.WithoutCancel(traffic)); err != nil {
						return err
					}
				}
				return nil
			})
		}
	}
	repeat(visitors, tick, s.shortener.visit)
	repeat(1, tenantTick, s.tenants.browse)
	repeat(flooders, tenantTick, s.tenants.flood)
	repeat(1, jobTick, s.workers.enqueue)
	repeat(workerCount, tick, s.workers.work)

	group.Go(func() error {
		defer stopTraffic()
		if err := s.viralKey(ctx); err != nil {
			return err
		}
		if err := s.incidents(ctx); err != nil {
			return err
		}
		if left := time.Until(s.end); left > time.Second {
			s.Note("The traffic goes on for %s more; Ctrl-C ends it.", left.Round(time.Second))
		}
		_ = clock.Sleep(ctx, time.Until(s.end)) // the results stand, even if this is cut short
		return nil
	})
	return group.Wait()
}
